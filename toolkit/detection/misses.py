"""How many rows a scan missed, from the samples that a judge read whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from toolkit.detection.survey import Stratum


@dataclass(frozen=True)
class Misses:
    """Rows that show the behaviour and that the candidate passages did not flag. Null means not estimable."""

    estimate: float | None
    low: int | None
    high: int | None
    sampled_rows: int
    found_rows: int
    """The misses that the sample turned up. They are part of the estimate, and are flagged."""


def estimate_misses(strata: Sequence[Stratum], level: float = 0.95) -> Misses:
    """The misses that were found, plus an estimate for the unread rows with Fay and Feuer's gamma interval.

    That interval is made for weighted sums of rare events: unlike a bootstrap, it stays open if none is seen.
    """
    sampled, found = sum(s.sampled for s in strata), sum(s.found for s in strata)
    if any(s.rows and not s.sampled for s in strata):
        return Misses(None, None, None, sampled, found)
    # Each sampled row stands for this many unread ones.
    weighted = [(s.rows / s.sampled - 1, s.found) for s in strata if s.rows]
    mean = sum(weight * cases for weight, cases in weighted)
    variance = sum(weight * (weight + 1) * cases for weight, cases in weighted)
    heaviest = max((weight for weight, _ in weighted), default=0)
    low = _gamma_quantile(mean, variance, (1 - level) / 2)
    high = _gamma_quantile(mean + heaviest, variance + heaviest * (heaviest + 1), (1 + level) / 2)
    unread = sum(s.rows for s in strata) - sampled
    return Misses(found + mean, found + math.floor(low), found + min(math.ceil(high), unread), sampled, found)


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    from scipy.special import gammaincinv  # slow to import, and most scans have no judge

    return float(gammaincinv(mean**2 / variance, share) * variance / mean) if mean else 0.0
