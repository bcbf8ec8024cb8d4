"""What the generation back ends take and give. All but chat APIs see token ids, never messages."""

from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Protocol

from pydantic import Field

from toolkit.errors import InputError
from toolkit.llm.replies import FinishReason
from toolkit.manifest import fingerprint
from toolkit.records import Record

Draw = tuple[int, int]
"""Which rollout: the prompt's place in the request, and the sample's number."""

Logprobs = dict[int | str, float]
"""The likeliest next tokens, by id, or by spelling from a server that gives no ids.

Empty if the server gave none, as llama-server does when the likeliest token is only a part of a character.
"""


class Sampling(Record):
    """All that shapes a draw. A model's own `generation_config.json` adds nothing to it."""

    temperature: float = Field(default=0.6, ge=0, allow_inf_nan=False)
    top_p: float = Field(default=0.95, gt=0, le=1)
    max_new_tokens: int = Field(default=8192, ge=1)
    rollouts: int = Field(default=8, ge=1)
    """For each prompt."""
    seed: int = Field(default=0, ge=0)

    def draws(self, prompts: Iterable[int], skip: Collection[Draw] = ()) -> list[Draw]:
        return [draw for draw in product(prompts, range(self.rollouts)) if draw not in skip]

    def seed_of(self, *draw: int) -> int:
        """A rollout's own, so that neither the order of requests nor a resume chooses the sample."""
        return int(fingerprint([self.seed, *draw]), 16) % 2**31

    def budget(self, prompt: Sequence[int], context_length: int | None) -> int:
        """The most tokens that a reply may have."""
        if context_length is None:
            return self.max_new_tokens
        return min(self.max_new_tokens, context_length - len(prompt))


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


@dataclass(frozen=True)
class Completion:
    prompt: int
    """The prompt's place in the request."""
    sample: int
    output: list[int] | Text
    """Without the stop token."""
    finish_reason: FinishReason


class MissingRollouts(InputError):
    """Some requests failed. `prompts` are the places of those that the cause is about."""

    def __init__(self, place: str, cause: str, remedy: str, prompts: Sequence[int] = ()) -> None:
        super().__init__(place, cause, remedy)
        self.prompts = prompts


def ignore(tokens: int) -> None:
    """The default `advance`."""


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
