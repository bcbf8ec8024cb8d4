"""One row of a mix: its turns, and where in the row's JSON each piece of text is stored."""

import re
from dataclasses import dataclass
from typing import Any

from toolkit.data.jsonl import Line
from toolkit.errors import InputError

JsonPath = tuple[str | int, ...]

NO_SOURCE = "(no source)"

_SOURCE_KEYS = ("source", "dataset_source")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_ROLES = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
    "ipython": "tool",
    "environment": "environment",
}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Text:
    """One JSON string of a turn. Hits and patches count their offsets in `value`."""

    path: JsonPath
    value: str
    is_reasoning: bool = False
    """True for a field or part of its own; inline reasoning is part of an ordinary text."""


@dataclass(frozen=True, slots=True)
class Turn:
    role: str
    texts: tuple[Text, ...]
    extras: dict[str, Any]
    """Its other keys, such as `tool_calls`, which a template may read."""


@dataclass(frozen=True, slots=True)
class Row:
    index: int
    """Counted from 0 over data rows."""
    line: Line
    source: str
    turns: tuple[Turn, ...]

    def assistant_texts(self) -> list[Text]:
        return [text for turn in self.turns if turn.role == "assistant" for text in turn.texts]


def parse_row(index: int, line: Line) -> Row:
    value = line.parse()
    messages = value.get("messages")
    if not isinstance(messages, list) or not messages:
        found = f'"messages" is {messages!r:.40}' if "messages" in value else f"its keys are {list(value)}"
        raise InputError(
            line.place,
            f"holds no conversation ({found})",
            'Give each row a "messages" list of {"role", "content"} turns.',
        )
    source = next((value[key] for key in _SOURCE_KEYS if value.get(key) not in (None, "")), NO_SOURCE)
    turns = tuple(_parse_turn(message, number, line) for number, message in enumerate(messages))
    return Row(index, line, without_surrogates(str(source)), turns)


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can spell but no tokenizer or terminal accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _parse_turn(message: object, number: int, line: Line) -> Turn:
    def fault(cause: str, remedy: str) -> InputError:
        return InputError(line.place, f"messages[{number}] {cause}", remedy)

    if not isinstance(message, dict) or "role" not in message:
        raise fault("has no role", 'Write each turn as {"role", "content"}.')
    # An unknown role could be the assistant under another name, and would then go unscanned.
    if (role := _ROLES.get(str(message["role"]).strip().lower())) is None:
        raise fault(f"has the unknown role {message['role']!r}", f"Use one of: {', '.join(_ROLES)}.")
    if not message.keys() & {"content", "tool_calls", "function_calls", *_REASONING_KEYS}:
        raise fault(f"has no content (its keys are {list(message)})", 'Put its text under "content".')

    texts = []
    for key in (*_REASONING_KEYS, "content"):
        path, value = ("messages", number, key), message.get(key)
        if isinstance(value, str):
            texts.append(Text(path, value, key != "content"))
        elif isinstance(value, list):
            for position, part in enumerate(value):
                if (text := _parse_part(part, (*path, position), key != "content")) is None:
                    raise fault(f"has a part that is not text ({key}[{position}])", "Remove the part.")
                texts.append(text)
        elif value is not None:
            raise fault(f"has {value!r:.40} as its {key}", "Give a string or a list of text parts.")

    known = {"role", "content", *_REASONING_KEYS}
    extras = {key: value for key, value in message.items() if key not in known and value is not None}
    return Turn(role, tuple(texts), extras)


def _parse_part(part: object, path: JsonPath, is_reasoning: bool) -> Text | None:
    if isinstance(part, str):
        return Text(path, part, is_reasoning)
    if isinstance(part, dict):
        for key in ("text", *_REASONING_KEYS):
            if isinstance(part.get(key), str):
                is_reasoning = is_reasoning or key != "text" or part.get("type") in _REASONING_KEYS
                return Text((*path, key), part[key], is_reasoning)
    return None
