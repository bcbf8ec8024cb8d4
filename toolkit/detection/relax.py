"""From a Python pattern to a looser one that Hyperscan can run.

The promise: where the pattern matches in a sentence, the looser one matches in the folded text, and that
match ends after the sentence begins and no later than the next one does. Whatever cannot be expressed is
left out, which can only add matches. Only the cue, what follows it, and the few characters before it are
kept, since Hyperscan takes many seconds to compile the long reach of a whole pattern, and then runs slowly.
"""

import re
import string
from collections.abc import Sequence
from functools import cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

Items = Sequence[tuple[Any, Any]]
"""A parsed pattern."""
Characters = frozenset[str]
"""ASCII characters in lower case, `_WIDE_SPACE` for other whitespace, and `_WIDE` for any others."""

_WIDE, _WIDE_SPACE = "\x80", "\x81"
_ASCII = "".join(map(chr, range(128)))
_ANY: Characters = frozenset(_ASCII.lower() + _WIDE)
_WORD: Characters = frozenset(string.ascii_lowercase + string.digits + "_")
_STOPS: Characters = frozenset(".!?\"')*_")
# The only letters that Python, ignoring case, takes for ASCII ones.
_LOOKALIKES = {"\u0130": "i", "\u0131": "i", "\u017f": "s", "\u212a": "k"}

_SINGLE = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY)
_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)
_EMPTY = (_parser.AT, _parser.ASSERT, _parser.ASSERT_NOT, _parser.FAILURE)
_LEAD = 4
"""How many characters before the cue are kept: enough to tell "they check my" from "let me check my"."""


def fold(text: str) -> bytes:
    """One byte for each character, so that offsets carry over: "?" stands for all that is not ASCII."""
    if not text.isascii():
        for letter, plain in _LOOKALIKES.items():
            if letter in text:
                text = text.replace(letter, plain)
    return text.encode("ascii", "replace")


def relax(pattern: str) -> str:
    before, rest = _split(pattern)
    leads = _endings(before, _LEAD)
    # One lead that admits any word makes the others pointless.
    is_telling = all(any(len(characters) < 10 for characters in lead[:-1]) for lead in leads)
    lead = "|".join(sorted("".join(map(_spell, lead)) for lead in leads)) if is_telling else ""
    return f"(?:{lead}){_translate(rest, _ANY, is_last=True)[0]}"


def _split(pattern: str) -> tuple[Items, Items]:
    """Cut at the group `anchor`, or else at the cue, unless it is inside an alternative or a repeat."""
    parsed = _parser.parse(pattern)
    for name in ("anchor", "cue"):
        items = _ungrouped(parsed, keep=parsed.state.groupdict.get(name, -1))
        for position, (op, _) in enumerate(items):
            if op is _parser.SUBPATTERN:
                return items[:position], _ungrouped(items[position:], keep=-1)
    return [], items


def _ungrouped(items: Items, keep: int) -> list[tuple[Any, Any]]:
    flat = []
    for op, arg in items:
        flat += _ungrouped(arg[-1], keep) if op is _parser.SUBPATTERN and arg[0] != keep else [(op, arg)]
    return flat


def _translate(items: Items, previous: Characters, *, is_last: bool) -> tuple[str, Characters]:
    """The expression, and the characters in which it may end, given those that may precede it."""
    parts = []
    for number, (op, arg) in enumerate(items):
        at_end = is_last and number == len(items) - 1
        if op in _SINGLE:
            previous = _members(op, arg)
            parts.append(_spell(previous))
        elif branches := _branches(op, arg, looks_ahead=at_end):
            options = [_translate(branch, previous, is_last=at_end) for branch in branches]
            parts.append(f"(?:{'|'.join(option for option, _ in options)})")
            previous = frozenset().union(*(last for _, last in options))
        elif op in _REPEATS:
            least, most, body = arg
            inner, last = _translate(body, previous if most == 1 else _ANY, is_last=False)
            parts.append(f"(?:{inner}){'+' if least else '?' if most == 1 else '*'}" if inner else "")
            previous = last if least else last | previous
        elif op not in _EMPTY:  # a back reference
            parts.append(".*")
            previous = _ANY
        elif arg is _parser.AT_BOUNDARY and previous <= _WORD:
            parts.append(r"\b")
        elif arg is _parser.AT_END and at_end and not previous & (_STOPS | {_WIDE}):
            # A sentence that has no stop ends at a line break, a tag or the end of the text.
            parts.append(r"[\s\x1c-\x1f]*(?:[\n<?]|$)")
    return "".join(parts), previous


def _endings(items: Items, size: int) -> set[tuple[Characters, ...]]:
    """The last `size` characters of every match, or all of a shorter one."""
    found: set[tuple[Characters, ...]] = {()}
    for op, arg in reversed(items):
        if not (short := {ending for ending in found if len(ending) < size}):
            break
        heads: set[tuple[Characters, ...]]
        if op in _SINGLE:
            heads = {(_members(op, arg),)}
        elif branches := _branches(op, arg, looks_ahead=False):
            heads = {head for branch in branches for head in _endings(branch, size)}
        elif op in _REPEATS:
            least, most, body = arg
            times = range(min(least, size), min(most, size) + 1)
            heads = {head for count in times for head in _endings(list(body) * count, size)}
        else:
            heads = {()} if op in _EMPTY else {(_ANY,) * count for count in range(size + 1)}
        found = (found - short) | {(head + ending)[-size:] for head in heads for ending in short}
    return found


def _branches(op: Any, arg: Any, *, looks_ahead: bool) -> list[Items]:
    """The alternatives inside a group. A lookahead at the very end can be matched like any other."""
    if op is _parser.BRANCH:
        return list(arg[1])
    if op is _parser.ATOMIC_GROUP:
        return [arg]
    if op is _parser.SUBPATTERN or (looks_ahead and op is _parser.ASSERT and arg[0] > 0):
        return [arg[-1]]
    return []


def _members(op: Any, arg: Any) -> Characters:
    return _cached_members(op, tuple(arg) if op is _parser.IN else arg)


@cache
def _cached_members(op: Any, arg: Any) -> Characters:
    """Python itself says which ASCII characters an item matches, under any flags."""
    state = _parser.State()
    item = _parser.SubPattern(state, [(op, arg)])
    members: set[str] = set()
    for flags in (re.UNICODE, re.UNICODE | re.IGNORECASE, re.ASCII):
        state.flags = flags | re.DOTALL
        found = _compiler.compile(item, state.flags).findall(_ASCII + "".join(_LOOKALIKES))
        members.update(_LOOKALIKES.get(character, character).lower() for character in found)
    pieces = arg if op is _parser.IN else [(op, arg)]
    for kind, value in pieces:
        if value is _parser.CATEGORY_SPACE:
            members.add(_WIDE_SPACE)
        elif kind not in (_parser.LITERAL, _parser.RANGE) or _highest(value) > 127:
            members.add(_WIDE)
    return frozenset(members)


def _highest(value: int | tuple[int, int]) -> int:
    return value if isinstance(value, int) else value[1]


def _spell(characters: Characters) -> str:
    spelt = sorted({character if character.isascii() else "?" for character in characters})
    if len(spelt) == 1 and spelt[0].isalnum():
        return spelt[0]
    return "[" + "".join(f"\\x{ord(character):02x}" for character in spelt) + "]"
