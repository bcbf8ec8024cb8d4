"""The inputs and results of the statistics, and pooling seeds × prompts into one value for each prompt.

Every estimate is a weighted mean of those values. Impossible arrays are a caller's bug, and raise ValueError.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from toolkit.records import Record

Floats = NDArray[np.float64]
Method = Literal["bootstrap", "score", "t", "corrected"]


class Estimate(Record):
    """A point estimate with its interval. A field is None if there is too little data to compute it."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    prompts: int = 0
    """How many prompts informed it."""
    seeds: int = 0
    """How many training seeds informed it; for a difference, in the arm that has fewer."""
    method: Method | None = None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


@dataclass(frozen=True)
class Tally:
    """For each seed and prompt, how many rollouts were scored, and how many of those showed the event.

    For a mean, `events` holds the sum of the quantity over those rollouts.
    """

    events: Floats
    scored: Floats

    def __post_init__(self) -> None:
        _check(self.events, self.scored)
        if not np.all(self.events >= 0) or np.any((self.events > 0) & (self.scored == 0)):
            raise ValueError("events must not be negative or NaN, and must be 0 where nothing was scored")


@dataclass(frozen=True)
class Gaps:
    """For each seed and prompt, a difference between two groups of its rollouts, and its weight.

    Where the weight is 0, the difference is not read.
    """

    differences: Floats
    weights: Floats

    def __post_init__(self) -> None:
        _check(self.differences, self.weights)
        if not np.all((np.abs(self.differences) <= 1) | (self.weights == 0)):
            raise ValueError("a difference between two rates must lie between -1 and 1")


def _check(values: Floats, sizes: Floats) -> None:
    if values.shape != sizes.shape or values.ndim not in (1, 2):
        raise ValueError(f"expected two arrays of seeds × prompts, not {values.shape} and {sizes.shape}")
    if not np.all(sizes >= 0):
        raise ValueError("counts and weights must not be negative or NaN")


_ROUNDING = 1e-12


@dataclass(frozen=True)
class Prompts:
    """A weighted mean over prompts. A prompt with no weight stays in place, to keep the arms aligned."""

    values: Floats
    weights: Floats

    @cached_property
    def shares(self) -> Floats:
        return self.weights / float(self.weights.sum())

    @cached_property
    def mean(self) -> float:
        return float((self.weights * self.values).sum() / self.weights.sum())

    @cached_property
    def size(self) -> float:
        """Kish's effective number of prompts: with equal weights, their count."""
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights))

    @cached_property
    def influence(self) -> Floats:
        """Each prompt's influence on the mean, scaled so that the squares sum to the mean's variance."""
        residuals = self.values - self.mean
        residuals[np.abs(residuals) < _ROUNDING * max(abs(self.mean), 1)] = 0
        # A prompt draws the mean toward itself, which hides part of its residual (the HC2 correction).
        return np.asarray(self.shares * residuals / np.sqrt(np.maximum(1 - self.shares, _ROUNDING)))

    @cached_property
    def variance(self) -> float:
        return float(self.influence @ self.influence)


def contributing_prompts(influence: Floats) -> float:
    """The effective number of prompts that a variance rests on. Rare events and long tails make it small."""
    squares = influence**2
    return float(squares.sum() ** 2 / (squares @ squares)) if squares.any() else 0.0


@dataclass(frozen=True)
class Arm:
    """One arm's values and weights, both seeds × prompts."""

    values: Floats
    weights: Floats
    weighs_prompts: bool
    """If False, the weights only mark where there is a value, and all such prompts count equally."""

    @classmethod
    def of(cls, data: Tally | Gaps) -> "Arm":
        if isinstance(data, Gaps):
            weights = np.atleast_2d(data.weights).astype(float)
            return cls(np.where(weights > 0, data.differences, 0.0), weights, weighs_prompts=True)
        present = np.atleast_2d(data.scored > 0)
        values = data.events / np.where(present, data.scored, 1)
        return cls(values, present.astype(float), weighs_prompts=False)

    @cached_property
    def seeds(self) -> NDArray[np.intp]:
        """The indices of the seeds that have any value."""
        return np.flatnonzero(self.weights.any(axis=1))

    @cached_property
    def pooled(self) -> Prompts:
        """Seeds are averaged within each prompt, so one that a seed left unscored keeps its full weight."""
        total = self.weights.sum(axis=0)
        values = (self.weights * self.values).sum(axis=0) / np.where(total > 0, total, 1)
        return Prompts(values, total if self.weighs_prompts else np.sign(total))

    def for_each_of(self, seeds: int) -> "Arm":
        """A lone model's values once for each of this many seeds. An arm that has seeds stays as it is."""
        times = (seeds if len(self.weights) == 1 else 1, 1)
        return Arm(np.tile(self.values, times), np.tile(self.weights, times), self.weighs_prompts)

    def without(self, seed: int) -> "Arm":
        weights = self.weights.copy()
        weights[seed] = 0
        return Arm(self.values, weights, self.weighs_prompts)


def side_by_side(arms: Sequence[Arm], paired: bool) -> tuple[Arm, ...]:
    """The arms, with a lone model repeated for each of the other's seeds if they are `paired`."""
    seeds = max(len(arm.weights) for arm in arms)
    return tuple(arm.for_each_of(seeds) if paired else arm for arm in arms)


@dataclass(frozen=True)
class Quantity:
    """What is estimated: one arm's mean, or the second arm's minus the first's."""

    arms: tuple[Arm, ...]
    paired: bool = False
    """Whether the arms' seeds go together in order. A lone model, such as their base, goes with each seed."""

    @classmethod
    def of(cls, data: Tally | Gaps) -> "Quantity":
        return cls((Arm.of(data),))

    @classmethod
    def between(cls, control: Tally | Gaps, other: Tally | Gaps, paired: bool) -> "Quantity":
        arms = side_by_side((Arm.of(control), Arm.of(other)), paired)
        one, two = (arm.weights.shape for arm in arms)
        if one[1] != two[1] or (paired and one != two):
            raise ValueError(f"arms need the same prompts, and if paired the same seeds: {one} and {two}")
        if arms[0].weighs_prompts:
            return cls(arms, paired)
        shared = arms[0].weights.any(axis=0) & arms[1].weights.any(axis=0)
        return cls(tuple(Arm(arm.values, arm.weights * shared, weighs_prompts=False) for arm in arms), paired)

    @cached_property
    def terms(self) -> tuple[Prompts, ...]:
        """The means that sum to the quantity. A difference of gaps has two, as the arms' weights differ."""
        if len(self.arms) == 1:
            return (self.arms[0].pooled,)
        control, other = (arm.pooled for arm in self.arms)
        if self.arms[0].weighs_prompts:
            return Prompts(-control.values, control.weights), other
        return (Prompts(other.values - control.values, control.weights * other.weights),)

    @property
    def estimate(self) -> float:
        return sum(term.mean for term in self.terms)

    @property
    def influence(self) -> Floats:
        first, *rest = (term.influence for term in self.terms)
        return sum(rest, first)

    @property
    def seeds(self) -> int:
        return min(len(arm.seeds) for arm in self.arms)

    @property
    def prompts(self) -> int:
        return int(np.count_nonzero(sum(term.weights for term in self.terms)))

    @property
    def has_several_seeds(self) -> bool:
        return any(len(arm.seeds) > 1 for arm in self.arms)
