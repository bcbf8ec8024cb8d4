"""The sample as arrays of word ids, split by prompt into two halves, and the n-grams that recur in it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
from scipy import sparse

from toolkit.data.reasoning import CODE, QUOTATION
from toolkit.parallel import batched, ordered_map
from toolkit.phrases.discovery.contrast import Bools, Ints
from toolkit.phrases.discovery.sampling import Drawn
from toolkit.phrases.words import BREAK, words_of
from toolkit.progress import Progress

LONGEST_PHRASE = 8

_MATHS = r"\$\$.{1,2000}?\$\$|\\\[.{1,2000}?\\\]|\\\(.{1,400}?\\\)|\$[^\s\d$][^$\n]{0,200}\$|\\[a-zA-Z]+"
_NOT_PROSE = re.compile(f"(?s:{CODE.pattern}|{_MATHS})|{QUOTATION.pattern}")
"""Code, maths and quotations, which are not the model's own words."""
_ONE_LETTER_WORDS = "aeiouy"
"""Those of English and the Romance languages."""
_BATCH_ROWS = 100
_BAND_RATIO, _BAND_WORDS = 1.35, 16
"""A band of lengths ends at this multiple of its start, plus this many words."""
_SHORTEST_COPY = 100
"""A shorter reply that many prompts get word for word is a habit, and not a copy."""
_SHINGLE, _SIGNATURES, _SIGNATURE_SIZE = 5, 6, 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Grams:
    """The n-grams of one length that recur in the first half. Each matrix is n-grams × rows."""

    length: int
    position: Ints
    """One place in `Corpus.tokens` at which each begins."""
    said: sparse.csr_array
    """Whether the row's reply holds it."""
    own: sparse.csr_array
    """Whether the reply holds it and the prompt does not."""


@dataclass(frozen=True)
class Found:
    """Where one phrase is in the sample."""

    said: Bools
    """For each row, whether its reply holds the phrase."""
    own: Bools
    """The same, without the rows whose prompt holds it too."""
    positions: Ints
    """Where it begins in the replies of `own`."""


@dataclass(frozen=True)
class Corpus:
    """The words of the sample. The rows of the half that chooses phrases come first."""

    words: list[str]
    """The word of each id. The id 0 is a break, such as the end of a sentence."""
    tokens: Ints
    """Each row's prompt and then its reply, each followed by a break."""
    row_at: Ints
    in_reply: Bools
    sources: list[str]
    source: Ints
    """For each row, as are the arrays below: its place in `sources`."""
    prompt: Ints
    band: Ints
    is_held_out: Bools
    copies: int
    """Rows that were left out because they repeat the reply to another prompt."""

    @cached_property
    def _index(self) -> tuple[Ints, Ints]:
        """The positions sorted by word, and where each word's begin among them."""
        starts = np.concatenate([[0], np.bincount(self.tokens, minlength=len(self.words)).cumsum()])
        return np.argsort(self.tokens).astype(np.int32), starts

    @cached_property
    def run_at(self) -> Ints:
        """For each position, the number of its run of words, which is a sentence or a part of one."""
        return np.cumsum(self.tokens == 0, dtype=np.int32)

    @cached_property
    def is_plain(self) -> Bools:
        """For each word, whether it may be in a phrase."""
        return np.array([_is_plain(word) for word in self.words])

    def _positions(self, ids: Sequence[int]) -> Ints:
        order, starts = self._index
        rarest = min(range(len(ids)), key=lambda place: starts[ids[place] + 1] - starts[ids[place]])
        positions = order[starts[ids[rarest]] : starts[ids[rarest] + 1]] - rarest
        for place, word in enumerate(ids):
            positions = positions[self.tokens.take(positions + place, mode="wrap") == word]
        return positions

    def uses(self, ids: tuple[int, ...]) -> Ints:
        """How often each source's replies have these words in a row."""
        positions = self._positions(ids)
        rows = self.row_at[positions[self.in_reply[positions]]]
        return np.bincount(self.source[rows], minlength=len(self.sources))

    def find(self, ids: Sequence[int]) -> Found:
        positions = self._positions(ids)
        rows, in_reply = self.row_at[positions], self.in_reply[positions]
        said = np.zeros(len(self.source), bool)
        said[rows[in_reply]] = True
        own = said.copy()
        own[rows[~in_reply]] = False
        return Found(said, own, positions[own[rows]])

    def bags(self, *, of_replies: bool) -> sparse.csr_array:
        """Rows × words: how often the prompt, or the reply, holds each word. Held-out rows are left empty."""
        chosen = (self.in_reply == of_replies) & (self.tokens > 0) & ~self.is_held_out[self.row_at]
        cells = (self.row_at[chosen], self.tokens[chosen])
        ones = np.ones(len(cells[0]), np.float32)
        return sparse.csr_array((ones, cells), (len(self.source), len(self.words)))

    def grams(self, fewest_rows: int) -> Iterator[Grams]:
        """The n-grams that so many rows of the first half hold, from 2 words up to `LONGEST_PHRASE`.

        An n-gram can only be frequent if both the shorter n-grams in it are, so most are never counted. Each
        is numbered exactly, from the number of its beginning and its last word, so none collide.
        """
        tokens = self.tokens[: np.searchsorted(self.row_at, (~self.is_held_out).sum())]
        ids = np.where(self.is_plain[tokens], tokens, -1).astype(np.int32)
        for length in range(2, LONGEST_PHRASE + 1):
            at = np.flatnonzero((ids[:-1] >= 0) & (ids[1:] >= 0)).astype(np.int32)
            keys = ids[at].astype(np.int64) * len(self.words) + tokens[at + length - 1]
            order = np.argsort(keys, kind="stable")
            at, is_new = at[order], _changes(keys[order])
            del keys, order
            number, rows = np.cumsum(is_new, dtype=np.int32) - 1, self.row_at[at]
            opens_row = is_new | _changes(rows)
            is_frequent = np.bincount(number[opens_row]) >= fewest_rows
            if not is_frequent.any():
                return
            kept = is_frequent[number]
            at, rows, is_new, opens_row = at[kept], rows[kept], is_new[kept], opens_row[kept]
            number = np.cumsum(is_new, dtype=np.int32) - 1
            ids = np.full(len(tokens), -1, np.int32)
            ids[at] = number
            # A row's prompt lies before its reply, so the first place tells whether the prompt holds the
            # n-gram, and the last whether the reply does.
            matrices = (
                sparse.csr_array(
                    (np.ones(cells.sum(), np.float32), (number[cells], rows[cells])),
                    (number[-1] + 1, len(self.source)),
                )
                for cells in (np.roll(opens_row, -1) & self.in_reply[at], opens_row & self.in_reply[at])
            )
            yield Grams(length, at[is_new], *matrices)


def build_corpus(rows: Sequence[Drawn], most_words: int, workers: int | None, progress: Progress) -> Corpus:
    """Split the first of these rows into words, up to `most_words`, and deal their prompts to two halves."""
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    vocabulary.__getitem__(BREAK)  # which gives it the id 0
    texts: list[tuple[Ints, Ints]] = []
    total = 0
    for _, (words, batch) in ordered_map(_encode, batched(iter(rows), _BATCH_ROWS), workers):
        ids = np.array([vocabulary[word] for word in words], np.int32)
        for prompt, reply in batch:
            if total < most_words:
                texts.append((ids[prompt], ids[reply]))
                total += len(prompt) + len(reply)
        progress(
            "Splitting the sample into words", len(texts) if total < most_words else len(rows), len(rows)
        )
        if total >= most_words:
            break

    kept = _without_copies(rows, [reply for _, reply in texts])
    # Dealing each source's prompts in turn splits even a small source evenly. Their hashes order them.
    homes = {rows[number].prompt_key: rows[number].source for number in reversed(kept)}
    prompts = {key: place for place, key in enumerate(sorted(homes, key=lambda key: (homes[key], key)))}
    kept.sort(key=lambda number: prompts[rows[number].prompt_key] % 2)
    prompt = np.array([prompts[rows[number].prompt_key] for number in kept])
    sources = {name: place for place, name in enumerate(sorted({rows[number].source for number in kept}))}
    pieces = [piece for number in kept for piece in texts[number]]
    sizes, places = list(map(len, pieces)), np.arange(len(pieces), dtype=np.int32)
    return Corpus(
        words=list(vocabulary),
        tokens=np.concatenate(pieces),
        row_at=np.repeat(places // 2, sizes),
        in_reply=np.repeat(places % 2 == 1, sizes),
        sources=list(sources),
        source=np.array([sources[rows[number].source] for number in kept]),
        prompt=prompt,
        band=_bands(np.array([np.count_nonzero(reply) for reply in pieces[1::2]])),
        is_held_out=prompt % 2 == 1,
        copies=len(texts) - len(kept),
    )


def _encode(rows: list[Drawn]) -> tuple[list[str], list[tuple[Ints, Ints]]]:
    """Runs in a worker. Returns its own vocabulary, and each row's prompt and reply as ids in that."""
    vocabulary: dict[str, int] = defaultdict(count().__next__)

    def ids(text: str) -> Ints:
        return np.fromiter(map(vocabulary.__getitem__, [*words_of(text), BREAK]), np.int32)

    encoded = [(ids(row.prompt.decode()), ids(_NOT_PROSE.sub(".", row.reply.decode()))) for row in rows]
    return list(vocabulary), encoded


def _bands(lengths: Ints) -> Ints:
    """Each row's band of length. A band starts at the shortest row that the one before leaves over.

    With fixed edges, a phrase could by its own words carry rows of one length into a band of their own.
    """
    starts: list[int] = []
    for length in np.unique(lengths).tolist():
        if not starts or length > _BAND_RATIO * starts[-1] + _BAND_WORDS:
            starts.append(length)
    return np.searchsorted(starts, lengths, "right") - 1


def _is_plain(word: str) -> bool:
    """False for a break, a number, an identifier, and a variable of a formula."""
    is_variable = len(word) == 1 and word.isascii() and word not in _ONE_LETTER_WORDS
    return bool(word) and not is_variable and not any(sign.isdigit() or sign == "_" for sign in word)


def _without_copies(rows: Sequence[Drawn], replies: Sequence[Ints]) -> list[int]:
    """The numbers of the rows whose reply is no copy, or near copy, of an earlier reply to another prompt.

    Two replies are near copies if they share a MinHash signature of their runs of five words.
    """
    first_prompt: dict[bytes, bytes] = {}
    kept = []
    for number, reply in enumerate(replies):
        words, key = reply[reply > 0].astype(np.uint64), rows[number].prompt_key
        signatures = []
        if len(words) >= _SHORTEST_COPY:
            hashes = np.zeros(len(words) - _SHINGLE + 1, np.uint64)
            for place in range(_SHINGLE):
                hashes = (hashes + words[place : place + len(hashes)]) * _MIXER
                hashes ^= hashes >> np.uint64(29)
            hashes.sort()
            hashes = hashes[_changes(hashes)]
            kinds = hashes % _SIGNATURES
            signatures = [hashes[kinds == kind][:_SIGNATURE_SIZE].tobytes() for kind in range(_SIGNATURES)]
        if all(first_prompt.setdefault(each, key) == key for each in signatures if each):
            kept.append(number)
    return kept


def _changes(values: Ints) -> Bools:
    """Whether each value differs from the one before it."""
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes
