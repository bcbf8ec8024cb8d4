"""`toolkit apply-edits`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from toolkit.cli.console import JsonFlag, say, say_json


def command(
    mix: Annotated[
        Path, typer.Argument(metavar="MIX", help="The original, or with --reverse the edited mix.")
    ],
    log: Annotated[Path, typer.Argument(metavar="LOG", help="The edit log from filter-vea.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    reverse: Annotated[bool, typer.Option("--reverse", help="Undo the edits.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Replay an edit log, or undo it, byte for byte.

    Example: toolkit apply-edits dolci.edited.jsonl dolci.edits.jsonl -o restored.jsonl --reverse
    """
    from toolkit.data.edit_log import apply_edits

    result = apply_edits(mix, log, output, reverse=reverse)
    if as_json:
        say_json(asdict(result))
    else:
        say(f"Changed {result.changed_rows:,} rows; the result has the SHA-256 that the log records.")
        say(f"Wrote {result.output}")
