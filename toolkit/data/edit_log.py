"""The edit log: a header, then a line for each flagged row. It rebuilds the edited mix, or undoes it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from toolkit.data.jsonl import check_is_file, read_lines, read_objects
from toolkit.data.patches import Patch, Splice, apply_splices, invert
from toolkit.data.rows import JsonPath
from toolkit.errors import InputError
from toolkit.manifest import file_sha256
from toolkit.outputs import check_outputs, staged
from toolkit.records import Record, check_version, parse

FORMAT = "vea-toolkit/edit-log"
FORMAT_VERSION = 1

_REMEDY = "Name the log that `toolkit filter-vea` wrote, unchanged."


class LogHeader(Record):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    mode: Literal["edit", "placebo", "drop", "random-drop"] = "edit"
    behaviour: str = "VEA"
    editor: str = "rules"
    original_sha256: str
    edited_sha256: str


class LoggedHit(Record):
    path: JsonPath
    start: int
    quote: str
    group: str


class Passage(Record):
    """A stretch of the original string at `path`, so that the log can be reviewed without the mix."""

    path: JsonPath
    start: int
    text: str


class Edit(Record):
    row: int
    line: int
    source: str
    status: Literal["edited", "cleared", "unresolved", "rejected", "dropped"]
    reason: str | None = None
    """Why an unresolved row was left as it was."""
    hits: tuple[LoggedHit, ...]
    patches: tuple[Patch, ...] = ()
    passages: tuple[Passage, ...] = ()
    """Every hit and patch lies wholly inside one of these. They do not overlap."""
    splices: tuple[Splice, ...] = ()


@dataclass(frozen=True)
class Replay:
    output: Path
    changed_rows: int
    sha256: str


def read_edit_log(path: Path) -> tuple[LogHeader, Iterator[Edit]]:
    objects = read_objects(path)
    line, value = next(objects, (None, {}))
    if line is None or value.get("format") != FORMAT:
        raise InputError(path, "is not an edit log", _REMEDY)
    check_version(value.get("format_version"), FORMAT_VERSION, path)
    header = parse(LogHeader, value, line.place, _REMEDY)
    return header, (parse(Edit, value, line.place, _REMEDY) for line, value in objects)


def apply_edits(mix: str | Path, log: str | Path, output: str | Path, *, reverse: bool = False) -> Replay:
    """Rebuild the edited mix from the original, or with `reverse` the original from the edited mix.

    Both ends are checked against the log's hashes, so the result is byte-exact or is not written.
    """
    mix, log, output = Path(mix), Path(log), Path(output)
    check_is_file(mix)
    check_outputs([output], inputs=[mix, log])
    header, edits = read_edit_log(log)
    before, after = header.original_sha256, header.edited_sha256
    if reverse:
        before, after = after, before
    if (found := file_sha256(mix)) != before:
        hint = f"It is the {'original: drop' if reverse else 'edited mix: add'} --reverse."
        remedy = hint if found == after else "Name the mix that the log was made for."
        raise InputError(mix, f"is not the file that {log} applies to", remedy)

    splices = {edit.line: invert(edit.splices) if reverse else edit.splices for edit in edits if edit.splices}
    with staged(output) as (temporary,):
        with temporary.open("wb") as file:
            for line in read_lines(mix):
                try:
                    text = apply_splices(line.text, splices.get(line.number, ()))
                except ValueError as error:
                    raise InputError(log, f"does not fit {line.place} ({error})", _REMEDY) from None
                file.write(replace(line, text=text).to_bytes())
        if file_sha256(temporary) != after:
            raise InputError(log, "is cut short or altered: its edits do not give the recorded file", _REMEDY)
    return Replay(output, len(splices), after)
