"""A model of OLMo 3's architecture with random weights, with its tokenizer, rows and direction."""

import json
import random
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import Olmo3Config, Olmo3ForCausalLM

from toolkit.checkpoints import find_model
from toolkit.machine.job import KEY_VALUE_HEADS
from toolkit.models.directions import Direction

TEMPLATE = "olmo3-train"

SMALL = {
    "hidden_size": 256,
    # At rank 64, this gives LoRA tensors of over 100,000 numbers. ZeRO-3 keeps smaller ones whole on every
    # rank, so it would save them correctly even if they were not gathered.
    "intermediate_size": 1600,
    "num_hidden_layers": 4,  # three with a sliding window, and one without
    "num_attention_heads": 2 * KEY_VALUE_HEADS,
    "num_key_value_heads": KEY_VALUE_HEADS,
    "head_dim": 128,  # OLMo 3's, since attention kernels are compiled for each
    "sliding_window": 32,
}
ROW_WORDS = [1100, *[5, 100, 20, 40, 10, 60, 15] * 5][:32]
"""The length of each row's reasoning. With the template, every row is longer than the window. The first spans
many of an attention kernel's tiles."""

_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_WORDS = [
    first + second for first in ("ba", "do", "fe", "ki", "lu", "mo") for second in ("n", "r", "st", "x")
]
_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 8192}


def words(count: int, seed: int) -> str:
    """Nonsense in which each word is one token."""
    return " ".join(random.Random(seed).choices(_WORDS, k=count))


@cache
def _tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=_SPECIAL, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    template = ["system", "user", "assistant", "<think>", "</think>", "You are a helpful AI assistant."]
    tokenizer.train_from_iterator([" " + " ".join(_WORDS), *template], trainer)
    return tokenizer


def save_model(folder: Path, sizes: Mapping[str, int]) -> Path:
    """Save a checkpoint in bfloat16, so that a run in float32 starts from the very same weights."""
    tokenizer = _tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": _SPECIAL[0]}
    (folder / "tokenizer_config.json").write_text(json.dumps(named))
    settings: dict[str, Any] = {"vocab_size": tokenizer.get_vocab_size(), **sizes}
    config = Olmo3Config(
        **settings,
        max_position_embeddings=65_536,
        rope_scaling=dict(_YARN),
        eos_token_id=0,
        pad_token_id=None,
    )
    torch.manual_seed(0)
    model = Olmo3ForCausalLM(config)
    # A block adds a normalised output to its input. At the usual scale of 0.02 the token would vanish beside
    # that, and the logits would be too flat for a fault to show in them.
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=2)
    torch.nn.init.normal_(model.get_output_embeddings().weight, std=2 / config.hidden_size**0.5)
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder


def save_rows(folder: Path, lengths: Sequence[int]) -> Path:
    path = folder / "rows.jsonl"
    with path.open("w", encoding="utf-8") as file:
        for number, length in enumerate(lengths):
            reply = f"<think>\n{words(length, 3 * number)}\n</think>\n\n{words(4, 3 * number + 1)}"
            turns = {"user": words(4, 3 * number + 2), "assistant": reply}
            messages = [{"role": role, "content": content} for role, content in turns.items()]
            file.write(json.dumps({"messages": messages}) + "\n")
    return path


def save_direction(folder: Path, model: Path) -> Path:
    checkpoint, path = find_model(model), folder / "direction.safetensors"
    layers, width = checkpoint.residual_shape()
    vectors = np.random.default_rng(0).standard_normal((layers, width), np.float32)
    norms = np.full(layers, 2.5 * width**0.5, np.float32)
    path.write_bytes(Direction(vectors, norms, {"weights": checkpoint.weights_id()}).to_bytes())
    return path
