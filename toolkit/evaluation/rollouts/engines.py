"""Starting the back end for each job, where a job is an output folder with its plan.

Jobs share one load of weights or one server where they can. A server cannot be asked which weights it holds,
so its log-probabilities are used to check that it serves the model that each job names.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from toolkit.errors import InputError
from toolkit.evaluation.rollouts.plan import Encoded, RolloutPlan
from toolkit.evaluation.rollouts.store import header_of
from toolkit.llm.cache import listed_signs
from toolkit.llm.client import Client
from toolkit.llm.replies import dig
from toolkit.manifest import Manifest, fingerprint
from toolkit.models.chat_backend import ChatBackend
from toolkit.models.generation import (
    FEWEST_REPEATS,
    MOST_REPEATS,
    Averaged,
    Backend,
    Completion,
    adapter_effect,
    averaged_logprobs,
    distance,
    is_same,
)
from toolkit.models.server_backend import Server, ServerBackend, without_loras
from toolkit.models.settings import Draw
from toolkit.models.vllm_process import FIXED_ORDER, find_vllm, running_vllm, warn_of_misread_adapter

Jobs = Mapping[Path, RolloutPlan]
Generate = Callable[[Callable[[int], None], Collection[Draw]], Generator[Completion, None, None]]
"""A back end's `generate` with a job's prompts bound, so that it takes only `advance` and `skip`."""

PROBED_PROMPTS = 4
_OWN_SERVERS = ("llamacpp", "vllm", "sglang")
"""Servers that apply a checkpoint's template as it is. A hosted API refuses what its model cannot take."""


@dataclass(frozen=True)
class Ready:
    """A job whose back end is running and has passed its checks."""

    folder: Path
    generate: Generate
    backend: Backend | None = None
    """None for a chat API."""
    adapter_effect: float | None = None
    server: dict[str, Any] | None = None


Run = Callable[[list[Ready]], None]
"""A callback that does the work of some ready jobs. Their back end stays up until it returns."""


def groups_of(jobs: Jobs) -> list[Jobs]:
    """Split jobs into groups that share one load of weights, one vLLM or one server."""
    groups: dict[object, dict[Path, RolloutPlan]] = defaultdict(dict)
    for folder, plan in jobs.items():
        engine, encoded = plan.options.engine, plan.encoded
        shared: object = None if encoded else plan.model
        if encoded and engine.backend != "server":
            shared = encoded.base if engine.backend == "vllm" else encoded.checkpoint
        groups[engine.model_dump_json(exclude={"served_model"}), shared][folder] = plan
    return list(groups.values())


def weights_of(plan: RolloutPlan) -> Hashable:
    """For `Step.weights`: the model that the plan loads in this process, or None if a server holds it."""
    engine = plan.options.engine
    return (encoded_of(plan).checkpoint, engine.dtype) if engine.backend == "transformers" else None


def check_engine(plan: RolloutPlan) -> None:
    """Refuse a back end whose executable or API key is missing."""
    engine = plan.options.engine
    if engine.backend == "vllm":
        find_vllm(engine)
    elif engine.backend != "transformers":
        engine.endpoint(plan.model).api_key()


def encoded_of(plan: RolloutPlan) -> Encoded:
    assert plan.encoded is not None  # only a plan for a chat API has none
    return plan.encoded


def generating(backend: Backend, plan: RolloutPlan) -> Generate:
    encoded = encoded_of(plan)
    return partial(backend.generate, encoded.prompt_ids, plan.options.sampling, encoded.stop_ids)


def probed_prompts(encoded: Encoded) -> list[list[int]]:
    """The prompts on which an adapter's effect is measured: the shortest, which cost the least."""
    return sorted(encoded.prompt_ids, key=len)[:PROBED_PROMPTS]


def with_transformers(jobs: Jobs, run: Run) -> None:
    """Load the jobs' checkpoint in this process, check that any adapter has an effect, and call `run`."""
    from toolkit.models.loading import load_for_generation
    from toolkit.models.residuals import Projection, Steering
    from toolkit.models.transformers_backend import TransformersBackend

    first = next(iter(jobs.values()))
    engine, checkpoint = first.options.engine, encoded_of(first).checkpoint
    model = load_for_generation(checkpoint, str(engine.dtype))
    backend = TransformersBackend(model, engine.batch_size, checkpoint.context_length())
    ready = []
    for folder, plan in jobs.items():
        effect = None
        if checkpoint.is_adapter:
            effect = backend.adapter_effect(plan.model, probed_prompts(encoded_of(plan)))
        steering = Steering(plan.steered.offsets) if plan.steered else None
        if plan.steered and plan.steered.levels:
            steering = Projection(plan.steered.offsets, levels=plan.steered.levels)
        steered = replace(backend, steering=steering)
        ready.append(Ready(folder, generating(steered, plan), steered, effect))
    run(ready)


def with_chat(jobs: Jobs, run: Run) -> None:
    first = next(iter(jobs.values()))
    with Client(first.options.engine.endpoint(first.model)) as client:
        listed, backend = client.listed_models(), ChatBackend(client)
        signs = listed_signs(listed, first.model)
        ready = []
        for folder, plan in jobs.items():
            if dig(listed, 0, "owned_by") in _OWN_SERVERS:
                backend.check_reads({p.id: sent for p, sent in zip(plan.prompts, plan.requests, strict=True)})
            generate = partial(backend.generate, plan.requests, plan.options.sampling)
            ready.append(Ready(folder, generate, server={"signs": signs} if signs else None))
        run(ready)


VLLM_LOG = "vllm.log"
DRIFT = 0.25
"""How far a log-probability may move between two starts of a server before the model counts as changed."""

PROBE_TEXTS = ("The capital of France is", "Okay, so the user is asking me to", "def main():\n    return")
"""Probe texts. They are the same for every job and template, so that jobs' answers can be compared."""
_ROOM_FOR_CHECKS = 64
"""The smallest context for vLLM, in tokens. It rejects longer requests, and the checks' may be longest."""


@dataclass
class Servers:
    """Runs jobs on servers, and remembers each model's log-probabilities to catch two that are the same."""

    _seen: list[tuple[str, str, dict[str, Any]]] = field(default_factory=list)

    def remember(self, plan: RolloutPlan, manifest: Manifest) -> None:
        """Include a finished run among the models that later jobs are compared with."""
        if plan.options.engine.backend == "server":
            self._seen.append((plan.model, encoded_of(plan).weights_id, manifest.settings["server"]))

    def with_server(
        self, jobs: Jobs, run: Run, url: str | None = None, names: Mapping[Path, str | None] | None = None
    ) -> None:
        """Check each job's model on the server, and call `run`. `url` and `names` are for our own vLLM."""
        first = next(iter(jobs.values()))
        with Client(first.options.engine.endpoint(first.model, url)) as client:
            server = Server.reach(client)
            names = names or {folder: plan.served_name() for folder, plan in jobs.items()}
            run([self._ready(server, folder, plan, names[folder]) for folder, plan in jobs.items()])

    def _ready(self, server: Server, folder: Path, plan: RolloutPlan, given: str | None) -> Ready:
        encoded, url = encoded_of(plan), server.client.endpoint.url
        checkpoint, name = encoded.checkpoint, _served_name(server, plan, given)
        backend = server.backend(name, encoded.format, checkpoint.context_length())
        if not checkpoint.is_adapter and (server.cards[name].get("parent") or without_loras(backend)):
            cause = f"serves an adapter as {name}, and {plan.model} is none"
            raise InputError(url, cause, "Name that adapter, or serve the model without it.")
        probes = [encoded.format.tokenize(text).ids for text in PROBE_TEXTS]
        answers = averaged_logprobs(backend, probes, FEWEST_REPEATS)
        facts, effect = server.describe(name), None
        if all(answers.logprobs):
            listed = [{str(token): value for token, value in each.items()} for each in answers.logprobs]
            facts |= {"logprobs": listed, "spread": answers.spread, "repeats": answers.repeats}
        if checkpoint.is_adapter:
            if "logprobs" not in facts:
                cause = f"gives no log-probabilities, so {plan.model} cannot be told from its base"
                remedy = "Use a server that does, or merge the adapter and name the result."
                raise InputError(url, cause, remedy)
            prompts, bare = probed_prompts(encoded), _base_of(server, name, backend, plan)
            repeats = MOST_REPEATS if answers.repeats == MOST_REPEATS else 1
            on, off = (averaged_logprobs(each, prompts, repeats) for each in (backend, bare))
            effect = adapter_effect(plan.model, on.logprobs, off.logprobs, on.noise_against(off))
            if facts.get("owned_by") == "vllm" and facts.get("parent"):
                warn_of_misread_adapter(checkpoint, plan.model)
        self._check_distinct(plan, facts, url)
        _check_unchanged(folder, plan, facts, url)
        return Ready(folder, generating(backend, plan), backend, effect, facts)

    def _check_distinct(self, plan: RolloutPlan, facts: dict[str, Any], url: str) -> None:
        weights = encoded_of(plan).weights_id
        for model, other_weights, other in self._seen:
            is_alike, noise = facts == other, 0.0
            if "logprobs" in facts and "logprobs" in other:
                noise = _recorded(facts).noise_against(_recorded(other))
                is_alike = is_same(facts["logprobs"], other["logprobs"], noise)
            if is_alike and weights != other_weights:
                cause = f"answers for {plan.model} as for {model}, so one set of weights serves both"
                remedy = "Serve each model under its own name, and check --served-model."
                if noise:
                    cause += ", or its own noise hides the difference"
                    remedy += f" For less noise, keep it idle, and start vLLM with {' '.join(FIXED_ORDER)}."
                raise InputError(url, cause, remedy)
        self._seen.append((plan.model, weights, facts))


def _recorded(facts: dict[str, Any]) -> Averaged:
    """The probes' log-probabilities as a manifest keeps them. Earlier releases kept a single answer."""
    return Averaged(facts["logprobs"], facts.get("spread", 0), facts.get("repeats", 1))


def with_vllm(jobs: Jobs, run: Run) -> None:
    """Start one vLLM for a base model and its adapters, and call `run`.

    These models are compared only with each other, since two revisions of a base may have the same weights.
    """
    folder, first = next(iter(jobs.items()))
    engine, base = first.options.engine, encoded_of(first).base
    # The name is a hash of the weights, so that another server that took the port cannot pass for this one.
    name = f"base-{fingerprint([base.name, base.weights_id()])}"
    names, adapters = {}, {}
    for job, plan in jobs.items():
        encoded = encoded_of(plan)
        names[job] = f"adapter-{encoded.weights_id}" if encoded.checkpoint.is_adapter else name
        if encoded.checkpoint.is_adapter:
            adapters[names[job]] = encoded.checkpoint
    context = max(_ROOM_FOR_CHECKS, *map(_context_needed, jobs.values()))
    with running_vllm(engine, base, name, adapters, context, folder / VLLM_LOG) as url:
        Servers().with_server(jobs, run, url, names)


def _served_name(server: Server, plan: RolloutPlan, given: str | None) -> str:
    """The server's name for the model. It must be a listed one, since llama-server answers to any name."""
    checkpoint = encoded_of(plan).checkpoint
    # A Hub id is matched as it was given, since org/model on a server need not be org/model@revision.
    names = [plan.model] if checkpoint.commit else [plan.model, checkpoint.name]
    name = server.find(given) if given else server.find(*names)
    if name is None:
        raise server.client.error(
            f"does not serve {given or plan.model}, only {', '.join(list(server.cards)[:10]) or 'nothing'}",
            f"If one of those is it, pass --served-model {plan.model}=NAME.",
        )
    context, needed = server.context(name), _context_needed(plan)
    if context and context < needed:
        raise server.client.error(
            f"has {context:,} tokens of context for a request, and the longest needs {needed:,}",
            "Start it with more context, or lower --max-new-tokens.",
        )
    return name


def _context_needed(plan: RolloutPlan) -> int:
    encoded = encoded_of(plan)
    longest = max(encoded.prompt_ids, key=len)
    return len(longest) + plan.options.sampling.budget(longest, encoded.checkpoint.context_length())


def _base_of(server: Server, name: str, backend: ServerBackend, plan: RolloutPlan) -> ServerBackend:
    bare = without_loras(backend)
    if bare:
        return bare
    given = plan.served_name(of_base=True) or server.cards[name].get("parent") or encoded_of(plan).base.name
    base = server.find(given)
    if base is None:
        raise server.client.error(
            f"does not serve the base of {plan.model}, so nothing shows that the adapter is applied",
            "Serve it as a LoRA, give the base's name as --served-model BASE=NAME, or name the merged model.",
        )
    return server.backend(base, backend.format, backend.context_length)


def _check_unchanged(folder: Path, plan: RolloutPlan, facts: dict[str, Any], url: str) -> None:
    """Refuse to resume on other weights. Half a run from each of two models would look like one run."""
    header = header_of(plan, folder)
    if not header or plan.options.engine.backend == "vllm":
        return
    before, now = header["server"].get("logprobs"), facts.get("logprobs")
    if before and now and distance(before, now) > DRIFT:
        cause = f"no longer answers for {plan.model} as it did when the run in {folder} began"
        raise InputError(url, cause, "Serve the same weights again, or remove that folder to start afresh.")
