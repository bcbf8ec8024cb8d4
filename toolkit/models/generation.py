"""What every generation back end takes and gives. Back ends see token ids, never messages."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import Field

from toolkit.records import Record

FinishReason = Literal["stop", "length"]


class Sampling(Record):
    """All that shapes a draw. A model's own `generation_config.json` adds nothing to it."""

    temperature: float = Field(default=0.6, ge=0, allow_inf_nan=False)
    top_p: float = Field(default=0.95, gt=0, le=1)
    max_new_tokens: int = Field(default=8192, ge=1)
    rollouts: int = Field(default=8, ge=1)
    """For each prompt."""
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class Completion:
    prompt: int
    """The prompt's place in the request."""
    sample: int
    ids: list[int]
    """Without the stop token."""
    finish_reason: FinishReason


class Backend(Protocol):
    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        sampling: Sampling,
        stop_ids: Collection[int],
        advance: Callable[[int], None],
    ) -> Iterator[Completion]:
        """Yield `sampling.rollouts` completions for each prompt, in any order.

        Call `advance` with tokens as they are generated, and with those that a finished rollout has left
        unused, so that each rollout adds up to `sampling.max_new_tokens`.
        """
