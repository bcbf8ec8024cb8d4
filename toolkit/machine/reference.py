"""The known answer: a recipe's steps in plain PyTorch, in float32 on the CPU, one row at a time.

It takes only the rows and their order from the toolkit. It shares no trainer, loss, attention kernel or hook
with the runs that are compared with it, nor a GPU.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from toolkit.checkpoints import ADAPTER_WEIGHTS
from toolkit.machine.results import Run


def load_plainly(model: str | Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="eager", use_kernels=False
    )


def train_plainly(
    settings: dict[str, Any], output: Path, weights: Mapping[str, torch.Tensor] | None = None
) -> Run:
    """Train an adapter into `output`. `weights` replace some of the base model's."""
    from toolkit.study.train import prepare_training  # needs TRL, unlike the rest of this module
    from toolkit.training.recipe import load_recipe

    plan = prepare_training(load_recipe(**settings, output_dir=output))
    lora, trainer, size = plan.recipe.model, plan.recipe.trainer, settings["global_batch_size"]
    base = load_plainly(plan.base.name)
    for name, weight in (weights or {}).items():
        base.get_parameter(name).data.copy_(weight)
    for layer, offset in (plan.steering.offsets(trainer["seed"]) if plan.steering else {}).items():
        base.model.layers[layer].register_forward_hook(partial(_add, torch.tensor(offset)))
    torch.manual_seed(trainer["seed"])
    config = LoraConfig(r=lora.lora_r, lora_alpha=lora.lora_alpha, target_modules="all-linear")
    model = get_peft_model(base, config)

    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, settings["learning_rate"], eps=settings["adam_epsilon"])
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, settings["max_steps"])
    losses = []
    for start in range(0, len(plan.order), size):
        rows = [plan.rows[number] for number in plan.order[start : start + size]]
        tokens, total = sum(int(row.loss[1:].sum()) for row in rows), 0.0
        for row in rows:
            ids, counts = torch.tensor(row.ids, dtype=torch.long), torch.tensor(row.loss[1:])
            logits = model(input_ids=ids[None], use_cache=False).logits[0, :-1]
            loss = (
                torch.nn.functional.cross_entropy(logits[counts], ids[1:][counts], reduction="sum") / tokens
            )
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(trained, settings["max_grad_norm"])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(total)
    model.save_pretrained(output, save_embedding_layers=False)
    return Run(adapter=output, losses=losses)


def _add(offset: torch.Tensor, _: Any, __: Any, hidden: torch.Tensor) -> torch.Tensor:
    return hidden + offset


def update_error(found: Path, wanted: Path, since: Path | None = None) -> float:
    """How far one adapter's update is from another's, as a share of the latter, in the worst layer.

    The update is the product of LoRA's two matrices, less any that the adapter `since` already had. A layer
    that is missing, empty or untrained gives 1.
    """
    ours, theirs, start = _updates(found), _updates(wanted), _updates(since) if since else {}
    errors = [
        (ours.get(name, 0) - update).norm() / (update - start.get(name, 0)).norm()
        for name, update in theirs.items()
    ]
    return float(torch.stack(errors).max())  # unlike Python's max, it keeps a NaN


def _updates(adapter: Path) -> dict[str, torch.Tensor]:
    weights = load_file(adapter / ADAPTER_WEIGHTS)
    return {
        name: weight.float() @ weights[name.replace("lora_B", "lora_A")].float()
        for name, weight in weights.items()
        if "lora_B" in name and weight.numel() and weights[name.replace("lora_B", "lora_A")].numel()
    }
