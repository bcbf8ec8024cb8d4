"""`toolkit filter-vea`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from toolkit.cli.console import JsonFlag, say, say_json, say_table, showing_progress


def command(
    mix: Annotated[Path, typer.Argument(metavar="MIX", help="A JSON Lines file of conversations.")],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The edited mix. Default: NAME.edited.jsonl beside MIX."
        ),
    ] = None,
    edits: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The edit log. Default: NAME.edits.jsonl beside the output."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 if any flagged row is unresolved.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Edit the VEA out of a mix's assistant turns, and copy every other byte.

    Example: toolkit filter-vea dolci.jsonl
    """
    from toolkit.editing.filter import filter_mix

    with showing_progress() as progress:
        result = filter_mix(mix, output, edits, progress=progress)
    total = result.total

    if as_json:
        say_json(asdict(total) | {key: value for key, value in asdict(result).items() if key != "total"})
    else:
        say(f"Editor: {result.editor} (the built-in rule editor; no LLM)")
        sources = sorted(result.by_source.items(), key=lambda item: (-item[1].flagged_rows, item[0]))
        say_table(
            ["Source", "Rows", "Flagged", "Edited", "Unresolved"],
            [
                [name, c.rows, c.flagged_rows, c.edited_rows, c.unresolved_rows]
                for name, c in [*sources, ("All", total)]
            ],
        )
        say_table(
            ["Phrase group", "Hits"],
            [*total.hits_by_group.items(), ("unclear (not edited)", total.unclear_hits)],
        )
        say(
            f"Edited {total.edited_rows:,} of {total.flagged_rows:,} flagged rows, out of {total.rows:,}.",
            "bold",
        )
        for reason, rows in result.unresolved_by_reason.items():
            say(f"{rows:,} left as they were, VEA included: {reason}.", "yellow")
        for path in (result.output, result.edits, result.manifest):
            say(f"Wrote {path}")
    if strict and total.unresolved_rows:
        raise typer.Exit(1)
