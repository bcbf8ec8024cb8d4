"""Training as `recipes/lora_sft.py` does, while watching what the model is really made to do.

Run as a module, it is one rank of a launch.
"""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from toolkit import bundled
from toolkit.machine.bench import RESUME_STEP
from toolkit.machine.results import Run
from toolkit.machine.worker import cause_of
from toolkit.models.hardware import free_dropped_models
from toolkit.models.residuals import decoder_blocks
from toolkit.records import Record
from toolkit.study.train import prepare_training
from toolkit.study.training_stages import launch_of, launch_training
from toolkit.training.adapter import checkpoint_at
from toolkit.training.launch import leave_launch
from toolkit.training.recipe import load_recipe
from toolkit.training.run import TrainingRun
from toolkit.training.trainer import Trainer

_SHORT_PASS_TOKENS = 200

Watch = Callable[[Trainer], AbstractContextManager[object]]
"""Given the trainer, a context in which it trains."""


class Resumed(Record):
    """An unbroken run, and another that went on from its checkpoint."""

    whole: Run
    resumed: Run


def train(
    settings: dict[str, Any], output: Path, watch: Watch = nullcontext, *, accumulate: bool = False
) -> Run:
    """Train an adapter into `output`.

    With `accumulate`, a pass holds only a few rows, as in a real run on long ones. A step then takes several
    passes, not every step as many, and a rank may get no row in some.
    """
    free_dropped_models()
    plan = prepare_training(load_recipe(**settings, output_dir=output))
    if accumulate and plan.batching.is_packed:
        vars(plan)["batching"] = replace(plan.batching, tokens_per_pass=_SHORT_PASS_TOKENS)
    with TrainingRun(plan) as run:
        trainer = run.build_trainer(run.load_model())
        counter = _Counter(trainer)
        with watch(trainer):
            trainer.train()
        result = run.save(trainer)
    counts, attention = counter.counts, trainer.model.config._attn_implementation
    where = f"{result.world_size} × {trainer.args.device.type}"
    return Run(
        adapter=output,
        losses=result.losses,
        steps=counts["steps"],
        sequences=counts["sequences"],
        recomputed=counts["inner"] / counts["passes"] - 1,
        rotary_error=_rotary_error(trainer),
        ran_on=f"{plan.recipe.model.dtype} with {attention} on {where}",
    )


def _rotary_error(trainer: Trainer) -> float:
    """An engine that casts the frequencies to bfloat16 ruins long rows, and hardly changes short ones."""
    used, device = trainer.model.get_decoder().rotary_emb, trainer.args.device
    position, hidden = torch.tensor([[32_767]]), torch.zeros(1)
    wanted = type(used)(used.config)(hidden, position, "full_attention")
    # Not by calling the module, which ZeRO-3 would take for a part of a pass.
    found = used.forward(hidden.to(device), position.to(device), "full_attention")
    return float((torch.cat(found).cpu() - torch.cat(wanted)).abs().max())


class _Counter(TrainerCallback):  # type: ignore[misc]
    """Counts calls of a block, and of a layer inside it, which checkpointing calls a second time."""

    def __init__(self, trainer: Trainer) -> None:
        self.counts = counts = Counter[str]()
        block: Any = decoder_blocks(trainer.model)[-1]
        block.register_forward_pre_hook(lambda _, given: counts.update(passes=1, sequences=len(given[0])))
        block.self_attn.register_forward_pre_hook(lambda *_: counts.update(inner=1))
        trainer.add_callback(self)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.counts.update(steps=1)


def train_and_resume(settings: dict[str, Any], folder: Path) -> Resumed:
    """Train without a break. Then train again with a new model and engine, from a copy of a checkpoint."""
    whole, resumed = folder / "whole", folder / "resumed"

    class Copier(TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            if args.should_save and state.global_step == RESUME_STEP + 1:
                shutil.copytree(checkpoint_at(whole, RESUME_STEP), checkpoint_at(resumed, RESUME_STEP))

    @contextmanager
    def copying(trainer: Trainer) -> Iterator[None]:
        trainer.add_callback(Copier())
        yield

    settings = settings | {"save_strategy": "steps", "save_steps": RESUME_STEP}
    unbroken = train(settings, whole, copying, accumulate=True)
    return Resumed(whole=unbroken, resumed=train(settings, resumed, accumulate=True))


def launch(settings: dict[str, Any], folder: Path, config_name: str, ranks: int) -> Resumed:
    """`train_and_resume` under `accelerate launch`, with one of the bundled configs."""
    config, recipe = bundled.recipes("accelerate")[config_name], folder / "recipe.json"
    recipe.write_text(json.dumps(settings | {"world_size": ranks}))
    try:
        launch_training(recipe, config, launch_of(config, ranks), script=["--module", __name__])
    except Exception:
        # When one rank fails, the others soon report that they have lost it.
        first = min(folder.glob("rank-*.error"), key=lambda path: path.stat().st_mtime_ns, default=None)
        raise RankFailed(first.read_text() if first else "The launcher or a rank died.") from None
    return Resumed.model_validate_json((folder / "result.json").read_bytes())


class RankFailed(Exception):
    """A launch ended with an error."""


def _as_rank(recipe: Path) -> None:
    rank = os.environ.get("RANK", "0")
    try:
        result = train_and_resume(json.loads(recipe.read_bytes()), recipe.parent)
    except Exception as error:
        recipe.with_name(f"rank-{rank}.error").write_text(cause_of(error))
        raise
    if rank == "0":
        recipe.with_name("result.json").write_text(result.model_dump_json())
    torch.distributed.barrier()
    leave_launch()


if __name__ == "__main__":
    _as_rank(Path(sys.argv[-1]))
