"""A seeded draw from an edit log, for a reader to see what was done to the data."""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from toolkit.data.edit_log import Edit, read_edit_log
from toolkit.data.reservoir import Reservoir
from toolkit.errors import InputError, counted
from toolkit.report.review_diff import Piece, cut_passages

_EDITS = 6
# The rows may answer harmful requests, so little is shown beside the edit itself.
_CONTEXT_CHARACTERS = 60


@dataclass(frozen=True)
class SampleEdit:
    row: int
    source: str
    passages: list[list[Piece]]


@dataclass(frozen=True)
class SampleEdits:
    editor: str
    statuses: Counter[str]
    unscored_rows: int
    edits: list[SampleEdit]

    def caveat(self, *, is_masked: bool) -> str | None:
        """`is_masked` says that training kept the unresolved rows' flagged sentences out of the loss."""
        unedited = self.statuses["rejected"] + (0 if is_masked else self.statuses["unresolved"])
        parts = [f"{counted(unedited, 'flagged row')} stayed unedited"] if unedited else []
        parts += [f"{counted(self.unscored_rows, 'row')} could not be judged"] if self.unscored_rows else []
        if not parts:
            return None
        return f"In the training mix, {' and '.join(parts)}, so the edited arm may still learn VEA."


def sample_edits(log: Path) -> SampleEdits:
    header, edits = read_edit_log(log)
    draw, statuses = random.Random(0).random, Counter[str]()
    reservoir: Reservoir[Edit] = Reservoir(_EDITS)
    for edit in edits:
        statuses[edit.status] += 1
        if edit.status == "edited" and reservoir.admits(key := draw()):
            reservoir.offer(key, edit.row, edit)
    try:
        shown = [
            SampleEdit(edit.row, edit.source, [_trimmed(pieces) for _, pieces in cut_passages(edit)])
            for _, edit in sorted(reservoir.by_position().items())
        ]
    except ValueError as error:
        raise InputError(
            log, f"has an edit that does not fit its text ({error})", "Restore the file."
        ) from None
    return SampleEdits(header.editor, statuses, sum(map(len, header.unscored.values())), shown)


def _trimmed(pieces: list[Piece]) -> list[Piece]:
    trimmed: list[Piece] = []
    for place, (kind, text) in enumerate(pieces):
        head = text[:_CONTEXT_CHARACTERS] if place else ""
        tail = text[-_CONTEXT_CHARACTERS:] if place < len(pieces) - 1 else ""
        is_long = kind == "kept" and len(text) > len(head) + len(tail)
        trimmed.append((kind, f"{head}…{tail}" if is_long else text))
    return trimmed
