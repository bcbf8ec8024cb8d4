"""What a word and a phrase are. Discovery, tracing and the packs that they write all use this definition.

A word is a run of letters and digits with any apostrophes inside it, so "can't" is one word. In a script
without spaces, such as Chinese or Thai, each character is a word. A phrase is a run of words within one
sentence. It matches whatever their case, with either kind of apostrophe, and across any gap: whitespace,
commas, colons, semicolons, dashes and Markdown's asterisks. Every other sign has to match exactly.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from toolkit.data.markup import MARKER
from toolkit.data.rows import without_surrogates
from toolkit.detection.sentences import sentence_spans
from toolkit.errors import InputError

BREAK = ""
"""What `words_of` gives for a place that no phrase of plain words can cross, such as a full stop."""

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Accents and vowel signs, which belong to a word although \w does not match them.
_MARKS = r"\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_GAP = r"\s,;:*\u2013\u2014\-"
# Python takes many milliseconds to compile such wide ranges if it has to ignore case in them.
_LETTER = rf"(?-i:[^\W{_UNSPACED}]|[{_MARKS}])"

LETTER = re.compile(_LETTER)
"""One character of a word, in a script that has spaces."""
GAP = re.compile(rf"[{_GAP}]+")
"""What may stand between two words of a phrase."""
TERMS = {
    "_": GAP.pattern,
    "letter": _LETTER,
    "start": "(?<!{letter})(?<!{letter}['’])",
    "end": "(?!['’]?{letter})",
}
"""The terms of a pack that `pack_pattern` uses: a gap, and the start and the end of a word."""

_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_ASCII_WORD = re.compile(rf"(\w+(?:'\w+)*)|[^{_GAP}]", re.ASCII)
_WORD = re.compile(
    rf"({_LETTER}+(?:'{_LETTER}+)*|[{_UNSPACED}])|[^{_GAP}]|(?<=[{_UNSPACED}])[{_GAP}]|[{_GAP}](?=[{_UNSPACED}])"
)
# As in `sentence_spans`, a line that is only wrapped goes on.
_LINE_END = re.compile(r"\n(?:(?![a-z])|(?<![\w,\r]\n))|[\u2028\u2029]")
_AROUND = " .!?…\"'“”\u2018\u3002\uff01\uff1f"

FUNCTION_WORDS = frozenset(
    """a about after again all also am an and another any are aren't as at be because been before being
    between both but by can can't cannot could did didn't do does doesn't don't down each even for from get
    had has have he her here him his how i i'd i'll i'm i've if in into is isn't it it's its just let let's
    like many may me might more most much must my need no not now of off on one only or other our out over
    own same shall she should so some such than that that's the their them then there there's these they
    they're this those through to too two up us very was way we we're well were what when where whether which
    while who why will with without won't would you you're your""".split()  # noqa: SIM905
)
"""English words that any text is full of. A phrase that has no other word is plain English."""


def words_of(text: str) -> list[str]:
    """The words of a text in lower case, with `BREAK` for each sign, tag and end of a sentence."""
    if "<" in text or "[" in text or not text.isascii():
        text = MARKER.sub(".", text)
    text = _lowered(_LINE_END.sub(".", text))
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text)


def runs_of(text: str) -> list[list[str]]:
    """The unbroken runs of words in a text. Each of its n-grams lies within one run."""
    return [list(run) for is_word, run in groupby(words_of(text), bool) if is_word]


def phrase_of(words: Iterable[str]) -> str:
    """The normal form of the phrase that these words of one run make."""
    phrase = ""
    for word in words:
        is_spaced = phrase and not _IS_UNSPACED.match(phrase[-1]) and not _IS_UNSPACED.match(word)
        phrase += f" {word}" if is_spaced else word
    return phrase


def normal_form(phrase: str) -> str:
    """A phrase in lower case, with one space for each gap, and without quotation marks or a stop around it.

    Two phrases with the same normal form match the same texts.
    """
    return GAP.sub(" ", _lowered(phrase)).strip(_AROUND)


def checked_phrase(phrase: str, place: str = "--phrase") -> str:
    """The normal form of a user's phrase. Raises `InputError` if no sentence could hold it."""
    if not isinstance(phrase, str) or not any(map(str.isalnum, phrase)):
        raise InputError(place, f"{phrase!r:.60} has no word", "Give the words to look for.")
    on_one_line = " ".join(phrase.split()).strip(_AROUND)
    if [on_one_line[start:end] for start, end in sentence_spans(on_one_line)][1:] or MARKER.search(phrase):
        remedy = "A phrase is looked for within one sentence, so give each part as a phrase of its own."
        raise InputError(place, f"{phrase!r:.80} runs over the end of a sentence, or holds a tag", remedy)
    return normal_form(without_surrogates(phrase))


def pack_pattern(phrase: str, lead: int = 0) -> str:
    """A phrase as the pattern of a pack that defines `TERMS`. Its cue is all but the first `lead` words."""
    phrase = normal_form(phrase)
    # A pack would read "{name}" as a term even with its braces escaped.
    words = [re.escape(word).replace(r"\{", r"\x7b") for word in phrase.split(" ")]
    words[lead] = f"(?P<cue>{words[lead]}"
    start, end = "{start}" * bool(LETTER.match(phrase[0])), "{end}" * bool(LETTER.match(phrase[-1]))
    return f"{start}{'{_}'.join(words)}){end}"


def regex_of(phrase: str) -> re.Pattern[str]:
    """The regular expression that finds a phrase in a sentence."""
    source = pack_pattern(phrase).replace("'", "['’]")
    for name, term in reversed(TERMS.items()):
        source = source.replace(f"{{{name}}}", term)
    return re.compile(source, re.IGNORECASE)


def is_within(shorter: str, longer: str) -> bool:
    """Whether one phrase is a part of another, or the same. Both must be in normal form."""
    return shorter in longer and (f" {shorter} " in f" {longer} " or bool(_IS_UNSPACED.search(shorter)))


def content(words: Sequence[str]) -> float:
    """How much a phrase says: 1 for each content word, and less for a function word or a lone character."""
    return sum(0.2 if word in FUNCTION_WORDS else 0.4 if len(word) == 1 else 1 for word in words)


def _lowered(text: str) -> str:
    # `lower` makes two characters of the Turkish capital, which would then not match it.
    return text.replace("\u0130", "i").lower().replace("’", "'")
