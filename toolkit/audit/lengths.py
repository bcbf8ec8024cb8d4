"""Whether a row is over a limit, mostly without tokenising it."""

import re

from toolkit.audit.faults import Fault
from toolkit.audit.windows import Windows
from toolkit.templates.chat_format import DEFUSE, ChatFormat
from toolkit.templates.layout import Layout

_BEFORE_WORD = re.compile(r" (?=\S)")
_SENTENCE = " So it is one of the 12 ways, in the end."
_MARGIN, _SLACK_TOKENS = 0.02, 16
_MOST_WORDS = 500_000
_LONGEST_WORD = 40


class Lengths:
    """Most tokenizers start afresh at the space before a word, so a text has as many tokens as its words.

    Words repeat, which makes that sum quick. A text that it puts near the limit is tokenised whole.
    """

    def __init__(self, chat_format: ChatFormat, limit: int, *, is_context: bool = False) -> None:
        self._format, self._limit, self._is_context = chat_format, limit, is_context
        self._counts: dict[str, int] = {}
        self._adds_up = sum(self._count_words(_SENTENCE.split())) == len(chat_format.tokenize(_SENTENCE))

    def check(self, layout: Layout, windows: Windows) -> Fault | None:
        """Only a limit that the user names is known to cut rows. Passing the model's context is a warning."""
        end = layout.turns[-1].end
        if not self.is_over(layout.text[:end]):
            return None
        bound = "the model's context" if self._is_context else "the limit"
        detail = f"the reply ends beyond {bound} of {self._limit:,} tokens"
        return windows.fault("truncation", detail, layout.text, end - 1)._replace(is_mild=self._is_context)

    def is_over(self, text: str) -> bool:
        if len(text.encode()) + _SLACK_TOKENS <= self._limit:  # no token is under a byte
            return False
        if self._adds_up and DEFUSE not in text:
            first, *words = _BEFORE_WORD.split(text)
            estimate = sum(self._count_words(words)) + len(self._format.tokenize(first))
            if abs(estimate - self._limit) > _MARGIN * estimate + _SLACK_TOKENS:
                return estimate > self._limit
        tokenizer = self._format.tokenizer_for(text)
        return len(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0]) > self._limit

    def _count_words(self, words: list[str]) -> list[int]:
        if len(self._counts) > _MOST_WORDS:
            self._counts.clear()
        new = list(set(words).difference(self._counts))
        encodings = self._format.tokenizer.encode_batch_fast(
            [f" {word}" for word in new], add_special_tokens=False
        )
        self._counts.update(zip(new, map(len, encodings), strict=True))
        counts = list(map(self._counts.__getitem__, words))
        for word in new:
            if len(word) > _LONGEST_WORD:  # in a script without spaces, a word is a whole paragraph
                del self._counts[word]
        return counts
