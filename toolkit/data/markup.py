"""The table of markup: the tags and tokens with which each family of models marks reasoning and turns.

The bundled table is `chat_templates/markup.yaml`. Users add to it with a file of the same form, which the
environment variable VEA_TOOLKIT_MARKUP names, so that every stage and every worker reads the same table.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from toolkit import bundled
from toolkit.data.yaml_file import read_versioned_yaml
from toolkit.errors import InputError
from toolkit.manifest import fingerprint
from toolkit.records import Record, parse

VARIABLE = "VEA_TOOLKIT_MARKUP"
HOW_TO_ADD = f"Describe the markup in a YAML file, and name that file in {VARIABLE} (see docs/mixes.md)."

MARKER = re.compile(
    r"""
      <[|\uff5c] [^\s<>]{0,80} >?          # ChatML, Llama 3, DeepSeek and their kin
    | </? [A-Za-z] [^\s<>]{0,80} >         # <think>, </s>, <start_of_turn>, <<SYS>>, <turn|>
    | \[ /? (?: [A-Z][A-Z_]{2,30} | [gs]MASK | multimodal | @BOS@ ) \]   # Mistral's [INST], GLM's
    | \[e~\[ | \]~!?b[\[\]] | \u25c1/?\w{1,30}\u25b7                     # MiniMax's, Kimi's
    """,
    re.VERBOSE,
)
"""Whatever has the shape of a tag or of a special token, whether or not the table knows it."""

REASONING_WORDS = "think|thought|reason|scratch|reflect|analysis|monolog|ponder|deliberat"
"""An unknown marker with such a word in it probably sets reasoning apart."""

Markers = Annotated[
    tuple[Annotated[str, StringConstraints(pattern=r"\S")], ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
]


def any_of(markers: Iterable[str]) -> str:
    """A regular expression that matches any of `markers`, preferring the longest."""
    by_first: dict[str, list[str]] = defaultdict(list)
    for marker in sorted(set(markers), key=lambda each: (-len(each), each)):
        by_first[marker[0]].append(re.escape(marker[1:]))
    # Grouped by their first character, so that most places are ruled out in a few steps.
    return "|".join(f"{re.escape(first)}(?:{'|'.join(rest)})" for first, rest in by_first.items()) or "(?!)"


def _any_opening(families: Iterable["Family"]) -> str:
    """A regular expression for the opening markers of these families.

    A plain word, such as gpt-oss's "analysis", counts only at the start of a reply, and only if it is closed
    later or runs straight into a sentence.
    """
    markers, words = [], []
    for family in families:
        for marker in family.opens:
            if marker.isalpha():
                words.append(rf"\A{marker}(?=(?s:.*)(?:{any_of(family.closes)})|[A-Z][a-z’']*[,:]? [a-z\"])")
            else:
                markers.append(marker)
    return "|".join([any_of(markers), *words])


class Family(Record):
    """How one family of models marks reasoning inside a reply, such as <think> and </think>."""

    opens: Annotated[Markers, Field(min_length=1)]
    closes: Annotated[Markers, Field(min_length=1)]
    framing: Markers = ()
    """Markers around the answer, which are no part of it."""
    channels: bool = False
    """True if reasoning and answer are separate messages, which only the family's own template can write."""

    @model_validator(mode="after")
    def _check_markers_differ(self) -> Self:
        shared = set(self.opens) & set(self.closes)
        if shared:
            raise ValueError(f"{min(shared)!r} both opens and closes reasoning")
        return self

    @property
    def markers(self) -> tuple[str, ...]:
        return (*self.opens, *self.closes, *self.framing)

    @property
    def markers_inside(self) -> tuple[str, ...]:
        """Those that count anywhere in a reply. A plain word opens reasoning only at the start."""
        return (*(tag for tag in self.opens if not tag.isalpha()), *self.closes, *self.framing)

    @cached_property
    def tag(self) -> re.Pattern[str]:
        """Any of its opening and closing markers."""
        return re.compile(f"{any_of(self.closes)}|{_any_opening([self])}")

    @cached_property
    def frame(self) -> re.Pattern[str]:
        return re.compile(any_of(self.framing))


class Call(Record):
    """How one family of models writes a tool call into a reply, such as <tool_call> and </tool_call>."""

    opens: Annotated[Markers, Field(min_length=1)]
    closes: Markers = ()
    name_first: bool = False
    """True if the tool's name stands just before the opening marker."""

    @cached_property
    def end(self) -> re.Pattern[str]:
        return re.compile(any_of(self.closes))


class Chat(Record):
    """The markers with which one chat template renders a conversation to a string."""

    headers: Markers = ()
    """What begins a turn, with {role} in place of the role's name."""
    system: Markers = ()
    user: Markers = ()
    assistant: Markers = ()
    tool: Markers = ()
    ends: Markers = ()
    preamble: bool = False
    """True if the system prompt stands before the first header."""


class Table(Record):
    """All known markup, and the regular expressions that are compiled from it."""

    reasoning: dict[str, Family] = {}
    tool_calls: dict[str, Call] = {}
    answer_tags: Markers = ()
    chats: dict[str, Chat] = {}
    edges: Markers = ()

    def __hash__(self) -> int:
        return id(self)  # so that what is derived from a table can be cached

    @cached_property
    def family_of(self) -> dict[str, Family]:
        """The family of each opening or closing marker. If two share one, the later wins: the user's."""
        return {tag: each for each in self.reasoning.values() for tag in (*each.opens, *each.closes)}

    @cached_property
    def opening(self) -> re.Pattern[str]:
        """A marker that opens reasoning, in any family."""
        return re.compile(_any_opening(self.reasoning.values()))

    @cached_property
    def call_of(self) -> dict[str, Call]:
        """The form of tool call that each opening marker begins."""
        return {tag: each for each in self.tool_calls.values() for tag in each.opens}

    @cached_property
    def call_opening(self) -> re.Pattern[str]:
        return re.compile(any_of(self.call_of))

    @cached_property
    def head(self) -> re.Pattern[str]:
        """The start of a reply: whitespace, and any opening marker with the whitespace after it."""
        return re.compile(rf"(?P<space>\s*)(?:(?P<tag>{self.opening.pattern})\s*)?")

    @cached_property
    def tag(self) -> re.Pattern[str]:
        """A marker that opens or closes reasoning, but no closing marker that also ends other turns."""
        closes = (tag for each in self.reasoning.values() if not each.channels for tag in each.closes)
        return re.compile(f"{any_of(closes)}|{self.opening.pattern}")

    @cached_property
    def marker(self) -> re.Pattern[str]:
        """Any marker that can stand inside a reply."""
        families = self.reasoning.values()
        others = any_of(tag for each in families for tag in (*each.closes, *each.framing))
        return re.compile(f"{self.opening.pattern}|{others}")

    @cached_property
    def boundary(self) -> re.Pattern[str]:
        """Markup at which a sentence ends, and which no edit may cross.

        That is any known marker, and anything else of a marker's shape unless a sentence speaks of it, as
        in "put it in a <div> tag" or "a vector<int>".
        """
        shape = f"(?x:{MARKER.pattern})"
        between_sentences = rf"""(?<![\w,][ ])(?<![\w`"'(]){shape}"""
        before_a_sentence = rf"""(?<![`"'(])(?=.[/|\uff5c]|<\w+\|){shape}(?=\s*(?:[A-Z<]|\Z))"""
        unknown = f"{between_sentences}|{before_a_sentence}"
        # The lookahead is only for speed: it fails at once at most places.
        return re.compile(f"(?={any_of(self.beginnings)})(?:{self.marker.pattern}|{unknown})")

    @cached_property
    def beginnings(self) -> set[str]:
        """How a `boundary` can begin: with a sign, or with the first letters of a marker that is a word."""
        known = (tag for each in self.reasoning.values() for tag in each.markers)
        return {"<", "[", "]", "◁", *(tag[:10] if tag[0].isalpha() else tag[0] for tag in known)}

    @cached_property
    def first_characters(self) -> set[str]:
        return {each[0] for each in self.beginnings}

    @cached_property
    def searches(self) -> dict[str, re.Pattern[str]]:
        """Patterns for reasoning tags in mid-text, and for unknown markers that are named like one.

        They are keyed by first character, so that a text without that character need not be searched.
        """
        tags = sorted((tag for tag in self.family_of if not tag[0].isalpha()), key=len, reverse=True)
        unknown = rf"[^\s<>\[\]]{{0,30}}?(?i:{REASONING_WORDS})[^\s<>\[\]]{{0,30}}"
        shapes = {"<": f"|{unknown}>", "[": rf"|/(?=[A-Z_]+\]){unknown}\]"}
        searches = {}
        for first in {tag[0] for tag in tags}:
            known = "|".join(re.escape(tag[1:]) for tag in tags if tag[0] == first)
            searches[first] = re.compile(f"{re.escape(first)}(?:{known}{shapes.get(first, '')})")
        return searches

    @cached_property
    def without_reasoning(self) -> frozenset[str]:
        """The markers with which a reply may begin although it holds no reasoning."""
        chats = (each.model_dump(exclude={"preamble"}).values() for each in self.chats.values())
        in_chats = " ".join(marker for chat in chats for markers in chat for marker in markers)
        return frozenset((*self.answer_tags, *self.call_of, *self.edges, *MARKER.findall(in_chats)))

    @cached_property
    def reply_tokens(self) -> frozenset[str]:
        """The tokens that mark reasoning within a reply, such as [THINK], and never begin or end a turn."""
        families = (each for each in self.reasoning.values() if not each.channels)
        markers = [tag for each in families for tag in each.markers]
        return frozenset((*markers, *MARKER.findall(" ".join(markers))))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the markup that decides how a row is encoded, which that of tool calls does not."""
        return fingerprint(self.model_dump(exclude={"tool_calls"}))


def markup() -> Table:
    """The bundled table with the user's additions. Code that runs for every row fetches it once a block."""
    return _load(os.environ.get(VARIABLE, ""))


@cache
def _load(users_file: str) -> Table:
    table = _read(bundled.MARKUP)
    if not users_file:
        return table
    path = Path(users_file).expanduser()
    if not path.is_file():
        raise InputError(
            VARIABLE, f"names {users_file}, which is not a file", "Correct the path, or unset it."
        )
    added = _read(path)
    return Table(
        reasoning=table.reasoning | added.reasoning,
        tool_calls=table.tool_calls | added.tool_calls,
        answer_tags=table.answer_tags + added.answer_tags,
        chats=added.chats | {name: chat for name, chat in table.chats.items() if name not in added.chats},
        edges=table.edges + added.edges,
    )


def _read(path: Path) -> Table:
    remedy = 'Follow docs/mixes.md, and put quotes around a marker that starts with "[".'
    return parse(Table, read_versioned_yaml(path, 1), path, remedy)
