"""Splitting reasoning into sentences, by offset, so that an edit can leave the rest untouched."""

import re
from collections.abc import Iterator

from toolkit.data.reasoning import ANY_TAG

# After an initial, as in "J. K. Rowling" or "option B. The", only such a word starts a new sentence.
_STARTER = (
    r"(?:The|This|That|They|It|Is|I|But|So|Or|And|Maybe|Perhaps|Wait|Hmm|However|Alternatively|Let|User)\b"
)
_BREAK = re.compile(
    rf"""
    (?P<stop> (?<!\be\.g) (?<!\bi\.e) (?<!\bvs) (?<!\bMr) (?<!\bMs) (?<!\bMrs) (?<!\bDr)
              (?: (?<!\b[A-Z]) | (?=[!?]) | (?=\.\s*(?:$|\n|{_STARTER})) )
              [.!?…]++ ["'”’)*_]*+ (?=\s+[^\sa-z] | \s*$)
            | (?<=[a-z]{{2}}) (?<!\betc) (?<!\bvs) [.!?] (?=\s)  # the next one starts in lower case
            | [\u3002\uff01\uff1f]+ )
    | (?<![\w,\r]) \r?\n | \r?\n (?![a-z])  # a line that is only wrapped goes on
    | [\u2028\u2029] | {ANY_TAG.pattern}
    """,
    re.VERBOSE,
)
_BULLET = re.compile(r"\s*(?:[-*•]\s+)?")
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_QUOTATION = re.compile(
    r"""(?<!\w)"[^"\n]*"|“[^”\n]*”|\u2018(?:[^’\n]|’(?=\w))*’(?!\w)|(?<!\w)'(?:[^'\n]|'(?=\w))*'(?!\w)"""
)


def sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    """Each sentence's start and end, without surrounding whitespace, bullets or reasoning tags."""
    start = 0
    for match in [*_BREAK.finditer(text), None]:
        end = len(text) if match is None else match.end() if match["stop"] else match.start()
        piece = text[start:end].rstrip()
        bullet = _BULLET.match(piece)
        if (indent := bullet.end() if bullet else 0) < len(piece):
            yield start + indent, start + len(piece)
        start = match.end() if match else end


def quoted_spans(text: str) -> list[tuple[int, int]]:
    """Quotations and code: words that the writer shows, and does not say."""
    return [match.span() for pattern in (_CODE, _QUOTATION) for match in pattern.finditer(text)]
