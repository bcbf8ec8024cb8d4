"""An estimate of a device's memory, from the model's config, and the checkpointing that follows from it."""

from dataclasses import dataclass
from typing import Any

import psutil
import torch
from peft import get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM
from trl import get_peft_config

from toolkit.errors import InputError, first_line
from toolkit.training.launch import Launch
from toolkit.training.plan import Plan

_CPU_ACTIVATION_BYTES = 3 * 2**30
_HEAD_CHUNK_TOKENS = 4096


@dataclass(frozen=True)
class Memory:
    """Bytes on each device, in the longest pass, with activation checkpointing."""

    devices: int
    engine: str
    weights: int
    adapter: int
    """With its gradients and Adam's two moments."""
    activations: int

    @property
    def total(self) -> int:
        return self.weights + self.adapter + self.activations


@dataclass(frozen=True)
class Sizes:
    parameters: int
    trainable: int
    width: int
    """Bytes of a weight or an activation."""
    config: Any

    @property
    def block_bytes(self) -> int:
        """What a block keeps of one token for the backward pass, counted for Llama's block with LoRA."""
        hidden = self.config.hidden_size
        inner = getattr(self.config, "intermediate_size", None) or 4 * hidden
        return int(self.width * (9 * hidden + 4 * inner) + 4 * 2 * hidden)

    def memory(self, launch: Launch, tokens: int) -> Memory:
        stage, devices = launch.zero_stage or 0, launch.world_size
        layers = self.config.num_hidden_layers
        weights = self.parameters * self.width
        if stage == 3:  # its own share, and the blocks that are gathered
            weights = min(weights // devices + 3 * weights // layers, weights)
        adapter = self.trainable * (16 // devices + self.width if stage >= 2 else 16)
        kept = tokens * layers * self.config.hidden_size * self.width
        head = min(tokens, _HEAD_CHUNK_TOKENS) * self.config.vocab_size * 4
        return Memory(
            devices, launch.engine, weights, adapter, kept + max(2 * tokens * self.block_bytes, head)
        )

    def tokens_without_checkpointing(self, launch: Launch, device: torch.device) -> int:
        """The longest pass for which there is ample room to keep every activation."""
        fixed = self.memory(launch, 0).total
        if device.type == "cpu":
            room = min(
                _CPU_ACTIVATION_BYTES, (psutil.virtual_memory().total // launch.world_size - fixed) // 4
            )
        elif device.type == "cuda":
            room = (torch.cuda.get_device_properties(device).total_memory - fixed) // 3
        else:
            room = 0
        return max(int(room // (self.block_bytes * self.config.num_hidden_layers)), 0)


def sizes_of(model: Any, dtype: str) -> Sizes:
    """ZeRO-3 leaves a parameter empty, and notes its true size."""
    counts = [(getattr(p, "ds_numel", p.numel()), p.requires_grad) for p in model.parameters()]
    frozen, trainable = (sum(count for count, flag in counts if flag == wanted) for wanted in (False, True))
    return Sizes(frozen, trainable, getattr(torch, dtype).itemsize, model.config.get_text_config())


def sizes_without_weights(plan: Plan) -> Sizes:
    try:
        config = AutoConfig.from_pretrained(plan.base.folder, trust_remote_code=False)
        with torch.device("meta"):
            model = get_peft_model(
                AutoModelForCausalLM.from_config(config), get_peft_config(plan.recipe.model)
            )
    except (OSError, ValueError) as error:
        cause = f"cannot be built with these settings ({first_line(error)})"
        raise InputError(plan.base.name, cause, "Check its config.json and --lora_target_modules.") from None
    return sizes_of(model, plan.recipe.model.dtype)
