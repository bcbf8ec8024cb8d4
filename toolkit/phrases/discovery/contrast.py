"""Comparing how often one source's rows hold a phrase with how often the other sources' rows do.

Rows are compared only with rows of like length, and the prompt is the unit of evidence: however many replies
a prompt has, they weigh as much as one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]

_PRIOR_PROMPTS = 10.0
"""The weight of the Dirichlet prior, which is centred on the phrase's rate over all sources."""
_LEAST_PRIOR = 0.5
_NEWTON_STEPS = 8


@dataclass(frozen=True)
class Contrast:
    """One source against the rest. Each array has an entry for each row of the sample."""

    in_source: Bools
    band: Ints
    """The row's band of length."""
    prompt: Ints
    weight: Floats
    """0 for a row that takes no part, such as one of the other half."""

    @classmethod
    def of(cls, in_source: Bools, band: Ints, prompt: Ints, among: Bools) -> "Contrast":
        """The contrast among some rows, in which each prompt has a weight of 1."""
        return cls(in_source, band, prompt, among / np.bincount(prompt)[prompt])

    @cached_property
    def _band_weights(self) -> tuple[Floats, Floats]:
        own, other = (self.weight * side for side in (self.in_source, ~self.in_source))
        return np.bincount(self.band, own).astype(float), np.bincount(self.band, other).astype(float)

    @cached_property
    def shares(self) -> tuple[Floats, Floats]:
        """Each row's share in the source's rate, and in the rate elsewhere.

        Both give the bands the same (Mantel-Haenszel) weights, so both rates are for the same lengths. A band
        that one side lacks has no weight.
        """
        own, other = self._band_weights
        pooled = _divided(own * other, own + other)
        pooled = _divided(pooled, pooled.sum())
        return (
            self.weight * self.in_source * _divided(pooled, own)[self.band],
            self.weight * ~self.in_source * _divided(pooled, other)[self.band],
        )

    @property
    def matched_share(self) -> float:
        """The share of the source's rows that have enough rows of like length elsewhere to be compared."""
        own, other = self._band_weights
        return float(_divided(np.minimum(own, 10 * other).sum(), own.sum()))

    @cached_property
    def sizes(self) -> tuple[float, float]:
        """The effective number of prompts behind each of the two rates (Kish's)."""
        own, other = (float(_divided(1.0, (np.bincount(self.prompt, s) ** 2).sum())) for s in self.shares)
        return own, other

    def log_odds(self, rate: Floats, elsewhere: Floats) -> tuple[Floats, Floats]:
        """The difference of the smoothed log-odds and its standard error (Monroe, Colaresi and Quinn)."""
        sizes = self.sizes
        overall = (rate * sizes[0] + elsewhere * sizes[1]) / sum(sizes)
        with_it, without = (_LEAST_PRIOR + _PRIOR_PROMPTS * each for each in (overall, 1 - overall))
        own, other = rate * sizes[0] + with_it, elsewhere * sizes[1] + with_it
        totals = [size + with_it + without for size in sizes]
        difference = np.log(own / (totals[0] - own)) - np.log(other / (totals[1] - other))
        return difference, np.sqrt(1 / own + 1 / other)

    def p_value(self, holds: Bools) -> float:
        """An upper bound on the chance of so many holders in the source, if sources were dealt at random.

        Where prompts have several replies, weighing prompts equally errs if the source has the most replies
        to each, and weighing rows equally errs if it has the fewest. So the larger of the two bounds counts.
        """
        by_row = (self.weight > 0).astype(float)
        weightings = [self.weight] if np.array_equal(by_row, self.weight) else [self.weight, by_row]
        return max(self._bound(holds, weight) for weight in weightings)

    @cached_property
    def _cells(self) -> Ints:
        """The units that are dealt: a prompt's rows in the source, or its rows elsewhere."""
        return np.unique(2 * self.prompt + self.in_source, return_inverse=True)[1]

    def _bound(self, holds: Bools, weight: Floats) -> float:
        """Chernoff's bound on the Cochran-Mantel-Haenszel sum. For a rare phrase, a normal tail fails."""
        band, cells = self.band, self._cells
        in_band = np.bincount(band, weight)
        residuals = weight * (holds - _divided(np.bincount(band, weight * holds), in_band)[band])
        observed = residuals[self.in_source].sum()
        if observed <= 1e-9:
            return 1.0
        source_share = _divided(np.bincount(band, weight * self.in_source), in_band)[band]
        chance = _divided(np.bincount(cells, weight * source_share), np.bincount(cells, weight))
        stake = np.bincount(cells, residuals)
        is_open = (chance > 1e-9) & (chance < 1 - 1e-9)
        chance, stake = chance[is_open], stake[is_open]
        odds, target = np.log(chance / (1 - chance)), observed + stake @ chance
        # Every tilt gives a true bound, so a search that stops short only errs towards caution.
        best, tilt, longest_step = 0.0, 0.0, 3 / np.abs(stake).max(initial=1e-9)
        for _ in range(_NEWTON_STEPS):
            tilted = 0.5 + 0.5 * np.tanh((odds + tilt * stake) / 2)
            step = (target - stake @ tilted) / max(stake**2 @ (tilted * (1 - tilted)), 1e-12)
            tilt = max(tilt + np.clip(step, -longest_step, longest_step), 0.0)
            longest_step *= 1.3
            cumulant = (np.logaddexp(0, odds + tilt * stake) + np.log1p(-chance)).sum()
            best = min(best, cumulant - tilt * target)
        return float(np.exp(best))


def q_values(p_values: Floats, weights: Floats) -> Floats:
    """The lowest false discovery rate at which each test passes (Benjamini and Hochberg's, with weights).

    The weights must not depend on the data behind the p-values.
    """
    weighted = p_values / weights * weights.mean()
    order = np.argsort(weighted, kind="stable")
    ranked = weighted[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.empty(len(order))
    q[order] = np.minimum.accumulate(ranked[::-1])[::-1]
    return np.minimum(q, 1.0)


def _divided(top: Any, bottom: Any) -> Floats:
    """The quotient, or 0 where `bottom` is 0."""
    return np.asarray(top * (bottom > 0) / np.where(bottom > 0, bottom, 1))
