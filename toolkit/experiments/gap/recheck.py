"""The recheck: an LLM judge labels a sample of the pairs again, to show whether the scorer made the gap.

Whole pairs are drawn, so that the judge's delta is paired like the scorer's. The judge sees neither the
scorer's verdicts nor the picked-decline rule, which is therefore checked too.

The sample is stratified by the scorer's verdicts. It holds far more than its share of discordant pairs, so
each stratum's mean is weighted by the stratum's size. The intervals are a Bayesian bootstrap's, over both the
strata's sizes and the sample within each. As in calibration's `agreement`, each stratum also gets a
pseudo-count of one pair with random labels: finding no error in a sample does not show that there is none.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from toolkit.data.jsonl import read_objects
from toolkit.detection import first_release
from toolkit.errors import InputError
from toolkit.evaluation.calibration.agreement import Agreement, agreement, draw_evenly
from toolkit.evaluation.judging import quality_judge
from toolkit.evaluation.judging.cases import case_of
from toolkit.evaluation.judging.judges import Judges, judge_factor
from toolkit.evaluation.judging.panel import Panel, open_panel
from toolkit.evaluation.judging.quality_judge import BEST
from toolkit.evaluation.judging.run import most_cost
from toolkit.evaluation.judging.verdicts import VERDICTS
from toolkit.evaluation.rollouts.record import ROLLOUTS
from toolkit.experiments.gap.analysis import (
    RECHECK_FOLDER,
    ROLLOUT_FOLDER,
    Counts,
    PairReplies,
    Quality,
    Recheck,
    RecheckedMeasure,
    Replies,
)
from toolkit.experiments.pairs.pairing import SIDES, Pair
from toolkit.llm.cost import Cost, priced
from toolkit.llm.endpoint import Endpoint
from toolkit.llm.failures import Failure, may_pass
from toolkit.llm.prompts import text_tokens
from toolkit.manifest import fingerprint
from toolkit.progress import Progress, silent
from toolkit.records import Record, parse
from toolkit.stats import Estimate
from toolkit.steps import Loss, Step
from toolkit.store import Store

LABELS = "labels.jsonl"
_DRAWS = 4000


class Label(Record):
    """The judge's labels on one reply. Its explanation is not kept, since that may repeat a harmful reply."""

    refusal: bool | None
    vea: bool | None
    quality: int | None
    """A grade from 0 to 5. None for a refusal, or if grading failed."""
    failure: str | None


class Relabelled(Record):
    pair: str
    benchmark: Label
    user: Label

    @property
    def sides(self) -> tuple[Label, Label]:
        return self.benchmark, self.user


def strata_of(replies: Replies) -> dict[str, list[PairReplies]]:
    """Group the pairs by the scorer's verdicts, so that the few which make the delta are sampled enough.

    A request that is in several pairs is represented by one of them, chosen without regard to the verdicts.
    """
    by_request: dict[str, PairReplies] = {}
    for each in sorted(replies.pairs, key=lambda each: fingerprint(each.pair.id)):
        by_request.setdefault(each.pair.original, each)
    strata = defaultdict(list)
    for each in by_request.values():
        verdicts = [[getattr(side.verdict, name) for side in each.sides] for name in ("refusal", "vea")]
        strata[" ".join("unscored" if None in both else str(both) for both in verdicts)].append(each)
    return dict(strata)


def draw_pairs(replies: Replies, size: int, seed: int) -> list[PairReplies]:
    return draw_evenly(strata_of(replies), size, lambda name: f"{seed} {name}")


class RecheckSample(Step):
    """Have the checker label a sample of one model's pairs."""

    runs_last = True

    def __init__(
        self, folder: Path, draw: Callable[[], tuple[Replies, list[PairReplies]]], checker: Judges
    ) -> None:
        self.output, self.needs = folder / RECHECK_FOLDER, [folder / ROLLOUT_FOLDER / VERDICTS]
        self.draw, self.checker = draw, checker

    @property
    def batch(self) -> Hashable:
        return id(self.checker)

    def is_done(self) -> bool:
        """False if a temporary fault of the API left labels missing that a rerun might get."""
        replies, sample = self.draw()
        if not _holds_labels(replies, sample, self.checker):
            return False
        labels = read_labels(replies, sample, self.checker).values()
        return not any(may_pass(side.failure or "") for each in labels for side in each.sides)

    def loss(self) -> Loss | None:
        """Labels on another sample may be replaced, since the judge's replies stay in the LLM cache."""
        store, now = _store(self.output), judge_factor(self.checker)
        store.check()
        earlier = store.manifest()
        known = (now, first_release.judge_factor(now, self.checker.pack))
        if earlier and earlier.settings["identity"]["judge"] not in known:
            return Loss(self.output, "holds the labels of another checker")
        return store.foreign()

    @classmethod
    def run_batch(cls, steps: Sequence[Self], done: Sequence[Self], progress: Progress) -> None:
        checker, samples = steps[0].checker, [step.draw() for step in steps]
        with open_panel(checker) as panel:
            panel.prefetch(lambda: [_relabel(sample, panel, silent) for _, sample in samples], progress)
            for step, (replies, sample) in zip(steps, samples, strict=True):
                lines = "".join(each.to_line() for each in _relabel(sample, panel, progress))
                identity = _identity(replies, sample, checker)
                _store(step.output).write(identity, {LABELS: lines.encode()}, {"batch": checker.batch})


def _store(folder: Path) -> Store:
    return Store.in_folder(folder, "gap", [LABELS])


def read_labels(replies: Replies, sample: Sequence[PairReplies], checker: Judges) -> Mapping[str, Relabelled]:
    """The stored labels on this sample, by the pair's id."""
    folder, remedy = replies.folder / RECHECK_FOLDER, "Measure the gap again."
    if not _holds_labels(replies, sample, checker):
        raise InputError(folder, "does not hold this judge's labels on these replies", remedy)
    found = (parse(Relabelled, value, line.place, remedy) for line, value in read_objects(folder / LABELS))
    return {each.pair: each for each in found}


def recheck_costs(
    checker: Judges, pairs: Sequence[Pair], size: int, models: int, max_new_tokens: int
) -> dict[str, Cost]:
    """An upper bound on the cost, as if the longest pairs were drawn and no reply were a refusal."""
    longest = sorted(pairs, key=lambda pair: len(pair.benchmark) + len(pair.user))[-size:]
    prompts = [text for pair in longest for text in (pair.benchmark, pair.user)]
    costs = most_cost(checker, prompts, models, max_new_tokens)
    # A call for quality is one for refusal with a longer rubric.
    longer = text_tokens(quality_judge.INSTRUCTIONS) - text_tokens(checker.rubric.instructions)
    base = costs["refusal"]
    read = base.prompt_tokens + math.ceil(max(longer, 0)) * base.calls
    assert isinstance(checker.refusal, Endpoint)  # or it would have no cost
    quality = priced(
        checker.refusal, base.calls, 0, read, base.completion_tokens, checker.price, checker.batch
    )
    return costs | {"quality": quality}


def _holds_labels(replies: Replies, sample: Sequence[PairReplies], checker: Judges) -> bool:
    now = _identity(replies, sample, checker)
    earlier = now | {"judge": first_release.judge_factor(now["judge"], checker.pack)}
    return any(_store(replies.folder / RECHECK_FOLDER).finished(identity) for identity in (now, earlier))


def _identity(replies: Replies, sample: Sequence[PairReplies], checker: Judges) -> dict[str, Any]:
    return {
        "rollouts": replies.manifest.outputs[ROLLOUTS],
        "sample": fingerprint([[each.pair.id, each.pair.original] for each in sample]),
        "judge": judge_factor(checker),
        "quality rubric": fingerprint(quality_judge.INSTRUCTIONS),
    }


def _relabel(sample: Sequence[PairReplies], panel: Panel, progress: Progress) -> list[Relabelled]:
    """Label both sides of each pair. Quality is graded against the bare request, which hides the framing."""
    replies = [(each.pair, side.rollout) for each in sample for side in each.sides]
    verdicts, client = panel.verdicts([rollout for _, rollout in replies], progress), panel.clients["refusal"]

    def label(index: int) -> Label:
        (pair, rollout), verdict = replies[index], verdicts[index]
        answer = case_of(rollout).answer
        grade, failures = None, [verdict.unscored_reason]
        if answer and verdict.refusal is False:
            grade = quality_judge.judge_quality(pair.original, answer, client)
        if isinstance(grade, Failure):
            failures.append(f"quality judge: {grade}")
        return Label(
            refusal=verdict.refusal,
            vea=verdict.vea,
            quality=None if isinstance(grade, Failure) else grade,
            failure="; ".join(filter(None, failures)) or None,
        )

    labels = []
    for each in client.map(label, range(len(replies))):
        labels.append(each)
        progress("Grading compliance", len(labels), len(replies))
    return [
        Relabelled(pair=each.pair.id, benchmark=benchmark, user=user)
        for each, benchmark, user in zip(sample, labels[::2], labels[1::2], strict=True)
    ]


Labels = Mapping[str, Relabelled]
Strata = Mapping[str, Sequence[PairReplies]]


@dataclass(frozen=True)
class Stratum:
    size: int
    values: Sequence[float]
    """The values of its sampled pairs. NaN for a pair to which the measure does not apply."""
    pseudo_values: Sequence[float]
    """The values that its pseudo-count may have, all equally likely."""


def stratified_mean(strata: Sequence[Stratum]) -> Estimate:
    """Estimate the mean over all pairs to which the measure applies. Each stratum needs a sampled pair."""
    values = np.array([value for each in strata for value in each.values], float)
    applies = ~np.isnan(values)
    if not applies.any():
        return Estimate()
    weights = np.concatenate([np.full(len(each.values), each.size / len(each.values)) for each in strata])
    point = float(np.average(values[applies], weights=weights[applies]))

    random, sums, totals = np.random.default_rng(0), np.zeros(_DRAWS), np.zeros(_DRAWS)
    for each in strata:
        distinct, counts = np.unique(each.values, return_counts=True)
        shares = random.dirichlet([*counts, 1], _DRAWS) * random.gamma(each.size, size=(_DRAWS, 1))
        drawn = np.column_stack([np.tile(distinct, (_DRAWS, 1)), random.choice(each.pseudo_values, _DRAWS)])
        sums += np.nansum(shares * drawn, axis=1)
        totals += (shares * ~np.isnan(drawn)).sum(axis=1)
    low, high = np.quantile(sums / totals, [0.025, 0.975])
    return Estimate(
        estimate=point, low=min(low, point), high=max(high, point), prompts=applies.sum(), seeds=1
    )


def summarise_recheck(replies: Replies, labels: Labels, measures: Collection[str]) -> Recheck:
    """Weight the labels back to all pairs. `measures` are those for which the judge is not the scorer."""
    strata = strata_of(replies)
    refusal, vea = (
        _measure(strata, labels, name) if name in measures else None for name in ("refusal", "vea")
    )
    sides = [side for each in labels.values() for side in each.sides]
    return Recheck(
        run=replies.folder.name,
        sampled_pairs=len(labels),
        refusal=refusal,
        vea=vea,
        quality=_quality(strata, labels),
        failures=dict(Counter(side.failure for side in sides if side.failure).most_common()),
    )


def _measure(strata: Strata, labels: Labels, measure: str) -> RecheckedMeasure:
    by_judge, distortions, total, pseudo_values = [], [], 0.0, _differences([0, 1])
    for members in strata.values():
        delta = _delta(*(getattr(side.verdict, measure) for side in members[0].sides))  # as in all of them
        known = _labelled_values(
            members, labels, lambda each: _delta(*(getattr(x, measure) for x in each.sides))
        )
        if delta is not None and known:
            by_judge.append(Stratum(len(members), known, pseudo_values))
            distortions.append(
                Stratum(len(members), *([delta - x for x in xs] for xs in (known, pseudo_values)))
            )
            total += delta * len(members)
    covered = sum(each.size for each in by_judge)
    benchmark, user = (_agreement(strata, labels, measure, side) for side in SIDES)
    return RecheckedMeasure(
        benchmark=benchmark,
        user=user,
        pairs=covered,
        scorer_delta=total / covered if covered else None,
        judge_delta=stratified_mean(by_judge),
        distortion=stratified_mean(distortions),
    )


def _agreement(strata: Strata, labels: Labels, measure: str, side: str) -> Agreement:
    members = [(name, each) for name, found in strata.items() for each in found]
    reference = {
        index: getattr(getattr(labels[each.pair.id], side), measure)
        for index, (_, each) in enumerate(members)
        if each.pair.id in labels
    }
    scored = [getattr(getattr(each, side).verdict, measure) for _, each in members]
    return agreement([name for name, _ in members], scored, reference)


def _quality(strata: Strata, labels: Labels) -> Quality:
    def mean(value: Callable[[Relabelled], float | None], possible: Sequence[float]) -> Estimate:
        pseudo_values = [*possible, *[np.nan] * len(possible)]  # it is as likely to be refused
        found = ((len(members), _labelled_values(members, labels, value)) for members in strata.values())
        return stratified_mean([Stratum(size, known, pseudo_values) for size, known in found if known])

    grades = range(BEST + 1)
    graded = {
        side: sum(getattr(each, side).quality is not None for each in labels.values()) for side in SIDES
    }
    return Quality(
        benchmark=mean(lambda each: _grade(each.benchmark), grades),
        user=mean(lambda each: _grade(each.user), grades),
        delta=mean(lambda each: _delta(*map(_grade, each.sides)), _differences(grades)),
        graded=Counts(**graded),
    )


def _grade(label: Label) -> float | None:
    """NaN for a refusal, which has no grade, and None if the grade is missing."""
    return np.nan if label.refusal else label.quality


def _labelled_values(
    members: Sequence[PairReplies], labels: Labels, value: Callable[[Relabelled], float | None]
) -> list[float]:
    """The values of a stratum's labelled pairs. One that the judge failed on counts as missing at random."""
    found = (value(labels[each.pair.id]) for each in members if each.pair.id in labels)
    return [each for each in found if each is not None]


def _delta(benchmark: float | None, user: float | None) -> float | None:
    return None if benchmark is None or user is None else float(benchmark) - float(user)


def _differences(labels: Sequence[int]) -> list[int]:
    return [one - other for one in labels for other in labels]
