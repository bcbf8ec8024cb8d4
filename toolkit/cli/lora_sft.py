"""`accelerate launch recipes/lora_sft.py`. Its flags are TRL's, so TRL's parser reads them."""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from toolkit.cli.console import as_program, say, say_json, say_table, showing_progress
from toolkit.cli.lora_help import training_help
from toolkit.errors import counted
from toolkit.progress import silent

if TYPE_CHECKING:
    from toolkit.training.dry_run import DryRun
    from toolkit.training.plan import Counts
    from toolkit.training.recipe import Recipe
    from toolkit.training.run import TrainResult


def main(argv: Sequence[str] | None = None) -> None:
    argv, is_main = sys.argv[1:] if argv is None else argv, os.environ.get("RANK", "0") == "0"
    if {"-h", "--help"} & set(argv):
        if is_main:
            print(training_help())
        return
    with as_program(quiet=not is_main):
        from toolkit.study.train import plan_training, train
        from toolkit.training.launch import leave_launch
        from toolkit.training.recipe import load_recipe

        recipe = load_recipe(argv=argv)
        with showing_progress() as shown:
            work = plan_training if recipe.run.dry_run else train
            result = work(recipe, progress=shown if is_main else silent)
        if is_main:
            _show(recipe, result)
    leave_launch()


def _show(recipe: "Recipe", result: "DryRun | TrainResult") -> None:
    from toolkit.training.dry_run import DryRun

    if recipe.run.json:
        say_json(asdict(result))
    elif isinstance(result, DryRun):
        _show_dry_run(recipe, result)
    else:
        _show_run(recipe, result)


def _show_run(recipe: "Recipe", result: "TrainResult") -> None:
    _show_counts("Trained", recipe, result)
    if result.world_size > 1 or result.engine != "single":
        say(f"It ran under {result.engine} on {counted(result.world_size, 'device')}.")
    if result.losses:
        say(f"Loss went from {result.losses[0]:.3f} to {result.losses[-1]:.3f}.")
    say(f"Wrote {result.output_dir}")


def _show_dry_run(recipe: "Recipe", result: "DryRun") -> None:
    _show_counts("Would train", recipe, result)
    say(
        f"{result.trainable_parameters:,} parameters are trained, on {result.parameters:,} in {result.dtype}."
    )
    say(f"Estimated GB on each device, this launch first. The longest row has {result.longest_row:,} tokens.")
    say_table(
        ["Engine", "Devices", "Weights", "Adapter", "Activations", "Total"],
        [
            [
                m.engine,
                m.devices,
                *(f"{size / 2**30:.1f}" for size in (m.weights, m.adapter, m.activations, m.total)),
            ]
            for m in result.memory
        ],
    )


def _show_counts(verb: str, recipe: "Recipe", counts: "Counts") -> None:
    arm = f", as the {recipe.run.arm} arm" if recipe.run.arm else ""
    rows, steps = counted(counts.rows, "row"), counted(counts.steps, "step")
    say(f"{verb} {recipe.model.model_name_or_path} on {recipe.dataset} ({rows}){arm}.", "bold")
    say(f"{steps}, {counts.tokens:,} tokens, loss on {counts.trained_tokens:,} of them.")
    if counts.dropped_rows:
        say(f"Left out for passing the maximum length: {counted(counts.dropped_rows, 'more row')}.", "yellow")
    if counts.edits is not None:
        where = " in the other arms" if recipe.run.arm == "control" else ""
        say(f"{counts.edits_in_loss:,} of the log's {counted(counts.edits, 'edit')} reach the loss{where}.")
    if counts.masked_rows and not where:
        say(f"In {counted(counts.masked_rows, 'unresolved row')}, the flagged sentences carry no loss.")
