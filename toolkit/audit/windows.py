"""Tokenising only what a check needs. A row has thousands of tokens, and the checks look at a few dozen.

Tokenizers start afresh at a control token and, in effect, at a space between two words. So the tokens in a
window that is cut at such places, well away from the point of interest, are those of the whole text.
"""

import re
from bisect import bisect_right
from functools import lru_cache

from toolkit.audit.faults import Fault, fault_at
from toolkit.templates.chat_format import ChatFormat

_MARGIN = 16
_REACH = 256
_BETWEEN_WORDS = re.compile(r" (?<=[^\W\d_] )(?=[^\W\d_])")


class Windows:
    def __init__(self, chat_format: ChatFormat) -> None:
        self._format = chat_format
        self._tokens = lru_cache(maxsize=4096)(self._tokenize)

    def left(self, text: str, position: int) -> int:
        """Where a window around `position` may begin."""
        reach = _REACH
        while True:
            low = max(position - reach, 0)
            cuts = [token.start() for token in self._format.control_pattern.finditer(text, low, position)]
            cuts = cuts or [space.start() for space in _BETWEEN_WORDS.finditer(text, low, position - _MARGIN)]
            if cuts or not low:
                return cuts[-1] if cuts else 0
            reach *= 8

    def right(self, text: str, position: int) -> int:
        """Where a window around `position` may end."""
        space = _BETWEEN_WORDS.search(text, position + _MARGIN)
        end = space.start() if space else len(text)
        token = self._format.control_pattern.search(text, position, end + _REACH)
        return token.end() if token and token.start() < end else end

    def fault(self, code: str, detail: str, text: str, position: int) -> Fault:
        """With the tokens around `position`."""
        low = self.left(text, position)
        window = text[low : self.right(text, position)]
        return fault_at(code, detail, self.ids(window), bisect_right(self.ends(window), position - low))

    def ids(self, window: str) -> tuple[int, ...]:
        return self._tokens(window)[0]

    def ends(self, window: str) -> tuple[int, ...]:
        return self._tokens(window)[1]

    def _tokenize(self, window: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        encoding = self._format.tokenize(window)
        return tuple(encoding.ids), tuple([end for _, end in encoding.offsets])
