"""Finding a model's quote in the text that it was shown."""

import re

from toolkit.data.rows import without_surrogates
from toolkit.llm.prompts import STAND_INS

Span = tuple[int, int]

LETTER = r"[^\W\u0e00-\u0eff\u2e80-\u9fff]"
"""A word character of the scripts that put spaces between words."""

_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | {stand_in: original for original, stand_in in STAND_INS.items()}
)
_INSIDE_A_WORD = re.compile(f"(?<={LETTER})(?={LETTER})")


def plain(text: str) -> str:
    """The same length of text, with straight quotation marks and without the prompt's stand-ins."""
    return without_surrogates(text).translate(_PLAIN)


def find_quote(quote: str, text: str, within: Span) -> list[Span]:
    """Every place where the quote stands, without its outer whitespace.

    Only the kind of whitespace and of quotation marks may differ. "test" is not found in "latest".
    """
    if not (words := plain(quote).split()):
        return []
    shown, found = plain(text[within[0] : within[1]]), []
    pattern = re.compile(r"\s+".join(map(re.escape, words)))
    match = pattern.search(shown)
    while match:
        if not any(_INSIDE_A_WORD.match(shown, edge) for edge in match.span()):
            found.append((within[0] + match.start(), within[0] + match.end()))
        match = pattern.search(shown, match.start() + 1)
    return found


def overlap(one: Span, other: Span) -> int:
    """How many characters two spans share."""
    return max(0, min(one[1], other[1]) - max(one[0], other[0]))
