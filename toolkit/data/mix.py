"""Reading a mix, one row at a time."""

from collections.abc import Iterator
from pathlib import Path

from toolkit.data.jsonl import Line, check_is_file, read_lines
from toolkit.data.rows import Row, parse_row
from toolkit.errors import InputError
from toolkit.progress import Progress, silent


def read_mix(path: Path, progress: Progress = silent) -> Iterator[Row]:
    return (row for _, row in walk_mix(path, progress) if row)


def walk_mix(path: Path, progress: Progress = silent) -> Iterator[tuple[Line, Row | None]]:
    """Every line with its row, or with None if it is blank, for a writer that must copy both kinds."""
    check_is_file(path)
    size = path.stat().st_size
    rows = bytes_read = 0
    has_reply = False
    for line in read_lines(path):
        row = None if line.is_blank else parse_row(rows, line)
        if row:
            rows += 1
            has_reply = has_reply or bool(row.assistant_texts())
        yield line, row
        bytes_read += len(line.to_bytes())
        progress(f"Reading {path.name}", bytes_read, size)
    if not rows:
        raise InputError(path, "has no rows", "Name a JSON Lines file with one conversation on each line.")
    if not has_reply:
        raise InputError(path, "has no assistant text in any row", "Name an SFT mix, not a prompt file.")
