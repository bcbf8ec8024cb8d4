"""Matching a list of regular expressions against each sentence of a text, quickly.

Hyperscan serves as a prefilter: it runs a looser form of each pattern (see `relax`) to find where a match is
possible. Python's `re` is then tried only there, and it alone decides the result.
"""

import codecs
import hashlib
import logging
import platform
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import hyperscan

from toolkit.data.markup import Table, markup
from toolkit.data.rows import Marks
from toolkit.detection import relax
from toolkit.detection.sentences import sentence_spans, sentences_before
from toolkit.errors import InputError
from toolkit.outputs import staged, user_cache

logger = logging.getLogger(__name__)

# --- The prefilter

_FOLD, _GLUED = 2**30, 2**30 + 1
"""The numbers of two expressions that every database has besides the patterns."""


class Prefilter:
    """A compiled Hyperscan database that any number of threads can scan with."""

    def __init__(self, database: Any, patterns: int) -> None:
        self._database, self._patterns = database, patterns
        self._local = threading.local()  # a scan needs scratch space of its own

    def marks(self, texts: Iterable[bytes | memoryview]) -> list[Marks]:
        """The possible matches in each of these texts, which are in UTF-8."""
        if not hasattr(self._local, "scratch"):
            self._local.scratch = hyperscan.Scratch(self._database)
        scan, scratch = self._database.scan, self._local.scratch
        found: list[Marks] = []
        for text in texts:
            marks: Marks = []
            scan(text, _add_mark, 0, marks, scratch)
            found.append(marks and self._in_characters(text, marks))
        return found

    def _in_characters(self, text: bytes | memoryview, marks: Marks) -> Marks:
        """Turn Hyperscan's matches, whose offsets count bytes, into the patterns' marks."""
        if any(number == _FOLD for _, number in marks):
            text, marks = relax.fold(str(text, "utf-8", "surrogatepass")), []
            self._database.scan(text, _add_mark, 0, marks, self._local.scratch)
        found: Marks = []
        done = characters = 0
        for end, number in sorted(marks):
            piece, used = codecs.utf_8_decode(text[done:end], "surrogatepass")  # may stop in a character
            done, characters = done + used, characters + len(piece)
            numbers = range(self._patterns) if number == _GLUED else [number]
            found += ((characters, each) for each in numbers)
        return found


def build_prefilter(patterns: Sequence[str], table: Table) -> Prefilter | None:
    """Compile the patterns, or return None if Hyperscan cannot. This is slow, so it is cached on disk."""
    if not patterns:
        return None
    # A marker such as gpt-oss's "assistantfinal" can end a sentence where a looser pattern sees a word go on.
    markers = {tag for family in table.reasoning.values() for tag in family.markers_inside}
    glued = sorted(tag for tag in markers if tag[0].isascii() and tag[0] not in relax.TAG_STARTS)
    path = _cache_path([*patterns, "", *glued])
    with suppress(OSError, hyperscan.error):
        database = hyperscan.loadb(path.read_bytes(), hyperscan.HS_MODE_BLOCK)
        hyperscan.Scratch(database)  # fails if another kind of CPU wrote the file
        return Prefilter(database, len(patterns))

    expressions = dict(enumerate(map(relax.relax, patterns))) | {_FOLD: relax.NEEDS_FOLDING}
    if glued:
        folded = [relax.fold(tag).decode() for tag in glued]
        expressions[_GLUED] = rf"[^.!\n](?:{relax.any_text([*glued, *folded])})"
    database = hyperscan.Database()
    try:
        database.compile(
            [expression.encode() for expression in expressions.values()],
            ids=list(expressions),
            flags=hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_DOTALL,
        )
    except hyperscan.error as error:
        logger.warning("The patterns cannot be prefiltered (%s), so the scan will be slow.", error)
        return None
    with suppress(OSError, InputError), staged(path) as (temporary,):  # another scan may be writing it
        temporary.write_bytes(hyperscan.dumpb(database))
    return Prefilter(database, len(patterns))


def _add_mark(pattern: int, start: int, end: int, flags: int, found: Any) -> None:
    found.append((end, pattern))


def _cache_path(patterns: Sequence[str]) -> Path:
    recipe = [platform.machine(), *patterns]
    code = Path(relax.__file__).read_bytes() + Path(__file__).read_bytes()
    key = hashlib.sha256(ascii(recipe).encode() + code).hexdigest()[:32]
    return user_cache() / "prefilters" / key


# --- The matcher

Matched = tuple[int, int, list[tuple[int, re.Match[str]]]]
"""A sentence's start and end, and each match in it with its pattern's number, in the patterns' order."""


class Matcher:
    """Finds the sentences of a text in which any of the patterns match, ignoring case."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources
        self._compiled: dict[int, re.Pattern[str]] = {}
        self._prefilters: dict[Table, Prefilter | None] = {}

    @property
    def prefilter(self) -> Prefilter | None:
        table = markup()
        if table not in self._prefilters:
            self._prefilters[table] = build_prefilter(self._sources, table)
        return self._prefilters[table]

    def plain(self, text: str) -> list[Matched]:
        """Try every pattern on every sentence. This slow path defines the correct result."""
        return self._try(text, dict.fromkeys(sentence_spans(text), range(len(self._sources))))

    def fast(self, text: str) -> list[Matched]:
        """Give the result of `plain`, trying only the sentences and patterns that the prefilter marks."""
        return self.fast_batch([text])[0]

    def fast_batch(self, texts: Sequence[str]) -> list[list[Matched]]:
        """Run `fast` on many texts. It is quicker, since each step's tables stay in the CPU's cache."""
        prefilter = self.prefilter
        if prefilter is None:
            return [self.plain(text) for text in texts]
        marked = prefilter.marks([text.encode("utf-8", "surrogatepass") for text in texts])
        return [self.confirm(text, marks) if marks else [] for text, marks in zip(texts, marked, strict=True)]

    def confirm(self, text: str, marks: Marks) -> list[Matched]:
        """Try the patterns where the prefilter has marked the text."""
        candidates: dict[tuple[int, int], set[int]] = defaultdict(set)
        for (_, pattern), span in zip(marks, sentences_before(text, [end for end, _ in marks]), strict=True):
            if span:
                candidates[span].add(pattern)
        return self._try(text, candidates)

    def _try(self, text: str, candidates: Mapping[tuple[int, int], Iterable[int]]) -> list[Matched]:
        matched = []
        for (start, end), numbers in candidates.items():
            sentence = text[start:end]
            matches = [(n, match) for n in sorted(numbers) for match in self._regex(n).finditer(sentence)]
            if matches:
                matched.append((start, end, matches))
        return matched

    def _regex(self, number: int) -> re.Pattern[str]:
        if number not in self._compiled:
            self._compiled[number] = re.compile(self._sources[number], re.IGNORECASE)
        return self._compiled[number]
