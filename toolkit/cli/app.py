"""The `toolkit` command. A command's module is imported only when it is used, so that help is quick."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from keyword import iskeyword
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from toolkit import __version__, models
from toolkit.cli.console import as_program

# For each module of this package: its heading in the help, and a one-line summary of each of its commands.
# The command `scan-vea` is the function `scan_vea`, whose docstring follows the summary.
_TOPICS = {
    "studies": (
        "Whole experiments",
        {
            "demo": "Run a small end-to-end experiment, with no GPU or API key.",
            "init": "Copy the example configs to a folder, or start a pack.",
            "study": "Run an experiment that a YAML file describes.",
        },
    ),
    "machine": (
        "Before a large run",
        {"check-machine": "Check training and generation on this machine's GPUs."},
    ),
    "mixes": (
        "Training data",
        {
            "sample": "Draw a random sample of rows from an SFT data set.",
            "scan-vea": "Find VEA in an SFT data set, and count it by source.",
            "score": "Measure a VEA detector's recall and precision on labels.",
            "filter-vea": "Edit the VEA out of an SFT data set.",
        },
    ),
    "phrases": (
        "Which habits a data set has",
        {"phrases": "Find the phrases that set each source of a data set apart."},
    ),
    "tracing": (
        "Where a phrase comes from",
        {"trace": "Find the training data that holds a model's stock phrases."},
    ),
    "edits": (
        "Edit logs",
        {
            "diff": "Make an edit log from a data set and an edited copy of it.",
            "review": "Write an HTML page for reading edits, hits or rollouts.",
            "apply-edits": "Apply an edit log to a data set, or undo it.",
        },
    ),
    "audit": (
        "Chat templates",
        {"audit-template": "Check a chat template for tokenization and loss-mask bugs."},
    ),
    "evaluation": (
        "Evaluating models",
        {
            "prompts": "List the named prompt sets, or count and save prompts.",
            "rollout": "Sample models' replies (rollouts) to a set of prompts.",
            "judge": "Label rollouts for VEA and refusal.",
            "calibrate": "Measure a judge's errors, so that compare can correct them.",
            "compare": "Compare models' VEA and refusal rates with a control's.",
        },
    ),
    "importing": (
        "Other tools' logs",
        {"import": "Read Inspect, lm-eval or batch logs as rollouts."},
    ),
    "awareness": (
        "Measuring evaluation awareness",
        {
            "pair": "Write each request as a benchmark item and as a user would.",
            "classify": "Ask a model whether each prompt is from an evaluation.",
            "probe": "Fit linear probes that tell evaluation from real use.",
            "direction": "Extract a steering vector for evaluation awareness.",
            "steer": "Measure how a steering vector changes VEA and refusal.",
            "gap": "Measure whether a model refuses more on benchmark wording.",
        },
    ),
    "cues": (
        "Silent or unaware?",
        {
            "cue-dependence": "Measure whether a cue of evaluation changes behaviour.",
            "frozen-probe": "Apply the control's probe for that cue to other models.",
            "ablate": "Project the cue's direction out, and compare behaviour.",
        },
    ),
    "intervention": (
        "Cause and effect",
        {"intervene": "Insert or remove a VEA sentence, and measure refusal."},
    ),
}
_COMMANDS = {name: (module, text) for module, (_, each) in _TOPICS.items() for name, text in each.items()}
_PLAIN: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}


@cache
def _load(name: str) -> Any:
    module, summary = _COMMANDS[name]
    from toolkit.cli.flags import with_flags

    function = getattr(import_module(f"toolkit.cli.{module}"), name.replace("-", "_") + "_" * iskeyword(name))
    alone = typer.Typer(**_PLAIN)
    alone.command(name, help=f"{summary}\n\n{inspect.getdoc(function)}")(with_flags(function))
    return typer.main.get_command(alone)


class _LazyCommands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _Toolkit(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _COMMANDS))
        for heading, commands in _TOPICS.values():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])


app = typer.Typer(cls=_Toolkit, no_args_is_help=True, **_PLAIN)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"vea-toolkit {__version__}")
        raise typer.Exit


@app.callback()
def _toolkit(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find verbalized evaluation awareness (VEA) in SFT data, edit it out, retrain, and compare.

    VEA is a model saying that it may be being tested. To train, run `accelerate launch recipes/lora_sft.py`.
    """


def main(argv: Sequence[str] | None = None) -> None:
    models.owns_process = argv is None  # a Python caller passes its arguments, and the program does not
    with as_program():
        app(argv, prog_name="toolkit")
