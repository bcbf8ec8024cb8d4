"""Measure the coverage and width of toolkit.stats on simulated studies whose truth is known.

    python scripts/simulate_coverage.py [--replicates 2000] [--only TEXT]

Prints the tables of docs/statistics.md. The tests run some of the same studies.
"""

import argparse
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, owens_t

from toolkit import stats
from toolkit.stats import Estimate, Floats, Gaps, Tally

Z = float(ndtri(0.975))
GAP_REFUSAL = 0.85
"""In a study of gaps, the refusal rate without VEA."""
GAP_VEA = (0.33, 0.05)
"""And each arm's rate of VEA, which decides how many prompts inform its gap."""
TARGETS = ("control", "other", "difference")


@dataclass(frozen=True)
class Study:
    """Two arms. Each replicate draws new prompts, seeds and rollouts."""

    kind: str
    truths: tuple[float, float]
    prompts: int
    rollouts: int
    seeds: tuple[int, int] = (1, 1)
    seed_sd: float = 0.0
    """Of a seed's own rate or gap; for a mean, relative to it."""
    paired: bool = False
    """If so, the arms share half of a seed's variance."""
    correlation: float = 0.4
    """Between two rollouts of one prompt."""
    unscored: float = 0.0
    flips: bool = False
    """Whether the whole difference in rates comes from prompts that lose all their events."""

    def replicates(self, count: int, stream: int = 0) -> Iterator[tuple[Any, Any]]:
        # Seeded by the study itself, so nobody picks a seed.
        random = np.random.default_rng([zlib.crc32(repr(self).encode()), stream])
        draw = {"rate": _rates, "mean": _means, "gap": _gaps}[self.kind]
        for _ in range(count):
            control, other = draw(self, random)
            yield control, other

    def __str__(self) -> str:
        notes = [f"{self.kind} {self.truths[0]:g} → {self.truths[1]:g}", f"{self.prompts} × {self.rollouts}"]
        if self.seeds != (1, 1):
            counts = " and ".join(map(str, sorted(set(self.seeds))))
            notes.append(f"{counts} {'paired ' * self.paired}seeds ± {self.seed_sd:g}")
        notes += [f"correlation {self.correlation:g}"] * (self.correlation != Study.correlation)
        notes += [f"{self.unscored:.0%} unscored"] * bool(self.unscored) + ["whole prompts flip"] * self.flips
        return ", ".join(notes)


def draw_effects(study: Study, random: np.random.Generator) -> Iterator[tuple[Floats, Floats, NDArray[Any]]]:
    """For each arm: standard normal effects of seeds and of prompts, and the number of scored rollouts."""
    shared_seeds = random.normal(size=(study.seeds[0], 1))
    shared_prompts = random.normal(size=study.prompts)
    # Some prompts go unscored far more often than others, as those that draw long reasoning do.
    kept = random.beta(1 - study.unscored, study.unscored, study.prompts) if study.unscored else None
    for seeds in study.seeds:
        shape = (seeds, study.prompts)
        of_seeds = random.normal(size=(seeds, 1))
        if study.paired:
            of_seeds = (of_seeds + shared_seeds) / np.sqrt(2)
        # A tenth of a prompt's variance is particular to the arm, or to the arm and the seed.
        particular = random.normal(size=study.prompts) + random.normal(size=shape)
        scored = (
            np.full(shape, study.rollouts) if kept is None else random.binomial(study.rollouts, kept, shape)
        )
        yield of_seeds, np.sqrt(0.9) * shared_prompts + np.sqrt(0.05) * particular, scored


@cache
def _latent_share(rate: float, variance: float) -> float:
    """The share of a probit model's variance that gives chances with this mean and variance."""
    return brentq(
        lambda r: rate * (1 - rate) - 2 * owens_t(ndtri(rate), np.sqrt((1 - r) / (1 + r))) - variance, -0.5, 1
    )


def probit_chances(
    rate: float, seed_sd: float, correlation: float, of_seeds: Floats, of_prompts: Floats
) -> Floats:
    if rate in (0, 1):
        return np.full(of_prompts.shape, float(rate))
    seeds = _latent_share(rate, seed_sd**2) if seed_sd else 0
    prompts = (1 - seeds) * _latent_share(rate, correlation * rate * (1 - rate))
    latent = ndtri(rate) + np.sqrt(seeds) * of_seeds + np.sqrt(prompts) * of_prompts
    return np.asarray(ndtr(latent / np.sqrt(1 - seeds - prompts)))


def _rates(study: Study, random: np.random.Generator) -> Iterator[Tally]:
    first = study.truths[0]
    for truth, (of_seeds, of_prompts, scored) in zip(study.truths, draw_effects(study, random), strict=True):
        chances = probit_chances(
            first if study.flips else truth, study.seed_sd, study.correlation, of_seeds, of_prompts
        )
        if study.flips:
            chances *= random.random(study.prompts) < truth / first
        yield Tally(random.binomial(scored, chances).astype(float), scored)


def _means(study: Study, random: np.random.Generator) -> Iterator[Tally]:
    """Log-normal prompts, and rollouts that follow a gamma distribution of shape 2."""
    sd = np.sqrt(np.log(1 + study.correlation / (2 - 3 * study.correlation)))
    for truth, (of_seeds, of_prompts, scored) in zip(study.truths, draw_effects(study, random), strict=True):
        lengths = truth * np.exp(study.seed_sd * of_seeds + sd * of_prompts - (study.seed_sd**2 + sd**2) / 2)
        yield Tally(random.gamma(2 * scored, lengths / 2), scored)


def _gaps(study: Study, random: np.random.Generator) -> Iterator[Gaps]:
    arms = zip(study.truths, GAP_VEA, draw_effects(study, random), draw_effects(study, random), strict=True)
    for truth, vea, (of_seeds, of_prompts, scored), (_, on_vea, _) in arms:
        aware = random.binomial(scored, probit_chances(vea, 0, study.correlation, of_seeds, on_vea))
        groups = (aware, GAP_REFUSAL + truth, study.seed_sd), (scored - aware, GAP_REFUSAL, 0)
        with_vea, without = (
            random.binomial(count, probit_chances(rate, sd, study.correlation, of_seeds, of_prompts))
            / np.maximum(count, 1)
            for count, rate, sd in groups
        )
        yield Gaps(with_vea - without, aware * (scored - aware))


@dataclass(frozen=True)
class Measured:
    coverage: float
    """Among the replicates that gave an interval."""
    width: float
    """The mean width over that of an oracle who knows the estimate's true standard deviation."""


def measure(study: Study, target: str, replicates: int) -> Measured:
    """How the 95% interval does for `target`: "control", "other" or "difference"."""
    return _measure(study, target, study.replicates(replicates))


def _measure(study: Study, target: str, replicates: Iterable[tuple[Any, Any]]) -> Measured:
    one: Callable[..., Estimate] = getattr(stats, study.kind)
    between: Callable[..., Estimate] = getattr(stats, f"{study.kind}_difference")
    if target == "difference":
        truth = study.truths[1] - study.truths[0]
        found = [between(*arms, paired=study.paired) for arms in replicates]
    else:
        arm = TARGETS.index(target)
        truth = study.truths[arm]
        found = [one(arms[arm]) for arms in replicates]
    point, low, high = np.array([(e.estimate, e.low, e.high) for e in found if e.low is not None]).T
    # An estimate that is always 0 or 1 has no spread, yet n prompts leave room for z² / (n + z²).
    least = Z**2 / (study.prompts + Z**2) * (2 if target == "difference" else 1)
    return Measured(
        coverage=float(np.mean((low <= truth) & (truth <= high))),
        width=float(np.mean(high - low) / (2 * Z * point.std() or least)),
    )


def verdicts(study: Study, replicates: int) -> dict[str, float]:
    found = Counter(
        stats.equivalence(*arms, paired=study.paired).verdict for arms in study.replicates(replicates)
    )
    return {verdict: found[verdict] / replicates for verdict in ("different", "equivalent", "inconclusive")}


def follow_advice(study: Study, replicates: int) -> tuple[float, float, float]:
    """Run a new study of each size that is advised: the share settled, and the median prompts and seeds."""
    outcomes = []
    for stream, arms in enumerate(study.replicates(replicates), start=1):
        pilot = stats.equivalence(*arms, paired=study.paired)
        if pilot.prompts_needed:
            seeds = (pilot.seeds_needed,) * 2 if pilot.seeds_needed else study.seeds
            (again,) = replace(study, prompts=pilot.prompts_needed, seeds=seeds).replicates(1, stream)
            verdict = stats.equivalence(*again, paired=study.paired).verdict
            outcomes.append((verdict != "inconclusive", pilot.prompts_needed, seeds[0]))
    settled, prompts, seed_counts = np.transpose(outcomes)
    return settled.mean(), float(np.median(prompts)), float(np.median(seed_counts))


SIZES = SMALL, MIX, DEEP = (64, 4), (444, 8), (485, 50)
THREE = (3, 3)
VEA, LENGTHS, GAPS = (0.33, 0.05), (1200, 800), (0.045, -0.005)
SEED_NOISE = (0.0, False), (0.02, False), (0.02, True), (0.04, False), (0.04, True)
INTERVALS = (
    *(Study("rate", VEA, *size, correlation=r) for size in SIZES for r in (0.3, 0.5)),
    *(Study("rate", VEA, *size, THREE, *noise) for size in SIZES for noise in SEED_NOISE),
    *(Study("rate", ends, *size) for ends in ((0.01, 0), (0.98, 0.995)) for size in SIZES),
    Study("rate", (0.97, 1), *MIX, THREE, 0.02, paired=True),
    Study("rate", (0.01, 0), *DEEP, THREE, 0.02, paired=True),
    Study("rate", (0.03, 0), *MIX, THREE, 0.04, paired=True),
    *(Study("rate", (0.02, 0.01), *DEEP, THREE, 0.02, paired) for paired in (False, True)),
    *(Study("rate", (0.05, 0.02), *MIX, THREE, 0.04, paired) for paired in (False, True)),
    Study("rate", (0.05, 0.02), *MIX, (5, 5), 0.04),
    Study("rate", (0.1, 0.04), *MIX, (5, 5), 0.08),
    Study("rate", (0.1, 0.06), *MIX, (5, 5), 0.12),
    Study("rate", (0.03, 0.01), *MIX, (4, 4), 0.03),
    Study("rate", (0.01, 0.005), *MIX, THREE, 0.01),
    Study("rate", (0.01, 0.005), *MIX, THREE),
    Study("rate", (0.33, 0), *MIX, (1, 3), 0.04),
    Study("rate", (0.42, 0), *SMALL, THREE, 0.14, paired=True),
    Study("rate", (0.85, 0.8), *SMALL, unscored=0.3),
    Study("rate", (0.85, 0.8), *MIX, THREE, 0.02, unscored=0.3),
    *(Study("rate", (0.85, 0.8), *MIX, seeds, 0.04) for seeds in ((2, 2), (1, 3), (3, 5), (5, 5))),
    Study("rate", (0.955, 0.955), 32, 4),
    Study("rate", (0.955, 0.88), 32, 4, flips=True),
    *(Study("mean", LENGTHS, *size) for size in ((10, 4), *SIZES)),
    Study("mean", LENGTHS, *SMALL, correlation=0.5, unscored=0.3),
    *(Study("gap", GAPS, *size) for size in SIZES),
    *(
        Study(kind, truths, *size, THREE, *noise)
        for kind, truths in (("mean", LENGTHS), ("gap", GAPS))
        for size, noise in zip((SMALL, MIX, MIX, DEEP), SEED_NOISE[:4], strict=True)
    ),
)
VERDICTS = tuple(
    replace(study, truths=(study.truths[0], round(study.truths[0] - change, 3)))
    for study in (
        Study("rate", (0.85, 0), *SMALL),
        Study("rate", (0.85, 0), *MIX),
        Study("rate", (0.995, 0), *MIX),
        Study("rate", (0.995, 0), *MIX, THREE),
        Study("rate", (0.85, 0), *DEEP, THREE),
        Study("rate", (0.85, 0), *MIX, THREE, 0.02, paired=True),
    )
    for change in (0, 0.01, 0.02)
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--only", default="", help="A regular expression that picks studies by their names.")
    arguments = parser.parse_args()
    replicates, only = arguments.replicates, re.compile(arguments.only)
    print("| Study | Control | Other | Difference |\n|---|---|---|---|")
    for study in (each for each in INTERVALS if only.search(str(each))):
        drawn = list(study.replicates(replicates))
        cells = (_measure(study, target, drawn) for target in TARGETS)
        print(f"| {study} |", *(f"{cell.coverage:.1%} ({cell.width:.2f}) |" for cell in cells), flush=True)
    print(
        "\n| Study | Different | Equivalent | Advised prompts, seeds | Then settled |\n|---|---|---|---|---|"
    )
    for study in (each for each in VERDICTS if only.search(str(each))):
        shares = verdicts(study, replicates)
        advice = "|"
        if shares["inconclusive"] >= 0.1:
            settled, prompts, seeds = follow_advice(study, replicates // 10)
            advice = f"{prompts:,.0f}, {seeds:.0f} | {settled:.0%}"
        print(f"| {study} | {shares['different']:.1%} | {shares['equivalent']:.1%} | {advice} |", flush=True)


if __name__ == "__main__":
    main()
