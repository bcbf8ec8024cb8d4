"""Scoring phrases by how much they look like a stock phrase, and how little like a topic.

A topic's phrases follow from the prompt, and a habit's do not. These scores only order phrases. They take no
part in the test on held-out rows.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import sparse

from toolkit.phrases.discovery.contrast import Bools, Floats, Ints
from toolkit.phrases.discovery.corpus import Corpus
from toolkit.phrases.words import content

_MOST_CONTENT = 4
_LEADING_ON = frozenset(("a", "an", "the", "and", "or", "of"))
"""A phrase that ends in one of these reads as a fragment."""
_MOST_SURPRISE = 8.0
"""In nats, for one word. Without a limit, a rare technical term would outscore every habit."""
_ECHO_SCALE, _LIKENESS_SCALE, _MOST_TOPICAL = 2, 3, 0.9
_JARGON_LIFTS, _MOST_JARGON = (2, 20), 0.5
_MOST_USES = 3
"""How many of a word's uses in one reply count."""
_MOST_PROMPTS = 200
_PRIOR_USES, _PRIOR_PROMPTS = 20, 10


class Scorer:
    """What the sample tells about its words. Only `fixedness` and `jargon` see the held-out half."""

    def __init__(self, corpus: Corpus) -> None:
        self._prompt, self._uses = corpus.prompt, cache(corpus.uses)
        said_at = corpus.row_at[corpus.in_reply]
        self._sizes = np.bincount(corpus.source[said_at], minlength=len(corpus.sources))
        self._content = np.array([content([word]) for word in corpus.words])
        self._leads_on = np.array([word in _LEADING_ON for word in corpus.words])
        self._weight = weight = ~corpus.is_held_out / np.bincount(corpus.prompt)[corpus.prompt]
        asked, said = corpus.bags(of_replies=False).sign(), corpus.bags(of_replies=True)
        said = said.minimum(_MOST_USES)
        prompts, lengths = weight.sum(), said.sum(axis=1)

        # The share of a word's uses, beyond chance, that reply to a prompt which holds it. That is high for
        # "triangle", and near 0 for "wait" and "the". One row's worth is taken off, since any word is the
        # subject of some prompt.
        echoed = (weight @ asked.multiply(said) - _MOST_USES) / (weight @ said + _MOST_USES)
        by_chance = (weight * lengths) @ asked / max(weight @ lengths, 1)
        self._echo = ((echoed - by_chance) / (1 - by_chance).clip(0.05)).clip(0, 1)

        weighted = asked @ sparse.diags_array(np.log(prompts / (weight @ asked + 1)).clip(0))
        norms = np.sqrt(weighted.multiply(weighted).sum(axis=1))
        self._prompt_vectors = (sparse.diags_array(1 / norms.clip(1e-9)) @ weighted).tocsr()

    def wording(self, ids: Ints) -> Floats:
        """A factor for each phrase (a row of word ids) that prefers a whole phrase to a piece of it."""
        amount = np.minimum(self._content[ids].sum(axis=1), _MOST_CONTENT)
        return np.asarray(np.sqrt(amount) * np.where(self._leads_on[ids[:, -1]], 0.8, 1))

    def topic(self, ids: Ints, likeness: float = 0) -> Floats:
        """How topical each phrase is, from 0 to 0.9: by its words, or by the `likeness` of its prompts."""
        weights = self._content[ids]
        echo = (weights * self._echo[ids]).sum(axis=1) / weights.sum(axis=1).clip(1)
        return np.asarray(np.maximum(_ECHO_SCALE * echo, _LIKENESS_SCALE * likeness).clip(0, _MOST_TOPICAL))

    def likeness(self, rows: Bools, usual: float = 0) -> float:
        """The mean cosine between the TF-IDF vectors of these rows' prompts, beyond what is `usual`.

        It is shrunk towards 0 if the prompts are few.
        """
        numbers = np.flatnonzero(rows & (self._weight > 0))
        numbers = numbers[np.unique(self._prompt[numbers], return_index=True)[1]][:_MOST_PROMPTS]
        vectors, size = self._prompt_vectors[numbers], len(numbers)
        total = np.bincount(np.unique(vectors.indices, return_inverse=True)[1], vectors.data)
        cosine = (total @ total - vectors.data @ vectors.data) / max(size * (size - 1), 1)
        return max(float(cosine) - usual, 0) * (size / (size + _PRIOR_PROMPTS) if usual else 1)

    def jargon(self, ids: Sequence[int], sources: Bools) -> float:
        """How far a phrase's words belong to these sources even outside the phrase, from 0 to 0.5.

        That marks the subject of a whole source, such as "international" in one on politics.
        """
        own, weights = self._uses(tuple(ids)) @ sources, self._content[list(ids)]
        uses = np.array([self._uses((word,)) for word in ids])
        expected = uses @ ~sources * (self._sizes @ sources) / max(int(self._sizes @ ~sources), 1)
        lifts = (uses @ sources - own).clip(1) / (expected + _MOST_USES)
        by_word = np.interp(np.log(lifts), np.log(_JARGON_LIFTS), (0, _MOST_JARGON))
        return float(weights @ by_word / max(weights.sum(), 1))

    def fixedness(self, ids: Sequence[int], sources: Bools) -> float:
        """The surprisal of a phrase under a bigram model of all the replies, less its uses in `sources`.

        It is high for a formula, whose words go together only there. It is low for "the number of".
        """
        ids = tuple(ids)
        own, total = self._uses(ids) @ sources, 0.0
        for place in range(len(ids) - 1):
            first, pair = (self._uses(ids[place : place + size]).sum() - own for size in (1, 2))
            total += -np.log(max(pair / (first + _PRIOR_USES), np.exp(-_MOST_SURPRISE)))
        return float(total)
