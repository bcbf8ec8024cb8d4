"""One row of a mix: its turns, and where in the row each piece of text is stored.

These are msgspec structs because a scan builds millions, and frozen dataclasses are slow to build.
They form no cycles, so the garbage collector need not track them.
"""

import json
import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from toolkit.data.jsonl import unpacked
from toolkit.data.shards import Shard

JsonPath = tuple[str | int, ...]
Marks = list[tuple[int, int]]
"""Where patterns may match in a text, in order: an offset in or just after the sentence, and the pattern."""

NO_SOURCE = "(no source)"
MOST_SOURCES = 1000
"""How many sources are counted separately. If each row's source is a URL, more would fill the memory."""
SIDES = ("chosen", "rejected")

_SURROGATE = re.compile("[\ud800-\udfff]")


class Text(Struct, frozen=True, gc=False):
    """One string of a turn. Hits and patches count their offsets in `value`."""

    path: JsonPath
    value: str
    is_reasoning: bool = False
    """True for a field or part of its own; inline reasoning is part of an ordinary text."""
    is_bare: bool = False
    """True for text that is no turn of a chat, such as a document. It is read as reasoning is."""
    is_copy: bool = False
    """True for reasoning that its turn stores a second time. It is edited, but not counted or trained on."""
    is_tool_call: bool = False
    """True for the text of tool calls alone; a call that is written inline is part of an ordinary text."""

    @property
    def side(self) -> str | None:
        """The side of a preference pair to which it belongs."""
        return next((side for side in SIDES if self.path[:1] == (side,)), None)


class Turn(Struct, frozen=True, gc=False):
    """One message of a conversation: its role and its strings."""

    role: str
    texts: tuple[Text, ...]
    extras: dict[str, Any] = {}
    """Its other keys, such as `tool_calls`, which a template may read."""
    is_all_text: bool = True
    """False if it also has an image or some such part."""
    path: JsonPath = ()
    """Where in the row the message is stored. Set only if it has `extras`."""

    @property
    def stored_calls(self) -> Any:
        """The tool calls that are stored apart from its text, if it has any."""
        return self.extras.get("tool_calls") or self.extras.get("function_calls")

    def calls(self) -> list[Text]:
        """Each of those calls as text. Its path only tells it from the others, so it cannot be patched."""
        keys = [key for key in ("tool_calls", "function_calls") if self.extras.get(key)]
        stored = [(key, self.extras[key]) for key in keys]
        return [
            Text((*self.path, key, number), spell_call(call), is_tool_call=True)
            for key, calls in stored
            for number, call in enumerate(calls if isinstance(calls, list) else [calls])
        ]

    def with_calls_blanked(self, paths: Collection[JsonPath], blank: str) -> "Turn":
        """The turn with `blank` in place of the calls at these paths, to find them in a rendering."""
        extras = dict(self.extras)
        for call in self.calls():
            *_, key, number = call.path
            if call.path in paths and isinstance(extras[str(key)], list):
                stand_in = {"type": "function", "function": {"name": blank, "arguments": {}}}
                extras[str(key)] = [
                    (each | stand_in if isinstance(each, dict) else blank) if n == number else each
                    for n, each in enumerate(extras[str(key)])
                ]
            elif call.path in paths:
                extras[str(key)] = blank
        return replace(self, extras=extras)


class Row(Struct, frozen=True, gc=False):
    """One row of a mix: where it is stored, its parsed `value`, and the conversation in it."""

    index: int
    """Counted from 0 over the data rows of the whole mix."""
    shard: Shard
    line: int
    """Counted from 1 within the shard, blank lines included. In Parquet, the record's number."""
    offset: int
    """Where `stored` begins in the shard's content."""
    stored: bytes | None
    """The row's JSON as it is spelt in the file; None in Parquet."""
    value: dict[str, Any]
    source: str
    turns: tuple[Turn, ...]
    """The conversation to train on."""
    other_turns: tuple[Turn, ...] = ()
    """Scanned and edited, but not trained on: a rejected reply, for one."""
    stands_for: int = 1
    """How many rows it is counted as: itself, and those like it that were passed over (see `skimming`)."""
    marks: list[Marks] | None = None
    """What the prefilter found in each of the assistant's texts, if the reader has already run it."""

    @property
    def place(self) -> str:
        return place(self.shard, self.line, is_parquet=self.stored is None)

    @property
    def is_pair(self) -> bool:
        return self.value.get("chosen") is not None and self.value.get("rejected") is not None

    def assistant_texts(self, *, with_calls: bool = False) -> list[Text]:
        texts: list[Text] = []
        for turn in self.turns + self.other_turns:
            if turn.role == "assistant":
                texts += turn.texts
                if with_calls and turn.extras:
                    texts += turn.calls()
        return texts


class Skimmed(Struct, frozen=True, gc=False):
    """A row's parsed value, with what skimming its block found. See `Row` for the last two fields."""

    value: dict[str, Any]
    passed_over: int
    """How many rows just before it were left out."""
    stands_for: int
    marks: list[Marks] | None


def spell_call(call: Any) -> str:
    """A tool call as `{"name": ..., "arguments": ...}`, whether its arguments are an object or a string."""
    function = unpacked(call.get("function")) if isinstance(call, dict) else None
    if isinstance(function, dict):
        arguments = unpacked(function.get("arguments"))
        if isinstance(arguments, dict):  # Parquet pads each call with the other calls' arguments
            arguments = {key: value for key, value in arguments.items() if value is not None}
        call = {"name": function.get("name"), "arguments": arguments or {}}
    return call if isinstance(call, str) else json.dumps(call, ensure_ascii=False, default=str)


def place(shard: Shard, line: int, *, is_parquet: bool) -> str:
    return f"{shard.location}, {'record' if is_parquet else 'line'} {line}"


def path_within(path: JsonPath, offset: int) -> JsonPath:
    """The path of a rendered chat's turn, which begins `offset` characters into the string at `path`."""
    return (*path, f"+{offset}") if offset else path


def offset_in(step: str | int) -> int | None:
    """The offset that `path_within` put into the last step of a path. None for any other step."""
    return int(step) if isinstance(step, str) and step[:1] == "+" and step[1:].isdecimal() else None


def spell_path(path: JsonPath) -> str:
    """A path as messages show it, such as `messages[1].content`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can spell but no tokenizer or terminal accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
