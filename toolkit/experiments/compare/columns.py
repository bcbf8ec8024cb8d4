"""The prompts' own columns, by which a comparison's results can be split."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, get_args

from toolkit.errors import InputError
from toolkit.evaluation.comparison.arms import Run
from toolkit.evaluation.comparison.results import HARM
from toolkit.evaluation.prompts.record import Harm
from toolkit.evaluation.rollouts.record import Rollout, iter_rollouts

MOST_PARTS = 50

Labels = dict[str, str]
"""One column's value as text, by prompt id. A prompt without a value is left out."""


def columns_of(rollout: Rollout) -> dict[str, Any]:
    """What is known of a rollout's prompt: its harm level, its system message and its row's other columns."""
    system = [message.get("content") for message in rollout.messages[:1] if message["role"] == "system"]
    return {
        "harm": rollout.harm,
        "set": rollout.prompt_set,
        "system": next(iter(system), None),
    } | rollout.columns


def labels_by_column(names: Sequence[str], runs: Sequence[Run]) -> dict[str, Labels]:
    """The values of these columns, from the rollouts or, where there are none, from the verdicts.

    The harm level is added if the prompts have several, unless their sets already split them that way.
    """
    levels: Labels = {}

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        """Notes the harm levels on the way, so that each file is read once."""
        for prompt_id, columns in chain.from_iterable(map(_rows, runs)):
            if columns.get(HARM) in get_args(Harm):
                levels[prompt_id] = columns[HARM]
            yield prompt_id, columns

    labels = label_prompts(names, rows())
    sets = {verdict.prompt_id: verdict.prompt_set for run in runs for verdict in run.verdicts}
    pairs = {(levels.get(prompt_id), name) for prompt_id, name in sets.items()}
    found = {level for level, _ in pairs}
    is_same_split = len(pairs) == len(found) == len(set(sets.values()))
    return labels | ({HARM: levels} if len(found) > 1 and not is_same_split and HARM not in labels else {})


def _rows(run: Run) -> Iterator[tuple[str, dict[str, Any]]]:
    if run.rolled_out:
        for rollout in iter_rollouts(run.rolled_out.folder, run.rolled_out.manifest):
            yield rollout.prompt_id, columns_of(rollout)
    else:
        yield from ((verdict.prompt_id, verdict.model_extra or {}) for verdict in run.verdicts)


def label_prompts(names: Sequence[str], rows: Iterable[tuple[str, dict[str, Any]]]) -> dict[str, Labels]:
    """Collect the named columns from pairs of a prompt id and its columns. Refuse any that cannot split."""
    labels: dict[str, Labels] = {name: {} for name in names}
    seen: dict[str, None] = {}
    for prompt_id, columns in rows:
        known = {name: value for name, value in columns.items() if value is not None}
        seen |= dict.fromkeys(known)
        for name in labels.keys() & known.keys():
            label = _as_label(known[name])
            if labels[name].setdefault(prompt_id, label) != label:
                cause = f"{name!r} has several values for the prompt {prompt_id!r}"
                raise InputError(
                    "--by", cause, "Split by a column of the prompts. Use --measure for an outcome."
                )
    for name, found in labels.items():
        if not found:
            remedy = f"Use one of: {', '.join(seen):.300}." if seen else "Add it to the prompts' file."
            raise InputError("--by", f"no prompt has a value under {name!r}", remedy)
        if len(set(found.values())) > MOST_PARTS:
            cause = f"{name!r} has {len(set(found.values())):,} values, and a table takes {MOST_PARTS}"
            raise InputError("--by", cause, "Add a column that groups them.")
    return labels


def _as_label(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # pandas writes whole numbers so once a cell is empty
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
