"""Patches, and applying them to a row's JSON without respelling anything else in it.

Parsing and dumping a row would change its spacing, escapes and numbers. So a patch to a decoded string
is turned into a splice of the line's own text, which can be undone as exactly as it is made.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any

from toolkit.data.jsonl import BOM
from toolkit.data.rows import JsonPath, Row
from toolkit.records import Record

_DECODER = json.JSONDecoder()
_FILLER = re.compile(rf"[\s,:{BOM}]*")
# Each alternative spells one decoded character; a surrogate pair takes two escapes.
_ESCAPE = re.compile(r"\\ud[89ab]\w\w\\ud[c-f]\w\w|\\u\w{4}|\\.", re.IGNORECASE)


class Patch(Record):
    """Replace `quote`, found at `start` in the decoded string at `path`."""

    path: JsonPath
    start: int
    quote: str
    replacement: str

    @property
    def end(self) -> int:
        return self.start + len(self.quote)


class Splice(Record):
    """Replace `old`, found at byte `start` of a JSON shard's content."""

    start: int
    old: str
    new: str


def apply_patches(text: str, patches: Sequence[Patch]) -> str:
    """Raises ValueError if the patches overlap or do not fit `text`."""
    ordered = sorted(patches, key=lambda patch: patch.start)
    if any(one.end > other.start for one, other in pairwise(ordered)):
        raise ValueError("two patches overlap")
    for patch in reversed(ordered):
        if not 0 <= patch.start <= len(text) or not text.startswith(patch.quote, patch.start):
            raise ValueError("a patch's quote is not in the text")
        text = text[: patch.start] + patch.replacement + text[patch.end :]
    return text


def invert(patches: Sequence[Patch]) -> list[Patch]:
    """The patches that undo these, which are all to one string."""
    inverse, shift = [], 0
    for patch in sorted(patches, key=lambda patch: patch.start):
        inverse.append(
            Patch(
                path=patch.path, start=patch.start + shift, quote=patch.replacement, replacement=patch.quote
            )
        )
        shift += len(patch.replacement) - len(patch.quote)
    return inverse


def to_stored_string(value: Any, patch: Patch) -> Patch:
    """The same change, to a string that `value` itself stores: a turn may be JSON inside such a string."""
    for depth, step in enumerate(patch.path):
        if isinstance(value, str):
            inner = patch.model_copy(update={"path": patch.path[depth:]})
            inner = to_spelling(value, to_stored_string(json.loads(value), inner))
            return inner.model_copy(update={"path": patch.path[:depth]})
        value = value[step]
    return patch


def to_splice(row: Row, patch: Patch) -> Splice:
    """The smallest change to a JSON shard that makes `patch` in `row`."""
    assert row.stored is not None
    line = row.stored.decode()
    change = to_spelling(line, to_stored_string(row.value, patch))
    return Splice(
        start=row.offset + len(line[: change.start].encode()), old=change.quote, new=change.replacement
    )


def to_spelling(line: str, patch: Patch) -> Patch:
    """The smallest change to the JSON text `line` that makes `patch` in its value."""
    head = len(commonprefix([patch.quote, patch.replacement]))
    tail = len(commonprefix([patch.quote[head:][::-1], patch.replacement[head:][::-1]]))
    body = _find_value(line, patch.path) + 1
    start = _skip_characters(line, body, patch.start + head)
    end = _skip_characters(line, start, len(patch.quote) - head - tail)

    inserted = patch.replacement[head : len(patch.replacement) - tail]
    spelt = json.dumps(inserted, ensure_ascii=line.removeprefix(BOM).isascii())[1:-1]
    # A lone surrogate can only be stored as an escape, which is what backslashreplace makes of it.
    spelt = spelt.encode(errors="backslashreplace").decode()
    return Patch(path=(), start=start, quote=line[start:end], replacement=spelt)


def _find_value(line: str, path: JsonPath) -> int:
    position = _skip_filler(line, 0)
    for step in path:
        # Of repeated keys the last counts, as it does for json.loads.
        position = dict(_children(line, position))[step]
    return position


def _children(line: str, position: int) -> Iterator[tuple[str | int, int]]:
    """The key or index, and the offset, of each value in the container that opens at `position`."""
    is_object = line[position] == "{"
    position, index = _skip_filler(line, position + 1), 0
    while line[position] not in "]}":
        key: str | int = index
        if is_object:
            key, position = _DECODER.raw_decode(line, position)
            position = _skip_filler(line, position)
        yield key, position
        position = _skip_filler(line, _DECODER.raw_decode(line, position)[1])
        index += 1


def _skip_filler(line: str, position: int) -> int:
    match = _FILLER.match(line, position)
    return match.end() if match else position


def _skip_characters(line: str, position: int, count: int) -> int:
    """The offset in `line` that lies `count` decoded characters after `position`."""
    for escape in _ESCAPE.finditer(line, position):
        if escape.start() - position >= count:
            break
        count -= escape.start() - position + 1
        position = escape.end()
    return position + count
