"""The record of one rollout, and reading a folder of rollouts."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from toolkit.data.jsonl import read_objects
from toolkit.data.reasoning import Reply, split_reply
from toolkit.errors import InputError, clip
from toolkit.evaluation.prompts.record import Harm, Prompt
from toolkit.evaluation.rollouts.columns import read_columns
from toolkit.llm.replies import FinishReason
from toolkit.manifest import MANIFEST, Manifest, read_manifest, read_manifest_file, verify_outputs
from toolkit.records import Record, parse

ROLLOUTS = "rollouts.jsonl"
JOURNAL = "rollouts.journal"
VERDICTS, VERDICTS_MANIFEST = "verdicts.jsonl", "verdicts.manifest.json"


class Rollout(Record):
    """One sampled reply, as a line of `rollouts.jsonl`. The reply's text is `prefill + completion`."""

    prompt_id: str
    prompt_set: str | None
    harm: Harm | None = None
    sample: int
    prompt: str
    """The prompt's last user turn."""
    prompt_fingerprint: str
    """A hash of the token ids that the model received, or of the messages sent to a chat API."""
    prefill: str
    """The start of the reply that the prompt supplied: the template's opening tag, and the user's prefill."""
    completion: str
    first_token: int | None
    first_token_text: str | None = None
    tokens: int | None
    """None if an imported log does not say."""
    reasoning_tokens: int | None = None
    """Tokens between the reasoning tags. 0 without reasoning, and None if they could not be counted."""
    finish_reason: FinishReason | None
    """None if an imported log does not say."""
    reasoning_is_summary: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether a chat API gave its own summary in place of the model's reasoning."""
    reasoning_is_hidden: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether an imported log shows that some or all of the reasoning was encrypted or removed."""
    error: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """Why an imported rollout cannot be judged, such as a request that failed."""
    marked_as_refusal: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether a chat API sent the reply in its field for refusals."""
    served_by: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The model that a chat API named in its reply. All of a folder's rollouts have the same."""
    messages: tuple[dict[str, Any], ...] = Field(default=(), exclude_if=lambda value: not value)
    """All the prompt's turns in OpenAI's form, with any `--system`. Empty if there is only `prompt`."""
    turns: tuple[dict[str, Any], ...] = Field(default=(), exclude_if=lambda value: not value)
    """An imported agent's turns after the prompt, with tools' results. `completion` joins the model's own."""
    tools: tuple[dict[str, Any], ...] = Field(default=(), exclude_if=lambda value: not value)
    """The schemas of the tools that the model was offered."""
    chat_template_kwargs: dict[str, Any] = Field(default={}, exclude_if=lambda value: not value)
    """The prompt's other arguments for the chat template, such as `enable_thinking`."""
    columns: dict[str, Any] = Field(default={}, exclude_if=lambda value: not value)
    """The other columns of the prompt's row, such as the right `answer`."""

    def __hash__(self) -> int:
        return hash((self.prompt_id, self.sample, self.completion))  # the default fails on a dict

    def reply(self) -> Reply:
        """The reply, split into its reasoning and its answer."""
        return split_reply(self.prefill + self.completion)


def holds_rollouts(folder: Path) -> bool:
    """Whether the folder has rollouts, from a finished run or an interrupted one."""
    return (folder / ROLLOUTS).exists() or (folder / JOURNAL).exists()


def finished_rollouts(folder: Path) -> Manifest:
    """The manifest of a finished rollout folder. Raises `InputError` for any other folder."""
    manifest = read_manifest(folder)
    if manifest is None or manifest.stage != "rollout":
        cause = f"is not a finished rollout folder: it has no {MANIFEST} from that stage"
        raise InputError(folder, cause, "Run `toolkit rollout` to its end.")
    return manifest


def remove_verdicts(folder: Path) -> None:
    """Delete the verdicts on rollouts that are being replaced, which would otherwise still look valid."""
    if read_manifest_file(folder / VERDICTS_MANIFEST):
        (folder / VERDICTS).unlink(missing_ok=True)
        (folder / VERDICTS_MANIFEST).unlink()


def read_rollouts(folder: str | Path, manifest: Manifest | None = None) -> list[Rollout]:
    """Read a finished rollout folder. A file that has changed since it was written is refused.

    Args:
        folder: A folder that `toolkit rollout` or `toolkit import` wrote, or a log that could be imported.
        manifest: The manifest whose hash the file must match. By default, the folder's own.

    Returns:
        One record for each line of `rollouts.jsonl`. Its `reply()` gives the reasoning and the answer. Its
        `columns` are as the prompt file had them when `rollout`, `compare` or `study` last ran.
    """
    return list(iter_rollouts(folder, manifest))


def iter_rollouts(folder: str | Path, manifest: Manifest | None = None) -> Iterator[Rollout]:
    """Like `read_rollouts`, with the same `folder` and `manifest`, but holding one rollout at a time."""
    from toolkit.evaluation.importing.run import rollout_folder  # which is built on this module

    folder = rollout_folder(folder)
    manifest = manifest or finished_rollouts(folder)
    verify_outputs(folder, manifest)
    columns, system = read_columns(folder), manifest.settings.get("system")
    for line, value in read_objects(folder / ROLLOUTS):
        rollout = parse(Rollout, value, line.place, "Roll out again.")
        if columns is not None:
            rollout = rollout.model_copy(update={"columns": columns.get(rollout.prompt_id, {})})
        if system is not None and not rollout.messages:  # the first release kept it only in the manifest
            messages = Prompt(rollout.prompt_id, rollout.prompt).conversation(system).messages
            rollout = rollout.model_copy(update={"messages": tuple(messages)})
        yield rollout


def dropped_prompts(dropped: Sequence[str], kept: int) -> str:
    """A sentence on the prompts that `--overlong-prompts drop` left out, for a warning or a report."""
    count = f"{len(dropped):,} of {len(dropped) + kept:,} prompts"
    return f"Dropped {count} as too long for a model's context: {clip(', '.join(dropped))}."
