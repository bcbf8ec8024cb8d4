"""From a mix's counts to each phrase's rates, lifts and baselines.

A row is the unit, so the intervals have closed forms. They are computed here and not by `toolkit.stats`,
which imports SciPy and would add noticeably to the time of a trace.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from toolkit.data.mix import Mix
from toolkit.phrases.counting import LENGTHS, Counts
from toolkit.phrases.finding import Ints
from toolkit.phrases.tracing.results import (
    InMix,
    InSource,
    Interval,
    Preference,
    SourceBaseline,
    TracedMix,
)

Floats = NDArray[np.float64]

PLAIN_ENGLISH = (
    *("one of the", "as well as", "part of the", "in order to", "there is no", "at the same time"),
    *("some of the", "this is not", "the end of", "it is a"),
)
"""Phrases that are nobody's habit. They are counted with the traced ones, to show what any text matches."""

_Z, _STRICT_Z = 1.959964, 3.09
_PRIOR_ROWS = 2


@dataclass(frozen=True)
class Evidence:
    """A phrase in one source, with the figures that rank it."""

    found: InSource
    least_rate: float
    """A rate that the source surely reaches. It is 0 for a single row, however small the source."""
    least_lift: float
    """The lift that is left after chance, length and plain English. At most 1 if it does not stand out."""
    teaches: bool
    """False if the phrase is absent, or if preference pairs do not have it more often as chosen."""


class MixRates:
    """The rates in one mix. `counts` is of the traced phrases, followed by `PLAIN_ENGLISH`."""

    def __init__(self, name: str, mix: Mix, counts: Counts) -> None:
        self.name, self._mix, self._counts = name, mix, counts
        tallies = list(counts.by_source.values())
        all_rows = np.sum([each.rows_by_length for each in tallies], axis=0)
        all_holding = np.sum([each.holding_by_length for each in tallies], axis=0)
        # Arrays are sources × phrases.
        self._rows = rows = np.array([[each.rows] for each in tallies])
        self._holding = holding = np.array([each.holding for each in tallies])
        self._interval = _wilson(holding, rows)
        only_rejected = np.array([each.pairs_holding[2] for each in tallies])
        self._least_rate = _least_count(holding - only_rejected) / rows
        self._plain_rate = (holding / rows)[:, -len(PLAIN_ENGLISH) :].mean(axis=1)
        self._is_alone = len(tallies) == 1
        others = np.maximum(rows.sum() - rows, 1)
        self._elsewhere = elsewhere = (holding.sum(axis=0) - holding) / others
        self._baseline = np.array(
            [
                _at_lengths(
                    each.rows_by_length, all_rows - each.rows_by_length, all_holding - each.holding_by_length
                )
                for each in tallies
            ]
        )
        self._lift = holding / rows / np.maximum(elsewhere, 0.5 / others)
        plain_elsewhere = elsewhere[:, -len(PLAIN_ENGLISH) :].mean(axis=1)
        self._plain_lift = self._plain_rate / np.maximum(plain_elsewhere, 0.5 / others[:, 0])
        # Plain English follows length too, so its lift and the baseline are two readings of one thing.
        least_plain = _least_count(holding[:, -len(PLAIN_ENGLISH) :].sum(axis=1)) / len(PLAIN_ENGLISH)
        plain_lift = least_plain[:, None] / rows / _wilson(plain_elsewhere[:, None] * others, others)[1]
        most_elsewhere = _wilson(elsewhere * others, others)[1] * np.maximum(plain_lift, 1)
        most_expected = np.maximum(most_elsewhere, _wilson(self._baseline * others, others)[1])
        self._least_lift = np.where(
            self._is_alone, 0, np.minimum(self._least_rate, self._interval[0]) / most_expected
        )

    def summary(self) -> TracedMix:
        tallies, rows = self._counts.by_source, int(self._rows.sum())
        lifts = [None] if self._is_alone else self._plain_lift.tolist()
        sources = map(SourceBaseline, tallies, self._rows[:, 0].tolist(), self._plain_rate.tolist(), lifts)
        return TracedMix(
            name=self.name,
            settings=self._mix.settings(),
            rows=rows,
            pairs=sum(each.pairs for each in tallies.values()),
            bad_lines=self._counts.bad_lines,
            plain_rate=float(self._plain_rate @ self._rows[:, 0] / rows),
            sources=sorted(sources, key=lambda each: -each.rows),
        )

    def in_mix(self, phrase: int) -> InMix:
        tallies = self._counts.by_source.values()
        rows, total = int(self._holding[:, phrase].sum()), int(self._rows.sum())
        low, high = map(float, _wilson(np.array(rows), np.array(total)))
        sides = np.sum([each.pairs_holding[:, phrase] for each in tallies], axis=0)
        preference = _preference(sum(each.pairs for each in tallies), sides)
        return InMix(self.name, rows, total, rows / total, Interval(rows / total, low, high), preference)

    def in_sources(self, phrase: int) -> list[Evidence]:
        evidence = []
        for place, (source, tally) in enumerate(self._counts.by_source.items()):
            at = place, phrase
            rows, total = int(self._holding[at]), int(self._rows[place, 0])
            low, high = (float(end[at]) for end in self._interval)
            elsewhere, baseline, lift = (
                None if self._is_alone else float(each[at])
                for each in (self._elsewhere, self._baseline, self._lift)
            )
            _, chosen, rejected, _ = sides = tally.pairs_holding[:, phrase]
            found = InSource(
                mix=self.name,
                rows=rows,
                total_rows=total,
                rate=rows / total,
                interval=Interval(rows / total, low, high),
                preference=_preference(tally.pairs, sides),
                source=source,
                rate_elsewhere=elsewhere,
                baseline=baseline,
                lift=lift,
                stands_out=bool(self._least_lift[at] > 1),
                examples=tally.examples.get(phrase, []),
            )
            teaches = bool(rows > sides.sum() or chosen > rejected)
            evidence.append(
                Evidence(found, float(self._least_rate[at]), float(self._least_lift[at]), teaches)
            )
        return evidence


def _wilson(count: Ints | Floats, size: Ints) -> tuple[Floats, Floats]:
    """Wilson's score interval for a share."""
    centre = (count + _Z**2 / 2) / (size + _Z**2)
    half = _Z * np.sqrt(np.maximum(count * (1 - count / size), 0) + _Z**2 / 4) / (size + _Z**2)
    return np.where(count > 0, centre - half, 0.0), np.where(count < size, centre + half, 1.0)


def _least_count(count: Ints) -> Floats:
    """The lower 99.9% limit of a Poisson count, by Byar's formula. It is strict, since many are compared."""
    seen = np.maximum(count, 1)
    return np.asarray(count * np.maximum(1 - 1 / (9 * seen) - _STRICT_Z / (3 * np.sqrt(seen)), 0) ** 3)


def _at_lengths(wanted: Ints, rows: Ints, holding: Ints) -> Floats:
    """Each phrase's rate among some rows, if they were spread over the classes of length as `wanted` is.

    Where a class has few of those rows, its rate leans on a model in which every character is as likely as
    any other to start the phrase.
    """
    total, held = rows.sum(), holding.sum(axis=0)
    if not total:
        return np.zeros(holding.shape[1])
    low, high = np.full(len(held), -40.0), np.zeros(len(held))
    for _ in range(24):  # bisect for the logarithm of that chance
        middle = (low + high) / 2
        model = -np.expm1(-np.outer(LENGTHS, np.exp(middle)))
        is_too_low = rows @ model < held
        low, high = np.where(is_too_low, middle, low), np.where(is_too_low, high, middle)
    by_length = (holding + _PRIOR_ROWS * model * (held > 0)) / (rows[:, None] + _PRIOR_ROWS)
    return np.asarray(wanted @ by_length / wanted.sum())


def _preference(pairs: int, sides: Ints) -> Preference | None:
    """The two sides' rates, with Bonett and Price's interval for a difference within pairs."""
    if not pairs:
        return None
    _, chosen, rejected, both = sides.tolist()
    up, down = (chosen + 1) / (pairs + 2), (rejected + 1) / (pairs + 2)
    half = _Z * sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    difference = Interval((chosen - rejected) / pairs, max(up - down - half, -1), min(up - down + half, 1))
    return Preference(pairs, (chosen + both) / pairs, (rejected + both) / pairs, difference)
