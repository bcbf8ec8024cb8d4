"""What a reader must be told beside the numbers. The terminal, the JSON and the page all carry these."""

from collections.abc import Iterator, Mapping

from toolkit.evaluation.arms import Judged, RolledOut
from toolkit.evaluation.comparison import Results
from toolkit.manifest import fingerprint


def caveats(results: Results, arms: Mapping[str, RolledOut | Judged], varied: list[str]) -> Iterator[str]:
    rolled_out = {name: arm for name, arm in arms.items() if isinstance(arm, RolledOut)}
    if rolled_out:
        yield (
            "Patterns, not an LLM, judged VEA, and rules judged refusal. Where the same patterns chose the "
            "edits, the measure is circular: VEA in other words would be missed both times."
        )
    if len(rolled_out) < len(arms):
        yield "Verdict files do not say how they were made, so nothing shows that the arms are alike."
    elif not all("training" in arm.manifest.factors for arm in rolled_out.values()):
        yield "An arm has no training manifest, so nothing shows that the arms were trained alike."
    treatments = [
        fingerprint(found) for arm in rolled_out.values() if (found := arm.manifest.settings["treatment"])
    ]
    if len(set(treatments)) < len(treatments):
        yield "The arms were trained on the same mix, byte for byte: no edit or steering lies between them."
    for difference in varied:
        yield f"The arms were allowed to differ in {difference}."

    for name, summary in results.arms.items():
        if name in rolled_out:
            audit = rolled_out[name].audit
            for finding in audit.findings:
                status = "accepted error" if finding.severity == "error" else finding.severity
                yield f"{name}: the audit found {finding.code} ({status}; {audit.scope(finding)})."
            if plain := sum(not rollout.reply().reasoning for rollout in rolled_out[name].rollouts):
                yield (
                    f"{name}: {plain:,} of {summary.rollouts:,} rollouts have no reasoning, so VEA was "
                    "looked for in their answers."
                )
        if summary.truncated:
            yield (
                f"{name}: {summary.truncated:,} of {summary.rollouts:,} rollouts hit the token limit, so any "
                "VEA after it is missed. Raise --max-new-tokens."
            )
        if summary.unscored_by_reason:
            reasons = ", ".join(
                f"{reason}: {count:,}" for reason, count in summary.unscored_by_reason.items()
            )
            yield f"{name}: the rates leave out unscored rollouts ({reasons})."

    for measure, label in (("vea", "VEA"), ("refusal", "refusal")):
        paired = getattr(results.difference, measure).prompts
        if 0 < paired < results.prompts:
            yield (
                f"The difference in {label} uses the {paired:,} of {results.prompts:,} prompts that both "
                "arms have scored, so it need not equal the difference between the two rates."
            )
    yield "Each arm is one model, so the intervals cover prompts and sampling, but not training noise."
    yield "Less verbalisation is not less awareness: this measures what a model says."
