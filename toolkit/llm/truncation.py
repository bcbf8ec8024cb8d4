"""Noticing that a server has cut a prompt to fit its context, as Ollama does, without an error.

The only trace is `usage.prompt_tokens`. We have no tokenizer to hold that against, so a count that looks
wrong is tested: the prompt is sent once more with some words added. If it is whole, the count grows.
"""

import re
import threading
from collections.abc import Callable

from toolkit.llm.prompts import Messages

_PIECE = re.compile(r"\w+|[^\w\s]+")
_PADDING = "\n" + " ." * 32
_SLACK = 16
"""Servers keep a few tokens of the context free."""
_SMALLEST_CONTEXT = 512


class Truncation:
    """What one server has shown of its context."""

    def __init__(self) -> None:
        self.limit: int | None = None
        """The number of tokens to which it has cut a prompt."""
        self._whole = _SMALLEST_CONTEXT - _SLACK
        self._lock = threading.Lock()

    def would_cut(self, messages: Messages) -> bool:
        return self.limit is not None and _fewest_tokens(messages) > self.limit

    def was_cut(self, messages: Messages, read: int | None, count: Callable[[Messages], int]) -> bool:
        """Whether a prompt of which the server `read` so many tokens was cut. `count` sends another."""
        if read is None:
            return False
        with self._lock:  # one test answers for all the requests that wait here
            if self.limit is not None and abs(read - self.limit) <= _SLACK:
                return True
            # From twice the smallest, since a judge's ordinary prompt is about as long as that.
            is_round = read > _SMALLEST_CONTEXT and -read % _SMALLEST_CONTEXT <= _SLACK // 2
            if read <= self._whole or not (is_round or read < _fewest_tokens(messages)):
                return False
            *earlier, last = messages
            if count([*earlier, {**last, "content": last["content"] + _PADDING}]) > read:
                self._whole = read
                return False
            self.limit = read
            return True


def _fewest_tokens(messages: Messages) -> int:
    """Tokenizers seldom join two words, or a word and a sign."""
    return sum(len(_PIECE.findall(message["content"])) for message in messages)
