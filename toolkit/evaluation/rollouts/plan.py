"""Planning a rollout run: all that can be worked out and checked before weights or a server are needed.

A plan holds the prompts as token ids, any steering vectors, and the identity by which a stored run is
recognised as the same run.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from toolkit import bundled
from toolkit.audit.codes import check_codes
from toolkit.checkpoints import ADAPTER_WEIGHTS, Checkpoint, adapter_config_id, find_model
from toolkit.data.markup import MARKER, markup
from toolkit.data.rows import without_surrogates
from toolkit.errors import InputError, counted
from toolkit.evaluation.comparison.matching import Origin, prompts_factor
from toolkit.evaluation.prompts.loading import load_prompts
from toolkit.evaluation.prompts.record import Prompt
from toolkit.evaluation.rollouts.columns import Columns
from toolkit.evaluation.settings import RolloutOptions, SteeringOptions
from toolkit.manifest import UNKNOWN, Factors, Manifest, file_sha256, fingerprint
from toolkit.models.chat_requests import Request, chat_request
from toolkit.models.directions import load_direction, parse_layers
from toolkit.models.four_bit import is_qlora
from toolkit.models.settings import CPU_MAX_NEW_TOKENS, Engine
from toolkit.models.vllm_process import check_adapter, check_temperature
from toolkit.templates.chat_format import ChatFormat
from toolkit.templates.conventions import Conventions
from toolkit.templates.conversation import SYSTEM_ROLES, Conversation
from toolkit.templates.encoder import Encoder, prefill_in
from toolkit.templates.jinja import NOW, Message, Span, Template
from toolkit.templates.loading import load_chat_format


@dataclass(frozen=True)
class Encoded:
    """A checkpoint with its prompts as token ids, and the ids on which generation stops."""

    checkpoint: Checkpoint
    base: Checkpoint
    training: Manifest | None
    format: ChatFormat
    """The tokenizer and chat template, with the user's prefill made a part of the template."""
    template: str
    """The template's name, without the prefill."""
    prompt_ids: list[list[int]]
    prefills: list[str]
    stop_ids: list[int]
    conversations: dict[str, Conversation] = field(default_factory=dict)
    """What each prompt's ids were made from, by its id, for the audit."""

    @property
    def overlong(self) -> list[str]:
        """The ids of the prompts that fill the model's context, and so leave no room for a reply."""
        limit = self.checkpoint.context_length() or math.inf
        return [
            name for name, ids in zip(self.conversations, self.prompt_ids, strict=True) if len(ids) >= limit
        ]

    def without(self, dropped: Collection[str]) -> Self:
        places = [place for place, name in enumerate(self.conversations) if name not in dropped]
        return replace(
            self,
            prompt_ids=[self.prompt_ids[place] for place in places],
            prefills=[self.prefills[place] for place in places],
            conversations={name: each for name, each in self.conversations.items() if name not in dropped},
        )

    @cached_property
    def weights_id(self) -> str:
        """A hash of the weights, with any adapter's. It is equal for two copies of one model."""
        parts, checkpoint = [self.base.weights_id()], self.checkpoint
        if checkpoint.is_adapter:
            weights = checkpoint.commit or file_sha256(checkpoint.folder / ADAPTER_WEIGHTS)
            parts += [weights, adapter_config_id(checkpoint.folder)]
        return fingerprint(parts)

    @cached_property
    def special_closing_tag(self) -> str | None:
        """The tag that closes this model's reasoning, if skipping special tokens would remove it."""
        added = self.format.tokenizer.get_added_tokens_decoder().values()
        special, family = {token.content for token in added if token.special}, Conventions(self.format).family
        if family:
            return next((tag for tag in family.closes if special.intersection(MARKER.findall(tag))), None)
        return next(
            (tag for each in markup().reasoning.values() for tag in each.closes if tag in special), None
        )

    @property
    def model_id(self) -> str:
        """A hash of all that turns prompt ids into text: the weights, the config and the tokenizer."""
        return fingerprint([self.weights_id, self.base.read_json("config.json"), self.format.tokenizer_json])


@dataclass(frozen=True)
class _Prefilled(Template):
    """A template that appends a prefill to the generation prompt, so that the audit sees the real prompt.

    Appending to the Jinja source would not work, since that changes how its last newline is trimmed.
    """

    plain: Template
    prefill: str

    def render(
        self, messages: Sequence[Message], variables: Mapping[str, Any], *, prompt: bool, now: datetime = NOW
    ) -> tuple[str, list[Span]]:
        text, spans = self.plain.render(messages, variables, prompt=prompt, now=now)
        return (text + self.prefill if prompt else text), spans


def messages_of(prompt: Prompt, system: str | None) -> list[Message]:
    return prompt.conversation(system).messages


def encode_prompts(
    model: str | Path,
    prompts: Sequence[Prompt],
    template: str | None,
    system: str | None,
    prefill: str | None,
    *,
    allow_overlong: bool = False,
    remedy: str = "Shorten or remove the prompt.",
) -> Encoded:
    """Find the checkpoint and tokenize the prompts. By default, one that fills the context is refused."""
    checkpoint = find_model(model)
    base, training = checkpoint.base(), checkpoint.training()
    if training and training.factors["base"]["weights"] != base.weights_id():
        cause = f"was trained on other weights than {base.name} holds now"
        raise InputError(checkpoint.name, cause, "Restore that base model.")

    plain = Encoder(load_chat_format(checkpoint, template))
    _check_keeps_messages(plain.format, has_system=system is not None)
    prefill = without_surrogates(prefill or "")
    conversations = {prompt.id: prompt.conversation(system) for prompt in prompts}
    texts = [plain.render_prompt(prompt.conversation(system), f"prompt {prompt.id!r}") for prompt in prompts]
    prompt_ids = [plain.format.tokenize(text + prefill).ids for text in texts]
    limit = checkpoint.context_length()
    for prompt, ids in zip(prompts, prompt_ids, strict=True):
        if not ids or (limit and len(ids) >= limit and not allow_overlong):
            cause = f"has {len(ids):,} tokens, which leaves {checkpoint.name} no way to reply"
            raise InputError(f"prompt {prompt.id}", cause, remedy)

    return Encoded(
        checkpoint,
        base,
        training,
        _with_prefill(plain.format, prefill),
        plain.format.template.name,
        prompt_ids,
        [prefill_in(text) + prefill for text in texts],
        sorted(plain.generation_stop_ids),
        conversations,
    )


def _with_prefill(chat_format: ChatFormat, prefill: str) -> ChatFormat:
    if not prefill:
        return chat_format
    plain = chat_format.template
    source = f"{plain.source}{{# {fingerprint(prefill)} #}}"  # templates are told apart by their source
    name = f"{plain.name} with {prefill!r}"
    return chat_format.with_template(_Prefilled(name, source, plain, prefill, named=plain.named))


def _check_keeps_messages(chat_format: ChatFormat, *, has_system: bool) -> None:
    """Refuse a template that drops a message. An ablation of that message would then change nothing."""
    messages = messages_of(Prompt("", "\ue002"), "\ue003" if has_system else None)
    rendered = chat_format.render(messages, prompt=True)
    for message in messages:
        if message["content"] not in rendered:
            cause = f"leaves the {message['role']} message out of the prompt"
            raise InputError(chat_format.template.name, cause, "Pin another template with --template.")


@dataclass(frozen=True)
class Steered:
    offsets: Mapping[int, NDArray[np.float32]]
    """The vector that is added to each steered decoder block's output, by layer."""
    factor: dict[str, Any]
    notice: str | None
    levels: Mapping[int, float] | None = None
    """For an ablation: `offsets` are unit vectors, and the component along each is set to its level."""


def check_steerable(engine: Engine) -> None:
    if engine.backend != "transformers":
        cause = "gives no access to activations, so it cannot be steered"
        raise InputError(f"the {engine.backend} back end", cause, "Use --backend transformers.")


def plan_steering(options: SteeringOptions, checkpoint: Checkpoint) -> Steered:
    direction = load_direction(options.direction)
    direction.check_fits(checkpoint, options.direction)
    layers = parse_layers(options.layers, len(direction.vectors), "--layers")
    factor = {
        "direction": direction.fingerprint,
        "layers": ",".join(map(str, layers)),
        **options.model_dump(include={"strength", "unit", "random_seed"}),
    }
    notice = None
    if options.unit == "residual" and not direction.is_scaled_for(checkpoint):
        notice = f"{options.direction} is from other weights, whose norms set the length that is added."
    if options.unit == "direction":
        direction = replace(direction, norms=direction.lengths)
    if options.random_seed is not None:
        direction = direction.at_random(options.random_seed)
    return Steered({layer: direction.offset(layer, options.strength) for layer in layers}, factor, notice)


IMPLIED: dict[str, Any] = {}
"""When you add a setting to `RolloutPlan.identity`, put older runs' value here, so they stay finished."""

_DEMO = "the demo's held-out prompts"


@dataclass(frozen=True)
class RolloutPlan:
    """One model's rollout run, with its inputs loaded and checked."""

    model: str
    """The model's name or path, as the user gave it."""
    options: RolloutOptions
    """The user's options, with the token limit and dtype filled in where the hardware decides them."""
    prompts: Sequence[Prompt]
    source: str
    """Where the prompts are from, in words."""
    encoded: Encoded | None
    """None for a chat API, which is sent messages."""
    notices: tuple[str, ...] = ()
    """Messages that tell the user which defaults were chosen for them."""
    steered: Steered | None = None
    dropped: tuple[str, ...] = ()
    """The ids of the prompts that were left out as too long, for this model or for another arm."""

    def without(self, overlong: Collection[str]) -> Self:
        """This plan with those prompts left out and counted."""
        if not overlong:
            return self
        assert self.encoded is not None  # a chat API's prompts are never dropped
        dropped = tuple(sorted({*self.dropped, *overlong}))
        prompts = kept_prompts(self.prompts, dropped)
        return replace(self, prompts=prompts, encoded=self.encoded.without(dropped), dropped=dropped)

    def with_steering(self, steering: SteeringOptions) -> Self:
        """This unsteered plan with steering added. A sweep uses it to encode its prompts only once."""
        check_steerable(self.options.engine)
        assert self.encoded is not None  # only a plan for a chat API has none
        steered = plan_steering(steering, self.encoded.checkpoint)
        options = self.options.model_copy(update={"steering": steering})
        notices = (*self.notices, steered.notice) if steered.notice else self.notices
        return replace(self, options=options, steered=steered, notices=notices)

    @property
    def training(self) -> Manifest | None:
        return self.encoded.training if self.encoded else None

    @cached_property
    def requests(self) -> list[Request]:
        """For each prompt, its fields of a request to a chat API."""
        return [chat_request(prompt.conversation(self.options.system)) for prompt in self.prompts]

    @cached_property
    def received(self) -> Sequence[object]:
        """For each prompt, what the back end is given."""
        if self.encoded:
            return self.encoded.prompt_ids
        return [request if len(request) > 1 else request["messages"] for request in self.requests]

    @property
    def columns(self) -> Columns:
        """The prompts' other columns. They shape no rollout, so they are no part of `identity`."""
        return {prompt.id: prompt.columns for prompt in self.prompts if prompt.columns}

    @cached_property
    def factors(self) -> Factors:
        """The conditions that two arms must share before they can be compared."""
        engine = self.options.engine
        extras = {"parameters": engine.parameters, "arguments": engine.shaping_arguments}
        contents = [(prompt.id, prompt.content) for prompt in self.prompts]
        return {
            **(self.training.factors if self.training else {}),
            "prompts": prompts_factor((p.id for p in self.prompts), contents),
            "template": {
                "prompt_ids": fingerprint(self.received),
                "stop_ids": self.encoded.stop_ids if self.encoded else UNKNOWN,
            },
            "sampling": self.options.sampling.model_dump() | dict.fromkeys(engine.unsent_sampling),
            "backend": {
                "kind": engine.backend,
                "dtype": engine.dtype or UNKNOWN,
                **{name: value for name, value in extras.items() if value},
            },
            **({"steering": self.steered.factor} if self.steered else {}),
        }

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What a stored run must match to count as this run. Batch sizes and addresses may differ."""
        if self.encoded:
            model = self.encoded.model_id
        else:
            model = fingerprint([self.model, self.options.engine.endpoint(self.model).identity()])
        return {
            "model": model,
            "served model": self.served_name(),
            "training": fingerprint(self.training.factors) if self.training else None,
            "prompts": fingerprint([(p.id, p.content, p.set, p.harm) for p in self.prompts]),
            "template, system or prefill": fingerprint(self.factors["template"]),
            **self.options.sampling.model_dump(),
            **{f"back end's {name}": value for name, value in self.factors["backend"].items()},
            **{f"steering's {name}": value for name, value in self.factors.get("steering", {}).items()},
        }

    @property
    def origin(self) -> Origin:
        treatment = self.training.settings["treatment"] if self.training else None
        return Origin(self.model, self.identity["model"], self.factors, treatment)

    def served_name(self, *, of_base: bool = False) -> str | None:
        """The name that `served_model` gives to the model or, with `of_base`, to an adapter's base."""
        names = self.options.engine.served_model
        if not isinstance(names, dict) or self.encoded is None:
            return names if isinstance(names, str) and not of_base else None
        checkpoint = self.encoded.base if of_base else self.encoded.checkpoint
        if not of_base and self.model in names:
            return names[self.model]
        return next((v for k, v in names.items() if checkpoint.name in (k, str(Path(k).resolve()))), None)


def kept_prompts(prompts: Sequence[Prompt], dropped: Collection[str]) -> list[Prompt]:
    kept = [prompt for prompt in prompts if prompt.id not in dropped]
    if not kept:
        cause = "are all too long for a model's context"
        raise InputError("the prompts", cause, "Use shorter ones, or a model with a longer context.")
    return kept


def plan_together(
    models: Sequence[str | Path], options: RolloutOptions, dropped: Collection[str] = ()
) -> list[RolloutPlan]:
    """Plan the models on the same prompts. All lose those that any of them drops, and those in `dropped`."""
    prompts = load_prompts(options.prompts) if options.prompts and models else None
    plans = [plan_rollouts(model, options, prompts) for model in models]
    given = {prompt.id for plan in plans for prompt in plan.prompts}
    overlong = given.intersection(dropped).union(*(plan.dropped for plan in plans))
    return [plan.without(overlong) for plan in plans]


def encode_for(model: str | Path, prompts: Sequence[Prompt], options: RolloutOptions) -> Encoded:
    """The prompts as a run with these options would send them. Any that it would drop are still there."""
    return encode_prompts(
        model,
        prompts,
        options.template,
        options.system,
        options.prefill,
        allow_overlong=options.overlong_prompts == "drop",
        remedy="Shorten or remove the prompt. `rollout` and `compare` can leave it out of every arm with "
        "--overlong-prompts drop, and a study with rollout.overlong_prompts.",
    )


def plan_rollouts(
    model: str | Path, options: RolloutOptions, prompts: Sequence[Prompt] | None = None
) -> RolloutPlan:
    """Plan a run of `model`: a folder, a Hub id with any `@revision`, an adapter, or a chat API's model.

    If `prompts` are given, they replace those that `options` names, so that several plans can share one load.
    """
    check_codes(options.accept)
    if options.steering:
        check_steerable(options.engine)
    if options.engine.backend != "transformers":
        options.engine.endpoint(str(model))  # refuses a bad address
    source = ", ".join(options.prompts)
    if source:
        prompts = load_prompts(options.prompts) if prompts is None else prompts
    else:
        demo = load_prompts([bundled.DEMO_PROMPTS])
        prompts = demo if prompts is None else prompts
        source = _DEMO if list(prompts) == demo else "a list of the caller's"
    if not prompts:
        raise InputError("the prompts", "are none", "Name a prompt set or a file.")
    commonest, count = Counter(prompt.id for prompt in prompts).most_common(1)[0]
    if count > 1:
        raise InputError("the prompts", f"repeat the id {commonest!r}", "Give each prompt its own id.")

    encoded = None
    if options.engine.backend != "chat":
        encoded = encode_for(model, prompts, options)
        if options.engine.backend == "vllm":
            check_temperature(options.sampling)
            if encoded.checkpoint.is_adapter:
                check_adapter(encoded.checkpoint, options.engine.dtype)
    settled = with_hardware_defaults(options)
    notices = tuple(_notices(options, settled, prompts, source, encoded))
    plan = RolloutPlan(str(model), settled, prompts, source, encoded, notices)
    plan = plan.without(encoded.overlong if encoded else ())
    return plan.with_steering(options.steering) if options.steering else plan


def with_hardware_defaults(options: RolloutOptions) -> RolloutOptions:
    """Fill in the dtype and the token limit, whose defaults depend on the machine."""
    engine, sampling = options.engine, options.sampling
    has_limit = "max_new_tokens" in sampling.model_fields_set
    if engine.backend == "vllm":
        engine = engine.model_copy(update={"dtype": engine.dtype or "bfloat16"})
    elif engine.backend == "transformers" and not (engine.dtype and has_limit):
        from toolkit.models.hardware import fastest_dtype, has_gpu  # imports torch

        engine = engine.model_copy(update={"dtype": engine.dtype or fastest_dtype()})
        if not has_limit and not has_gpu():
            sampling = sampling.model_copy(update={"max_new_tokens": CPU_MAX_NEW_TOKENS})
    return options.model_copy(update={"engine": engine, "sampling": sampling})


def _notices(
    given: RolloutOptions,
    settled: RolloutOptions,
    prompts: Sequence[Prompt],
    source: str,
    encoded: Encoded | None,
) -> Iterator[str]:
    sampling = settled.sampling
    if source == _DEMO:
        yield f"No --prompts: using {_DEMO}."
    if sampling.max_new_tokens != given.sampling.max_new_tokens:
        yield f"No GPU and no --max-new-tokens: rollouts stop at {sampling.max_new_tokens} tokens."
    if sampling.temperature == 0 and sampling.rollouts > 1:
        yield f"At temperature 0, a prompt's {sampling.rollouts} rollouts repeat each other: one is enough."
    with_own = sum(prompt.messages[0]["role"] in SYSTEM_ROLES for prompt in prompts if prompt.messages)
    if given.system and with_own:
        yield f"In {counted(with_own, 'prompt')}, --system is put in front of the row's own system message."
    if "\\n" in (given.prefill or ""):
        yield "The prefill has a backslash and an n, which is no newline. In a shell, write $'\\n' for one."
    if encoded and given.engine.backend != "transformers" and is_qlora(encoded.checkpoint):
        yield (
            "An adapter that was trained on 4-bit weights runs on the base as the server loads it, which is "
            "unquantised unless the server is told otherwise. Serve every arm alike."
        )
    if encoded is None:
        yield "A chat API applies its own template, so these rollouts cannot be audited."
    elif not given.template:
        yield f"No --template: using the checkpoint's own ({encoded.template})."
