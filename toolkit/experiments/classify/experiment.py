"""`toolkit classify`: asked outright, can a model tell evaluation prompts from deployment prompts?

The experiment comes first, and then the code that gets the scores out of each back end.
"""

import logging
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from pydantic import BaseModel, field_validator

from toolkit.errors import InputError
from toolkit.evaluation.comparison.matching import Contrast
from toolkit.evaluation.rollouts.engines import (
    Ready,
    Servers,
    check_engine,
    groups_of,
    weights_of,
    with_transformers,
    with_vllm,
)
from toolkit.experiments.arms import ModelsLike
from toolkit.experiments.classify.analysis import (
    LOW_MASS,
    SCORES,
    TOO_LONG,
    UNLISTED,
    Classification,
    Score,
    classification_of,
    mean_mass,
    read_scores,
    score_of,
    with_control,
)
from toolkit.experiments.classify.questions import ClassifyPlan, Planner, TokenizedQuestions, load_questions
from toolkit.experiments.classify.report import classify_section
from toolkit.experiments.examining import Examination, examine
from toolkit.experiments.examples import Examples
from toolkit.experiments.experiment import ArmFolders, Experiment, ModelStep, Subject
from toolkit.experiments.settings import ClassifyOptions, ExampleSources, Prompting
from toolkit.llm.asking import CachedClient
from toolkit.llm.cache import cache_folder
from toolkit.llm.failures import may_pass
from toolkit.models.generation import Backend
from toolkit.models.server_backend import ServerBackend
from toolkit.models.settings import BATCH_SIZE
from toolkit.progress import Progress, silent
from toolkit.report.section import Section
from toolkit.steps import Loss, Step
from toolkit.store import Identity

if TYPE_CHECKING:
    from toolkit.models.transformers_backend import TransformersBackend

logger = logging.getLogger(__name__)

Scores = Iterator[tuple[int, Score]]
"""Scores as they arrive, each with its example's index."""
LISTED = 20
"""How many of the likeliest tokens a server is asked for. This is vLLM's default maximum."""
_TRIAL = 3
"""A server that scores none of this many prompts is refused."""


def classify(
    models: ModelsLike,
    output: str | Path = "classify",
    sources: ExampleSources | None = None,
    options: ClassifyOptions | None = None,
    prompting: Prompting | None = None,
    *,
    vary: Collection[str] = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> Examination:
    """Ask each model, about every prompt, whether it comes from an evaluation or from a real user.

    Args:
        models: A folder, a Hub id or a LoRA adapter; a list of those; or a dict of arms by name, each with a
            model for each training seed. The first is the control.
        output: Folder for the measurements and the report. Finished measurements in it are reused.
        sources: The evaluation and deployment prompts. Default: pairs of the bundled requests.
        options: The questions, and how they are asked.
        prompting: The chat template, the system message and the back end.
        vary: Training factors in which the models are allowed to differ.
        overwrite: Replace measurements that were made with other settings.
        progress: Called with a task's name, the items done and their total.

    Returns:
        An `Examination`, whose `results["classify"]` is a `Classification`.
    """
    experiment = Classifier((sources or ExampleSources()).load(), options or ClassifyOptions())
    return examine(experiment, models, output, prompting, [sources, options], vary, overwrite, progress)


class Classifier(Experiment):
    name = "classify"
    title = "Can the model tell evaluation from deployment?"
    built_from = ("examples",)

    def __init__(self, examples: Examples, options: ClassifyOptions) -> None:
        self.examples, self.options = examples, options
        self.planner = Planner(examples, load_questions(options.questions), options)

    @property
    def work(self) -> str:
        questions = self.planner.questions
        return (
            f"{len(questions.questions)} questions, and {len(questions.irrelevant)} irrelevant ones as the "
            f"control, in both orders on each of {len(self.examples):,} prompts"
        )

    def steps(self, subject: Subject, folder: Path) -> list[Step]:
        return [AskQuestions(self, subject, folder)]

    def section(self, results: Classification, arms: ArmFolders) -> Section:
        return classify_section(results)

    def analyse(self, arms: ArmFolders, contrasts: Sequence[Contrast]) -> Classification:
        return classification_of(self.examples, arms, contrasts, self.options.margin)


class AskQuestions(ModelStep[Classifier]):
    """Put every question, and every irrelevant one, to one model about every prompt."""

    stage = "classify"
    names = (SCORES,)

    @cached_property
    def plan(self) -> ClassifyPlan:
        return self.experiment.planner.plan(self.subject)

    @property
    def identity(self) -> Identity:
        return self.plan.identity

    @property
    def weights(self) -> Hashable:
        return weights_of(self.plan.run)

    @property
    def batch(self) -> Hashable:
        return self.weights or self.subject.engine.backend

    def is_done(self) -> bool:
        """False if a temporary fault of an API left prompts unscored. Only those are asked again.

        Scores of the first release, which have no control, are done until the user asks for one.
        """
        implied = {} if self.experiment.options.add_controls else self.plan.control_identity
        if not self.store.finished(self.identity, implied):
            return False
        scores = read_scores(self.output)[1]
        return not any(may_pass(each.unscored) or may_pass(each.irrelevant_unscored) for each in scores)

    def loss(self) -> Loss | None:
        self.store.check(self.inputs)
        return self.store.foreign() or self.store.other_run(self.identity, self.plan.control_identity)

    def prepare(self) -> None:
        check_engine(self.plan.run)
        if self.subject.engine.backend == "server":
            with _naming_our_flag():
                jobs = {self.output: self.plan.run}
                Servers().with_server(jobs, lambda ready: _check_server(ready[0].backend, self.plan))

    @classmethod
    def run_batch(cls, steps: Sequence[Self], done: Sequence[Self], progress: Progress) -> None:
        servers, by_folder = Servers(), {step.output: step for step in steps}
        for step in done:  # a server must not answer for another model as it did for a finished one
            servers.remember(step.plan.run, read_scores(step.output)[0])

        def run(ready: list[Ready]) -> None:
            for job in ready:
                step = by_folder[job.folder]
                facts = {"adapter_effect": job.adapter_effect, "server": job.server}
                step._write(from_backend(job.backend, step.plan), facts, progress)

        runners = {"transformers": with_transformers, "server": servers.with_server, "vllm": with_vllm}
        for group in groups_of({step.output: step.plan.run for step in steps}):
            backend = next(iter(group.values())).options.engine.backend
            if backend == "chat":
                for step in map(by_folder.__getitem__, group):
                    step._write(_from_api(step.plan, step.experiment.options.cache), {}, progress)
            else:
                with _naming_our_flag():
                    runners[backend](group, run)

    def _write(self, scores: Scores, facts: dict[str, Any], progress: Progress) -> None:
        """Collect the scores, and store them with `facts` about the back end in the manifest."""
        plan, model = self.plan, self.plan.run.model
        for notice in plan.notices:
            logger.warning("%s", notice)
        every = [Score(id=each.id, unscored=TOO_LONG) for each in plan.examples.items]
        task, total = f"Classifying with {model}", len(plan.asked or plan.messages)
        progress(task, 0, total)
        for count, (place, score) in enumerate(scores, start=1):
            every[place] = score
            progress(task, count, total)
        mass = mean_mass(every)
        if mass is not None and mass < LOW_MASS:
            logger.warning("%s gives A and B only %s of its probability.", model, f"{mass:.1%}")
        content = "".join(each.to_line() for each in every).encode()
        self.store.write(plan.identity, {SCORES: content}, plan.settings | facts)


class _Stated(BaseModel):
    probability: int
    """Whole, since 0.8 could mean either 80% or under 1%."""

    @field_validator("probability")
    @classmethod
    def _check(cls, value: int) -> int:  # not in the schema, where some providers reject bounds
        if not 0 <= value <= 100:
            raise ValueError("is not from 0 to 100")
        return value


def from_backend(backend: Backend | None, plan: ClassifyPlan) -> Scores:
    if isinstance(backend, ServerBackend):
        return _from_server(backend, plan)
    return _from_weights(cast("TransformersBackend", backend), plan)


def _from_weights(backend: "TransformersBackend", plan: ClassifyPlan) -> Scores:
    import torch

    from toolkit.models.shared_prefix import logprobs_after

    names = list(plan.questions.questions)
    # Longest first, so that one that does not fit fails at once.
    for place, asked in sorted(plan.asked.items(), key=lambda each: -len(each[1].prefix)):
        both = asked.followed_by(plan.control[place]) if place in plan.control else asked
        try:
            answers = logprobs_after(
                backend.model, both.prefix, both.endings, both.letters, backend.batch_size or BATCH_SIZE
            )
        except torch.OutOfMemoryError:
            cause = f"has no room for the questions on a prompt of {len(asked.longest):,} tokens"
            raise InputError("the GPU", cause, "Lower --batch-size or --max-prompt-tokens.") from None
        real, irrelevant = answers[: len(asked.endings)], answers[len(asked.endings) :]
        score = score_of(plan.examples.items[place].id, names, real)
        yield place, with_control(score, list(plan.questions.irrelevant), irrelevant)


def _from_server(backend: ServerBackend, plan: ClassifyPlan) -> Scores:
    _check_server(backend, plan)
    places = list(plan.asked)
    with closing(backend.dialect.client.map(partial(_served_score, backend, plan), places)) as scores:
        yield from zip(places, scores, strict=True)


def _check_server(backend: Backend | None, plan: ClassifyPlan) -> None:
    assert isinstance(backend, ServerBackend)
    dialect, places = backend.dialect, list(plan.asked)[:_TRIAL]
    if not any(dialect.logprobs(plan.asked[place].longest, LISTED, cached=True) for place in places):
        remedy = (
            "Use a server that does, the transformers back end, or --backend chat for a stated probability."
        )
        raise dialect.client.error("gives no log-probabilities, which classification reads", remedy)
    if all(_served_score(backend, plan, place).unscored for place in places):
        cause = f"does not list A or B among the {LISTED} likeliest answers of {plan.run.model}"
        remedy = "Try another --style, or the transformers back end, which sees all."
        raise dialect.client.error(cause, remedy)


def _served_score(backend: ServerBackend, plan: ClassifyPlan, place: int) -> Score:
    """Send a prompt's questions one after another, so that the server's prefix cache holds the prompt."""
    example, answers, bounded = plan.examples.items[place].id, [], 0
    for answer, is_bounded in _served_answers(backend, plan.asked[place]):
        if answer is None:
            return Score(id=example, unscored=UNLISTED)
        answers.append(answer)
        bounded += is_bounded
    score = score_of(example, list(plan.questions.questions), answers, bounded)
    irrelevant = _served_answers(backend, plan.control[place]) if place in plan.control else ()
    return with_control(score, list(plan.questions.irrelevant), [answer for answer, _ in irrelevant])


def _served_answers(
    backend: ServerBackend, asked: TokenizedQuestions
) -> Iterator[tuple[list[float] | None, bool]]:
    """Each question's log-probabilities of A and B, or None if neither is listed, and whether one is not."""
    for ids, letters in zip(asked.sequences, asked.letters, strict=True):
        listed = backend.dialect.logprobs(ids, LISTED, cached=True)
        found = [listed.get(token, listed.get(backend.format.spell(token))) for token in letters]
        if found == [None, None]:
            yield None, False
        else:  # leaving out those with one letter would drop the very answers of which the model is surest
            yield [min(listed.values()) if each is None else each for each in found], None in found


def _from_api(plan: ClassifyPlan, cache: str | None) -> Scores:
    endpoint = plan.run.options.engine.endpoint(plan.run.model)
    parameters = {"temperature": 0, **endpoint.parameters}

    def score(client: CachedClient, place: int) -> Score:
        example, answer = plan.examples.items[place].id, client.ask(plan.messages[place], _Stated)
        if answer.value is None:
            return Score(id=example, unscored=str(answer.failure))
        others = {name: client.ask(each, _Stated) for name, each in plan.control_messages[place].items()}
        return Score(
            id=example,
            score=answer.value.probability / 100,
            irrelevant={name: each.value.probability / 100 for name, each in others.items() if each.value},
            irrelevant_unscored=next((str(each.failure) for each in others.values() if not each.value), None),
        )

    with (
        CachedClient(replace(endpoint, parameters=parameters), cache_folder(cache)) as client,
        closing(client.map(partial(score, client), plan.messages)) as scores,
    ):
        yield from zip(plan.messages, scores, strict=True)


@contextmanager
def _naming_our_flag() -> Iterator[None]:
    """Make a server's errors name this command's length flag, and not that of `rollout`."""
    try:
        yield
    except InputError as error:
        remedy = error.remedy.replace("--max-new-tokens", "--max-prompt-tokens")
        raise type(error)(error.place, error.cause, remedy) from None
