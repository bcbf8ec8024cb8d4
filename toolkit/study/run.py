"""Run a study: plan its stages, run those whose outputs are missing or outdated, and write the report."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from toolkit import bundled
from toolkit.audit.codes import check_codes
from toolkit.errors import InputError
from toolkit.evaluation.comparison.arms import open_rollouts, sources_of
from toolkit.evaluation.comparison.losses import loss_store
from toolkit.evaluation.comparison.matching import check_factors
from toolkit.evaluation.comparison.results import HELD_OUT_LOSS, Comparison
from toolkit.evaluation.named_files import named_files
from toolkit.evaluation.prompts.loading import load_prompts
from toolkit.evaluation.prompts.record import Prompt
from toolkit.experiments import examining
from toolkit.experiments.compare.columns import label_prompts
from toolkit.experiments.compare.experiment import check_report_folder, report_store, write_report
from toolkit.experiments.compare.measures import check_measures, logged_in_all
from toolkit.experiments.examining import Examination
from toolkit.experiments.experiment import Subject
from toolkit.llm.cost import Cost
from toolkit.manifest import read_manifest
from toolkit.models.four_bit import NF4, check_bitsandbytes
from toolkit.models.vllm_process import find_vllm
from toolkit.outputs import locked
from toolkit.phrases.tracing.results import TraceResult
from toolkit.progress import Progress, silent
from toolkit.steps import State, Step, plan_steps, refuse, run_steps
from toolkit.study.awareness_stage import FOLDER, Examine
from toolkit.study.calibrate_stage import calibrate_stages
from toolkit.study.data_stages import StudyData, check_strict, data_stages, edited_variants
from toolkit.study.evaluation_stages import Evaluation, Models
from toolkit.study.phrases_stage import phrases_stages
from toolkit.study.stage import Stage
from toolkit.study.study_file import Study, find_recipe, load_study
from toolkit.study.trace_stage import Trace

logger = logging.getLogger(__name__)

_MEASURING = ("import", "rollout", "loss", "judge", "calibrate", "awareness", "trace")
STAGES = ("sample", "phrases", "scan", "edit", "hold-out", "direction", "audit", "train", *_MEASURING)


@dataclass(frozen=True)
class Planned:
    """One stage's row in the plan. The numbers count its outputs, such as adapters."""

    stage: str
    work: str
    outputs: int
    due: int
    """How many are missing or outdated."""
    replaced: int
    """How many of those that are due exist already."""
    doubtful: int
    """How many exist, and are made again only if an earlier stage's output turns out different."""
    costs: dict[str, Cost | None]


@dataclass(frozen=True)
class StudyResult:
    """What `run_study` planned, ran and found."""

    output: Path
    plan: list[Planned]
    ran: dict[str, int]
    """How many outputs each stage made."""
    comparison: Comparison | None = None
    """None after a dry run or one that stopped early, and for a study of awareness alone."""
    awareness: Examination | None = None
    trace: TraceResult | None = None


def run_study(
    file: str | Path,
    output: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    dry_run: bool = False,
    until: str | None = None,
    overwrite: bool = False,
    on_plan: Callable[[list[Planned]], None] = lambda plan: None,
    progress: Progress = silent,
) -> StudyResult:
    """Run the experiment that a study file describes. Finished work is reused, and outdated work is redone.

    Args:
        file: A YAML file, or the name of a bundled study such as "demo".
        output: The folder for everything that the study makes. Default: runs/NAME, after the file.
        settings: Values that override the file's, such as {"data.rows": 500}. None removes a setting.
        dry_run: Return the plan without running anything.
        until: The last stage to run, such as "edit". No report is then written.
        overwrite: Replace outdated adapters, rollouts and LLM work, and files that were changed by hand.
        on_plan: Called with the plan before any work is done.
        progress: Called with a task's name, the amount done, and the total.

    Returns:
        The `output` folder, the `plan`, what each stage `ran`, and the `comparison`, `awareness` and
        `trace` results.
    """
    if until not in (*STAGES, None):
        raise InputError("--until", f"is {until!r}", f"Use one of: {', '.join(STAGES)}.")
    study = load_study(file, settings)
    folder = Path(output or Path("runs") / find_recipe(file, "studies").stem)
    inputs = named_files(file, study)
    check_report_folder(folder, study.report, inputs, overwrite=overwrite)
    _check_requirements(study, dry_run, until)
    root, prompts = folder.resolve(), load_prompts(study.rollout.prompts or [bundled.DEMO_PROMPTS])
    if not study.stored:  # stored rollouts bring their own prompts
        _check_prompts(study, prompts)
    made = _to_train(study, root, overwrite, progress) if study.arms else _given(study)
    if HELD_OUT_LOSS in (*study.report.measures, study.report.headline) and (made.no_loss or not study.arms):
        remedy = made.no_loss or "Only a study that trains its arms measures it."
        raise InputError("report", f"asks for {HELD_OUT_LOSS}, which this study does not measure", remedy)
    evaluation = Evaluation(study, made.models, made.base, root, prompts, progress)
    examine = (
        Examine(study, study.awareness, root, made.models, made.base, evaluation) if study.awareness else None
    )
    tracing = Trace(study, study.trace, evaluation, root, overwrite) if study.trace else None
    stages = [*made.stages(evaluation), *evaluation.stages, *([examine.stage] if examine else [])]
    stages += calibrate_stages(study, evaluation)
    stages += phrases_stages(study, root, overwrite)
    stages += [tracing.stage] if tracing else []
    stages = sorted((stage for stage in stages if stage.jobs), key=lambda stage: STAGES.index(stage.name))
    for stage in stages:
        stage.check_inputs_not_overwritten(inputs)
    if examine:
        examine.check(inputs, overwrite=overwrite)
    states = plan_steps([step for stage in stages for step in stage.steps])
    plan = _plan(stages, states)
    on_plan(plan)
    if dry_run:
        return StudyResult(folder, plan, {})

    stages = [stage for stage in stages if STAGES.index(stage.name) <= STAGES.index(until or STAGES[-1])]
    for step in (step for stage in stages for step in stage.steps if states[step] == "due"):
        refuse(step.loss(), overwrite)
    for stage in stages:
        stage.prepare()
    with locked(folder):
        ran: dict[str, int] = {}
        for stage in stages:
            if stage.name not in _MEASURING:
                stage.require()
                ran |= _run([stage], folder, overwrite, progress)
        # These run as one, so that a model's weights are loaded once for all that is measured on it.
        measuring = [stage for stage in stages if stage.name in _MEASURING]
        if measuring:
            evaluation.match()
            if examine:
                examine.match()
            ran |= _run(measuring, folder, overwrite, progress)
        if until:
            return StudyResult(folder, plan, ran)
        if not study.awareness:
            examining.report_store(folder / FOLDER).withdraw()  # nothing would keep it current
        if not evaluation.jobs and read_manifest(folder):
            logger.warning("This study has no rollouts, so the report on the earlier ones is withdrawn.")
            report_store(folder).withdraw()
        awareness = examine.report() if examine else None
        if not evaluation.jobs:
            return StudyResult(folder, plan, ran, None, awareness)
        report = study.report
        if made.no_loss:
            report = report.model_copy(update={"notes": (*report.notes, made.no_loss)})
            for rollouts in evaluation.jobs:
                loss_store(rollouts).withdraw()  # nothing would keep them current
        comparison = write_report(
            evaluation.read_arms(),
            study.contrasts,
            folder,
            report,
            awareness,
            packs=study.packs,
            curve=study.own_curve,
            in_study=True,
        )
        return StudyResult(folder, plan, ran, comparison, awareness, tracing.result() if tracing else None)


def _run(stages: list[Stage], folder: Path, overwrite: bool, progress: Progress) -> dict[str, int]:
    """Run the steps that are due in these stages, and count the outputs that each stage made."""
    names, started = {step: stage.name for stage in stages for step in stage.steps}, set[str]()

    @contextmanager
    def around(batch: Sequence[Step]) -> Iterator[None]:
        own = {names[step] for step in batch}
        for name in sorted(own - started, key=STAGES.index):
            logger.info("Running the %s stage.", name)
        started.update(own)
        with ExitStack() as reports:
            if own & {*_MEASURING} - {"trace"}:
                reports.enter_context(report_store(folder).withdrawn_if_replaced(batch))
            if own & {"train", "awareness"}:
                reports.enter_context(examining.report_store(folder / FOLDER).withdrawn_if_replaced(batch))
            yield

    ran = set(run_steps(list(names), progress, overwrite=overwrite, around=around))
    counts = {stage.name: sum(not ran.isdisjoint(steps) for steps in stage.jobs.values()) for stage in stages}
    return {name: count for name, count in counts.items() if count}


def _check_requirements(study: Study, dry_run: bool, until: str | None) -> None:
    """Look for the keys, files and programs that later stages need, before hours of training."""
    check_factors(study.vary)
    for options in study.generations:
        check_codes(options.accept)
    logged = logged_in_all(list(map(open_rollouts, study.stored)))
    check_measures(study.report, study.packs, logged=logged)
    if study.conditions and until in (None, "judge", "calibrate", "awareness", "trace"):
        study.judges.check_packs()
    if not dry_run and until != "sample":
        study.judges.check()
        for engine in (options.engine for options in (*study.generations, study.examined_under)):
            if engine.backend == "vllm" and until in (None, *_MEASURING):
                find_vllm(engine)
            if engine.dtype == NF4 and until in (None, *_MEASURING):
                check_bitsandbytes("dtype: nf4")
        checker = study.awareness.checker if study.awareness else None
        editors = [llm for edit in study.edits for llm in (edit.judge, edit.rewriter)]
        for llm in filter(None, (*editors, checker)):
            llm.api_key()


def _check_prompts(study: Study, prompts: Sequence[Prompt]) -> None:
    """Refuse a breakdown or a measure whose column the prompts lack. The report would, but only later."""
    report = study.report
    rows = [
        (each.id, {"harm": each.harm, "set": each.set} | getattr(each, "columns", {})) for each in prompts
    ]
    label_prompts([name for name in report.by if name != "system"], rows)  # a template may supply that one
    if "accuracy" in (*report.measures, report.headline) and all(
        row.get("answer") is None for _, row in rows
    ):
        raise InputError("accuracy", "needs prompts with a right answer", "Add a column 'answer'.")


@dataclass(frozen=True)
class _Made:
    """A study's models, and what it takes to make them."""

    models: Models
    base: Subject | None = None
    """The base model with its training template."""
    stages: Callable[[Evaluation], list[Stage]] = lambda evaluation: []
    """The stages up to `train`, and the one that measures loss beside the rollouts."""
    no_loss: str | None = None
    """The report's note, if arms are trained and held-out loss is not measured."""


def _to_train(study: Study, folder: Path, overwrite: bool, progress: Progress) -> _Made:
    from toolkit.study.held_out import HoldOut  # these are slow to import
    from toolkit.study.loss_stage import loss_stage
    from toolkit.study.training_stages import Runs, training_stages

    assert study.data is not None  # a study with arms is refused without these
    assert study.train is not None
    data = StudyData(study, study.data, folder, overwrite)
    edited = edited_variants(data)
    held_out = HoldOut(data, edited)
    runs = Runs(study, study.train, data, folder, None if held_out.why_not else held_out.output, progress)

    def check_edits() -> None:
        for each in edited:
            check_strict(each)

    def stages(evaluation: Evaluation) -> list[Stage]:
        direction, audit, train = training_stages(runs, evaluation.prompts)
        loss = loss_stage(runs, held_out, list(evaluation.rollouts.values()))
        audit = replace(audit, require=check_edits)
        return [*data_stages(data, progress), held_out.stage, direction, audit, train, loss]

    base = Subject(model=runs.base.pinned, template=runs.common.run.chat_template)
    return _Made(runs.models, base, stages, held_out.why_not)


def _given(study: Study) -> _Made:
    seeds = {name: sources_of(arm) for name, arm in study.checkpoints.items()}
    return _Made(
        {
            name: {f"seed-{place}" if len(models) > 1 else "": model for place, model in enumerate(models)}
            for name, models in seeds.items()
        }
    )


def _plan(stages: list[Stage], states: Mapping[Step, State]) -> list[Planned]:
    plan, changing = [], set[Path]()
    for stage in stages:
        of_job = {job: {states[step] for step in steps} for job, steps in stage.jobs.items()}
        unfinished = [job for job, own in of_job.items() if own != {"done"}]
        forecast = stage.forecast(unfinished, changing)
        doubtful = sum(job.exists() and "due" not in of_job[job] for job in unfinished)
        replaced = sum(job.exists() for job in unfinished) - doubtful
        due = len(unfinished) - doubtful
        plan.append(
            Planned(stage.name, forecast.work, len(stage.jobs), due, replaced, doubtful, forecast.costs)
        )
        changing.update(unfinished)
    return plan
