"""Splitting reasoning into sentences, by offset, so that an edit can leave the rest untouched."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from toolkit.data.reasoning import ANY_TAG

# After an initial, as in "J. K. Rowling" or "option B. The", only such a word starts a new sentence.
_STARTER = (
    r"(?:The|This|That|They|It|Is|I|But|So|Or|And|Maybe|Perhaps|Wait|Hmm|However|Alternatively|Let|User)\b"
)
_BREAK = re.compile(
    rf"""
    (?=[.!?…\r\n<\u2028\u2029\u3002\uff01\uff1f])  # only for speed: most characters fail here at once
    (?:
    (?P<stop> (?<!\be\.g) (?<!\bi\.e) (?<!\bvs) (?<!\bMr) (?<!\bMs) (?<!\bMrs) (?<!\bDr)
              (?: (?<!\b[A-Z]) | (?=[!?]) | (?=\.\s*(?:$|\n|{_STARTER})) )
              [.!?…]++ ["'”’)*_]*+ (?=\s+[^\sa-z] | \s*$)
            | (?<=[a-z]{{2}}) (?<!\betc) (?<!\bvs) [.!?] (?=\s)  # the next one starts in lower case
            | [\u3002\uff01\uff1f]+ )
    | (?<![\w,\r]) \r?\n | \r?\n (?![a-z])  # a line that is only wrapped goes on
    | [\u2028\u2029] | {ANY_TAG.pattern}
    )
    """,
    re.VERBOSE,
)
# The greedy start makes it the last such break.
_SURE_BREAK = re.compile(r"(?s:.*)(?:\.(?<=[a-z]{4}\.)(?= [A-Z])|\n(?=[A-Z]))")
_BULLET = re.compile(r"\s*(?:[-*•]\s+)?")
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_QUOTATION = re.compile(
    r""""(?<!\w")[^"\n]*"|“[^”\n]*”|\u2018(?:[^’\n]|’(?=\w))*’(?!\w)|'(?<!\w')(?:[^'\n]|'(?=\w))*'(?!\w)"""
)


def sentence_spans(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """Each sentence's start and end, without surrounding whitespace, bullets or reasoning tags.

    `start` must be where a break ends.
    """
    for match in chain(_BREAK.finditer(text, start), [None]):
        end = len(text) if match is None else match.end() if match["stop"] else match.start()
        piece = text[start:end].rstrip()
        bullet = _BULLET.match(piece)
        if (indent := bullet.end() if bullet else 0) < len(piece):
            yield start + indent, start + len(piece)
        start = match.end() if match else end


def sentences_before(text: str, offsets: Iterable[int]) -> Iterator[tuple[int, int] | None]:
    """For each of some ascending offsets, the last sentence that starts before it.

    Only the text near each offset is split, and none of it twice.
    """
    spans: Iterator[tuple[int, int]] = sentence_spans(text)
    current, following, previous = None, None, 0
    for offset in offsets:
        restart = _restart_before(text, previous, offset)
        if restart is not None or not previous:
            spans = sentence_spans(text, restart or 0)
            current, following = None, None
        previous = offset
        while not (current and offset <= current[1]):
            if (following := following or next(spans, None)) is None or following[0] >= offset:
                break
            current, following = following, None
        yield current


def quoted_spans(text: str, start: int = 0, end: int | None = None) -> list[tuple[int, int]]:
    """Quotations and code: words that the writer shows, and does not say.

    Given `start` and `end`, quotations on other lines are left out.
    """
    first = text.rfind("\n", 0, start) + 1
    last = text.find("\n", len(text) if end is None else end)
    quotations = _QUOTATION.finditer(text, first, len(text) if last < 0 else last)
    return [match.span() for match in chain(_CODE.finditer(text) if "`" in text else (), quotations)]


def _restart_before(text: str, low: int, offset: int) -> int | None:
    """The end of a break in `text[low:offset]` that no context can undo, and that a sentence follows."""
    for reach in (200, offset - low):
        if found := _SURE_BREAK.match(text, max(offset - reach, low), offset):
            return found.end()
    return None
