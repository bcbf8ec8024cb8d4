"""Discovering the phrases that set each source of a sample apart.

One half of the prompts chooses candidates, and the other half tests them. Nothing that the held-out half says
is used before that test, so its p-values hold however many n-grams were considered.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import TypeVar

import numpy as np

from toolkit.phrases.discovery.contrast import Bools, Contrast, Floats, Ints, q_values
from toolkit.phrases.discovery.corpus import LONGEST_PHRASE, Corpus, Grams
from toolkit.phrases.discovery.scoring import Scorer
from toolkit.phrases.words import content, is_within, phrase_of
from toolkit.progress import Progress

FEWEST_PROMPTS = 3
"""In each half, a phrase must recur in the replies to so many prompts."""
LEAST_LIFT, LEAST_HELD_OUT_LIFT = 2.0, 1.5
"""How many times as common as elsewhere it must be. That is more than a band's range of lengths explains."""

_SHORTLIST = 400
"""The most n-grams of each length that are looked at closely, for each source."""
_CANDIDATES = 40
"""How many phrases are tested for each source, unless more are asked for."""
_SHORTEST_COMMON = 3
_UNKNOWN = -1.0
_CLEAR_SCORE = 1.5
"""A score in the first half that chance hardly gives."""
_VARIANT_SHARE, _COMPLETING_SHARE = 0.7, 0.8

Amount = TypeVar("Amount", float, Floats)
Ids = tuple[int, ...]
Shortlist = list[tuple[float, Ids]]
Rating = Callable[[Grams], tuple[Ints, Floats]]
"""Gives the numbers of the n-grams that qualify, and how far each stands out."""


@dataclass(frozen=True)
class Candidate:
    """A phrase that the first half chose."""

    phrase: str
    ids: Ids
    score: float
    topic: float


@dataclass(frozen=True)
class Evidence:
    """What the sample shows of a phrase. Its rates are at like lengths, and count each prompt once.

    Args:
        score: What phrases are ordered by. It grows with the log-odds, the rate and the phrase's fixedness.
        topic: How far the prompts, or the source's own vocabulary, explain the phrase, from 0 to 0.9.
        z: The z-score of the difference in log-odds, in the whole sample.
        held_out_rate: The source's rate in the held-out half, without rows whose prompt holds the phrase.
        held_out_elsewhere: The other sources' rate in that half.
        q_value: The lowest false discovery rate at which the phrase holds in that half.
    """

    score: float
    topic: float
    z: float
    held_out_rate: float
    held_out_elsewhere: float
    q_value: float


@dataclass(frozen=True)
class Confirmed:
    phrase: str
    source: str
    evidence: Evidence


@dataclass
class Discovery:
    """The search for phrases in one sample."""

    corpus: Corpus
    progress: Progress

    def contrast(self, source: str, among: Bools | None = None) -> Contrast:
        """The source against the rest, in some rows of the sample or in all."""
        corpus = self.corpus
        in_source = corpus.source == corpus.sources.index(source)
        among = np.ones_like(in_source) if among is None else among
        return Contrast.of(in_source, corpus.band, corpus.prompt, among)

    def prompts(self, rows: Bools) -> int:
        return len(np.unique(self.corpus.prompt[rows]))

    def distinctive(self, sources: Sequence[str], most: int, fdr: float) -> tuple[list[Confirmed], int]:
        """The phrases that set these sources apart, strongest first, and how many were tested."""
        held = self.corpus.is_held_out
        choosing = {source: self.contrast(source, ~held) for source in sources}
        shortlists = self._shortlists({name: partial(_apart, sides) for name, sides in choosing.items()})
        tested, p_values, scores = [], [], []
        for done, source in enumerate(sources, 1):
            held_out, whole = self.contrast(source, held), self.contrast(source)
            for each in self._choose(whole.in_source & ~held, shortlists[source], max(most, _CANDIDATES)):
                p_value, evidence = self._test(each, source, held_out, whole)
                tested.append(Confirmed(each.phrase, source, evidence))
                p_values.append(p_value)
                scores.append(each.score)
            self.progress("Testing phrases on held-out rows", done, len(sources))
        if not tested:
            return [], 0
        # The first half's best candidates get most of the error rate, so its weak ones cost little power.
        weights = np.minimum(scores, _CLEAR_SCORE) ** 4
        confirmed = [
            replace(each, evidence=replace(each.evidence, q_value=q))
            for each, q in zip(
                tested, q_values(np.array(p_values), weights + weights.mean() / 4).tolist(), strict=True
            )
            if q <= fdr
        ]
        return sorted(confirmed, key=lambda each: -each.evidence.score), len(tested)

    def common(self, most: int) -> list[str]:
        """The stock phrases of the whole sample, for a mix whose sources cannot be compared.

        There is no test. A phrase only has to recur in the held-out half, at half its rate or more.
        """
        corpus, held = self.corpus, self.corpus.is_held_out
        weight = 1 / np.bincount(corpus.prompt)[corpus.prompt]
        first, second = (weight * half / max(float(weight @ half), 1) for half in (~held, held))

        def rating(grams: Grams) -> tuple[Ints, Floats]:
            rates = grams.own @ first * (grams.length >= _SHORTEST_COMMON)
            return np.flatnonzero(rates), np.sqrt(rates[rates > 0])

        scores, everywhere = {}, np.ones(len(corpus.sources), bool)
        for each in self._choose(~held, self._shortlists({"": rating})[""], 2 * max(most, _CANDIDATES)):
            own = corpus.find(each.ids).own
            if self.prompts(own & held) >= FEWEST_PROMPTS and 2 * second @ own >= first @ own:
                fixedness = self._scorer.fixedness(each.ids, everywhere)
                scores[each.phrase] = np.sqrt(weight @ own) * fixedness * _discount(each.topic)
        return sorted(scores, key=lambda phrase: -scores[phrase])[:most]

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.corpus)

    def _shortlists(self, ratings: Mapping[str, Rating]) -> dict[str, Shortlist]:
        """Count the first half's n-grams once, and keep the best of each length by each rating."""
        shortlists: dict[str, Shortlist] = {name: [] for name in ratings}
        for grams in self.corpus.grams(FEWEST_PROMPTS):
            for name, rating in ratings.items():
                numbers, scores = rating(grams)
                ids = self.corpus.tokens[grams.position[numbers, None] + np.arange(grams.length)]
                scores = scores * self._scorer.wording(ids) * _discount(self._scorer.topic(ids))
                best = np.argsort(-scores, kind="stable")[:_SHORTLIST]
                shortlists[name] += [(scores[n], tuple(ids[n].tolist())) for n in best if scores[n] > 0]
            self.progress("Counting n-grams", grams.length - 1, LONGEST_PHRASE)
        self.progress("Counting n-grams", LONGEST_PHRASE, LONGEST_PHRASE)
        return shortlists

    def _choose(self, rows: Bools, shortlist: Shortlist, most: int) -> Iterator[Candidate]:
        """The best phrases of a shortlist, without those that only repeat a better one in these rows.

        The costly steps wait until a phrase is at the head of the queue: first it is completed, and then its
        prompts are compared, which can only lower its score. After each, it joins the queue again.
        """
        corpus, scorer, chosen = self.corpus, self._scorer, _Chosen(self.corpus)
        usual, completed = scorer.likeness(rows), set[Ids]()
        queue = sorted((-score, -len(ids), ids, _UNKNOWN) for score, ids in shortlist)
        while queue and len(chosen.phrases) < most:
            negated, longest_first, ids, topic = heapq.heappop(queue)
            words = [corpus.words[word] for word in ids]
            if chosen.is_variant(words):
                continue
            found = corpus.find(ids)
            places = found.positions[rows[corpus.row_at[found.positions]], None] + np.arange(len(ids))
            if self.prompts(found.own & rows) < FEWEST_PROMPTS or chosen.covers(places):
                continue
            if ids not in completed:
                whole = chosen.completed(ids, places[:, 0])
                completed.add(whole)
                heapq.heappush(queue, (negated, -len(whole), whole, _UNKNOWN))
            elif topic == _UNKNOWN:
                likeness = scorer.likeness(found.own & rows, usual)
                by_words, topic = (float(scorer.topic(np.array([ids]), each)[0]) for each in (0, likeness))
                negated *= _discount(topic) / _discount(by_words)
                heapq.heappush(queue, (negated, longest_first, ids, topic))
            else:
                chosen.add(phrase_of(words), places)
                yield Candidate(phrase_of(words), ids, -negated, topic)

    def _test(
        self, candidate: Candidate, source: str, held_out: Contrast, whole: Contrast
    ) -> tuple[float, Evidence]:
        """The p-value in the held-out half, and the evidence, which lacks its q-value as yet."""
        found = self.corpus.find(candidate.ids)
        # Leaving out echoes of the prompt elsewhere too would favour a source with short prompts.
        holds = np.where(whole.in_source, found.own, found.said)
        rate, elsewhere = (min(float(shares @ holds), 1.0) for shares in held_out.shares)
        recurs = self.prompts(holds & whole.in_source & self.corpus.is_held_out) >= FEWEST_PROMPTS
        p_value = held_out.p_value(holds) if recurs and rate >= LEAST_HELD_OUT_LIFT * elsewhere else 1.0

        overall, overall_elsewhere = (shares @ holds for shares in whole.shares)
        difference, error = whole.log_odds(overall, overall_elsewhere)
        is_own = np.array([each == source for each in self.corpus.sources])
        topic = max(candidate.topic, self._scorer.jargon(candidate.ids, is_own))
        fixedness = self._scorer.fixedness(candidate.ids, is_own)
        score = float(difference * np.cbrt(overall) * fixedness * _discount(topic))
        return p_value, Evidence(score, topic, float(difference / error), rate, elsewhere, 1.0)


def _discount(topic: Amount) -> Amount:
    return (1 - topic) ** 2


def _apart(sides: Contrast, grams: Grams) -> tuple[Ints, Floats]:
    """Rates n-grams by their log-odds, less half a standard error, and by their rate in the source."""
    own, other = sides.shares
    numbers = np.flatnonzero(grams.own @ (own > 0).astype(np.float32) >= FEWEST_PROMPTS)
    if not len(numbers):
        return numbers, np.zeros(0)
    rate, elsewhere = grams.own[numbers] @ own, grams.said[numbers] @ other
    difference, error = sides.log_odds(rate, elsewhere)
    is_apart = rate >= LEAST_LIFT * elsewhere
    return numbers[is_apart], ((difference - error / 2) * np.sqrt(rate))[is_apart]


class _Chosen:
    """The phrases that were chosen for one source, and the text that they take up."""

    def __init__(self, corpus: Corpus) -> None:
        self.phrases: list[str] = []
        self._corpus = corpus
        self._is_taken = np.zeros(len(corpus.tokens), bool)
        self._owner = np.zeros(corpus.run_at[-1] + 1, np.int32)
        """For each run of words, the last phrase chosen in it, counted from 1."""
        self._uses: list[int] = []

    def is_variant(self, words: list[str]) -> bool:
        """Whether a phrase lies in a chosen one or holds one, or most of what it says is a piece of one."""
        phrase = phrase_of(words)
        spans = combinations(range(len(words) + 1), 2)
        least = max(_VARIANT_SHARE * content(words), 1)
        pieces = [phrase_of(words[a:b]) for a, b in spans if b - a > 1 and content(words[a:b]) >= least]
        return any(
            is_within(each, phrase) or any(is_within(piece, each) for piece in (phrase, *pieces))
            for each in self.phrases
        )

    def covers(self, places: Ints) -> bool:
        """Whether most of these uses overlap a chosen phrase, or go with one as parts of a longer formula."""
        if self._is_taken[places].any(axis=1).mean() >= 0.5:
            return True
        shared = np.bincount(self._owner[self._corpus.run_at[places[:, 0]]], minlength=len(self._uses) + 1)[
            1:
        ]
        return bool((2 * shared >= np.maximum(self._uses, len(places))).any())

    def completed(self, ids: Ids, starts: Ints) -> Ids:
        """The phrase with the words that nearly always surround these uses, short of a chosen phrase."""
        corpus, least, words = self._corpus, _COMPLETING_SHARE * len(starts) + 1, list(ids)
        for is_before in (True, False):
            while len(words) < LONGEST_PHRASE:
                places = starts - 1 if is_before else starts + len(words)
                neighbours = np.where(self._is_taken[places], 0, corpus.tokens[places])
                word = int(np.sort(neighbours)[len(neighbours) // 2])  # a majority's word is the median
                if (neighbours == word).sum() < least or not corpus.is_plain[word]:
                    break
                starts = starts[neighbours == word] - is_before
                words.insert(0 if is_before else len(words), word)
        return tuple(words)

    def add(self, phrase: str, places: Ints) -> None:
        self.phrases.append(phrase)
        self._uses.append(len(places))
        self._is_taken[places] = True
        self._owner[self._corpus.run_at[places[:, 0]]] = len(self.phrases)
