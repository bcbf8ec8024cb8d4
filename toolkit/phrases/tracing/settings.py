"""The settings of `toolkit trace`."""

from typing import Self

from pydantic import model_validator

from toolkit.records import Record
from toolkit.settings import Name, Names, setting

LEAST_PROMPTS, LEAST_FLAGGED_PROMPTS, LISTED = 5, 2, 30


class TraceOptions(Record):
    """Which phrases to trace. By default they are the stock phrases that recur in the rollouts."""

    phrases: Names = setting(
        (),
        "Phrase to trace, as plain text. Default: the phrases that recur in the rollouts.",
        "TEXT",
        "--phrase",
    )
    behaviour: Name | None = setting(
        None,
        "Behaviour pack, such as vea. Only the wordings that it flags in the rollouts are traced.",
        "PACK",
    )
    min_prompts: int | None = setting(
        None,
        "Fewest prompts whose rollouts must hold a phrase for it to count as recurring. "
        f"Default: {LEAST_PROMPTS}, or {LEAST_FLAGGED_PROMPTS} with a pack.",
        ge=1,
    )
    top: int = setting(LISTED, "Number of recurring phrases to list.", ge=1)
    examples: int = setting(3, "Number of example rows to keep for each phrase and source.", ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        unused = self.model_fields_set & {"behaviour", "min_prompts", "top"}
        if self.phrases and unused:
            raise ValueError(
                f"{min(unused)} chooses phrases from rollouts, and has no use when they are named"
            )
        return self

    @property
    def least_prompts(self) -> int:
        return self.min_prompts or (LEAST_FLAGGED_PROMPTS if self.behaviour else LEAST_PROMPTS)
