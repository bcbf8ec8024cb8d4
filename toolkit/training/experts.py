"""Making "all linear layers" include the experts of a mixture-of-experts model.

transformers keeps a block's experts fused in 3-D parameters, which are no `nn.Linear`. PEFT reaches them by
itself in some families (Mixtral, Qwen3-MoE, OLMoE, DeepSeek-V3). In the others (gpt-oss, Qwen3.5-MoE,
Granite) it leaves them out without a word, and they are most of the model's weights.
"""

import json
import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import torch
from peft import get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM
from trl import ModelConfig, get_peft_config

from toolkit.checkpoints import Checkpoint
from toolkit.errors import InputError, first_line
from toolkit.training.recipe import Recipe

logger = logging.getLogger(__name__)

_MLP_LAYERS = {"gate_proj", "up_proj", "down_proj", "gate_up_proj", "w1", "w2", "w3"}


def lora_config(model: Any, settings: ModelConfig, experts: Collection[str] = ()) -> Any:
    """PEFT's config for a model, from a recipe's settings and what `plan_experts` returned."""
    config = get_peft_config(replace(settings, lora_target_parameters=list(experts)) if experts else settings)
    # The routers of Llama 4 and Phi-MoE are linear layers that return a tuple, on which LoRA fails.
    routers = [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and "Router" in type(module).__name__
    ]
    if routers:
        config.exclude_modules = _in_any_block(routers)
    return config


def _in_any_block(names: Iterable[str]) -> list[str]:
    """Names without their block's number, such as `mlp.router`, which PEFT then matches in every block."""
    return sorted({re.sub(r"^.*\.\d+\.", "", name) for name in names})


def empty_model(
    base: Checkpoint, recipe: Recipe, lora: ModelConfig | None = None, experts: Collection[str] = ()
) -> Any:
    """The model on the meta device, which takes no memory. With `lora`, it has such an adapter."""
    trust = bool(recipe.trainer.get("trust_remote_code"))
    try:
        settings = AutoConfig.from_pretrained(
            base.name if trust else base.folder, revision=base.commit, trust_remote_code=trust
        )
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(settings, trust_remote_code=trust)
            return get_peft_model(model, lora_config(model, lora, experts)) if lora else model
    except (ImportError, OSError, ValueError) as error:
        cause = f"cannot be built with these settings ({first_line(error)})"
        raise InputError(base.name, cause, "Check its config.json and --lora_target_modules.") from None


def plan_experts(base: Checkpoint, recipe: Recipe) -> tuple[str, ...]:
    """The fused experts that PEFT must be told to adapt, such as `mlp.experts.down_proj`.

    Experts that the recipe seems to ask for, and that stay frozen all the same, are named in a warning.
    """
    config, settings = base.read_json("config.json"), recipe.model
    if not re.search("expert|moe", json.dumps(config)):
        return ()
    fused = fused_experts(empty_model(base, recipe))
    if not fused:
        return ()
    if settings.load_in_4bit:
        cause = f"cannot quantise the fused experts of {base.name}, which are most of its weights"
        raise InputError("--load_in_4bit", cause, "Leave it out, and shard the model with ZeRO-3.")
    # PEFT's own choice is read without the settings that it would refuse along with it.
    plain = replace(settings, lora_dropout=0.0, use_dora=False)
    adapted = set(empty_model(base, recipe, plain).targeted_parameter_names)
    clash = "--lora_dropout" if settings.lora_dropout else "--use_dora" if settings.use_dora else None
    if adapted and clash:
        remedy = "Leave it out, or name only attention's layers in --lora_target_modules."
        raise InputError(clash, f"does not work on the fused experts of {base.name}", remedy)
    left = {name: parameter for name, parameter in fused.items() if name not in adapted}
    names = tuple(_in_any_block(left))
    targets = settings.lora_target_modules or ()
    is_all = targets == "all-linear"
    if not left or not (is_all or any(layer in str(targets) for layer in _MLP_LAYERS)):
        return ()

    if config.get("quantization_config"):
        why = "They are quantised. To adapt them, train on a dequantised copy of the model."
    elif any(parameter.ndim != 3 for parameter in left.values()):
        why = "PEFT cannot adapt each expert in this architecture's layout."
    elif clash:
        why = f"PEFT cannot adapt them with {clash}. To adapt them, leave that out."
    elif settings.lora_target_parameters or not is_all:
        why = "To adapt them, add those names to --lora_target_parameters."
    else:
        logger.info("LoRA also adapts the fused experts: %s.", ", ".join(names))
        return names
    logger.warning("LoRA leaves the experts of %s unadapted (%s). %s", base.name, ", ".join(names), why)
    return ()


def fused_experts(model: Any) -> dict[str, Any]:
    """The parameters, by name, that each hold a weight matrix of all of a block's experts."""
    return {
        f"{path}.{name}": parameter
        for path, module in model.named_modules()
        if "expert" in type(module).__name__.lower()
        for name, parameter in module.named_parameters(recurse=False)
        if parameter.ndim >= 2 and "bias" not in name
    }
