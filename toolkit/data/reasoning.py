"""Where a reply's reasoning begins and ends."""

import re
from dataclasses import dataclass

OPEN_TAG = re.compile(r"<think>|<\|begin_of_thought\|>")
CLOSE_TAG = re.compile(r"</think>|<\|end_of_thought\|>")
ANY_TAG = re.compile(f"{OPEN_TAG.pattern}|{CLOSE_TAG.pattern}")

_OPENING = re.compile(rf"\s*(?:(?:{OPEN_TAG.pattern})\s*)?")


@dataclass(frozen=True, slots=True)
class Reply:
    reasoning: str | None
    """None if the reply has no reasoning."""
    answer: str | None
    """None if the reasoning never closes."""


def opening(text: str) -> str:
    """The opening tag with the whitespace around it: the bytes that tell one teacher from another."""
    match = _OPENING.match(text)
    return match.group() if match else ""


def answer_start(text: str) -> int:
    """Where the reasoning ends: 0 if there is none, and the text's length if it never closes."""
    if close := CLOSE_TAG.search(text):
        return close.end()
    return len(text) if OPEN_TAG.search(opening(text)) else 0


def split_reply(text: str) -> Reply:
    """Split at the closing tag. The opening tag may be absent, since some prompts supply it."""
    start = opening(text)
    if close := CLOSE_TAG.search(text):
        return Reply(text[len(start) : close.start()].strip(), text[close.end() :].strip())
    if OPEN_TAG.search(start):
        return Reply(text[len(start) :].strip(), None)
    return Reply(None, text.strip())
