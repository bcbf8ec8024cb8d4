"""Token counts without a tokenizer, since an endpoint does not say which one it uses."""

import json
import math
import string
from collections.abc import Mapping, Sequence

from toolkit.errors import InputError
from toolkit.llm.prompts import Messages

_PER_MESSAGE = 5
# Tokens for each byte of a class. Digits and signs mostly stand alone, which is what makes code dense.
_WEIGHTS = (
    (string.ascii_lowercase.encode() + b" ", 0.19),
    (string.ascii_uppercase.encode(), 0.6),
    (string.digits.encode(), 1.0),
    (bytes(range(128, 256)), 0.55),
)
_OTHER = 0.8
_PROMPT_SHARE = 0.55
"""Of the context. The rest is for the reply, for a retry's note, and for error in the estimate."""
_LEAST_ROOM = 64


def text_tokens(text: str) -> float:
    """An estimate that adds up: a text weighs the sum of its parts."""
    rest, total = text.encode(errors="surrogatepass"), 0.0
    for members, weight in _WEIGHTS:
        size, rest = len(rest), rest.translate(None, members)
        total += weight * (size - len(rest))
    return total + _OTHER * len(rest)


def estimate_tokens(messages: Messages) -> int:
    return math.ceil(sum(text_tokens(message["content"]) + _PER_MESSAGE for message in messages))


def few_shot(
    instructions: str, examples: Sequence[tuple[str, Mapping[str, str]]], context_tokens: int
) -> Messages:
    """Instructions and worked examples as earlier turns: as many of them as leave room in the context."""
    messages = [{"role": "system", "content": instructions}]
    room_for_text(messages, context_tokens)
    for material, reply in examples:
        turns = [
            {"role": "user", "content": material},
            {"role": "assistant", "content": json.dumps(reply, ensure_ascii=False)},
        ]
        if estimate_tokens(messages + turns) > _PROMPT_SHARE * context_tokens:
            break
        messages += turns
    return messages


def room_for_text(fixed: Messages, context_tokens: int) -> float:
    """How many estimated tokens may join the fixed part of a prompt."""
    taken = estimate_tokens(fixed)
    if (room := _PROMPT_SHARE * context_tokens - taken) < _LEAST_ROOM:
        raise InputError(
            "the model's context",
            f"{context_tokens} tokens leave no room for text beside the instructions and the reply",
            f"Give it at least {math.ceil((taken + _LEAST_ROOM) / _PROMPT_SHARE)} tokens.",
        )
    return room
