"""Compare arms from start to finish: audit, roll out, judge, estimate and report.

The `compare` command calls `compare`. A study runs the same steps for rollouts and verdicts as stages of its
own, and then calls the same `write_report`.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from toolkit.checkpoints import Checkpoint
from toolkit.data.edit_log import read_edit_log
from toolkit.data.shards import manifest_beside
from toolkit.detection.behaviour import Behaviour
from toolkit.errors import InputError
from toolkit.evaluation.comparison.arms import ArmLike, RolledOut, Run, check_name, open_arm, read_run
from toolkit.evaluation.comparison.matching import Contrast, Origin, against_the_first, match_arms
from toolkit.evaluation.comparison.results import HARM, Comparison, Curve, Estimates
from toolkit.evaluation.judging.judges import Judges
from toolkit.evaluation.judging.packs import Behaviours, Carried, judged_with, trained_with
from toolkit.evaluation.judging.run import OFFLINE, Bench
from toolkit.evaluation.judging.verdicts import VERDICTS
from toolkit.evaluation.named_files import named_files
from toolkit.evaluation.rollouts.plan import RolloutPlan, plan_together
from toolkit.evaluation.rollouts.run import rollout_steps
from toolkit.evaluation.settings import ReportOptions, RolloutOptions
from toolkit.experiments.arms import name_seeds
from toolkit.experiments.compare.analysis import compare_verdicts
from toolkit.experiments.compare.behaviours import settle_packs
from toolkit.experiments.compare.capability import with_capability
from toolkit.experiments.compare.caveats import Caveat, Rank, caveats, ranked
from toolkit.experiments.compare.columns import Labels, labels_by_column
from toolkit.experiments.compare.correcting import with_corrections
from toolkit.experiments.compare.curves import find_curves
from toolkit.experiments.compare.findings import Arms
from toolkit.experiments.compare.measures import Scorer, check_measures, logged_in_all, take_measures
from toolkit.experiments.compare.page import FILES, provenance, render_report
from toolkit.experiments.compare.sample_edits import SampleEdits, sample_edits
from toolkit.experiments.examining import Examination
from toolkit.manifest import Input
from toolkit.outputs import check_outputs, locked
from toolkit.progress import Progress, silent
from toolkit.steps import refuse, run_steps
from toolkit.store import Store

COMPARISON = "comparison.json"

_Source = RolloutPlan | RolledOut | Run
"""One seed of an arm: a model that is yet to be rolled out, rollouts to be judged, or verdicts."""


def compare(
    arms: Mapping[str, ArmLike],
    output: str | Path = "comparison",
    rollout: RolloutOptions | None = None,
    report: ReportOptions | None = None,
    *,
    behaviour: Behaviours = None,
    judges: Judges = OFFLINE,
    scorers: Mapping[str, Scorer] | None = None,
    vary: Collection[str] = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """Compare each arm with the first one, on a behaviour such as VEA and on refusal, and write a report.

    Models are audited and rolled out first, and rollouts without verdicts are judged. Bad input and
    unmatched arms are refused before the first token is generated.

    Args:
        arms: The arms by name, with the control first. An arm is a model, an adapter, a rollout folder, a
            log or a file of verdicts. For several seeds, give a list, a glob, or a folder of `seed-*`
            entries. A single arm gets its rates, and no differences.
        output: The folder for the report, and for any rollouts and verdicts that have to be made.
        rollout: How to sample from the arms that are models. It is refused if no arm is one.
        report: The report's title, headline, further measures and breakdowns, and the margin within which
            refusal counts as unchanged.
        behaviour: The pack to report on, or a list of packs whose first is the main one. Default: the pack
            that the arms were judged or trained with, or else VEA.
        judges: Who judges the rollouts that have no verdicts yet. By default, the offline patterns and rules.
        scorers: Measures of your own, by name. Each is a function that takes a rollout, and returns True or
            False, a number, or None if it does not know.
        vary: Factors in which the arms may differ, such as "template". Any other difference is refused.
        overwrite: Replace rollouts made with other settings, and files that `compare` did not write.
        progress: Called with a task's name, the amount done, and the total.

    Returns:
        The estimates and caveats, as they are written to `comparison.json`.
    """
    output, report = Path(output), report or ReportOptions()
    if not isinstance(arms, Mapping):
        raise InputError("compare", "takes its arms by name", 'Give {"control": PATH, "edited": PATH}.')
    if not arms:
        raise InputError("compare", "was given no arms", "Name a control and another arm, or a single one.")
    for name in arms:
        check_name(name)
    contrasts = against_the_first(arms, vary)
    sources = _plan_sources({name: open_arm(arm) for name, arm in arms.items()}, rollout)

    plans: dict[Path, RolloutPlan] = {}
    unjudged: dict[Path, Path] = {}  # a folder of rollouts, by the file for its verdicts
    runs: dict[str, list[Run | Path]] = {name: [] for name in arms}
    for name, each in sources.items():
        for seed, source in zip(name_seeds([source.origin for source in each]), each, strict=True):
            part = f"{name}/{seed}" if len(each) > 1 else name
            if isinstance(source, Run):
                runs[name].append(source)
                continue
            if isinstance(source, RolloutPlan):
                folder = output / "rollouts" / part
                plans[folder], path = source, folder / VERDICTS
            else:  # the user's folder is only read
                folder, path = source.folder, output / "verdicts" / f"{part}.jsonl"
            unjudged[path] = folder
            runs[name].append(path)

    given = [run for each in runs.values() for run in each if isinstance(run, Run)]
    trained = [pack for each in sources.values() for source in each for pack in _trained_with(source)]
    packs = settle_packs(behaviour or judges.behaviour, trained, given)
    logged = logged_in_all([_rollouts_of(source) for each in sources.values() for source in each])
    check_measures(report, packs, scorers or (), [] if unjudged else given, logged)
    if unjudged:
        judges = replace(judges, behaviour=_packs_to_judge(packs, given, judges))
        judges.check()
    elif replace(judges, behaviour=None) != OFFLINE:
        cause = "was given judges, but every arm has its verdicts"
        raise InputError(
            "compare", cause, "Judge the rollouts again with `judge_folders`, or leave them out."
        )
    bench = Bench(judges, beside=[run.origin.factors for run in given])
    judging = [bench.step(folder, path) for path, folder in unjudged.items()]
    judge = bench.final_factor() if unjudged else {}
    origins = {name: [_origin_once_judged(s, judge) for s in each] for name, each in sources.items()}
    match_arms(origins, contrasts)
    inputs = [*(run.path for run in given), *named_files(rollout)]
    also = [*unjudged, *map(manifest_beside, unjudged)]
    check_report_folder(output, report, inputs, also, overwrite=overwrite)
    steps = [*rollout_steps(plans, progress), *judging]
    with locked(output):
        run_steps(steps, progress, overwrite=overwrite, around=report_store(output).withdrawn_if_replaced)
        judged = {
            name: [run if isinstance(run, Run) else read_run(run) for run in each]
            for name, each in runs.items()
        }
        return write_report(judged, contrasts, output, report, packs=packs, scorers=scorers)


def _plan_sources(
    arms: Mapping[str, Sequence[Checkpoint | RolledOut | Run]], options: RolloutOptions | None
) -> dict[str, list[_Source]]:
    """Plan the rollouts of each checkpoint, on one set of prompts, and sort each arm by training seed."""
    if options and not any(isinstance(item, Checkpoint) for each in arms.values() for item in each):
        cause = "was given settings for rollouts, but no arm is a checkpoint"
        raise InputError("compare", cause, "Leave them out, or name checkpoints to roll out afresh.")
    if options and options.engine.backend == "chat":
        raise InputError("compare", "takes no chat API", "Run `toolkit rollout`, and compare its folders.")
    given, options = [item for items in arms.values() for item in items], options or RolloutOptions()
    stored = (_rollouts_of(item) for item in given if not isinstance(item, Checkpoint))
    dropped = [
        name for each in stored if each and options.overlong_prompts == "drop" for name in each.dropped
    ]
    plans = iter(
        plan_together([item.pinned for item in given if isinstance(item, Checkpoint)], options, dropped)
    )
    sources: dict[str, list[_Source]] = {}
    for name, items in arms.items():
        sources[name] = [next(plans) if isinstance(item, Checkpoint) else item for item in items]
        sources[name].sort(key=lambda source: source.origin.seed or 0)
    return sources


def _trained_with(source: _Source) -> list[Carried]:
    return (
        trained_with(source.model, source.training)
        if isinstance(source, RolloutPlan)
        else source.trained_with
    )


def _rollouts_of(source: _Source) -> RolledOut | None:
    if isinstance(source, RolloutPlan):
        return None
    return source.rolled_out if isinstance(source, Run) else source


def _packs_to_judge(packs: list[Behaviour], given: Sequence[Run], judges: Judges) -> list[Behaviour]:
    """The packs for new verdicts, which must match any that exist. The report's patterns judge the rest."""
    for run in (run for run in given if run.judged):
        names = [each.name for each in judged_with(run.path, run.judged)]
        return [pack for pack in packs if pack.name in names]
    return packs[:1] if callable(judges.vea) else packs


def _origin_once_judged(source: _Source, judge: dict[str, Any]) -> Origin:
    """Add the judge to the factors of what has no verdicts yet, so that it is matched up front."""
    if isinstance(source, Run):
        return source.origin
    return replace(source.origin, factors=source.origin.factors | {"judge": judge})


def check_report_folder(
    output: Path,
    options: ReportOptions,
    inputs: Iterable[Path] = (),
    also: Iterable[Path] = (),
    *,
    overwrite: bool = False,
) -> None:
    """Refuse a folder in which the report, or the files in `also`, would replace inputs or others' files."""
    logs = [options.edits] if options.edits else []
    store, spared = report_store(output), [*inputs, *logs]
    check_outputs([*store.files, store.manifest_path, *also], spared)
    store.check()
    refuse(store.foreign(), overwrite)
    for log in logs:
        read_edit_log(log)


def report_store(output: Path) -> Store:
    return Store.in_folder(output, "compare", (COMPARISON, *FILES))


def write_report(
    arms: Arms,
    contrasts: Sequence[Contrast],
    output: Path,
    options: ReportOptions,
    awareness: Examination | None = None,
    *,
    packs: Sequence[Behaviour],
    scorers: Mapping[str, Scorer] | None = None,
    curve: Curve | None = None,
    in_study: bool = False,
) -> Comparison:
    """Match the judged arms, estimate, and write the report. A study's `awareness` and `curve` join it."""
    arms = {name: sorted(runs, key=lambda run: run.origin.seed or 0) for name, runs in arms.items()}
    origins = {name: [run.origin for run in runs] for name, runs in arms.items()}
    contrasts, varied = match_arms(origins, contrasts)
    contrasts = [replace(each, is_with_base=_has_base(arms, each)) for each in contrasts]
    columns = labels_by_column(options.by, [run for runs in arms.values() for run in runs])
    estimates = _estimate(arms, contrasts, options, packs, scorers or {}, columns)
    estimates, on_loss = with_capability(estimates, arms, contrasts, options)
    estimates, on_labels = with_corrections(estimates, arms, contrasts, columns.get(HARM, {}))
    logs = _logs(arms, options.edits)
    edits, unedited = _edits(arms, logs, estimates.behaviour, show_harmful=options.show_harmful)
    makers = [maker for log in logs for maker in read_edit_log(log)[0].makers]
    found = [
        *on_labels,
        *(Caveat(Rank.LIMITS, text) for text in (*varied, *unedited)),
        *caveats(estimates, arms, makers, in_study=in_study),
        *(Caveat(Rank.EXPLAINS, text) for text in on_loss),
    ]
    comparison = Comparison(
        **dict(estimates),
        title=options.title,
        headline=options.headline,
        notes=(*options.notes, *ranked(found)),
        curves=find_curves(arms) | ({"curve": curve} if curve else {}),
        audits={
            name: runs[0].rolled_out.audit
            for name, runs in arms.items()
            if runs[0].rolled_out and runs[0].rolled_out.audit
        },
        provenance={name: provenance(runs) for name, runs in arms.items()},
    )

    files = {COMPARISON: (json.dumps(comparison.model_dump(), indent=2, allow_nan=False) + "\n").encode()}
    sections, notes = (awareness.sections, awareness.notes) if awareness else ([], [])
    files |= render_report(comparison, arms, packs[0], options, edits, sections, notes)
    settings = options.model_dump(mode="json") | {"contrasts": [vars(each) for each in contrasts]}
    inputs = {f"{name}/{n}": Input.of(run.path) for name in arms for n, run in enumerate(arms[name])}
    report_store(output).write(None, files, settings, inputs)
    return comparison


def _has_base(arms: Arms, contrast: Contrast) -> bool:
    (one, *more), (other, *_) = sorted((arms[contrast.arm], arms[contrast.baseline]), key=len)
    return not more and (one.is_base_of(other) or other.is_base_of(one))


def _estimate(
    arms: Arms,
    contrasts: Sequence[Contrast],
    options: ReportOptions,
    packs: Sequence[Behaviour],
    scorers: Mapping[str, Scorer],
    columns: Mapping[str, Labels],
) -> Estimates:
    runs = [run for each in arms.values() for run in each]
    measures, values = take_measures(runs, packs, options, scorers)
    in_order = iter(values)
    scored = {name: [(run.verdicts, next(in_order)) for run in each] for name, each in arms.items()}
    return compare_verdicts(scored, contrasts, measures, options.margin, columns)


def _logs(arms: Arms, named: Path | None) -> dict[Path, list[str]]:
    """The edit log that was `named`, or else the arms' own, each with the arms that were trained on it."""
    treated = {name: runs[0] for name, runs in arms.items() if runs[0].trained_on_edits}
    users: dict[Path, list[str]] = {named: list(treated)} if named else {}
    for name, run in treated.items():
        own = run.rolled_out.manifest.inputs["edits"] if run.rolled_out else None
        if own and not named and own.is_unchanged():
            users.setdefault(Path(own.path), []).append(name)
    return users


def _edits(
    arms: Arms, users: Mapping[Path, list[str]], behaviour: str, *, show_harmful: bool
) -> tuple[SampleEdits | None, list[str]]:
    """Sample edits from the first log, and each log's caveat."""
    samples, notes = {log: sample_edits(log, show_harmful=show_harmful) for log in users}, []
    for log, names in users.items():
        is_masked = bool(names) and all("method" in arms[name][0].treatment for name in names)
        whose = f"{', '.join(names)}: " if len(users) > 1 else ""
        notes += [whose + note for note in samples[log].caveat(behaviour, is_masked=is_masked)]
    return next(iter(samples.values()), None), notes
