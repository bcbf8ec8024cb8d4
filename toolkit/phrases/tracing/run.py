"""`trace`: choosing phrases, counting them in each mix, ranking them, and writing the page and the pack."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit.data.mix import Mix, RowsLike, open_rows
from toolkit.data.reading import Reader
from toolkit.data.rows import NO_SOURCE, Row
from toolkit.data.shards import split_name
from toolkit.detection.behaviour import load_behaviour
from toolkit.errors import InputError, counted
from toolkit.outputs import as_private_as
from toolkit.phrases.counting import Held, count_phrases
from toolkit.phrases.tracing.ranking import for_pack, strongest_first
from toolkit.phrases.tracing.rates import PLAIN_ENGLISH, MixRates
from toolkit.phrases.tracing.report import FILES, RESULTS, files_of
from toolkit.phrases.tracing.results import TracedMix, TracedPhrase, TraceResult
from toolkit.phrases.tracing.settings import TraceOptions
from toolkit.phrases.words import checked_phrase
from toolkit.progress import Progress, silent
from toolkit.steps import refuse
from toolkit.store import Store

if TYPE_CHECKING:
    from toolkit.phrases.tracing.rollouts import Rollouts, Said

NO_CAUSE = (
    "A match shows no cause: the model may have learnt a phrase elsewhere, or from other words. Only "
    "retraining without the phrase shows what a source contributes."
)

_CANDIDATES = 200
"""How many recurring phrases are counted in the mixes, since the ranking needs those counts."""


def trace(
    mixes: RowsLike | Mapping[str, RowsLike],
    rollouts: str | Path | Sequence[str | Path] | None = None,
    output: str | Path | None = None,
    *,
    options: TraceOptions | None = None,
    phrases: str | Sequence[str] = (),
    write_pack: str | Path | None = None,
    pick: Sequence[int | str] = (),
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TraceResult:
    """Find which sources of the training data hold the phrases that a model says, and at what rate.

    Args:
        mixes: The training data: anything that `scan_mix` takes, or a dict of those by name, in the order of
            training. Use `open_mix` to say how each is read.
        rollouts: The model's replies: a rollout folder, a log that could be imported, or a list of those.
            They may be left out if phrases are named.
        output: The folder for the page and its JSON. By default nothing is written.
        options: Which phrases to trace. By default, those that recur in the rollouts.
        phrases: Phrases to trace, as plain text. This is short for `options.phrases`.
        write_pack: A folder in which to write a behaviour pack of the chosen phrases.
        pick: The pack's phrases, each by its place in the result, from 1, or by its text. Default: all named
            phrases. Or else the first, and any of the next four that are half as strong and stand out in its
            source.
        workers: The number of processes that read a mix. Default: one for each core, up to 8.
        overwrite: Replace an existing pack, and unrelated files that are in the way of the page.
        progress: Called with a label, the amount done and the total.

    Returns:
        The `phrases`, strongest first, each with its `rollout_rate`, its `sources` and the mix at which it
        `enters`. A match shows no cause: only retraining without the phrase does.
    """
    options = options or TraceOptions()
    if phrases:
        options = TraceOptions(**options.model_dump(exclude_unset=True) | {"phrases": phrases})
    named = {checked_phrase(each): " ".join(each.split()) for each in options.phrases}
    if not (named or rollouts):
        raise InputError("trace", "has nothing to trace", "Name a model's rollouts, or give --phrase TEXT.")
    if pick and write_pack is None:
        raise InputError("--pick", "does nothing without --write-pack DIR", "Add that, or leave this out.")
    opened = _open_mixes(mixes)
    replies = _read_rollouts(rollouts, progress) if rollouts else None
    inputs = [*(path for mix in opened.values() for path in mix.files), *(replies.files if replies else ())]
    store = None if output is None else trace_store(Path(output))
    if store:
        store.check(inputs)
        refuse(store.foreign(), overwrite)
    if write_pack is not None:
        from toolkit.phrases import pack  # it loads the editors, which a trace alone should not wait for

        pack.check_pack_folder(write_pack, inputs=inputs, overwrite=overwrite)

    for mix in list(opened.values())[1:]:
        _check_start(mix)

    traced, said = _choose(list(named), replies, options)
    rates, calls = [], {name: _ToolCalls() for name in opened}
    for name, mix in opened.items():
        counts = count_phrases(
            mix,
            [*traced.values(), *PLAIN_ENGLISH],
            examples=options.examples,
            observer=calls[name],
            workers=workers,
            progress=progress,
            task=f"Tracing in {name}",
        )
        rates.append(MixRates(name, mix, counts))
    summaries = [mix.summary() for mix in rates]
    result = TraceResult(
        phrases=strongest_first(traced, named, rates, said, options),
        mixes=summaries,
        rollouts=replies.summary() if replies else None,
        notes=[NO_CAUSE, *_notes(summaries, calls), *(replies.notes() if replies else ())],
        output=None if output is None else str(output),
    )
    if not result.phrases:
        result.notes.insert(0, _why_none(options))
    if store:  # before the pack, so that a wrong `pick` costs no result
        settings = {
            "mixes": {each.name: each.settings for each in summaries},
            **options.model_dump(mode="json"),
        }
        with as_private_as(inputs):
            store.write(None, {RESULTS: json.dumps(result.to_json()).encode(), **files_of(result)}, settings)
    if write_pack is not None:
        chosen = for_pack(result.phrases, pick, are_named=bool(named))
        pack.write_pack(write_pack, dict(map(_with_sentences, chosen)), inputs=inputs, overwrite=overwrite)
        result = replace(result, pack=str(write_pack), pack_phrases=[each.phrase for each in chosen])
    return result


def trace_store(folder: Path) -> Store:
    return Store.in_folder(folder, "trace", FILES)


def default_name(path: str) -> str:
    """What a mix without a name is called: its file's name without suffixes, or its folder's or Hub id's."""
    return "stdin" if path == "-" else split_name(Path(path).name)[0] or path


def _open_mixes(mixes: RowsLike | Mapping[str, RowsLike]) -> dict[str, Mix]:
    if not isinstance(mixes, Mapping):
        mix = open_rows(mixes)
        return {"mix" if mix.is_in_memory or len(mix.shards) > 1 else default_name(mix.name): mix}
    if not mixes:
        raise InputError("trace", "has no mix to search", "Name the training data with --mix.")
    return {str(name): open_rows(mix) for name, mix in mixes.items()}


def _check_start(mix: Mix) -> None:
    """Read a mix's first rows, so that a wrong field is refused before the earlier mixes have taken hours."""
    if not mix.is_in_memory and all(shard.size is not None for shard in mix.shards):
        next(Reader(mix, warn=False).rows())


def _read_rollouts(given: str | Path | Sequence[str | Path], progress: Progress) -> "Rollouts":
    from toolkit.phrases.tracing.rollouts import Rollouts  # slow to import, and named phrases need none

    return Rollouts(given, progress)


def _choose(
    named: list[str], replies: "Rollouts | None", options: TraceOptions
) -> tuple[dict[int, str], "Said | None"]:
    """The phrases to count in the mixes, by their number in what the rollouts said."""
    if named or not replies:
        return dict(enumerate(named)), replies.count(named) if replies else None
    most, least = max(_CANDIDATES, 2 * options.top), options.least_prompts
    if options.behaviour:
        found = replies.flagged(load_behaviour(options.behaviour), least, most)
        least = options.min_prompts or 1  # a flagged wording is worth tracing even if it was said once
    else:
        found = replies.recurring(least, most)
    said = replies.count(found)  # this count leaves out quotations and code
    return {number: phrase for number, phrase in enumerate(found) if said.prompts(number) >= least}, said


class _ToolCalls:
    """Counts the rows that store tool calls, which are not searched."""

    rows = 0

    def look(self, rows: Sequence[Row], held: Held) -> int:
        return sum(any(turn.extras and turn.stored_calls for turn in row.turns) for row in rows)

    def add(self, seen: int, first_row: int) -> None:
        self.rows += seen


def _notes(mixes: list[TracedMix], calls: dict[str, _ToolCalls]) -> Iterator[str]:
    for mix in mixes:
        if len(mix.sources) == 1:
            has = "names no source" if mix.sources[0].source == NO_SOURCE else "has one source"
            yield (
                f"The mix {mix.name} {has}, so it has rates and examples but no lifts. If a field tells its "
                "parts apart, name it with `--source-field`."
            )
        if calls[mix.name].rows:
            yield (
                f"The tool calls in {counted(calls[mix.name].rows, 'row')} of {mix.name} were not searched. "
                "To search them, write a pack and give it to `scan-vea --reads tool_calls`."
            )
        if mix.bad_lines:
            yield f"Left out {counted(mix.bad_lines, 'line')} of {mix.name} that could not be read."


def _why_none(options: TraceOptions) -> str:
    if options.behaviour:
        return "The pack flags no wording in these rollouts that their prompts lack, so nothing was traced."
    return (
        f"No phrase beyond plain English recurs in the rollouts of {options.least_prompts} prompts without "
        "being in those prompts. Lower `--min-prompts`, or name a phrase with `--phrase`."
    )


def _with_sentences(phrase: TracedPhrase) -> tuple[str, list[str]]:
    examples = [example for source in phrase.sources for example in source.examples]
    examples += phrase.in_rollouts.examples if phrase.in_rollouts else []
    return phrase.phrase, [example.text for example in examples]
