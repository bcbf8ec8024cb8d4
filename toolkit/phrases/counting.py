"""Counting the rows of each source that hold each of many phrases, in one pass over a mix on all cores.

A row holds a phrase if `scan-vea` would flag it with a pack of that phrase.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from toolkit.data.mix import Mix
from toolkit.data.reading import Done, Reader
from toolkit.data.rows import MOST_SOURCES, SIDES, Row, Text, without_surrogates
from toolkit.detection.survey import OTHER_SOURCES
from toolkit.phrases.finding import Found, Ints, PhraseFinder, sentence_at
from toolkit.progress import Progress, silent

LENGTHS = np.sqrt(2) ** np.arange(10, 38)
"""The typical number of characters in each class of length. Each class is 1.4 times as long as the last."""

_CHOSEN, _REJECTED = 1, 2
_SIDE_BITS = dict(zip(SIDES, (_CHOSEN, _REJECTED), strict=True))
_CONTEXT_CHARACTERS = 160


@dataclass(frozen=True)
class Example:
    """A sentence that holds a phrase, in `text[start:end]`. A very long sentence is cut short."""

    row: int
    """The row's number in the mix, from 0."""
    text: str
    start: int
    end: int
    side: str | None = None
    """In a preference pair, "chosen" or "rejected"."""


@dataclass
class SourceCounts:
    """The counts of one source. The last axis of an array of counts has a place for each phrase."""

    rows_by_length: Ints
    """The rows in each of the `LENGTHS`."""
    holding_by_length: Ints
    """Classes of length × phrases: the rows that hold the phrase."""
    pairs_holding: Ints
    """4 × phrases: the pairs that hold it on neither side, in chosen only, in rejected only, and in both."""
    pairs: int = 0
    """The rows that are preference pairs."""
    rows_with_any: int = 0
    examples: dict[int, list[Example]] = field(default_factory=dict)
    """By the phrase's number, the first rows that hold it."""

    @property
    def rows(self) -> int:
        return int(self.rows_by_length.sum())

    @property
    def holding(self) -> Ints:
        """For each phrase, the rows that hold it."""
        return np.asarray(self.holding_by_length.sum(axis=0))


@dataclass
class Counts:
    """What `count_phrases` found in a mix."""

    phrases: list[str]
    """In normal form, and in the order given."""
    by_source: dict[str, SourceCounts] = field(default_factory=dict)
    bad_lines: int = 0

    def of(self, source: str) -> SourceCounts:
        """A source's counts. Past `MOST_SOURCES` sources, the rest share one name, as in a scan."""
        if source not in self.by_source and len(self.by_source) >= MOST_SOURCES:
            source = OTHER_SOURCES
        if source not in self.by_source:
            shapes = (len(LENGTHS),), (len(LENGTHS), len(self.phrases)), (4, len(self.phrases))
            rows, holding, pairs = (np.zeros(shape, np.int64) for shape in shapes)
            self.by_source[source] = SourceCounts(rows, holding, pairs)
        return self.by_source[source]


class Held(NamedTuple):
    """Which rows of a block hold which phrases: row `row[i]` holds phrase `phrase[i]`. Sorted by row."""

    row: Ints
    phrase: Ints
    characters: Ints
    """For each row of the block, the length of the model's text."""

    def by_row(self) -> list[Ints]:
        """For each row of the block, the numbers of its phrases."""
        return np.split(self.phrase, self.row.searchsorted(np.arange(1, len(self.characters))))


class Observer(Protocol):
    """Sees each row with its phrases, to keep counts of its own."""

    def look(self, rows: Sequence[Row], held: Held) -> Any:
        """Sum up one block. This runs in a worker process, so only what it returns survives.

        A row's `index` counts from the start of its block.
        """

    def add(self, seen: Any, first_row: int) -> None:
        """Take what `look` returned, in the mix's order. `first_row` is the block's first row in the mix."""


def count_phrases(
    mix: Mix,
    phrases: Sequence[str],
    *,
    sources: Collection[str] | None = None,
    examples: int = 3,
    observer: Observer | None = None,
    workers: int | None = None,
    progress: Progress = silent,
    task: str = "Counting phrases",
    warn: bool = True,
) -> Counts:
    """Count the rows of each source that hold each phrase, and keep the first `examples` of them.

    With `sources`, only those are counted apart, and the rest share one name.
    Pass `warn=False` on a second pass over a mix, so that its bad lines are not named twice.
    """
    finder = PhraseFinder(phrases)
    counts, reader = Counts(finder.phrases), Reader(mix, progress, task, warn=warn)
    work = partial(_count_block, finder, _Quota(len(phrases), examples), observer, sources)
    for done in reader.map(work, workers=workers):
        _add(counts, done, examples)
        if observer and done.result.sources:
            observer.add(done.result.seen, done.first_row)
    counts.bad_lines = reader.bad_lines
    return counts


def length_class(characters: Ints) -> Ints:
    """The place in `LENGTHS` that is nearest to each length."""
    return np.searchsorted(LENGTHS[:-1] * 2**0.25, characters)


def example_of(row: int, text: Text, start: int, end: int) -> Example:
    low, high = sentence_at(text.value, end)
    low = max(min(low, start), start - _CONTEXT_CHARACTERS)
    high = min(max(high, end), end + _CONTEXT_CHARACTERS)
    return Example(row, without_surrogates(text.value[low:high]), start - low, end - low, text.side)


class _Block(NamedTuple):
    sources: list[str]
    source: Ints
    """For each row, its place in `sources`."""
    is_pair: Any
    held: Held
    sides: Ints
    """For each entry of `held`, the sides of the pair that hold the phrase, as bits."""
    examples: list[tuple[int, Example]]
    seen: Any


class _Quota:
    """How many more examples one worker gives of each source and phrase. Its blocks come in order."""

    def __init__(self, phrases: int, examples: int) -> None:
        self._full = np.full(phrases, examples)
        self._left: dict[str, Ints] = {}

    def take(self, source: str, phrases: Ints) -> Iterator[int]:
        """The places in `phrases` of which an example is still wanted."""
        if source not in self._left and len(self._left) >= MOST_SOURCES:
            source = OTHER_SOURCES
        left = self._left.setdefault(source, self._full.copy())
        wanted = np.flatnonzero(left[phrases])
        for place, phrase in zip(wanted.tolist(), phrases[wanted].tolist(), strict=True):
            if left[phrase]:
                left[phrase] -= 1
                yield place


def _count_block(
    finder: PhraseFinder,
    quota: _Quota,
    observer: Observer | None,
    apart: Collection[str] | None,
    given: Iterator[Row],
) -> _Block:
    rows, texts, owners = list(given), list[Text](), list[int]()
    sources: dict[str, int] = {}
    for number, row in enumerate(rows):
        own = row.assistant_texts()
        texts += own
        owners += [number] * len(own)
    names = (row.source if apart is None or row.source in apart else OTHER_SOURCES for row in rows)
    source = np.array([sources.setdefault(name, len(sources)) for name in names], np.int64)
    is_pair, owner = np.array([row.is_pair for row in rows], bool), np.array(owners, np.int64)
    lengths = [0 if text.is_copy else len(text.value) for text in texts]

    found = finder.find(texts)
    width = max(len(finder.phrases), 1)
    keys, first, each = np.unique(owner[found.text] * width + found.phrase, True, True)
    held = Held(keys // width, keys % width, np.bincount(owner, lengths, len(rows)).astype(np.int64))
    sides = np.zeros(len(keys), np.int64)
    if is_pair.any():
        bits = np.array([_SIDE_BITS.get(text.side or "", 0) for text in texts], np.int64)
        np.bitwise_or.at(sides, each, bits[found.text])

    examples, matches = [], Found(*(column[first] for column in found))
    for name, entries in zip(sources, _grouped(source[held.row], len(sources)), strict=True):
        for entry in entries[list(quota.take(name, held.phrase[entries]))]:
            text, phrase, start, end = (int(column[entry]) for column in matches)
            examples.append((phrase, example_of(owners[text], texts[text], start, end)))
    seen = observer.look(rows, held) if observer and rows else None
    return _Block(list(sources), source, is_pair, held, sides, examples, seen)


def _add(counts: Counts, done: Done[_Block], most_examples: int) -> None:
    block, held = done.result, done.result.held
    length, size = length_class(held.characters), len(block.sources)
    tallies = [counts.of(name) for name in block.sources]
    groups = zip(tallies, _grouped(block.source, size), _grouped(block.source[held.row], size), strict=True)
    for tally, rows, entries in groups:
        row, phrase = held.row[entries], held.phrase[entries]
        in_pair = block.is_pair[row]
        np.add.at(tally.rows_by_length, length[rows], 1)
        np.add.at(tally.holding_by_length, (length[row], phrase), 1)
        np.add.at(tally.pairs_holding, (block.sides[entries][in_pair], phrase[in_pair]), 1)
        tally.pairs += int(block.is_pair[rows].sum())
        tally.rows_with_any += len(np.unique(row))
    for number, example in sorted(block.examples, key=lambda each: each[1].row):
        kept = tallies[block.source[example.row]].examples.setdefault(number, [])
        if len(kept) < most_examples:
            kept.append(replace(example, row=done.first_row + example.row))


def _grouped(numbers: Ints, groups: int) -> list[Ints]:
    """For each number below `groups`, the places at which it stands."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, numbers[order].searchsorted(np.arange(1, groups)))[:groups]
