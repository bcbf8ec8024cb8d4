"""Showing a model a text that exceeds its context: in overlapping windows, with nothing left out."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise

from toolkit.detection.sentences import sentence_spans
from toolkit.llm.quotes import Span
from toolkit.llm.tokens import text_tokens

_OVERLAP_TOKENS = 256


def windows(text: str, within: Span, room: float) -> list[Span]:
    """Spans of at most `room` estimated tokens that cover `within`.

    They meet at sentence starts and share at least a sentence. Only a sentence that would fill over half
    a window is divided, and its parts overlap too.
    """
    start, end = within
    if text_tokens(shown := text[start:end]) <= room:
        return [within]
    shared = min(_OVERLAP_TOKENS, room / 4)
    starts = sorted({start, end, *(start + first for first, _ in sentence_spans(shown))})
    cuts = [cut for span in pairwise(starts) for cut in _divide(text, span, room / 2, shared)] + [end]
    totals = [0.0, *accumulate(text_tokens(text[low:high]) for low, high in pairwise(cuts))]

    spans, first, last = [], 0, 0
    while last < len(cuts) - 1:
        last = max(last + 1, bisect_right(totals, totals[first] + room) - 1)
        spans.append((cuts[first], cuts[last]))
        first = min(last - 1, bisect_left(totals, totals[last] - shared))
    return spans


def _divide(text: str, span: Span, most: float, part: float) -> Iterator[int]:
    """The start of a span; or if it weighs over `most`, of each of its parts, between words if possible."""
    start, end = span
    if end - start < 2 or text_tokens(text[start:end]) <= most:
        yield start
        return
    middle = (start + end) // 2
    middle = text.find(" ", middle, middle + (end - start) // 4) + 1 or middle
    yield from _divide(text, (start, middle), part, part)
    yield from _divide(text, (middle, end), part, part)
