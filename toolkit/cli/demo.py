"""`toolkit demo`."""

from pathlib import Path
from typing import Annotated

import typer

from toolkit.cli.compare import show_comparison
from toolkit.cli.console import JsonFlag, showing_progress


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("runs/demo"),
    seed: Annotated[int, typer.Option(min=0, help="Seeds the training and the sampling.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Run the whole experiment in miniature, with no GPU and no API key.

    It downloads SmolLM2-135M (270 MB), trains a control and an edited arm, and compares them.

    Example: toolkit demo -o runs/demo
    """
    from toolkit.study.demo import run_demo

    with showing_progress() as progress:
        comparison = run_demo(output, seed=seed, progress=progress)
    show_comparison(comparison, output, as_json)
