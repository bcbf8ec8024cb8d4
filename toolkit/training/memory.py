"""Estimating a device's memory from the model's config, and the GPU that has room for it.

A dry run prints the estimate, and a real run uses it to choose which blocks recompute their activations.
"""

import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import psutil
import torch
from peft.tuners.lora import ParamWrapper
from trl import ModelConfig

from toolkit.checkpoints import Checkpoint, find_checkpoint
from toolkit.errors import InputError
from toolkit.models.attention import FLASH, choose_attention
from toolkit.training.architectures import KNOWN_CONFIGS
from toolkit.training.experts import empty_model, fused_experts, plan_experts
from toolkit.training.launch import Launch, read_launch
from toolkit.training.plan import Counts, Plan
from toolkit.training.quantisation import check_quantisable
from toolkit.training.recipe import Recipe

CARDS = {16: 14.5, 24: 22, 40: 39, 48: 44, 80: 79, 141: 139, 180: 178}
"""Common GPUs by the GB that they are sold with, and the GiB that a program gets of that."""

_SLACK, _CONTEXT_BYTES = 1.1, 2**30
"""A card must also hold what the allocator cannot reuse, and the state of CUDA and NCCL."""
_CPU_ACTIVATION_BYTES = 3 * 2**30
_HEAD_CHUNK_TOKENS = 4096
_OTHER_LAUNCHES = (Launch(1, None), Launch(8, 2), *(Launch(devices, 3) for devices in (2, 4, 8, 16, 32)))

Masking = Literal["none", "banded", "dense", "eager"]
"""How attention is masked: inside its kernel, in chunks of a packed row, by a mask as wide and high as a
padded row, or by that mask on scores that are kept whole."""


@dataclass(frozen=True)
class Memory:
    """Bytes on each device, in the longest pass, with activation checkpointing."""

    devices: int
    engine: str
    load_in_4bit: bool
    weights: int
    adapter: int
    """With its gradients and Adam's two moments."""
    activations: int
    masks: int
    """What attention needs beyond that without FlashAttention: its masks, and copies of keys and values."""
    total: int
    card_gb: int | None
    """The smallest common GPU that holds the total with room to spare, such as 80. None if none does."""
    on_cpu: bool = False
    """Whether it is of a launch without a GPU, which then has no card."""


@dataclass(frozen=True)
class MemoryEstimate:
    """A recipe's parameters, and the memory that it needs under several launches."""

    parameters: int
    trainable_parameters: int
    dtype: str
    longest_row: int
    memory: list[Memory]
    """The estimate for this launch, and then for some common ones, with and without 4 bits."""


@dataclass(frozen=True)
class DryRun(MemoryEstimate, Counts):
    """The result of a dry run: a run's counts, its parameters and its estimated memory."""


@dataclass(frozen=True)
class Sizes:
    """The sizes of a model with its adapter, from which its memory follows."""

    parameters: int
    trainable: int
    width: int
    """The number of bytes in a weight or an activation."""
    config: Any
    folded: int = 0
    """The weights of the adapted fused experts. In each pass, PEFT adds their update to a copy of them."""
    linear: int = 0
    """The weights that bitsandbytes quantises: those of the frozen linear layers, but not the output head."""
    load_in_4bit: bool = False
    nested: bool = False
    """Whether the scales of the 4-bit weights are quantised too."""

    @property
    def block_bytes(self) -> int:
        """What a block keeps of one token for the backward pass, counted for Llama's block with LoRA."""
        hidden = self.config.hidden_size
        inner = getattr(self.config, "intermediate_size", None) or 4 * hidden
        active = getattr(self.config, "num_experts_per_tok", None)
        if isinstance(active, int) and active > 0:  # a token passes through that many experts
            inner = active * (getattr(self.config, "moe_intermediate_size", None) or inner)
        return int(self.width * (9 * hidden + 4 * inner) + 4 * 2 * hidden)

    def memory(self, launch: Launch, tokens: int, masks: int = 0) -> Memory:
        """The estimate for a pass of so many tokens. `masks` is from `mask_bytes`."""
        stage, devices = launch.zero_stage or 0, launch.world_size
        layers = self.config.num_hidden_layers
        weights = self.parameters * self.width
        if self.load_in_4bit:
            # Half a byte a weight, and a scale for every 64. A layer is expanded whenever it is used.
            packed = self.linear * (0.5 + (1 if self.nested else 4) / 64)
            weights += int(packed) - (self.linear - self.linear // layers // 2) * self.width
        if stage == 3:  # its own share, and the blocks that are gathered
            weights = min(weights // devices + 3 * weights // layers, weights)
        adapter = int(self.trainable * (16 / devices + self.width if stage >= 2 else 16))
        kept = tokens * layers * self.config.hidden_size * self.width
        head = min(tokens, _HEAD_CHUNK_TOKENS) * self.config.vocab_size * 4
        block = tokens * self.block_bytes + self.folded * self.width // layers
        parts = weights, adapter, kept + max(2 * block, head), masks
        needed = (_SLACK * sum(parts) + _CONTEXT_BYTES) / 2**30
        card = next((name for name, usable in CARDS.items() if usable >= needed), None)
        return Memory(devices, launch.engine, self.load_in_4bit, *parts, sum(parts), card)

    def mask_bytes(self, masking: Masking, tokens: int, longest_row: int) -> int:
        """What one block's attention holds in such a pass, beyond what FlashAttention would."""
        config = self.config
        heads, window = getattr(config, "num_attention_heads", 1), getattr(config, "sliding_window", None)
        # A masked kernel takes keys and values for every head, where several would otherwise share them.
        is_grouped = (getattr(config, "num_key_value_heads", None) or heads) < heads
        copies = 2 * config.hidden_size * self.width * is_grouped
        if masking == "eager":  # the scores, their softmax in float32, and a gradient of that
            return int(tokens * (copies + longest_row * (self.width + heads * (self.width + 8))))
        if masking == "none" or not window or longest_row <= window:
            return 0
        if masking == "banded":  # half a window of queries reaches one and a half of keys
            return int(tokens * (3 * copies + 1.5 * window * self.width))
        return int(tokens * (copies + longest_row * (1 + self.width)))  # as booleans, and as numbers to add

    def tokens_without_checkpointing(self, launch: Launch, device: torch.device, beside: int = 0) -> int:
        """How many tokens have ample room to keep every activation, `beside` a pass that recomputes them."""
        fixed = self.memory(launch, beside).total
        if device.type == "cpu":
            room = min(
                _CPU_ACTIVATION_BYTES, (psutil.virtual_memory().total // launch.world_size - fixed) // 4
            )
        elif device.type == "cuda":
            room = (torch.cuda.get_device_properties(device).total_memory - fixed) // 3
        else:
            room = 0
        room -= self.folded * self.width  # every block's copy would be kept
        return max(int(room // (self.block_bytes * self.config.num_hidden_layers)), 0)

    def share_kept(self, launch: Launch, device: torch.device, tokens: int) -> float:
        """The share of the blocks that can keep their activations in a pass of so many tokens."""
        if tokens <= self.tokens_without_checkpointing(launch, device):
            return 1
        return self.tokens_without_checkpointing(launch, device, beside=tokens) / tokens


def sizes_of(model: Any, settings: ModelConfig) -> Sizes:
    """Count the parameters of a model with its adapter, be it loaded, sharded, quantised or empty."""
    frozen = sum(_true_size(p) for p in model.parameters() if not p.requires_grad)
    trainable = sum(_true_size(p) for p in model.parameters() if p.requires_grad)
    folded = sum(_true_size(each.get_param()) for each in model.modules() if isinstance(each, ParamWrapper))
    layers = [each for each in model.modules() if isinstance(each, torch.nn.Linear)]
    head = model.get_output_embeddings()
    linear = sum(
        _true_size(each.weight) for each in layers if each is not head and not each.weight.requires_grad
    )
    width, config = getattr(torch, settings.dtype).itemsize, model.config.get_text_config()
    return Sizes(
        frozen, trainable, width, config, folded, linear, settings.load_in_4bit, settings.use_bnb_nested_quant
    )


def _true_size(parameter: Any) -> int:
    """ZeRO-3 leaves a parameter empty, and bitsandbytes puts two weights in each element."""
    state = getattr(parameter, "quant_state", None)
    return int(state.shape.numel() if state else getattr(parameter, "ds_numel", parameter.numel()))


def estimate_training(plan: Plan) -> DryRun:
    """Count a planned run's parameters and estimate its memory on each device, without loading weights.

    Args:
        plan: The run, from `prepare_training`.

    Returns:
        The rows, steps, tokens and parameters, and in `memory` the bytes per device and the GPU that holds
        them, under several launches.
    """
    estimate = estimate_for(plan.recipe, plan.base, plan.launch, plan, on_cpu=plan.on_cpu)
    return DryRun(**vars(plan.counts) | vars(estimate))


def estimate_memory(recipe: Recipe) -> MemoryEstimate:
    """Say which GPU a recipe needs for the longest row that it allows. No data or weights are read.

    Only the model's `config.json` is needed. The sizes of the bundled recipes' OLMo 3 models are built in.

    Args:
        recipe: The settings, from `load_recipe`. With `dry_run=True` it needs no `dataset`.

    Returns:
        The parameters, and in `memory` the bytes per GPU and the `card_gb` that holds them, under several
        launches.
    """
    name, launch = recipe.model.model_name_or_path, read_launch(None)
    with tempfile.TemporaryDirectory() as folder:
        if name.partition("@")[0] in KNOWN_CONFIGS and not Path(name).exists():
            Path(folder, "config.json").write_text(json.dumps(KNOWN_CONFIGS[name.partition("@")[0]]))
            base = Checkpoint(name, None, Path(folder))
        else:
            base = find_checkpoint(name, recipe.model.model_revision)
        return estimate_for(recipe, base, launch)


def estimate_for(
    recipe: Recipe, base: Checkpoint, launch: Launch, plan: Plan | None = None, *, on_cpu: bool = False
) -> MemoryEstimate:
    """The estimates for `launch`, which `on_cpu` puts on a CPU, and then for common launches on GPUs.

    Without a `plan`, rows are as long as the recipe allows.
    """
    check_quantisable(recipe, launch, base)
    longest_row = plan.counts.longest_row if plan else recipe.trainer["max_length"] or base.context_length()
    if not longest_row:
        raise InputError(base.name, "states no context length", "Give --max_length.")
    config, settings = base.read_json("config.json"), recipe.model
    model = empty_model(base, recipe, settings, plan.experts if plan else plan_experts(base, recipe))
    sizes = sizes_of(model, settings)
    # A dry run downloads no kernel, so it counts on FlashAttention only if that is already here.
    asked = None if settings.attn_implementation == FLASH else settings.attn_implementation
    attention = choose_attention(config, settings.dtype, on_cpu, asked)

    def memory(launch: Launch, in_4bit: bool, on_cpu: bool) -> Memory:
        batching = recipe.batching(config, attention, launch.world_size, longest_row, on_cpu=on_cpu)
        masking = _masking(attention or model.config._attn_implementation, is_packed=batching.is_packed)
        masks = sizes.mask_bytes(masking, batching.tokens_per_pass, longest_row)
        estimate = replace(sizes, load_in_4bit=in_4bit).memory(launch, batching.tokens_per_pass, masks)
        return replace(estimate, on_cpu=True, card_gb=None) if on_cpu else estimate

    at_once = recipe.trainer["per_device_train_batch_size"] or 1
    possible = [
        each for each in _OTHER_LAUNCHES if not recipe.run.global_batch_size % (each.world_size * at_once)
    ]
    cases = [(launch, sizes.load_in_4bit, on_cpu), *((each, False, False) for each in possible)]
    if not (config.get("quantization_config") or fused_experts(model)):
        cases += [(each, True, False) for each in possible if each.zero_stage != 3]
    estimates = [memory(*case) for case in dict.fromkeys(cases)]
    return MemoryEstimate(sizes.parameters, sizes.trainable, recipe.model.dtype, longest_row, estimates)


def card_name(card_gb: int | None) -> str:
    return f"{card_gb} GB" if card_gb else f"over {max(CARDS)} GB"


def _masking(attention: str, *, is_packed: bool) -> Masking:
    if "flash" in attention or "flex" in attention:
        return "none"
    return "eager" if attention == "eager" else "banded" if is_packed else "dense"
