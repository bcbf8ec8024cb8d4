"""QLoRA: training an adapter on a base whose linear layers are held in 4 bits, by bitsandbytes."""

from typing import Any

import torch
from trl import get_quantization_config

from toolkit.checkpoints import Checkpoint
from toolkit.errors import InputError
from toolkit.models.four_bit import check_bitsandbytes, check_unquantised
from toolkit.training.launch import Launch
from toolkit.training.recipe import Recipe


def check_installed(recipe: Recipe) -> None:
    if recipe.model.load_in_4bit:
        check_bitsandbytes("--load_in_4bit")


def check_quantisable(recipe: Recipe, launch: Launch, base: Checkpoint) -> None:
    """Refuse 4 bits where they would be ignored, or would take more memory than they save."""
    if not recipe.model.load_in_4bit:
        return
    if launch.zero_stage == 3:
        cause = "does not work with ZeRO-3, which cannot shard weights as they are quantised"
        remedy = "Launch with single_gpu.yaml, ddp.yaml or zero2.yaml, or leave the setting out."
        raise InputError("--load_in_4bit", cause, remedy)
    check_unquantised(base, "--load_in_4bit")


def loading_options(recipe: Recipe, device: torch.device) -> dict[str, Any]:
    """What `from_pretrained` needs to quantise each layer as it arrives on this rank's device."""
    if not recipe.model.load_in_4bit:
        return {}
    check_installed(recipe)
    place = "cpu" if device.type == "cpu" else device
    return {"quantization_config": get_quantization_config(recipe.model), "device_map": {"": place}}


def keep_adapter_in_float32(model: Any) -> None:
    """Undo TRL's cast of a quantised model's adapter to bfloat16, in which small updates round to nothing."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
