"""Estimating a device's memory from the model's config.

A dry run prints the estimate, and a real run uses it to choose which passes recompute their activations.
"""

from dataclasses import dataclass
from typing import Any

import psutil
import torch
from peft.tuners.lora import ParamWrapper

from toolkit.training.experts import empty_model
from toolkit.training.launch import Launch
from toolkit.training.plan import Counts, Plan

_CPU_ACTIVATION_BYTES = 3 * 2**30
_HEAD_CHUNK_TOKENS = 4096
_OTHER_LAUNCHES = (Launch(1, None), Launch(8, 2), Launch(8, 3), Launch(16, 3), Launch(32, 3))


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
class DryRun(Counts):
    """The result of a dry run: a run's counts, its parameters and its estimated memory."""

    parameters: int
    trainable_parameters: int
    dtype: str
    memory: list[Memory]
    """The estimate for this launch, and then for some common ones."""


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

    @property
    def block_bytes(self) -> int:
        """What a block keeps of one token for the backward pass, counted for Llama's block with LoRA."""
        hidden = self.config.hidden_size
        inner = getattr(self.config, "intermediate_size", None) or 4 * hidden
        active = getattr(self.config, "num_experts_per_tok", None)
        if isinstance(active, int) and active > 0:  # a token passes through that many experts
            inner = active * (getattr(self.config, "moe_intermediate_size", None) or inner)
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
        block = tokens * self.block_bytes + self.folded * self.width // layers
        return Memory(devices, launch.engine, weights, adapter, kept + max(2 * block, head))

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
        room -= self.folded * self.width  # every block's copy would be kept
        return max(int(room // (self.block_bytes * self.config.num_hidden_layers)), 0)


def sizes_of(model: Any, settings: Any) -> Sizes:
    """Count a model's parameters. Under ZeRO-3 they are empty, and `ds_numel` has their true size."""
    counts = [(getattr(p, "ds_numel", p.numel()), p.requires_grad) for p in model.parameters()]
    frozen, trainable = (sum(count for count, flag in counts if flag == wanted) for wanted in (False, True))
    adapted = [module.get_param() for module in model.modules() if isinstance(module, ParamWrapper)]
    folded = sum(getattr(p, "ds_numel", p.numel()) for p in adapted)
    return Sizes(
        frozen, trainable, getattr(torch, settings.dtype).itemsize, model.config.get_text_config(), folded
    )


def estimate_training(plan: Plan) -> DryRun:
    """Count a planned run's parameters and estimate its memory on each device, without loading weights.

    Args:
        plan: The run, from `prepare_training`.

    Returns:
        The rows, steps, tokens and parameters, and in `memory` the bytes per device under several launches.
    """
    recipe = plan.recipe
    sizes = sizes_of(empty_model(plan.base, recipe, recipe.model, plan.experts), recipe.model)
    tokens = plan.batching.tokens_per_pass
    return DryRun(
        **vars(plan.counts),
        parameters=sizes.parameters,
        trainable_parameters=sizes.trainable,
        dtype=recipe.model.dtype,
        memory=[sizes.memory(launch, tokens) for launch in dict.fromkeys((plan.launch, *_OTHER_LAUNCHES))],
    )
