"""Skimming a Parquet block for a scan, so that most of its rows never become Python objects.

The prefilter reads the assistant's text where it lies, in Arrow's buffers. Of a plain chat in which it marks
nothing, a scan counts only the source and how the last reply opens. So the first such row stands for all that
are like it in those two ways. That row, every marked row, and every row that is not a plain chat are read
in the ordinary way, which alone decides what a row means.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa

from toolkit.data.markup import Table
from toolkit.data.mix import Mix
from toolkit.data.parquet import ParquetBlock
from toolkit.data.rows import Marks, Skimmed
from toolkit.data.schemas import SOURCE_KEYS, is_text, sole_conversation
from toolkit.data.turns import ROLES

_LONGEST_OPENING = 40
"""In characters. A reply that opens with more whitespace than that is read in the ordinary way."""


@dataclass(frozen=True)
class _Chats:
    """A column of conversations, taken apart."""

    replies: list[memoryview]
    """The text of every assistant message, in order."""
    spans: list[tuple[int, int] | None]
    """Which of `replies` each row has. None if it has none, or a message is more than a role and a string."""


def skim(
    block: ParquetBlock, mix: Mix, table: Table, mark: Callable[[Iterable[memoryview]], list[Marks]]
) -> list[tuple[int, int, Skimmed]] | None:
    """The entries of the rows that must be read, or None if the block's schema is not that of plain chats."""
    names = block.batch.schema.names
    key, source_keys = sole_conversation(names), [mix.source_field] if mix.source_field else SOURCE_KEYS
    has_source = not mix.source_field or (mix.source_field in names and mix.source_field != key)
    if key is None or mix.text_fields or not has_source or len(set(names)) < len(names):
        return None
    column = block.batch.column(key)
    chats = _take_apart(column)
    if chats is None:
        return None
    others = {name: block.values(index) for index, name in enumerate(names) if name != key}
    marks = mark(chats.replies)
    # The last row is read so that the reader learns how many were passed over.
    must_read = {len(column) - 1}.union(*(_unusual(v, name in source_keys) for name, v in others.items()))
    sources = zip(*(others.get(name, [None] * len(column)) for name in source_keys), strict=True)
    opening_of = _opening_finder(table)

    stands_for: dict[int, int] = {}
    first_like: dict[tuple[Any, str], int] = {}
    for line, (span, source) in enumerate(zip(chats.spans, sources, strict=True)):
        if span and line not in must_read and not any(marks[span[0] : span[1]]):
            opening = opening_of(chats.replies[span[1] - 1])
            first = first_like.setdefault((source, opening), line) if opening else line
            stands_for[first] = stands_for.get(first, 0) + 1
        else:
            stands_for[line] = 1

    entries = []
    for previous, line in pairwise([-1, *stands_for]):
        (messages,) = column.slice(line, 1).to_pylist()
        value = {name: messages if name == key else others[name][line] for name in names}
        span = chats.spans[line]
        own_marks = marks[span[0] : span[1]] if span else None
        entries.append(
            (line, block.offset + line, Skimmed(value, line - previous - 1, stands_for[line], own_marks))
        )
    return entries


def _take_apart(column: pa.Array) -> _Chats | None:
    """None unless it is a list of structs with a role and a string, and all its text is valid UTF-8."""
    if not isinstance(column, pa.ListArray | pa.LargeListArray) or not pa.types.is_struct(
        column.type.value_type
    ):
        return None
    bounds = column.offsets.to_pylist()
    messages = column.values[bounds[0] : bounds[-1]]
    fields = {field.name: messages.field(index) for index, field in enumerate(messages.type)}
    role_key, text_key = ("role", "content") if "role" in fields else ("from", "value")
    strings = pa.StringArray | pa.LargeStringArray
    if not (isinstance(fields.get(role_key), strings) and isinstance(fields.get(text_key), strings)):
        return None
    if column.null_count or messages.null_count:
        return None
    roles, texts = fields.pop(role_key), fields.pop(text_key)
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return None

    kinds = [ROLES.get(name) for name in roles.to_pylist()]
    for number in _where_null(texts, True):
        kinds[number] = None
    for extra in fields.values():
        for number in _where_null(extra, False):
            kinds[number] = None
    _, offsets, data = texts.buffers()
    starts = memoryview(offsets).cast("i" if texts.type == pa.string() else "q")[texts.offset :]
    text = memoryview(data or b"")

    replies: list[memoryview] = []
    spans: list[tuple[int, int] | None] = []
    for low, high in pairwise(bound - bounds[0] for bound in bounds):
        first, is_plain = len(replies), True
        for number in range(low, high):
            if kinds[number] == "assistant":
                replies.append(text[starts[number] : starts[number + 1]])
            elif kinds[number] is None:
                is_plain = False
        spans.append((first, len(replies)) if is_plain and len(replies) > first else None)
    return _Chats(replies, spans)


def _where_null(array: pa.Array, is_null: bool) -> Iterator[int]:
    """The positions of the nulls, or of the other values."""
    if array.null_count != (0 if is_null else len(array)):
        yield from (number for number, each in enumerate(array.is_null().to_pylist()) if each == is_null)


def _unusual(values: Sequence[Any], is_source: bool) -> set[int]:
    """The rows whose value is nested, or is text of which the reader may have to warn."""
    return {
        line
        for line, value in enumerate(values)
        if isinstance(value, list | dict)
        or (
            not is_source
            and type(value) is str
            and not (value.isascii() and " " not in value)
            and is_text(value)
        )
    }


def _opening_finder(table: Table) -> Callable[[memoryview], str | None]:
    """A function that gives a reply's opening tag with its whitespace, if the first bytes settle that."""
    longest = max((len(tag.encode()) for tag in table.family_of), default=0)
    match, size = table.head.match, 4 * _LONGEST_OPENING + longest  # no character has over four bytes

    def opening_of(reply: memoryview) -> str | None:
        head = match(str(reply[:size], "utf-8", "ignore"))
        return head[0] if head and head["tag"] and head.end() < _LONGEST_OPENING else None

    return opening_of
