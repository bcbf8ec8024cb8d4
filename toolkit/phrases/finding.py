"""Finding which of many phrases each of many texts holds, exactly as a scan with their pack would.

A scan takes its time over each match, since matches are rare. Stock phrases are common, so here the texts are
joined, each gap becomes one space, and Hyperscan looks for the phrases as plain strings. NumPy then settles
most matches at once. The few that may lie in a quotation, in code, in a tool call or across the end of a
sentence are decided one by one, with the scan's own code.
"""

import re
import string
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import hyperscan
import numpy as np
from numpy.typing import NDArray

from toolkit.data.markup import MARKER, markup
from toolkit.data.reasoning import Quoted
from toolkit.data.rows import Text
from toolkit.detection.parts import Layout
from toolkit.detection.sentences import Span, sentences_before
from toolkit.phrases.words import GAP, LETTER, normal_form, regex_of

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_BATCH_CHARACTERS = 2**19
_SEPARATOR = "\0\n"
_PLAIN = re.compile(r"\w+(?:[ ']\w+)*", re.ASCII)
_UNMARKED_CALL = '{"name":'
# Each character becomes one byte. Beyond ASCII, many characters share one, and the byte says their kind.
_LETTERS, _UNSPACED, _APOSTROPHE, _ACCENT, _SIGN = range(128, 192), range(192, 254), 254, 255, 1
_READ_AS_ASCII = {"\u0130": "i", "\u0131": "i", "\u017f": "s", "\u212a": "k"}
_ASCII_LETTERS = f"{string.ascii_letters}{string.digits}_".encode()
_IS_LETTER = np.isin(np.arange(256), [*_ASCII_LETTERS, *_LETTERS, _ACCENT])
_IS_WORD_CHARACTER = np.isin(np.arange(256), [*_ASCII_LETTERS, *_LETTERS, *_UNSPACED])
_IS_APOSTROPHE = np.isin(np.arange(256), [ord("'"), _APOSTROPHE])
_IS_OUTSIDE_A_TAG = np.isin(np.arange(256), list(b" \t\n>"))
_NORMAL = bytes(
    ord("'") if byte == _APOSTROPHE else ord(" ") if byte < 128 and GAP.match(chr(byte)) else byte
    for byte in range(256)
).lower()


class Found(NamedTuple):
    """For each phrase that a text holds: the text's number, the phrase's, and the span of one match."""

    text: Ints
    phrase: Ints
    start: Ints
    end: Ints


class PhraseFinder:
    """Finds phrases in the reasoning and the answer of replies, outside quotations, code and tool calls."""

    def __init__(self, phrases: Sequence[str]) -> None:
        self.phrases = [normal_form(phrase) for phrase in phrases]
        self._regex = cache(regex_of)
        table = markup()
        known = {tag for family in table.reasoning.values() for tag in family.markers}
        # Markers such as "assistantfinal" have words at their edges or inside, which a match could take in.
        wordy = sorted(tag for tag in known if not MARKER.fullmatch(tag))
        calls = [*table.call_of, _UNMARKED_CALL]
        literals = [_Joined([each]).normal[2:-2].strip() for each in (*self.phrases, *wordy, *calls)]
        self._first_call = len(self.phrases) + len(wordy)
        self._lengths = np.array([len(literal) for literal in literals])
        self._is_plain = np.array([bool(_PLAIN.fullmatch(each)) for each in self.phrases], bool)
        self._starts_a_word = np.array([bool(LETTER.match(each[0])) for each in self.phrases], bool)
        self._ends_a_word = np.array([bool(LETTER.match(each[-1])) for each in self.phrases], bool)
        self._database = hyperscan.Database()
        escaped = [b"".join(b"\\x%02x" % byte for byte in literal) for literal in literals]
        self._database.compile(escaped, ids=list(range(len(literals))))

    def find(self, texts: Sequence[Text]) -> Found:
        """The phrases of each text, ordered by text and then by phrase."""
        sizes = np.cumsum([len(text.value) for text in texts], dtype=np.int64)
        edges = [0, *(np.flatnonzero(np.diff(sizes // _BATCH_CHARACTERS)) + 1).tolist(), len(texts)]
        parts = []
        for low, high in pairwise(edges):
            part = self._find_in_batch(texts[low:high])
            parts.append(part._replace(text=part.text + low))
        return Found(*map(np.concatenate, zip(*parts, strict=True)))

    def _find_in_batch(self, texts: Sequence[Text]) -> Found:
        joined = _Joined([text.value for text in texts])
        number, start, end = self._literals_in(joined)
        is_phrase, is_call = number < len(self.phrases), number >= self._first_call
        is_marker = ~is_phrase & ~is_call
        calls, marker_starts, marker_ends = np.sort(start[is_call]), start[is_marker], end[is_marker]
        phrase, start, end = number[is_phrase], start[is_phrase], end[is_phrase]

        # An apostrophe may stand between the two.
        touches_marker = np.sort(marker_starts).searchsorted(end + 2) > marker_ends.searchsorted(start - 1)
        splits_word = self._starts_a_word[phrase] & joined.goes_on(start - 1, -1)
        splits_word |= self._ends_a_word[phrase] & joined.goes_on(end, 1)
        kept = touches_marker | ~splits_word
        phrase, start, end, touches_marker = phrase[kept], start[kept], end[kept], touches_marker[kept]

        text = joined.starts.searchsorted(start, "right") - 1
        text_start, text_end = joined.starts[text], joined.starts[text + 1]
        line = joined.newlines.searchsorted(start)
        line_start, line_end = joined.newlines[line - 1], joined.newlines[line]
        is_odd = touches_marker | (line_end < end) | ~self._is_plain[phrase]
        is_odd |= ~_IS_OUTSIDE_A_TAG[joined.characters[start - 1]]
        may_be_called = calls.searchsorted(text_start) < calls.searchsorted(text_end)
        may_be_quoted = _enclosed(start, joined.backticks, joined.backticks, text_start, text_end)
        for opening, closing in joined.quotation_marks():
            may_be_quoted |= _enclosed(start, opening, closing, line_start, line_end)

        # One match settles a text's phrase, so those that need no check come first.
        is_doubtful = is_odd | may_be_called | may_be_quoted
        pair = text * len(self.phrases) + phrase
        order = np.argsort(2 * pair + is_doubtful, kind="stable")
        firsts = np.flatnonzero(np.diff(pair[order], prepend=-1))
        has_sure = ~is_doubtful[order[firsts]]
        checked = np.sort(order[np.repeat(~has_sure, np.diff(firsts, append=len(order)))])
        start, end = start - text_start, end - text_start
        columns = (text, phrase, start, end, is_odd, may_be_called, may_be_quoted)
        confirmed = self._confirmed(texts, zip(*(each[checked].tolist() for each in columns), strict=True))
        chosen = np.concatenate([order[firsts[has_sure]], checked[confirmed]])
        chosen = chosen[np.argsort(pair[chosen], kind="stable")]
        return Found(text[chosen], phrase[chosen], start[chosen], end[chosen])

    def _literals_in(self, joined: "_Joined") -> tuple[Ints, Ints, Ints]:
        """The number, the start and the end of each match, in the order of their ends."""
        numbers: list[int] = []
        ends: list[int] = []

        def note(number: int, start: int, end: int, flags: int, context: object) -> None:
            numbers.append(number)
            ends.append(end)

        self._database.scan(joined.normal, note)
        order = np.argsort(ends, kind="stable")
        number, end = np.array(numbers, np.int64)[order], np.array(ends, np.int64)[order]
        return number, joined.position_of(end - self._lengths[number]), joined.position_of(end - 1) + 1

    def _confirmed(self, texts: Sequence[Text], doubts: Any) -> list[int]:
        """The place among the doubtful matches of the first that is real, for each text and phrase."""
        confirmed, current, held = [], -1, set[int]()
        quoted = layout = None
        for place, (number, phrase, start, end, is_odd, may_be_called, may_be_quoted) in enumerate(doubts):
            if number != current:
                current, held, quoted, layout = number, set(), None, None
            if phrase in held:
                continue
            text = texts[number]
            if may_be_quoted:
                quoted = quoted or Quoted(text.value)
                if quoted.holds(start):
                    continue
            if may_be_called:
                layout = layout or Layout(text)
                if layout.part_at(start) == "tool_calls":
                    continue
            if is_odd:
                low, high = sentence_at(text.value, end)
                if start < low or not self._regex(self.phrases[phrase]).match(
                    text.value[low:high], start - low
                ):
                    continue
            held.add(phrase)
            confirmed.append(place)
        return confirmed


def sentence_at(text: str, end: int) -> Span:
    """The sentence in which a match ends. It is empty if no sentence starts before that."""
    return next(sentences_before(text, [end])) or (end, end)


class _Joined:
    """Texts as one array with a byte for each character. `normal` is in lower case, with one-space gaps."""

    def __init__(self, texts: Sequence[str]) -> None:
        whole = _SEPARATOR.join(["", *texts, ""])
        self.starts = np.cumsum([len(_SEPARATOR), *(len(text) + len(_SEPARATOR) for text in texts)])
        codes, stored = np.array([whole]).view(np.uint32), bytearray(len(whole))
        self.characters = characters = np.frombuffer(stored, np.uint8)
        np.copyto(characters, codes, "unsafe")
        is_notable = codes > 127
        for sign in b"\n`\"'":
            is_notable |= characters == sign
        self._notable = np.flatnonzero(is_notable)
        self._notable_codes = codes[self._notable]
        wide = self._notable[self._notable_codes > 127]
        distinct, each = np.unique(codes[wide], return_inverse=True)
        characters[wide] = np.array([_stand_in(code) for code in distinct.tolist()], np.uint8)[each]
        self.newlines, self.backticks = self._all("\n"), self._all("`")

        translated = stored.translate(_NORMAL)
        spaced = np.frombuffer(translated, np.uint8)
        is_space = spaced == ord(" ")
        repeats = np.flatnonzero(is_space[1:] & is_space[:-1]) + 1
        self._shortened_at = repeats - np.arange(len(repeats))
        spaced[repeats] = ord(",")  # no comma is left by now, and `replace` is quicker than a mask
        self.normal = bytes(translated).replace(b",", b"")

    def position_of(self, offsets: Ints) -> Ints:
        """Where in `characters` these offsets of `normal` lie."""
        return offsets + self._shortened_at.searchsorted(offsets, "right")

    def goes_on(self, positions: Ints, step: int) -> Flags:
        """Whether a word goes on at these positions, in the direction of `step`."""
        here, further = self.characters[positions], self.characters[positions + step]
        return _IS_LETTER[here] | (_IS_APOSTROPHE[here] & _IS_LETTER[further])

    def quotation_marks(self) -> list[tuple[Ints, Ints]]:
        """For each kind of quotation that `Quoted` knows, where one could open, and where it would close."""

        def apart(marks: Ints, step: int) -> Ints:
            return marks[~_IS_WORD_CHARACTER[self.characters[marks + step]]]

        double, single = self._all('"'), self._all("'")
        return [
            (apart(double, -1), double),
            (apart(single, -1), apart(single, 1)),
            (self._all("“"), self._all("”")),
            (self._all("\u2018"), apart(self._all("’"), 1)),
        ]

    def _all(self, sign: str) -> Ints:
        return self._notable.compress(self._notable_codes == ord(sign))


def _enclosed(positions: Ints, opening: Ints, closing: Ints, low: Ints, high: Ints) -> Flags:
    """Whether the last mark before each position is an opening one, and a closing one follows, in bounds."""
    if not len(opening) or not len(closing):
        return np.zeros(len(positions), bool)
    opened = np.concatenate([[-1], opening])[opening.searchsorted(positions, "right")]
    padded, following = np.concatenate([[-1], closing, high[-1:]]), closing.searchsorted(positions, "right")
    is_open = (opened >= low) & (padded[following] <= opened) & (padded[following + 1] < high)
    # A phrase that starts with a sign may start at a closing mark, which is a part of the quotation.
    return np.asarray(is_open | (padded[following] == positions))


@cache
def _stand_in(code: int) -> int:
    """The byte for a character beyond ASCII. It is the same in upper and lower case."""
    character = chr(code)
    if character in _READ_AS_ASCII:
        return ord(_READ_AS_ASCII[character])
    if character == "’":
        return _APOSTROPHE
    if GAP.match(character) and character not in "\u2028\u2029":
        return ord(" ")
    if not character.isalnum():
        return _ACCENT if LETTER.match(character) else _SIGN
    kind = _LETTERS if LETTER.match(character) else _UNSPACED
    return kind[ord(character.casefold()[0]) % len(kind)]
