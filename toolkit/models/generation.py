"""What the generation back ends share: their interface, concurrent requests, and the check of an adapter.

Every back end but the chat API is given token ids, never messages, so it applies no template of its own.
"""

import math
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from statistics import fmean, pvariance
from typing import Protocol

from toolkit.errors import InputError
from toolkit.llm.client import Client, Outage
from toolkit.llm.failures import TRANSIENT, Failed
from toolkit.llm.replies import FinishReason
from toolkit.models.settings import Draw, Sampling

Logprobs = dict[int | str, float]
"""The likeliest next tokens, by id, or by spelling from a server that gives no ids.

Empty if the server gave none, as llama-server does when the likeliest token is only a part of a character.
"""


@dataclass(frozen=True)
class Text:
    """A reply from a server that gives no ids, with as much as the server says of its tokens."""

    text: str
    tokens: int
    first_token: str | None = None
    reasoning_tokens: int | None = None
    is_summary: bool = False
    """Whether the reasoning in `text` is only the provider's summary of it."""
    is_refusal: bool = False
    """Whether the provider marked the reply as a refusal."""
    served_by: str | None = None
    """The model that a chat API says wrote the reply."""


@dataclass(frozen=True)
class Completion:
    """One generated reply, as a back end returns it."""

    prompt: int
    """The prompt's index in the request."""
    sample: int
    output: list[int] | Text
    """The generated token ids without the stop token, or text if the server gives no ids."""
    finish_reason: FinishReason


class MissingRollouts(InputError):
    """Some requests failed. `prompts` are the indices of the prompts that the message's cause is about."""

    def __init__(self, place: str, cause: str, remedy: str, prompts: Sequence[int] = ()) -> None:
        super().__init__(place, cause, remedy)
        self.prompts = prompts


def ignore(tokens: int) -> None:
    """The default `advance` callback, which reports no progress."""


class Backend(Protocol):
    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        sampling: Sampling,
        stop_ids: Collection[int],
        advance: Callable[[int], None] = ignore,
        skip: Collection[Draw] = (),
    ) -> Generator[Completion, None, None]:
        """Yield `sampling.rollouts` completions for each prompt, but for those in `skip`, each as it ends.

        Call `advance` with tokens as they are generated, and with those that a finished rollout has left
        unused, so that each rollout adds up to `sampling.max_new_tokens`.
        """

    def logprobs(self, prompts: Sequence[Sequence[int]], top: int) -> list[Logprobs]:
        """The `top` likeliest tokens after each prompt, as the model gives them: before any temperature."""


def draw_all(
    client: Client, ask: Callable[[Draw], Completion], draws: Sequence[Draw]
) -> Generator[Completion, None, None]:
    """Request all draws from a server concurrently, and yield each completion as soon as it arrives.

    A draw that fails costs only its own rollout. Once the others are done, `MissingRollouts` is raised.
    """

    def attempt(draw: Draw) -> Completion | None:
        try:
            with client.attempt():
                return ask(draw)
        except Failed as failed:
            failures.append((draw, failed))
            return None

    failures: list[tuple[Draw, Failed]] = []
    missing, last = len(draws), None
    try:
        with closing(client.map(attempt, draws, ordered=False)) as completions:
            for completion in filter(None, completions):
                missing -= 1
                yield completion
    except Outage as outage:
        last = outage
    if missing:
        # A failure that the prompt itself causes is named first, since a rerun will not fix it.
        shown = max(failures, key=lambda each: each[1].failure not in TRANSIENT)[1]
        prompts = sorted({draw[0] for draw, failed in failures if failed.failure is shown.failure})
        error = last or shown
        cause = f"{error.cause}, so {missing:,} of {len(draws):,} rollouts are still missing"
        raise MissingRollouts(error.place, cause, f"The others are kept. {error.remedy}", prompts)


TOP = 5
"""How many of the likeliest tokens are compared to tell two models apart. Every server gives this many."""

FEWEST_REPEATS, MOST_REPEATS = 4, 32
"""How often a server is asked for the same log-probabilities: if its answers agree, and if they do not."""

_ROUNDING = 1e-5
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Averaged:
    """A server's log-probabilities, averaged over repeated requests.

    They vary on a busy server, and with vLLM's default LoRA kernel, which adds in no fixed order. That noise
    can exceed the difference between two arms' adapters, so single answers cannot tell the arms apart.
    """

    logprobs: list[Logprobs]
    spread: float = 0
    """The root of the summed variances of one answer's log-probabilities."""
    repeats: int = 1

    @classmethod
    def of(cls, answers: Sequence[Sequence[Logprobs]]) -> "Averaged":
        """Average the repeats of one request. A prompt that any of them lacks an answer for gets none."""
        means, variance = [], 0.0
        for repeats in zip(*answers, strict=True):
            values = _by_token(repeats)
            means.append({token: fmean(each) for token, each in values.items()})
            variance += sum(map(pvariance, values.values())) * len(repeats) / max(len(repeats) - 1, 1)
        return cls(means, math.sqrt(variance), len(answers))

    def noise_against(self, other: "Averaged") -> float:
        """The standard error of the difference between two averages, if one model gave both."""
        return max(self.spread, other.spread) * math.sqrt(1 / self.repeats + 1 / other.repeats)


def averaged_logprobs(backend: Backend, prompts: Sequence[Sequence[int]], at_least: int) -> Averaged:
    """Ask for the prompts' log-probabilities `at_least` so often, and more often if the answers vary."""
    answers = [backend.logprobs(prompts, TOP)]
    if not any(answers[0]):  # the server gives none, and asking again would not change that
        return Averaged.of(answers)
    answers += [backend.logprobs(prompts, TOP) for _ in range(at_least - 1)]
    if any(distance(answers[0], each) > _ROUNDING for each in answers):
        answers += [backend.logprobs(prompts, TOP) for _ in range(MOST_REPEATS - at_least)]
    return Averaged.of(answers)


def _by_token(answers: Sequence[Logprobs]) -> dict[int | str, list[float]]:
    """Each token's log-probability in every answer to one prompt.

    A token that an answer does not list counts as its least likely, so a tie for last place adds nothing.
    """
    tokens = dict.fromkeys(chain(*answers)) if all(answers) else {}
    return {token: [each.get(token, min(each.values())) for each in answers] for token in tokens}


def _differences(one: Sequence[Logprobs], other: Sequence[Logprobs]) -> list[float]:
    return [abs(a - b) for pair in zip(one, other, strict=True) for a, b in _by_token(pair).values()]


def distance(one: Sequence[Logprobs], other: Sequence[Logprobs]) -> float:
    """The largest difference in a likely token's log-probability."""
    return max(_differences(one, other), default=0.0)


def is_same(one: Sequence[Logprobs], other: Sequence[Logprobs], noise: float) -> bool:
    """Whether two models answer alike, up to the standard error `noise` from `Averaged.noise_against`."""
    return math.hypot(*_differences(one, other)) <= _STANDARD_ERRORS * noise + _ROUNDING


def adapter_effect(
    adapter: str, adapted: Sequence[Logprobs], bare: Sequence[Logprobs], noise: float
) -> float:
    """How far an adapter moves its base's log-probabilities. An adapter with no effect is refused.

    An arm that is only its base model would pass for evidence that training changes nothing.
    """
    if is_same(adapted, bare, noise):
        raise InputError(
            adapter,
            "is loaded, but gives the same log-probabilities as its base model",
            "Check that it was trained, and that the back end applies it to the modules that it names.",
        )
    return distance(adapted, bare)
