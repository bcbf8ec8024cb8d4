"""Comparing long texts, and sets of spans in them."""

import json
from collections.abc import Iterable, Iterator

from toolkit.templates.jinja import Span


def shared_start(one: str, other: str) -> int:
    """The length of their common prefix, by bisection: a loop over characters is too slow for whole rows."""
    low, high = 0, min(len(one), len(other))
    if one.startswith(other[:high]):
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if one.startswith(other[low:middle], low) else (low, middle)
    return low


def differing_span(text: str, other: str) -> Span | None:
    """The part of `text` that is left when the start and the end that it shares with `other` are removed."""
    if text == other:
        return None
    start = shared_start(text, other)
    low, high = 0, min(len(text), len(other)) - start + 1
    while high - low > 1:
        middle = (low + high) // 2
        is_shared = text.endswith(other[len(other) - middle : len(other) - low], 0, len(text) - low)
        low, high = (middle, high) if is_shared else (low, middle)
    return start, len(text) - low


def holds(text: str, part: str) -> bool:
    """Whether `part` is in `text`, even with its whitespace tidied or written as a JSON string."""
    if part in text:
        return True
    spellings = (part, *(json.dumps(part, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True)))
    squeezed = "".join(text.split())
    return any("".join(spelling.split()) in squeezed for spelling in spellings)


def within(spans: Iterable[Span], start: int, end: int) -> list[Span]:
    return [(max(low, start), min(high, end)) for low, high in spans if max(low, start) < min(high, end)]


def gaps(spans: Iterable[Span], start: int, end: int) -> Iterator[Span]:
    """The parts from `start` to `end` that none of the spans covers."""
    for low, high in sorted(within(spans, start, end)):
        if low > start:
            yield start, low
        start = max(start, high)
    if start < end:
        yield start, end
