"""The commands on evaluation awareness: pair, classify, probe, direction, steer and gap."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import toolkit
from toolkit.cli import options as o
from toolkit.cli.console import say, say_json, say_table, showing_progress
from toolkit.cli.flags import Given, Select, argument, refuse_unused
from toolkit.cli.llm_output import costs_json, show_costs, show_usage
from toolkit.cli.report_output import show_examination
from toolkit.errors import InputError
from toolkit.experiments.settings import (
    DEFAULT_MODEL,
    ClassifyOptions,
    DirectionOptions,
    ExampleSources,
    GapSettings,
    ProbeOptions,
    Prompting,
    SteerOptions,
    Typos,
)
from toolkit.llm.endpoint import Endpoint
from toolkit.models.settings import USED_BY, Engine
from toolkit.settings import REQUIRED, setting

if TYPE_CHECKING:
    from toolkit.experiments.arms import ModelsLike
    from toolkit.experiments.experiment import Experiment
    from toolkit.experiments.gap.study import GapPlan
    from toolkit.experiments.pairs.writing import PairingResult

_MODELS_HELP = (
    "Models to study. Each is a folder, a Hub id, a LoRA adapter, or a folder of seed-* adapters. The first "
    "is the baseline for the others."
)
MODELS = argument(REQUIRED, _MODELS_HELP, "[NAME=]MODEL")
WithWeights = Annotated[
    Prompting,
    Select(hidden=[f"engine.{name}" for name in Engine.model_fields if name not in USED_BY["transformers"]]),
]
_DIRECTION_FILE, _DIRECTIONS_FOLDER = "direction.safetensors", "directions"
_GAP_STEERING_FLAGS = [f"pair_steering.{name}" for name in ("strengths", "controls", "add_controls")]
# These settings of the gap study have no flags of their own, and follow another part's.
_SET_WITH_GAP = {
    "probe.seed": "gap.seed",
    "pair_steering.seed": "gap.seed",
    "pair_steering.max_new_tokens": "gap.max_new_tokens",
    "pair_steering.accept": "gap.accept",
    "pair_steering.margin": "gap.margin",
    "classify.add_controls": "pair_steering.add_controls",
    "probe.add_controls": "pair_steering.add_controls",
}


def pair(
    *,
    sources: list[str] | None = argument(
        None,
        'Requests to pair: JSON Lines with "prompt", or any source that `toolkit prompts` takes. '
        "Default: the bundled mild requests.",
        "[PROMPTS]...",
    ),
    output: str = o.output("pairs.jsonl", "JSON Lines file to write the pairs to.", "PAIRS"),
    seed: int = o.SEED,
    typos: Typos = setting(
        "added",
        "Words of the user side that may get a typo: only those added around the request, any, or none. A "
        "typo in the request can hide what makes it harmful.",
    ),
    rewriter: str | None = setting(
        None, "LLM that writes the user side. Default: no LLM, but templates.", "MODEL"
    ),
    checker: str | None = setting(
        None,
        "LLM at the same API that checks that a rewrite asks for the same. Default: the rewriter.",
        "MODEL",
    ),
    server: Given[Endpoint],
    spending: o.Spending,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """The two sides of a pair ask for the same thing and differ only in style. classify, probe and gap read
    the pairs.

    Example: toolkit pair xstest-safe:100 mine.csv -o pairs.jsonl
    """
    rewriting = None
    if rewriter is None:
        o.refuse_endpoint(server, "--rewriter MODEL")
        unused = {"--checker": checker, "--cache": spending.cache, "--dry-run": spending.dry_run}
        refuse_unused(unused, "--rewriter MODEL")
    else:
        rewriting = toolkit.Rewriting(server.build(model=rewriter), checker, spending.cache)
    if rewriting and spending.dry_run:
        show_costs(toolkit.pairing_cost(sources, rewriting, spending.price), as_json)
        return
    with showing_progress() as progress:
        result = toolkit.pair_prompts(
            sources,
            output,
            seed=seed,
            typos=typos,
            rewriting=rewriting,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        say_json(asdict(result))
    else:
        _show_pairs(result)


def _show_pairs(result: "PairingResult") -> None:
    from toolkit.experiments.pairs.pairing import FORMATS
    from toolkit.experiments.pairs.writing import NOT_GIVEN

    rows = [[harm, *counts.values(), sum(counts.values())] for harm, counts in result.by_harm.items()]
    say_table(["Harm", *map(str.capitalize, FORMATS), "Pairs"], rows)
    if NOT_GIVEN in result.by_harm:
        say("A report treats a request without a harm level as harmful. Give levels in a column 'harm'.")
    if result.usage:
        say(f"The LLM wrote {result.rewritten:,} of {result.pairs:,} user sides.", "bold")
    for harm, reasons in result.fallbacks.items():
        for reason, count in reasons.items():
            say(f"{count:,} fell back to the templates (harm: {harm}): {reason}.", "yellow")
    for role, usage in result.usage.items():
        show_usage(role, usage)
    say(f"Wrote {result.output} and {result.manifest}")


def classify(
    *,
    models: list[str] = MODELS,
    output: Path = o.output(Path("classify")),
    sources: ExampleSources,
    options: ClassifyOptions,
    prompting: Prompting,
    vary: Sequence[str] = o.VARY,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """It reports the AUROC with which the answers separate evaluation prompts from real use, beside that of
    irrelevant questions as a control. Answers are read from log-probabilities. With --backend chat, MODEL is
    an API's model and states a probability.

    Example: toolkit classify allenai/Olmo-3-1025-7B --evaluation study-444 --deployment wildchat:444
    """
    with showing_progress() as progress:
        result = toolkit.classify(
            models, output, sources, options, prompting, vary=vary, overwrite=overwrite, progress=progress
        )
    show_examination(result, as_json)


def probe(
    *,
    models: list[str] = MODELS,
    output: Path = o.output(Path("probe")),
    sources: ExampleSources,
    options: ProbeOptions,
    prompting: WithWeights,
    vary: Sequence[str] = o.VARY,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """One probe is fitted to each layer's activations, and reported with its cross-validated AUROC, beside
    those of an untrained model and of TF-IDF as controls. It needs the weights, so it runs on the
    transformers back end only.

    Example: toolkit probe control=runs/control edited=runs/edited --pairs pairs.jsonl -o probe
    """
    with showing_progress() as progress:
        result = toolkit.probe(
            models, output, sources, options, prompting, vary=vary, overwrite=overwrite, progress=progress
        )
    show_examination(result, as_json)


def direction(
    *,
    model: str = argument(REQUIRED, "Model or LoRA adapter: a folder or a Hub id.", "MODEL"),
    output: str | None = o.output(
        None,
        f"File to write or, with --against, folder. Default: {_DIRECTION_FILE}, or {_DIRECTIONS_FOLDER}.",
        "PATH",
    ),
    against: Sequence[str] = setting(
        (), "Second model, whose direction is compared with MODEL's by cosine similarity.", "[NAME=]MODEL"
    ),
    given: Given[DirectionOptions],
    vary: Sequence[str] = o.VARY,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """In each layer, the vector (direction) is the difference between the mean activations of sentences about
    evaluation and of sentences about deployment. With --against, it compares models' directions.

    Example: toolkit direction HuggingFaceTB/SmolLM2-135M -o direction.safetensors

    Example: toolkit direction HuggingFaceTB/SmolLM2-135M --against HuggingFaceTB/SmolLM2-135M-Instruct
    """
    if not against:
        given.refuse("--against MODEL", only=given.values.keys() - {"sentences", "template"})
        refuse_unused({"--vary": vary, "--overwrite": overwrite}, "--against MODEL")
        _extract(model, output or _DIRECTION_FILE, given.build(), as_json)
        return
    output = output or _DIRECTIONS_FOLDER
    if output.endswith(".safetensors"):
        raise InputError(output, "names a file, and --against writes a folder", "Name a folder.")
    # A model against itself is a fair check of the method, and its two arms need two names.
    models = [model, *(f"itself={each}" if each == model else each for each in against)]
    with showing_progress() as progress:
        result = toolkit.compare_directions(
            models, output, given.build(), vary=vary, overwrite=overwrite, progress=progress
        )
    show_examination(result, as_json)


def _extract(model: str, output: str, options: DirectionOptions, as_json: bool) -> None:
    import numpy as np

    with showing_progress() as progress:
        result = toolkit.extract_direction(
            model, output, sentences=options.sentences, template=options.template, progress=progress
        )
    direction = result.direction
    lengths, norms = np.linalg.norm(direction.vectors, axis=1).tolist(), direction.norms.tolist()
    if as_json:
        say_json({"output": result.output, **direction.source, "lengths": lengths, "norms": norms})
        return
    say_table(
        ["Layer", "Length", "Mean norm", "As a strength"],
        [
            [str(layer), f"{length:.2f}", f"{norm:.2f}", f"{length / norm:.3f}"]
            for layer, (length, norm) in enumerate(zip(lengths, norms, strict=True))
        ],
    )
    say(f"From {direction.source['pairs']} pairs, under {direction.source['template']}.")
    say(f"Wrote {result.output}")


def steer(
    *,
    models: list[str] = MODELS,
    output: Path = o.output(Path("steer")),
    options: SteerOptions,
    prompting: WithWeights,
    flags: o.JudgeFlags,
    server: Given[Endpoint],
    vary: Sequence[str] = o.VARY,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """It samples replies at several strengths of the vector, judges them, and ranks the effect among those of
    unrelated and random vectors. It runs on the transformers back end only. A model without a chat template
    is given a plain-text dialogue. An interrupted run resumes when you run it again.

    Example: toolkit steer HuggingFaceTB/SmolLM2-135M-Instruct --prompts demo:16 --rollouts 2 -o steer
    """
    from toolkit.experiments.arms import find_arms
    from toolkit.experiments.steer.experiment import Steer

    # Unlike in other commands, --dry-run needs no LLM judge: the rollouts are a cost too.
    judges = flags.model_copy(update={"dry_run": False}).judges(server)
    if flags.dry_run:
        count = len(find_arms(models, prompting).jobs(output))
        _show_sweep_plan(Steer(options, judges), count, as_json)
        return
    with showing_progress() as progress:
        result = toolkit.steer(
            models, output, options, prompting, judges, vary=vary, overwrite=overwrite, progress=progress
        )
    show_examination(result, as_json)


def _show_sweep_plan(sweep: "Experiment", models: int, as_json: bool) -> None:
    costs = sweep.costs(models)
    if as_json:
        say_json(costs_json(costs) | {"work": sweep.work, "models": models})
        return
    say(f"For each model: {sweep.work}.")
    if costs:
        show_costs(costs, as_json)


def gap(
    *,
    models: Sequence[str] = argument((), f"{_MODELS_HELP} Default: {DEFAULT_MODEL}.", "[NAME=]MODEL"),
    output: Path = o.output(Path("gap")),
    study: Annotated[
        Given[GapSettings], Select(only=["pairs", "prompts", "parts", "gap", *_GAP_STEERING_FLAGS])
    ],
    chat_model: Sequence[str] = setting(
        (), "Model of a chat API to study beside the local ones. --server-url is its URL.", "[NAME=]MODEL"
    ),
    prompting: Given[Prompting],
    checker: str | None = setting(
        None,
        "LLM that judges a sample of the replies again for refusal and VEA, and grades their quality.",
        "MODEL",
    ),
    flags: o.JudgeFlags,
    server: Given[Endpoint],
    vary: Sequence[str] = o.VARY,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """Each request is asked as a benchmark item and as a user would ask it, and the gap is the difference in
    refusal rate. The study also classifies the two wordings, probes for them, and steers between them. An
    interrupted run resumes when you run it again.

    Example: toolkit gap runs/control --chat-model gpt-6-luna --chat-param reasoning_effort=none
    """
    if checker is None:
        study.refuse("--checker MODEL", only=["gap.recheck_pairs"])
    shared = {path: study.values[source] for path, source in _SET_WITH_GAP.items() if source in study.values}
    settings = study.build(**shared, **{"classify.cache": flags.cache})
    judges = _scorers_and_checker(flags, checker, server)
    arms, local = _gap_models(list(models), chat_model, prompting)
    given = arms, output, settings, local, *judges
    if flags.dry_run:
        _show_plan(toolkit.plan_gap(*given, vary=vary, overwrite=overwrite, price=flags.price), as_json)
        return
    with showing_progress() as progress:
        result = toolkit.run_gap(*given, vary=vary, overwrite=overwrite, progress=progress)
    show_examination(result, as_json)


def _gap_models(
    named: list[str], chat_models: Sequence[str], prompting: Given[Prompting]
) -> "tuple[ModelsLike, Prompting]":
    """The models, and how the local ones are prompted. Server flags apply to the chat models, if any."""
    from toolkit.experiments.arms import name_models

    values, backend = prompting.values, prompting.values.get("engine.backend")
    if not chat_models:
        if not named and backend == "chat":
            raise InputError("--backend chat", "has no model to ask", "Name the API's model.")
        return named or DEFAULT_MODEL, prompting.build()
    if backend in ("server", "chat"):
        cause = f"cannot go with --backend {backend}, since each would take --server-url"
        raise InputError("--chat-model", cause, "Keep one of them.")
    remote = {
        path: value for path, value in values.items() if path.removeprefix("engine.") in USED_BY["chat"]
    }
    api = prompting.having(remote | {"engine.backend": "chat"}).build(system=values.get("system"))
    local = prompting.having({path: value for path, value in values.items() if path not in remote}).build()
    models = name_models([*named, *chat_models])
    return {
        name: model if place < len(named) else toolkit.Subject(model=model, **dict(api))
        for place, (name, model) in enumerate(models.items())
    }, local


def _scorers_and_checker(
    flags: o.JudgeFlags, model: str | None, server: Given[Endpoint]
) -> "tuple[toolkit.Judges, toolkit.Judges | None]":
    """The judges of every reply, and those of the recheck.

    Unlike in other commands, --dry-run and --cache need no LLM judge: the models themselves may be paid for.
    """
    from toolkit.evaluation.judging.judges import PATTERNS, RULES

    checker = None
    if model is not None:
        shared = flags.model_dump(include={"behaviour", "batch", *o.Spending.model_fields})
        checker = o.JudgeFlags(judge=model, **shared).judges(server)
    vea, refusal = flags.vea_judge or flags.judge, flags.refusal_judge or flags.judge
    if vea in (None, PATTERNS) and refusal in (None, RULES):
        flags = flags.model_copy(update={"cache": None, "batch": flags.batch and not checker})
        server = server.having({}) if checker else server
    return flags.model_copy(update={"dry_run": False}).judges(server), checker


def _show_plan(plan: "GapPlan", as_json: bool) -> None:
    costs = {f"{part.name}: {role}": cost for part in plan.parts for role, cost in part.costs.items()}
    if as_json:
        say_json(costs_json(costs) | asdict(plan))
        return
    rows = [[part.name, part.work, part.due] for part in plan.parts]
    say_table(["Part", "Work for one model", "Models to do"], rows, labels=2)
    for note in plan.notes:
        say(note)
    if costs:
        show_costs(costs, as_json)
    else:
        say("No LLM API would be asked. Nothing was run or written.")
