"""Choosing the phrases worth tracing: the n-grams that recur in the rollouts of many prompts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.phrases.finding import Flags, Ints
from toolkit.phrases.words import BREAK, content, phrase_of

LONGEST = 20
"""Words. A stock sentence should come out whole, and not as several overlapping pieces."""
LEAST_CONTENT = 1.3
"""A phrase that says less, such as "the user" or "I need to", is plain English."""

_KEPT_OF_EACH_LENGTH = 1500
_CONTENT_WORD = 0.4
_LONGEST_COPY = 4
"""Two content words this close, in the prompt's own wording, are copied. No n-gram may take them in."""
# An edit removes all of a phrase, so "testing me or" would take the next guess's "or" with it.
_NO_START = ("and", "or")
_NO_END = (*_NO_START, "but", "so", "a", "an", "the", "my", "their", "your")


@dataclass(frozen=True)
class Passage:
    """The words of a prompt, of a reply to it, or of a flagged sentence in that reply."""

    prompt: int
    words: Sequence[str]
    is_prompt: bool = False
    cue: range | None = None
    """If set, an n-gram counts only if it has a content word at one of these places."""


@dataclass(frozen=True)
class _Candidate:
    score: float
    length: int
    starts: Ints


class _Corpus:
    """All passages as one array of word numbers, in which 0 is a break."""

    def __init__(self, passages: Iterable[Passage]) -> None:
        numbers: dict[str, int] = defaultdict(count().__next__)
        gap = numbers[BREAK]
        words, kinds, cues = [], [], []
        for passage in passages:
            words.append(np.array([*map(numbers.__getitem__, passage.words), gap], np.int64))
            kinds.append((passage.prompt, passage.is_prompt))
            cues.append(np.full(len(words[-1]), passage.cue is None))
            if passage.cue is not None:
                cues[-1][passage.cue.start : passage.cue.stop] = True
        sizes = [len(each) for each in words]
        self.vocabulary, self.words = list(numbers), np.concatenate(words)
        self.prompt: Ints = np.repeat([prompt for prompt, _ in kinds], sizes)
        self.in_prompt: Flags = np.repeat([is_prompt for _, is_prompt in kinds], sizes)
        weights = np.array([content([word]) for word in self.vocabulary])[self.words]
        self.is_content: Flags = weights >= _CONTENT_WORD
        self.can_start, self.can_end = (
            np.array([word not in barred for word in self.vocabulary]) for barred in (_NO_START, _NO_END)
        )
        self.content_before = _running(weights)
        self.content_words_before = _running(self.is_content)
        self.cues_before = _running(np.concatenate(cues) & self.is_content)


def recurring_phrases(passages: Iterable[Passage], least_prompts: int, most: int) -> list[str]:
    """The strongest n-grams that the replies to at least `least_prompts` prompts hold and those prompts lack.

    An n-gram's score is its number of prompts times its content. One whose content words mostly lie inside
    stronger ones is left out, so a stock sentence is listed once and not as each of its parts.
    """
    corpus = _Corpus(passages)
    is_new, phrases = corpus.is_content.copy(), list[str]()
    for each in sorted(_candidates(corpus, least_prompts), key=lambda each: -each.score):
        places = each.starts[:, None] + np.arange(each.length)
        adds = is_new[places].any(axis=1)
        if 2 * adds.sum() >= adds.size and len(np.unique(corpus.prompt[each.starts[adds]])) >= least_prompts:
            is_new[places] = False
            phrases.append(phrase_of(corpus.vocabulary[word] for word in corpus.words[places[0]]))
            if len(phrases) == most:
                break
    return phrases


def _candidates(corpus: _Corpus, least_prompts: int) -> Iterator[_Candidate]:
    """Grow the n-grams a word at a time. One that is too rare is dropped, since no longer one can recur."""
    words, prompts = corpus.words, int(corpus.prompt.max()) + 1
    starts = np.flatnonzero(words)
    grams, is_copied = words[starts], np.zeros(len(words), bool)
    for length in range(2, LONGEST + 1):
        goes_on = words[starts + length - 1] > 0
        starts = starts[goes_on]
        keys = grams[goes_on] * len(corpus.vocabulary) + words[starts + length - 1]
        _, first, grams = np.unique(keys, return_index=True, return_inverse=True)
        pairs, pair = np.unique(grams * prompts + corpus.prompt[starts], return_inverse=True)
        in_prompt = corpus.in_prompt[starts]
        is_echo = np.bincount(pair[in_prompt], minlength=len(pairs))[pair] > 0
        if length <= _LONGEST_COPY:
            is_copy = is_echo & (_sums(corpus.content_words_before, starts, length) >= 2)
            is_copied[starts[is_copy, None] + np.arange(length)] = True
            copied_before = _running(is_copied & corpus.is_content)
        counts = ~is_echo & (_sums(copied_before, starts, length) == 0)
        counts &= _sums(corpus.cues_before, starts, length) > 0
        support, with_echoes = (
            np.bincount(
                pairs[np.bincount(pair[among], minlength=len(pairs)) > 0] // prompts, None, len(first)
            )
            for among in (counts, ~in_prompt)
        )
        said = _sums(corpus.content_before, starts[first], length)
        is_whole = corpus.can_start[words[starts[first]]] & corpus.can_end[words[starts[first] + length - 1]]
        scores = support * said.round(3) * (is_whole & (support >= least_prompts) & (said >= LEAST_CONTENT))
        best = np.argsort(-scores, kind="stable")[: min(_KEPT_OF_EACH_LENGTH, np.count_nonzero(scores))]
        wanted = np.flatnonzero(counts & np.isin(grams, best))
        wanted = wanted[np.argsort(grams[wanted], kind="stable")]
        edges = grams[wanted].searchsorted(best), grams[wanted].searchsorted(best + 1)
        for gram, low, high in zip(best, *edges, strict=True):
            yield _Candidate(float(scores[gram]), length, starts[wanted[low:high]])
        recurs = with_echoes[grams] >= least_prompts
        starts, grams = starts[recurs], grams[recurs]


def _running(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([[0], np.cumsum(values)])


def _sums(running: NDArray[Any], starts: Ints, length: int) -> NDArray[Any]:
    """The sum over each n-gram's words, from the result of `_running`."""
    return np.asarray(running[starts + length] - running[starts])
