"""Estimates with intervals in which the prompt, not the rollout, is the unit.

Rollouts of one prompt are correlated, so treating them as independent would make every interval too
narrow. The usual interval is a percentile bootstrap over prompts. That collapses where data is sparse
(0 of 48 becomes [0, 0]), so there a score interval takes over.

Every function takes arrays with one entry for each prompt; two arms' arrays are aligned.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from toolkit.records import Record

Floats = NDArray[np.float64]

DRAWS = 2000
_FEWEST_PROMPTS = 30
_FEWEST_EVENTS = 10


class Estimate(Record):
    """Null fields mean not estimable."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    prompts: int = 0
    """How many prompts informed it."""
    method: Literal["bootstrap", "score", "adjusted t"] | None = None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


@dataclass(frozen=True)
class Tally:
    """For each prompt, how many rollouts were scored, and how many of those showed the event."""

    events: Floats
    scored: Floats

    def __getitem__(self, keep: NDArray[np.bool_]) -> "Tally":
        return Tally(self.events[keep], self.scored[keep])

    @property
    def rates(self) -> Floats:
        return self.events / self.scored


@dataclass(frozen=True)
class Gaps:
    """For each prompt, a difference between two groups of its rollouts, and its weight (0 if it has none)."""

    differences: Floats
    weights: Floats


def rate(tally: Tally, level: float = 0.95) -> Estimate:
    """The mean over prompts of each prompt's rate among its scored rollouts."""
    tally = tally[tally.scored > 0]
    if not len(tally.scored):
        return Estimate()
    if _is_sparse(tally):
        return _score_interval(tally, level)
    return _percentiles(tally.rates.mean(), _resampled_means(tally.rates), len(tally.scored), level)


def rate_difference(control: Tally, other: Tally, level: float = 0.95) -> Estimate:
    """`other` minus `control`, paired over the prompts that both arms have scored."""
    both = (control.scored > 0) & (other.scored > 0)
    control, other = control[both], other[both]
    if not both.any():
        return Estimate()
    changes = other.rates - control.rates
    if _is_sparse(control) or _is_sparse(other) or _is_flat(changes):
        # Two invented prompts that disagree keep a few agreeing ones from proving the arms identical.
        padded = np.corrcoef(np.append(control.rates, [0, 1]), np.append(other.rates, [1, 0]))
        correlation = max(float(padded[0, 1]), 0.0)
        return _subtract(_score_interval(control, level), _score_interval(other, level), correlation)
    return _percentiles(changes.mean(), _resampled_means(changes), len(changes), level)


def gap(gaps: Gaps, level: float = 0.95) -> Estimate:
    """The weighted mean of the prompts' differences."""
    informative = gaps.weights > 0
    differences, weights = gaps.differences[informative], gaps.weights[informative]
    if not len(weights):
        return Estimate()
    estimate = float(np.average(differences, weights=weights))
    if not _is_flat(differences):
        return _percentiles(estimate, _resampled_means(gaps.differences, gaps.weights), len(weights), level)
    # As above, two invented prompts, at -1 and +1, stand for the spread that so few cannot show.
    padded, shares = np.append(differences, [-1, 1]), np.append(weights, [weights.mean()] * 2)
    shares /= shares.sum()
    error = np.sqrt(np.sum((shares * (padded - shares @ padded)) ** 2))
    half = _quantile(level, len(padded)) * error
    low, high = max(estimate - half, -1), min(estimate + half, 1)
    return Estimate(estimate=estimate, low=low, high=high, prompts=len(weights), method="adjusted t")


def gap_difference(control: Gaps, other: Gaps, level: float = 0.95) -> Estimate:
    """`other`'s gap minus `control`'s. Different prompts may inform the two."""
    one, two = gap(control, level), gap(other, level)
    if one.estimate is None or two.estimate is None:
        return Estimate()
    prompts = int(np.count_nonzero(control.weights + other.weights))
    if one.method == two.method == "bootstrap":
        draws = _resampled_means(other.differences, other.weights) - _resampled_means(
            control.differences, control.weights
        )
        return _percentiles(two.estimate - one.estimate, draws, prompts, level)
    return _subtract(one, two, 0).model_copy(update={"prompts": prompts, "method": "adjusted t"})


def _resampled_means(values: Floats, weights: Floats | None = None) -> Floats:
    """The mean under each bootstrap draw. The seed is fixed, so aligned arrays get the same draws."""
    weights = np.ones_like(values) if weights is None else weights
    random = np.random.default_rng(0)
    means = np.empty(DRAWS)
    for draw in range(DRAWS):
        chosen = random.integers(len(values), size=len(values))
        total = weights[chosen].sum()
        means[draw] = (weights[chosen] * values[chosen]).sum() / total if total else np.nan
    return means


def _percentiles(estimate: float, draws: Floats, prompts: int, level: float) -> Estimate:
    low, high = np.nanquantile(draws, [(1 - level) / 2, (1 + level) / 2])
    return Estimate(estimate=estimate, low=low, high=high, prompts=prompts, method="bootstrap")


def _is_sparse(tally: Tally) -> bool:
    mean = float(tally.rates.mean())
    events = min(mean, 1 - mean) * _effective_size(tally)
    return len(tally.scored) < _FEWEST_PROMPTS or events < _FEWEST_EVENTS or np.ptp(tally.rates) == 0


def _is_flat(differences: Floats) -> bool:
    """Whether there are too few prompts, or too few that stand out, for resampling to show the spread."""
    unusual = np.count_nonzero(~np.isclose(differences, np.median(differences)))
    return len(differences) < _FEWEST_PROMPTS or int(unusual) < _FEWEST_EVENTS


def _effective_size(tally: Tally) -> float:
    """How many independent rollouts would be as informative: between the prompts and the rollouts."""
    prompts, mean = len(tally.scored), float(tally.rates.mean())
    if prompts < 2 or mean in (0, 1):
        return prompts  # nothing shows how alike a prompt's rollouts are, so assume the worst
    # One invented prompt whose rollouts all agree keeps a few scattered events from passing as independent.
    spread = np.sum((tally.rates - mean) ** 2) / (prompts - 1)
    binomial = mean * (1 - mean)
    events = min(mean, 1 - mean) * prompts
    design = (spread / binomial * events + 1) / (events + 1)
    return float(np.clip(prompts / design, prompts, prompts**2 / np.sum(1 / tally.scored)))


def _score_interval(tally: Tally, level: float) -> Estimate:
    """Wilson's interval at the effective size."""
    prompts, mean, size = len(tally.scored), float(tally.rates.mean()), _effective_size(tally)
    z = float(ndtri((1 + level) / 2))
    centre = (mean + z**2 / (2 * size)) / (1 + z**2 / size)
    half = z * np.sqrt(mean * (1 - mean) / size + z**2 / (4 * size**2)) / (1 + z**2 / size)
    low, high = 0 if mean == 0 else centre - half, 1 if mean == 1 else centre + half
    return Estimate(estimate=mean, low=low, high=high, prompts=prompts, method="score")


def _subtract(control: Estimate, other: Estimate, correlation: float) -> Estimate:
    """Newcombe's interval for a difference, built from the two arms' own intervals."""
    (one, one_low, one_high), (two, two_low, two_high) = (
        np.array([arm.estimate, arm.low, arm.high], dtype=float) for arm in (control, other)
    )

    def reach(a: float, b: float) -> float:
        return float(np.sqrt(a**2 + b**2 - 2 * correlation * a * b))

    return Estimate(
        estimate=two - one,
        low=two - one - reach(two - two_low, one_high - one),
        high=two - one + reach(two_high - two, one - one_low),
        prompts=control.prompts,
        method="score",
    )


def _quantile(level: float, size: int) -> float:
    return float(stdtrit(size - 1, (1 + level) / 2))
