"""The command that finds a mix's stock phrases."""

from pathlib import Path

import toolkit
from toolkit.cli import options as o
from toolkit.cli.console import percent, say, say_json, say_table, say_written, showing_progress
from toolkit.cli.flags import refuse_unused
from toolkit.cli.mixes import MIX
from toolkit.phrases.discovery.settings import PACK_SIZE, PhraseOptions
from toolkit.settings import setting


def phrases(
    *,
    mix: list[str] = MIX,
    output: Path = o.output(Path("phrases")),
    options: PhraseOptions,
    write_pack: Path | None = setting(
        None, "Folder to write the strongest phrases to, as a behaviour pack for filter-vea.", "DIR"
    ),
    pack_size: int | None = setting(None, f"Number of phrases in that pack. Default: {PACK_SIZE}.", ge=1),
    reading: o.Reading,
    workers: int | None = o.WORKERS,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """It chooses phrases in one half of a sample, confirms them in the other, and counts them in all rows.
    If there are no sources to compare, it lists the stock phrases of the whole data set.

    Example: toolkit phrases dolci.jsonl -o phrases
    """
    from toolkit.phrases.discovery.page import RESULTS, STRONGEST, headline, sources_table
    from toolkit.report.html import REPORT

    if not write_pack:
        refuse_unused({"--pack-size": pack_size}, "--write-pack DIR")
    opened = reading.open(mix)
    with showing_progress() as progress:
        result = toolkit.find_phrases(
            opened,
            output,
            options,
            write_pack=write_pack,
            pack_size=pack_size or PACK_SIZE,
            workers=workers,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        say_json(result.to_json())
        return
    say(headline(result), "bold")
    if result.phrases:
        shown = result.phrases[:STRONGEST]
        rows = [[p.phrase, p.source, p.rows, percent(p.rate), percent(p.rate_elsewhere)] for p in shown]
        say_table(["Phrase", "Source", "Rows", "Rate", "Elsewhere"], rows, labels=2)
        if len(shown) < len(result.phrases):
            say(f"These are the {STRONGEST} strongest. The page has them all, with example rows.")
    if result.common:
        say_table(["Phrase", "Rows", "Rate"], [[p.phrase, p.rows, percent(p.rate)] for p in result.common])
    table = sources_table(result)
    say_table(table.header, table.rows)
    for note in result.notes:
        say(f"- {note}")
    say_written(output / RESULTS, output / REPORT, result.pack)
