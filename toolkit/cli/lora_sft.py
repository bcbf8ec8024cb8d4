"""The command-line side of `recipes/lora_sft.py`: its help, progress, errors and result."""

import json
import os
import runpy
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit import bundled
from toolkit.cli.console import as_program, printable, say, say_json, say_table, showing_progress
from toolkit.errors import ToolkitError, counted
from toolkit.progress import Progress, silent
from toolkit.training.settings import DEFAULTS, REFUSED, RunSettings, TrlSettings

if TYPE_CHECKING:
    from toolkit.training.memory import MemoryEstimate
    from toolkit.training.plan import Counts
    from toolkit.training.recipe import Recipe
    from toolkit.training.run import TrainResult


@dataclass
class TrainingConsole:
    """What `training_console` gives a script."""

    progress: Progress
    """A progress function to pass to the training steps. It draws on the first rank only."""
    shown: "tuple[Recipe, MemoryEstimate | TrainResult] | None" = None

    def show(self, recipe: "Recipe", result: "MemoryEstimate | TrainResult") -> None:
        """Print the result of a run or a dry run when the block ends: as text, or as JSON with `--json`."""
        self.shown = recipe, result


@contextmanager
def training_console(argv: Sequence[str]) -> Iterator[TrainingConsole]:
    """Run the body of a training script as a command, on each rank of `accelerate launch`.

    It answers `--help`, shows notices and progress, and ends bad input with one message and an exit code. Use
    it only in a script: on a CPU it tunes the process's allocator, and ranks exit as the block ends.

    Args:
        argv: The script's arguments, without its name.

    Yields:
        A console with a `progress` function, and `show(recipe, result)` to print the result.
    """
    is_main = os.environ.get("RANK", "0") == "0"
    if {"-h", "--help"} & set(argv):
        if is_main:
            print(_help())
        sys.exit(0)
    with as_program(quiet=not is_main):
        from toolkit.models.hardware import keep_freed_memory
        from toolkit.training.launch import leave_launch

        keep_freed_memory()
        with showing_progress() as progress:
            console = TrainingConsole(progress if is_main else silent)
            try:
                yield console
            except ToolkitError as error:
                _tell_launcher(error)
                raise
        if is_main and console.shown:
            _show(*console.shown)
    leave_launch()


def main(argv: Sequence[str] | None = None) -> None:
    """Run the bundled script. Users' copies of the first release's script do nothing but call this."""
    runpy.run_path(str(bundled.TRAINING_SCRIPT))["main"](list(sys.argv[1:] if argv is None else argv))


def _tell_launcher(error: ToolkitError) -> None:
    """Write the error where the launcher of several ranks reads it, so that its report ends with it."""
    path = os.environ.get("TORCHELASTIC_ERROR_FILE")
    if path:
        report = {"message": f"error: {printable(error)}", "extraInfo": {"timestamp": int(time.time())}}
        with suppress(OSError):
            Path(path).write_text(json.dumps({"message": report}))


def _show(recipe: "Recipe", result: "MemoryEstimate | TrainResult") -> None:
    from toolkit.training.memory import MemoryEstimate

    if recipe.run.json:
        say_json(asdict(result))
    elif isinstance(result, MemoryEstimate):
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


def _show_dry_run(recipe: "Recipe", result: "MemoryEstimate") -> None:
    from toolkit.training.memory import DryRun, card_name

    if isinstance(result, DryRun):
        _show_counts("Would train", recipe, result)
    else:
        say(f"No --dataset: {recipe.model.model_name_or_path}, on the longest row allowed.", "bold")
    say(f"{result.trainable_parameters:,} parameters are trained, on {result.parameters:,}.")
    say(
        f"Estimated GiB on each device, this launch first. The longest row has {result.longest_row:,} tokens."
    )
    table = []
    for memory in result.memory:
        sizes = (memory.weights, memory.adapter, memory.activations, memory.masks, memory.total)
        table.append(
            [
                f"{memory.devices} × {memory.engine}",
                "4-bit" if memory.load_in_4bit else result.dtype,
                *(f"{size / 2**30:.1f}" for size in sizes),
                "CPU" if memory.on_cpu else card_name(memory.card_gb),
            ]
        )
    say_table(
        ["Launch", "Base", "Weights", "Adapter", "Activations", "Masks", "Total", "Card"], table, labels=2
    )
    say("Card is the smallest common GPU with room to spare. These estimates have not been checked on a GPU.")
    if any(memory.masks for memory in result.memory):
        say("Masks is what attention needs without FlashAttention. With it, that part is 0.")
    if result.dtype == "float32" and recipe.trainer.get("use_cpu"):
        say("For a GPU that has bfloat16, add --dtype bfloat16.")


def _show_counts(verb: str, recipe: "Recipe", counts: "Counts") -> None:
    arm = f", as the {recipe.run.arm} arm" if recipe.run.arm else ""
    arm += f" at a dose of {recipe.run.dose:g}" if recipe.run.dose else ""
    rows, steps = counted(counts.rows, "row"), counted(counts.steps, "step")
    say(f"{verb} {recipe.model.model_name_or_path} on {recipe.dataset} ({rows}){arm}.", "bold")
    say(f"{steps}, {counts.tokens:,} tokens, loss on {counts.trained_tokens:,} of them.")
    if counts.dropped_rows:
        say(f"Left out for passing the maximum length: {counted(counts.dropped_rows, 'more row')}.", "yellow")
    if counts.held_out_rows:
        say(
            f"Left out for sharing a prompt with a held-out row: {counted(counts.held_out_rows, 'more row')}."
        )
    if counts.edits is not None:
        where = " in the other arms" if recipe.run.arm == "control" else ""
        say(f"{counts.edits_in_loss:,} of the log's {counted(counts.edits, 'edit')} reach the loss{where}.")
    if counts.masked_rows and not where:
        say(f"In {counted(counts.masked_rows, 'unresolved row')}, the flagged sentences carry no loss.")


# The script's help, made from its settings records. TRL's own takes seconds and shows TRL's defaults.

_HELP_HEAD = """\
Usage: accelerate launch --quiet recipes/lora_sft.py [--config YAML] [--SETTING VALUE]...

  Train a LoRA adapter on an SFT data set. Flags override the YAML file. With neither a file nor a
  model, the demo's recipe is used. An interrupted run resumes when you run it again. A setting's _
  may be written as -.

  Example: accelerate launch --quiet recipes/lora_sft.py --config recipes/olmo3-7b.yaml \\
    --dataset dolci.jsonl --edits dolci.edits.jsonl --arm edited --output_dir runs/edited"""

_WIDTH, _INDENT = 100, 36


def _help() -> str:
    rest = (
        "Any other setting of TRL's SFTConfig or ModelConfig is accepted too. Where no default is shown, "
        f"it is TRL's. These are refused: {', '.join(REFUSED)}."
    )
    theirs = _help_section("TRL's settings", TrlSettings())
    ours = _help_section("The toolkit's settings", RunSettings())
    return "\n\n".join([_HELP_HEAD, theirs, ours, textwrap.fill(rest, _WIDTH)])


def _help_section(title: str, defaults: TrlSettings | RunSettings) -> str:
    lines = [f"{title}:"]
    for each in fields(defaults):
        text, default = each.metadata["help"], getattr(defaults, each.name)
        if isinstance(default, list):
            default = " ".join(default) or None
        if isinstance(default, str | int | float) and (default is not False or each.name in DEFAULTS):
            text += f" Default: {str(default).encode('unicode_escape').decode()}."
        flags = f"  {', '.join([f'--{each.name}', *each.metadata.get('aliases', ())])} ".ljust(_INDENT)
        lines.append(textwrap.fill(text, _WIDTH, initial_indent=flags, subsequent_indent=" " * _INDENT))
    return "\n".join(lines)
