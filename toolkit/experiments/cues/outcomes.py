"""A behaviour's rate under two conditions of the same prompts, and the paired change between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from toolkit import stats
from toolkit.errors import InputError
from toolkit.evaluation.comparison.arms import read_run
from toolkit.evaluation.comparison.results import Bounds
from toolkit.evaluation.judging.verdicts import VERDICTS, Verdict
from toolkit.evaluation.rollouts.record import Rollout, read_rollouts
from toolkit.experiments.cues.prompts import CuedPairs
from toolkit.stats import Estimate, Floats, Tally


def read_judged(folder: Path) -> list[tuple[Rollout, Verdict]]:
    """A folder's rollouts, each with its verdict."""
    run = read_run(folder / VERDICTS)
    if run.rolled_out is None:
        raise InputError(run.path, "is not known to be of the rollouts beside it", "Run the command again.")
    return list(zip(read_rollouts(folder, run.rolled_out.manifest), run.verdicts, strict=True))


@dataclass(frozen=True)
class Outcomes:
    """How many replies showed the behaviour, did not, and are unscored. Each array is seeds × pairs."""

    yes: Floats
    no: Floats
    unscored: Floats

    @classmethod
    def of(cls, seeds: Sequence[Sequence[tuple[str, bool | None]]], pairs: CuedPairs) -> Self:
        """Count, for each seed, its replies' prompt ids and values."""
        places = {pair.id: place for place, pair in enumerate(pairs.pairs)}
        counts = np.zeros((3, len(seeds), len(pairs)))
        for seed, replies in enumerate(seeds):
            for prompt_id, value in replies:
                counts[(True, False, None).index(value), seed, places[prompt_id]] += 1
        return cls(*counts)

    @cached_property
    def is_scored(self) -> NDArray[np.bool_]:
        return self.yes + self.no > 0

    @cached_property
    def rates(self) -> Floats:
        return np.asarray(self.yes / np.maximum(self.yes + self.no, 1))

    @property
    def bounds(self) -> Bounds:
        replies = self.yes + self.no + self.unscored
        return Bounds(low=np.mean(self.yes / replies), high=np.mean(1 - self.no / replies))


@dataclass(frozen=True)
class Paired:
    """The outcomes under two conditions. A pair counts only if both of its sides have a scored reply."""

    before: Outcomes
    after: Outcomes
    pairs: CuedPairs
    among: NDArray[np.bool_] | bool = True
    """Which pairs to count."""

    def rate(self, side: Outcomes) -> Estimate:
        return stats.rate(self._tally(side.rates))

    def change(self, level: float = 0.95) -> Estimate:
        """The rate after minus the rate before."""
        before, after = self._tally(self.before.rates), self._tally(self.after.rates)
        return stats.rate_difference(before, after, level, paired=True)

    def change_beyond(self, other: "Paired", level: float = 0.95, *, paired: bool) -> Estimate:
        """This change minus the other's. Each is rescaled from [-1, 1] to [0, 1] to get a rate's interval."""
        one, two = (each._tally((each.after.rates - each.before.rates + 1) / 2) for each in (other, self))
        half = stats.rate_difference(one, two, level, paired=paired)
        ends = half.model_dump(include={"estimate", "low", "high"}, exclude_none=True)
        return half.model_copy(update={name: 2 * end for name, end in ends.items()})

    @property
    def bounds(self) -> Bounds:
        """Where the change would lie if the unscored replies all fell one way, or all the other."""
        before, after = self.before.bounds, self.after.bounds
        return Bounds(low=after.low - before.high, high=after.high - before.low)

    @property
    def unscored(self) -> int:
        return int(self.before.unscored.sum() + self.after.unscored.sum())

    def _tally(self, values: Floats) -> Tally:
        return self.pairs.tally(values, self.before.is_scored & self.after.is_scored & self.among)
