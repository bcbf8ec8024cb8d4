"""What a reader must be told beside a comparison's numbers, ranked by what it could do to a finding."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from toolkit.errors import counted
from toolkit.evaluation.comparison.arms import Run
from toolkit.evaluation.comparison.results import Difference, Estimates
from toolkit.evaluation.judging.judges import PATTERNS, RULES
from toolkit.evaluation.judging.packs import VEA
from toolkit.evaluation.judging.refusal_rules import outdated_rules
from toolkit.evaluation.rollouts.record import dropped_prompts
from toolkit.experiments.compare.corrected import as_corrected, has_corrected
from toolkit.experiments.compare.findings import Arms, could_overturn
from toolkit.manifest import UNKNOWN
from toolkit.report.wording import by_reason, label


class Rank(IntEnum):
    INVALIDATES = 0
    """A finding may be wrong."""
    LIMITS = 1
    """A finding says less than it seems to."""
    EXPLAINS = 2
    """The findings stand, and this helps to read them."""


@dataclass(frozen=True)
class Caveat:
    rank: Rank
    text: str


_MANY = 0.1
"""The share of an arm's rollouts from which a fault in them limits the findings."""
_MOST = 0.5
"""The share from which leaving them out may make a finding wrong, or leave none."""


def _rank_of(share: float, *, is_left_out: bool) -> Rank:
    """The rank of a caveat that holds for this share of an arm's rollouts."""
    if is_left_out and share >= _MOST:
        return Rank.INVALIDATES
    return Rank.LIMITS if share >= _MANY else Rank.EXPLAINS


def ranked(found: Iterable[Caveat]) -> list[str]:
    return [each.text for each in sorted(dict.fromkeys(found), key=lambda each: each.rank)]


def caveats(results: Estimates, arms: Arms, makers: Sequence[str], *, in_study: bool) -> Iterator[Caveat]:
    """The caveats that follow from the arms and their results.

    `makers` are the editors and judges that the edit logs name. In a study, advice names its settings.
    """
    yield from _judge_caveats(results, arms, makers, in_study)
    corrected = as_corrected(results)
    for key, difference in results.differences.items():
        yield from _difference_caveats(difference, corrected.differences[key], results)
    single = [name for name, arm in results.arms.items() if len(arm.seeds) == 1]
    single = [name for name in single if name not in _untrained(arms)]
    if single:
        who = "Each arm is" if len(single) == len(results.arms) > 1 else f"{', '.join(single)}: this is"
        text = f"{who} one model, so the intervals cover prompts and sampling, but not training noise."
        yield Caveat(Rank.LIMITS if results.differences else Rank.EXPLAINS, text)
    if results.differences:
        yield from _matching_caveats(results, arms)
    named: dict[Caveat, list[str]] = {}
    for name, runs in arms.items():
        for each in dict.fromkeys([*_model_caveats(runs), *_rollout_caveats(results, name, runs)]):
            named.setdefault(each, []).append(name)
    for each, names in named.items():
        yield Caveat(each.rank, f"{', '.join(names)}: {each.text}")
    yield from _count_caveats(results)
    if results.behaviour == VEA:
        yield Caveat(
            Rank.LIMITS, "Less verbalisation is not less awareness: this measures what a model says."
        )
    count = len(results.differences)
    if count > 1:
        text = f"Each interval stands alone: none is widened for the {count} comparisons that are made."
        yield Caveat(Rank.EXPLAINS, text)


def _untrained(arms: Arms) -> list[str]:
    """The arms that are the base model of another."""
    firsts = {name: runs[0] for name, runs in arms.items()}
    return [name for name, run in firsts.items() if any(map(run.is_base_of, firsts.values()))]


def _is_checked(results: Estimates, measure: str, makers: Sequence[str] = ()) -> bool:
    """Whether every arm's rate is corrected by labels, from a source that had no part in the edits."""
    return all(
        measure in arm.labels and {*map(_bare, makers)}.isdisjoint(map(_bare, arm.labels[measure].sources))
        for arm in results.arms.values()
    )


def _judge_caveats(results: Estimates, arms: Arms, makers: Sequence[str], in_study: bool) -> Iterator[Caveat]:
    behaviour = results.behaviour
    runs = [run for each in arms.values() for run in each]
    judges = [run.judged.factors["judge"] for run in runs if run.judged]
    has_edits = any(run.trained_on_edits for run in runs)
    if has_edits and not any(run.trained_with for run in runs):
        yield Caveat(
            Rank.INVALIDATES,
            f"Nothing shows that the edits were to {behaviour}, since their log names no pack or is gone. If "
            "they were to something else, name its pack with --behaviour.",
        )
    how = "set `judge:` in the study" if in_study else "`toolkit judge FOLDER --judge MODEL --overwrite`"
    for judge in () if _is_checked(results, "vea", makers) else dict.fromkeys(j["vea"] for j in judges):
        if judge == PATTERNS and (has_edits or makers):
            yield Caveat(
                Rank.INVALIDATES,
                f"This is circular: the patterns that chose or checked the edits also judged {behaviour}, so "
                "other wordings of it are missed both times. Before you publish, judge the rollouts with an "
                f"LLM: {how}.",
            )
        elif judge == PATTERNS:
            yield Caveat(
                Rank.LIMITS,
                f"Patterns, not an LLM, judged {behaviour}, and they miss other wordings. If they also chose "
                "edits to a training mix, the measure is circular.",
            )
        elif _bare(judge) in map(_bare, makers):
            yield Caveat(
                Rank.INVALIDATES,
                f"This is circular: {judge} wrote or checked the edits and also judged {behaviour}, so it is "
                "no independent judge. What it overlooks stays in the data and goes uncounted. Before you "
                f"publish, judge the rollouts with another model: {how}.",
            )
        elif has_edits and not makers:
            yield Caveat(
                Rank.LIMITS,
                f"The edit log is not at hand, so nothing shows that {judge} had no part in the edits.",
            )
    if any(judge["refusal"] == RULES for judge in judges) and not _is_checked(results, "refusal"):
        text = "Rules judged refusal by its English wording. `toolkit calibrate` measures their errors."
        yield Caveat(Rank.EXPLAINS, text)
    yield from (Caveat(Rank.INVALIDATES, text) for text in outdated_rules(judges))


def _bare(model: str) -> str:
    """A model's name without its provider, since a router calls gpt-6-luna "openai/gpt-6-luna"."""
    return model.rpartition("/")[2].lower()


def _matching_caveats(results: Estimates, arms: Arms) -> Iterator[Caveat]:
    origins = [run.origin for runs in arms.values() for run in runs]
    bases = _untrained(arms)
    if not all("sampling" in origin.factors for origin in origins):
        text = "Verdict files do not say how they were made, so nothing shows that the arms are alike."
        yield Caveat(Rank.LIMITS, text)
    elif not all("training" in run.origin.factors for name in arms.keys() - bases for run in arms[name]):
        text = "An arm has no training manifest, so nothing shows that the arms were trained alike."
        yield Caveat(Rank.LIMITS, text)
    if bases:
        text = f"{', '.join(bases)}: this is the untrained base model, so it differs by all of the training."
        yield Caveat(Rank.EXPLAINS, text)
    for difference in results.differences.values():
        one, other = (arms[name][0].origin for name in (difference.baseline, difference.arm))
        both = f"{difference.baseline} and {difference.arm} were trained on"
        if one.treatment and other.treatment and one.treatment["dataset"] != other.treatment["dataset"]:
            text = f"{both} different mixes, so anything in which those differ may be the cause."
            yield Caveat(Rank.LIMITS, text)
        if one.treatment and one.treatment == other.treatment and one.factors == other.factors:
            text = f"{both} the same mix, byte for byte: no edit or steering lies between them."
            yield Caveat(Rank.INVALIDATES, text)


def _model_caveats(runs: Sequence[Run]) -> Iterator[Caveat]:
    for rolled_out in (run.rolled_out for run in runs if run.rolled_out):
        audit, settings = rolled_out.audit, rolled_out.manifest.settings
        if "imported" in settings:
            is_unknown = rolled_out.manifest.factors["sampling"]["temperature"] == UNKNOWN
            more = ", and nothing records how they were sampled" if is_unknown else ""
            text = f"its rollouts were imported, so its chat template was not audited{more}."
            yield Caveat(Rank.LIMITS if is_unknown else Rank.EXPLAINS, text)
            yield from (Caveat(Rank.LIMITS, note) for note in settings["imported"]["notes"])
        elif audit is None:
            text = "a chat API hides what the model received, so its template is not auditable."
            yield Caveat(Rank.EXPLAINS, text)
        else:
            for finding in audit.findings:
                is_error = finding.severity == "error"
                status = "accepted error" if is_error else finding.severity
                text = f"the audit found {finding.code} ({status}; {audit.scope(finding)})."
                yield Caveat(Rank.LIMITS if is_error else Rank.EXPLAINS, text)
        if rolled_out.dropped:
            kept = rolled_out.manifest.factors["prompts"]["count"]
            share = len(rolled_out.dropped) / (len(rolled_out.dropped) + kept)
            text = f"no rate covers the longest prompts. {dropped_prompts(rolled_out.dropped, kept)}"
            yield Caveat(_rank_of(share, is_left_out=False), text)
        overlap = settings["overlap"]
        if overlap:
            text = f"the training mix holds {len(overlap):,} of the prompts, such as {overlap[0]}."
            yield Caveat(Rank.LIMITS, text)
        edits = settings.get("edits")
        treatment = settings["treatment"] or {}
        if edits and treatment.get("arm"):
            dose = treatment.get("dose", 1)
            if (edits["edits_in_loss"] or 0) < round(dose * (edits["edits"] or 0)):
                at_dose = f", at a dose of {dose:g}" if dose < 1 else ""
                yield Caveat(
                    Rank.LIMITS,
                    f"its training differed from the control's in only {edits['edits_in_loss']:,} of the "
                    f"log's {counted(edits['edits'], 'edited row')}{at_dose}.",
                )


def _count_caveats(results: Estimates) -> Iterator[Caveat]:
    """One caveat on all arms' truncated rollouts, and one on their unscored ones."""
    arms = results.arms
    truncated = {name: arm.truncated for name, arm in arms.items() if arm.truncated}
    unscored = {name: sum(arm.unscored_by_reason.values()) for name, arm in arms.items()}
    reasons = by_reason(sum((Counter(arm.unscored_by_reason) for arm in arms.values()), Counter()))
    lacking = [results.behaviour] * any(arm.unscored_vea for arm in arms.values())
    lacking += ["refusal"] * any(arm.unscored_refusal for arm in arms.values())
    for counts, text in (
        (
            truncated,
            f"hit the token limit, which hides any later {results.behaviour} and shortens the reasoning",
        ),
        (unscored, f"are unscored for {' or '.join(lacking)}, and are left out of that rate ({reasons})"),
    ):
        listed = [
            f"{count:,} of {arms[name].rollouts:,} in {name}" for name, count in counts.items() if count
        ]
        if listed:
            shares = [counts.get(name, 0) / arm.rollouts for name, arm in arms.items()]
            rank = _rank_of(max(shares), is_left_out=counts is unscored)
            yield Caveat(
                rank, f"{'All' if min(shares) == 1 else 'Some'} rollouts {text}: {', '.join(listed)}."
            )


def _rollout_caveats(results: Estimates, arm: str, runs: Sequence[Run]) -> Iterator[Caveat]:
    summary, behaviour = results.arms[arm], results.behaviour
    judged = runs[0].judged
    parts = judged.factors["judge"].get("parts", "reasoning") if judged else "reasoning"

    def about(count: int, text: str, *, is_left_out: bool = False) -> Iterator[Caveat]:
        """A caveat on some of the rollouts, if there are any. Their number takes the place of COUNT."""
        if count:
            share = f"{count:,} of {counted(summary.rollouts, 'rollout')}"
            rank = _rank_of(count / summary.rollouts, is_left_out=is_left_out)
            yield Caveat(rank, text.replace("COUNT", share, 1))

    lengths = Counter(verdict.reasoning_tokens for run in runs for verdict in run.verdicts)
    if parts == "reasoning":
        yield from about(lengths[0], f"COUNT had no reasoning, so {behaviour} was looked for in the answer.")
    unread = sum(verdict.reasoning_unread for run in runs for verdict in run.verdicts)
    yield from about(unread, "the provider hid or summarised the reasoning of COUNT, so it was not judged.")
    if summary.reasoning_tokens.estimate is not None:
        yield from about(lengths[None], "the mean reasoning leaves out COUNT, whose length is not known.")
    for measure in (each for each in results.shown("further") if each.has_bounds):
        missing = summary.unscored.get(measure.name, 0)
        yield from about(missing, f"{measure.phrase} is unscored in COUNT, which are left out.")
    seen = [v.vea_in_summary for run in runs for v in run.verdicts if v.vea_in_summary is not None]
    yield from about(
        len(seen),
        f"COUNT came with only a summary of the reasoning, and {sum(seen):,} of those summaries show "
        f"{behaviour}. They are in no rate: a summary may leave out what the model said.",
        is_left_out=True,
    )
    for run in runs:
        samples = Counter((v.prompt_id, v.sample) for v in run.verdicts if v.sample is not None)
        repeats = samples.total() - len(samples)
        if repeats:
            yield Caveat(
                Rank.INVALIDATES,
                f"{counted(repeats, 'line')} of {run.path.name} repeat{'s' * (repeats == 1)} a prompt's "
                "sample number. If it pools training seeds, the intervals are too narrow: give each seed its "
                "own file.",
            )
    for measure in results.shown("rates", "further", "details"):
        value = summary.of(measure.name)
        if measure.name != "reasoning_tokens" and value.seeds == 1 < len(runs) and value.low is not None:
            phrase = f"the {measure.phrase}" if measure.kind == "gap" else measure.phrase
            yield Caveat(
                Rank.EXPLAINS if measure.kind == "gap" else Rank.LIMITS,
                f"only 1 of its {len(runs)} seeds informs {phrase}, so that interval leaves out "
                "training noise.",
            )


def _difference_caveats(judged: Difference, corrected: Difference, results: Estimates) -> Iterator[Caveat]:
    for measure in (each for each in results.shown("rates", "further") if each.has_bounds):
        difference = corrected if has_corrected(judged, measure.name) else judged  # as in the findings
        change, bounds = difference.of(measure.name), difference.bounds.get(measure.name)
        subject = f"{label(difference)} in {measure.phrase}"
        if 0 < change.prompts < results.prompts:
            yield Caveat(
                Rank.EXPLAINS,
                f"{subject} uses the {change.prompts:,} of {results.prompts:,} prompts that both arms have "
                "scored, so it need not equal the difference between the two arms' estimates.",
            )
        if bounds and could_overturn(difference, measure.name, results.margin):
            yield Caveat(
                Rank.INVALIDATES,
                f"Unscored or cut-off rollouts could overturn {subject}: at worst it lies anywhere from "
                f"{100 * bounds.low:+z.1f} to {100 * bounds.high:+z.1f} points, before sampling error.",
            )
