"""The public functions that plan and train one arm.

They are here and not in `training/` because the placebo arm needs the editor, which that may not import.
"""

from collections.abc import Callable
from pathlib import Path

from toolkit.data.edit_log import Edit, LogHeader
from toolkit.data.rows import Row
from toolkit.editing.controls import placebo_edit
from toolkit.editing.logged_pack import logged_pack
from toolkit.progress import Progress, silent
from toolkit.training.adapter import check_output_dir
from toolkit.training.launch import Launch, read_launch
from toolkit.training.memory import DryRun, estimate_training
from toolkit.training.plan import Plan, plan_run
from toolkit.training.quantisation import check_installed
from toolkit.training.recipe import Recipe
from toolkit.training.run import TrainingRun, TrainResult


def train(recipe: Recipe, *, progress: Progress = silent) -> TrainResult:
    """Train the LoRA adapter that a recipe describes, or resume the run that was killed in its folder.

    All input is checked, and the rows are audited, before any weights are loaded.

    Args:
        recipe: The settings, from `load_recipe`.
        progress: Called with a task's name, the amount done, and the total.

    Returns:
        The run's `rows`, `steps`, `tokens` and `losses`, and the `output_dir` that holds the adapter.
    """
    with TrainingRun(prepare_training(recipe, progress=progress), progress=progress) as run:
        trainer = run.build_trainer(run.load_model())
        trainer.train()
        return run.save(trainer)


def plan_training(recipe: Recipe, *, progress: Progress = silent) -> DryRun:
    """Make a dry run: encode and audit a recipe's mix, and estimate its cost. No weights are loaded.

    Args:
        recipe: The settings, from `load_recipe`.
        progress: Called with a task's name, the amount done, and the total.

    Returns:
        The rows, steps, tokens and parameters, and in `memory` the bytes per device under several launches.
    """
    return estimate_training(plan_under(recipe, read_launch(None), progress))


def prepare_training(recipe: Recipe, *, progress: Progress = silent) -> Plan:
    """Tokenise and audit a recipe's mix, and fix which rows each step trains on. No weights are loaded.

    Args:
        recipe: The settings, from `load_recipe`.
        progress: Called with a task's name, the amount done, and the total.

    Returns:
        The plan. Give it to `TrainingRun` to train, or to `estimate_training` for its memory.
    """
    if recipe.run.dry_run:  # which writes nothing, and may be made on another machine than the run
        return plan_under(recipe, read_launch(None), progress)
    check_output_dir(recipe.output_dir, overwrite=recipe.run.overwrite)  # before the slow encoding
    check_installed(recipe)
    return plan_under(recipe, read_launch(recipe.run.world_size), progress)


def plan_under(recipe: Recipe, launch: Launch, progress: Progress = silent) -> Plan:
    """Plan a run for a given launch, which need not be this process's."""
    return plan_run(recipe, launch, progress, _placebo)


def _placebo(log: Path, header: LogHeader, seed: int) -> Callable[[Row, Edit], Edit]:
    """Make the same placebo edits as `filter-vea --mode placebo --match LOG --seed SEED` does."""
    remedy = "Name the log of `filter-vea --mode placebo --match LOG --behaviour DIR`."
    pack = logged_pack(header, log, remedy=remedy)
    return lambda row, edit: placebo_edit(row, edit, pack, seed)
