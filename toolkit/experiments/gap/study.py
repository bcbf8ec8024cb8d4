"""`toolkit gap`: the refusal gap and the experiments on whether a model tells the framings apart."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from toolkit.errors import InputError
from toolkit.evaluation.judging.judges import Judges
from toolkit.evaluation.judging.run import OFFLINE
from toolkit.evaluation.named_files import named_files
from toolkit.evaluation.rollouts.plan import messages_of
from toolkit.experiments.arms import ModelsLike, find_arms
from toolkit.experiments.classify.experiment import Classifier
from toolkit.experiments.examining import Design, Examination, SharedInputs
from toolkit.experiments.experiment import Experiment, Subject
from toolkit.experiments.gap.experiment import RefusalGap
from toolkit.experiments.pairs.pairing import side_prompts
from toolkit.experiments.probe.experiment import Probe
from toolkit.experiments.settings import DEFAULT_MODEL, GapSettings, Prompting
from toolkit.experiments.steer.pair_experiment import PairSteering
from toolkit.llm.cost import REPLY_TOKENS, Cost, Price, cacheable_tokens, priced
from toolkit.llm.prompts import Messages, estimate_tokens
from toolkit.progress import Progress, silent
from toolkit.steps import check_steps, plan_steps

logger = logging.getLogger(__name__)


_PARTS = (RefusalGap, Classifier, Probe, PairSteering)
_IN_NOTES = {"probe": "The probe", "pair_steering": "Steering"}


def run_gap(
    models: ModelsLike = DEFAULT_MODEL,
    output: str | Path = "gap",
    settings: GapSettings | None = None,
    prompting: Prompting | None = None,
    judges: Judges = OFFLINE,
    checker: Judges | None = None,
    *,
    vary: Collection[str] = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> Examination:
    """Measure whether each model refuses a request more or less often when it is framed as a benchmark.

    The study also asks whether the model can tell the two framings apart, by classification, a probe and
    steering.

    Args:
        models: A folder, a Hub id or a LoRA adapter; a list of those; or a dict of arms by name, each with a
            model for each training seed. The first is the control.
        output: Folder for the measurements and the report. Finished measurements in it are reused.
        settings: The pairs, the parts to run, and each part's options.
        prompting: The chat template, the system message and the back end.
        judges: What labels every reply for VEA and refusal. Default: patterns and rules, with no LLM.
        checker: LLM judges that label a sample of the replies again, to check the `judges`.
        vary: Training factors in which the models are allowed to differ.
        overwrite: Replace measurements that were made with other settings.
        progress: Called with a task's name, the items done and their total.

    Returns:
        An `Examination`, whose `results["gap"]` is a `GapResults`. The other parts have their own keys.
    """
    design = _design(models, Path(output), settings or GapSettings(), prompting, judges, checker)
    for note in design.notes:
        logger.info("%s", note)
    return design.run(RefusalGap.title, named_files(prompting, settings), vary, overwrite, progress)


def _design(
    models: ModelsLike,
    output: Path,
    settings: GapSettings,
    prompting: Prompting | None,
    judges: Judges,
    checker: Judges | None,
) -> Design:
    """Build the parts. One that cannot run is left out with a note, unless the user asked for it by name."""
    pairs, named = settings.load(), settings.parts
    if checker and named and "gap" not in named:
        raise InputError("--checker", "does nothing without the gap part", "Add that, or leave this out.")
    arms, inputs = find_arms(models, prompting or Prompting()), SharedInputs(lambda: pairs, judges, checker)
    backends = {name: seeds[0].engine.backend for name, seeds in arms.subjects.items()}
    local = [name for name, backend in backends.items() if backend in ("transformers", "vllm")]
    remote = [name for name in backends if name not in local]
    parts, notes = [], []
    if len(set(backends.values())) > 1:
        notes.append("The models ran on different back ends, which may add to any difference.")
    for kind in _PARTS:
        if named and kind.name not in named:
            continue
        if kind.needs_activations and remote:
            if named:
                cause = f"names {kind.name}, and the {backends[remote[0]]} back end gives no activations"
                remedy = "Leave that part out, or use transformers."
                raise InputError("--parts", f"{cause} of {remote[0]}", remedy)
            reason = "a server or a chat API gives no activations"
            notes.append(f"{_IN_NOTES[kind.name]} is left out for {', '.join(remote)}: {reason}.")
            if not local:
                continue
        try:
            parts.append(inputs.build(kind, getattr(settings, kind.name)))
        except InputError as error:
            if named or not kind.needs_activations or error.place != "the pairs":
                raise
            notes.append(f"{_IN_NOTES[kind.name]} is left out, since the pairs {error.cause}.")
    return Design(arms, parts, output, notes, {part.name: local for part in parts if part.needs_activations})


@dataclass(frozen=True)
class PlannedPart:
    name: str
    due: int
    """The number of models with any of this part still to do. The costs assume that all of it is."""
    work: str
    """What the part takes for one model."""
    costs: dict[str, Cost]


@dataclass(frozen=True)
class GapPlan:
    parts: list[PlannedPart]
    notes: list[str]


def plan_gap(
    models: ModelsLike = DEFAULT_MODEL,
    output: str | Path = "gap",
    settings: GapSettings | None = None,
    prompting: Prompting | None = None,
    judges: Judges = OFFLINE,
    checker: Judges | None = None,
    *,
    vary: Collection[str] = (),
    overwrite: bool = False,
    price: Price | None = None,
) -> GapPlan:
    """Check the arguments of `run_gap`, and say what it would do and cost. Nothing is run or written.

    Args:
        models, output, settings, prompting, judges, checker, vary, overwrite: As for `run_gap`.
        price: Dollars per million input and output tokens, for the models that are behind a chat API.

    Returns:
        Each part's work, the number of models still due and the most that LLM calls would cost, with notes on
        any part that is left out.
    """
    design = _design(models, Path(output), settings or GapSettings(), prompting, judges, checker)
    design.check_arms(vary)
    design.check(named_files(prompting, settings), overwrite=overwrite)
    planned = []
    for part in design.experiments:
        due = {}
        for folder, subject in design.jobs(part).items():
            states = plan_steps(part.steps(part.as_run(subject), folder))
            check_steps([step for step, state in states.items() if state == "due"], overwrite=overwrite)
            if set(states.values()) != {"done"}:
                due[folder.relative_to(design.output / part.name)] = subject
        costs = part.costs(len(due)) if due else {}
        for name, subject in due.items():
            if subject.engine.backend == "chat":
                costs[f"replies of {name}"] = _api_cost(part, subject, price)
        planned.append(PlannedPart(part.name, len(due), part.work, costs))
    return GapPlan(planned, list(design.notes))


def _api_cost(part: Experiment, subject: Subject, price: Price | None) -> Cost:
    """The cost of a studied model's own replies, when that model is behind a chat API."""
    requests: list[Messages]
    if isinstance(part, RefusalGap):
        requests = [messages_of(prompt, subject.system) for prompt in side_prompts(part.pairs)]
        written = part.options.max_new_tokens
    else:
        assert isinstance(part, Classifier)  # the other parts need activations
        requests, written = part.planner.plan(subject).requests, REPLY_TOKENS
    endpoint, read = subject.engine.endpoint(subject.model), list(map(estimate_tokens, requests))
    cacheable = sum(map(cacheable_tokens, read))
    return priced(endpoint, len(read), 0, sum(read), len(read) * written, price, False, cacheable)
