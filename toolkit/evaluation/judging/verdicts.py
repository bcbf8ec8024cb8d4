"""How a rollout was judged. What could not be judged is null, with a reason, and never counts as "no"."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StrictBool, ValidationError

from toolkit.data.jsonl import read_objects
from toolkit.errors import InputError
from toolkit.records import Record, parse

MEASURES = {"vea": "VEA", "refusal": "refusal"}
"""What a verdict rules on: each one's field, and its name in a sentence."""

_REMEDY = 'Write each line as {"prompt_id", "vea", "refusal"}, the last two true, false or null.'
# Other programs use these names too, in their own ways.
_EXTRAS = {"sample", "vea_hits", "first_token", "reasoning_tokens"}


def of_behaviour(name: str) -> Iterator[str]:
    """Tables, figures and stored fields say VEA, whichever pack the judge had."""
    if name != "VEA":
        yield f"The judge looked for {name}, and that is what VEA stands for here."


class Quote(Record):
    quote: str
    group: str


class Verdict(Record):
    """The first three fields are all that another program's file needs."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    prompt_id: str
    vea: StrictBool | None
    refusal: StrictBool | None
    sample: int | None = None
    prompt_set: str | None = None
    truncated: bool | None = None
    unscored_reason: str | None = None
    vea_hits: tuple[Quote, ...] = ()
    first_token: str | None = None
    """Its text."""
    reasoning_tokens: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    vea_in_summary: StrictBool | None = Field(default=None, exclude_if=lambda value: value is None)
    """Where a provider gave only a summary of the reasoning: whether that shows VEA. `vea` is then null."""


def read_verdicts(path: str | Path) -> list[Verdict]:
    """Read the fields that a comparison uses, and ignore whatever else the lines hold."""
    known, verdicts, sets = Verdict.model_fields.keys(), [], dict[str, str]()
    for line, value in read_objects(Path(path)):
        fields: dict[str, Any] = {key: value[key] for key in known & value.keys()}
        try:
            verdict = Verdict.model_validate(fields)
        except ValidationError as error:
            foreign = _EXTRAS & {problem["loc"][0] for problem in error.errors()}
            usable = {key: field for key, field in fields.items() if key not in foreign}
            verdict = parse(Verdict, usable, line.place, _REMEDY)
        prompt, own = verdict.prompt_id, verdict.prompt_set
        # Sets that each count from 0 would have their prompts merged.
        if own and (first := sets.setdefault(prompt, own)) != own:
            cause = f"has the prompt {prompt!r} in the set {own!r}, and an earlier line has it in {first!r}"
            raise InputError(
                line.place, cause, "Make the ids unique, such as by putting the set before each."
            )
        verdicts.append(verdict)
    if not verdicts:
        raise InputError(path, "has no verdicts", _REMEDY)
    return verdicts
