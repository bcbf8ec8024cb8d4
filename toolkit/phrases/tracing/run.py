"""`trace`: choosing phrases, counting them in each mix, ranking them, and writing the page and the pack."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import log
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
from toolkit.phrases.tracing.rates import PLAIN_ENGLISH, Evidence, MixRates
from toolkit.phrases.tracing.report import FILES, RESULTS, files_of
from toolkit.phrases.tracing.results import TracedMix, TracedPhrase, TraceResult
from toolkit.phrases.tracing.settings import TraceOptions
from toolkit.phrases.words import checked_phrase, content, is_within, normal_form, words_of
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
_MOST_CONTENT, _LEAST_WEIGHT = 4, 0.2
_WITHOUT_LIFT = 0.25
_ENTERS_AT = 0.1
_MOST_IN_PACK = 5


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
    ranked = [
        _rank(
            number,
            phrase,
            [each for mix in rates for each in mix.in_sources(place)],
            place,
            said,
            bool(named),
        )
        for place, (number, phrase) in enumerate(traced.items())
    ]
    ranked.sort(key=lambda each: each.order, reverse=True)
    listed = ranked if named else _without_nested(ranked, options.top)
    summaries = [mix.summary() for mix in rates]
    result = TraceResult(
        phrases=[_result(each, named, rates, said, options) for each in listed],
        mixes=summaries,
        rollouts=replies.summary() if replies else None,
        notes=[NO_CAUSE, *_notes(summaries, calls), *(replies.notes() if replies else ())],
        output=None if output is None else str(output),
    )
    if not listed:
        result.notes.insert(0, _why_none(options))
    if store:  # before the pack, so that a wrong `pick` costs no result
        settings = {
            "mixes": {each.name: each.settings for each in summaries},
            **options.model_dump(mode="json"),
        }
        with as_private_as(inputs):
            store.write(None, {RESULTS: json.dumps(result.to_json()).encode(), **files_of(result)}, settings)
    if write_pack is not None:
        chosen = _for_pack(result.phrases, pick, are_named=bool(named))
        pack.write_pack(write_pack, dict(map(_with_sentences, chosen)), inputs=inputs, overwrite=overwrite)
        result = replace(result, pack=str(write_pack), pack_phrases=[each.phrase for each in chosen])
    return result


def trace_store(folder: Path) -> Store:
    return Store.in_folder(folder, "trace", FILES)


def default_name(path: str) -> str:
    """What a mix without a name is called: its file's name without suffixes, or its folder's or Hub id's."""
    return split_name(Path(path).name)[0] or path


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


@dataclass(frozen=True)
class _Ranked:
    phrase: str
    number: int
    """Its number among the phrases that were counted in the rollouts."""
    place: int
    """Its number among those that were counted in the mixes."""
    evidence: list[Evidence]
    """Strongest first."""
    strength: float
    variants: list[str] = field(default_factory=list)

    @property
    def order(self) -> tuple[bool, float, float]:
        """A phrase that no mix holds cannot be traced, so it comes last."""
        first = self.evidence[0].found
        return first.rows > 0, self.strength, first.interval.low or 0


def _rank(
    number: int, phrase: str, evidence: list[Evidence], place: int, said: "Said | None", is_named: bool
) -> _Ranked:
    """A phrase is strong if the model says it often, it says much, and one source has far more of it."""
    evidence.sort(key=lambda each: (each.least_rate, each.found.interval.low), reverse=True)
    lift = max(each.least_lift for each in evidence)
    strength = (said.rate(number) if said else evidence[0].least_rate) * (_WITHOUT_LIFT + log(max(lift, 1)))
    if not is_named:
        strength *= max(min(_content(phrase), _MOST_CONTENT) - 1, _LEAST_WEIGHT)  # any text shares one word
    return _Ranked(phrase, number, place, evidence, strength)


def _without_nested(ranked: list[_Ranked], most: int) -> list[_Ranked]:
    """Fold each phrase into a stronger one that holds it or is a part of it.

    A mere opening, such as "the user might be", does not take in a phrase that goes on to say something.
    """
    kept: list[_Ranked] = []
    for each in ranked:
        for stronger in kept:
            is_opening = _content(stronger.phrase) < 2 <= _content(each.phrase) - _content(stronger.phrase)
            if is_within(each.phrase, stronger.phrase) or (
                is_within(stronger.phrase, each.phrase) and not is_opening
            ):
                stronger.variants.append(each.phrase)
                break
        else:
            kept.append(each)
    return kept[:most]


def _content(phrase: str) -> float:
    return round(content(words_of(phrase)), 3)


def _result(
    ranked: _Ranked, named: dict[str, str], rates: list[MixRates], said: "Said | None", options: TraceOptions
) -> TracedPhrase:
    in_rollouts = said.details(ranked.number, options.examples) if said else None
    teaching = [each for each in ranked.evidence if each.teaches]
    strong = {each.found.mix for each in teaching if each.least_rate >= _ENTERS_AT * teaching[0].least_rate}
    return TracedPhrase(
        phrase=named.get(ranked.phrase, ranked.phrase),
        rollout_rate=in_rollouts.interval.estimate if in_rollouts else None,
        in_rollouts=in_rollouts,
        strength=ranked.strength,
        enters=next((mix.name for mix in rates if mix.name in strong), None),
        mixes=[mix.in_mix(ranked.place) for mix in rates],
        sources=[each.found for each in ranked.evidence],
        variants=ranked.variants,
    )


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
                f"The tool calls in {counted(calls[mix.name].rows, 'row')} of {mix.name} were not searched. To "
                "search them, write a pack and give it to `scan-vea --reads tool_calls`."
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


def _for_pack(
    phrases: list[TracedPhrase], pick: Sequence[int | str], *, are_named: bool
) -> list[TracedPhrase]:
    if not pick:
        return (
            phrases
            if are_named
            else phrases[:1] + [e for e in phrases[1:_MOST_IN_PACK] if _is_like(e, phrases[0])]
        )
    places = {normal_form(each.phrase): each for each in phrases} | {
        str(place): each for place, each in enumerate(phrases, 1)
    }
    for each in pick:
        if normal_form(str(each)) not in places:
            remedy = f"Give a place from 1 to {len(phrases)} or a listed phrase, or trace it with --phrase."
            raise InputError("--pick", f"{each!r} is not among the traced phrases", remedy)
    return list({id(found): found for found in (places[normal_form(str(each))] for each in pick)}.values())


def _is_like(phrase: TracedPhrase, first: TracedPhrase) -> bool:
    """Whether a phrase joins the first in a pack: it is half as strong, and stands out in the same source."""
    source = first.sources[0]
    same = next(each for each in phrase.sources if (each.mix, each.source) == (source.mix, source.source))
    return same.stands_out and 2 * phrase.strength >= first.strength


def _with_sentences(phrase: TracedPhrase) -> tuple[str, list[str]]:
    places = [*phrase.sources, *filter(None, [phrase.in_rollouts])]
    return phrase.phrase, [example.text for place in places for example in place.examples]
