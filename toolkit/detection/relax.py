"""From a Python pattern to a looser one that Hyperscan can run.

The promise: where the pattern matches in a sentence, the looser one matches in the text's UTF-8, and that
match ends after the sentence begins and no later than the next one does. Whatever cannot be expressed is
left out, which can only add matches. Only the cue, what follows it, and the few characters before it are
kept, since Hyperscan takes many seconds to compile the long reach of a whole pattern, and then runs slowly.

A few characters outside ASCII, such as the no-break space, match a space or a letter. To allow for them in
every place would be slow, so `NEEDS_FOLDING` finds them, and the promise then holds for the `fold`ed text.
"""

import re
import string
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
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
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

_SINGLE = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY)
_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)
_EMPTY = (_parser.AT, _parser.ASSERT, _parser.ASSERT_NOT, _parser.FAILURE)
_LEAD = 4
"""How many characters before the cue are kept: enough to tell "they check my" from "let me check my"."""


def any_text(texts: Iterable[str]) -> str:
    """An expression for the UTF-8 of any of these strings."""
    return "|".join("".join(f"\\x{byte:02x}" for byte in text.encode()) for text in texts)


NEEDS_FOLDING = any_text([*_LOOKALIKES, *_WIDE_SPACES])
TAG_STARTS = "<[]"
"""The ASCII characters that the looser patterns take for the start of markup, at which a sentence may end."""


def fold(text: str) -> bytes:
    """One byte for each character, so that offsets carry over: "?" stands for all that is not ASCII."""
    for letter, plain in _LOOKALIKES.items():
        text = text.replace(letter, plain)
    return text.encode("ascii", "replace")


def relax(pattern: str) -> str:
    before, rest = _split(pattern)
    leads = _endings(before, _LEAD)
    # One lead that admits any word makes the others pointless.
    is_telling = all(any(len(characters) < 10 for characters in lead[:-1]) for lead in leads)
    lead = "|".join(sorted({form for lead in leads for form in _spell_lead(lead)})) if is_telling else ""
    return f"(?:{lead}){_translate(rest, _ANY, is_last=True)[0]}"


def _spell_lead(lead: Sequence[Characters]) -> list[str]:
    """Its forms, each of a fixed length, or Hyperscan is 20 times as slow. One starts in a wide character."""
    narrow = [_spell(characters, wide="") for characters in lead]
    cut = [[r"[\x80-\xbf]", *narrow[n + 1 :]] for n, characters in enumerate(lead) if _WIDE in characters]
    return ["".join(form) for form in (narrow, *cut)]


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
            parts.append(_spell(previous, wide=r"[\xc2-\xf4][\x80-\xbf]{1,3}"))
        elif branches := _branches(op, arg, looks_ahead=at_end):
            options = [_translate(branch, previous, is_last=at_end) for branch in branches]
            parts.append(f"(?:{'|'.join(option for option, _ in options)})")
            previous = frozenset().union(*(last for _, last in options))
        elif op in _REPEATS:
            least, most, body = arg
            inner, last = _translate(body, previous if most == 1 else _ANY, is_last=False)
            if most > 1 and len(body) == 1 and body[0][0] in _SINGLE:  # a run needs no count of its bytes
                inner = _spell(last, wide=r"[\x80-\xff]")
            parts.append(f"(?:{inner}){'+' if least else '?' if most == 1 else '*'}" if inner else "")
            previous = last if least else last | previous
        elif op not in _EMPTY:  # a back reference
            parts.append(".*")
            previous = _ANY
        elif arg is _parser.AT_BOUNDARY and previous <= _WORD:
            parts.append(r"\b")
        elif arg is _parser.AT_END and at_end and not previous & (_STOPS | {_WIDE}):
            # A sentence that has no stop ends at a line break, a tag or the end of the text.
            parts.append(rf"[\s\x1c-\x1f]*(?:[\n?\xc2-\xf4]|{any_text(TAG_STARTS)}|$)")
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


def _spell(characters: Characters, wide: str) -> str:
    """An expression for one of these characters. `wide` is the one for those outside ASCII, if it has any."""
    codes = sorted({ord(character if character.isascii() else "?") for character in characters})
    runs = [[code for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0])]
    narrow = "".join(f"\\x{run[0]:02x}-\\x{run[-1]:02x}" for run in runs)
    if len(codes) == 1 and chr(codes[0]).isalnum():
        return chr(codes[0])
    return f"(?:[{narrow}]|{wide})" if wide and _WIDE in characters else f"[{narrow}]"
