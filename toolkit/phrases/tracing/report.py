"""The page of a trace and its tables, which the terminal shows too."""

from collections.abc import Iterator
from typing import Any

from toolkit.data.tables import to_csv
from toolkit.errors import clip, counted
from toolkit.phrases.tracing.rates import PLAIN_ENGLISH
from toolkit.phrases.tracing.results import InMix, InSource, Interval, TracedMix, TracedPhrase, TraceResult
from toolkit.report.html import REPORT
from toolkit.report.section import Table, render_page

RESULTS, SHEET = "trace.json", "tables/sources.csv"
FILES = (RESULTS, REPORT, SHEET)
SOURCES_SHOWN = 10

_SOURCES_QUOTED = 3
_NONE = "–"


def files_of(result: TraceResult) -> dict[str, bytes]:
    """The page and the CSV file, by their paths in the output folder."""
    page = render_page(
        "trace.html.jinja",
        (),
        [],
        [],
        result=result,
        headline=headline(result),
        overview=overview(result),
        stages=stages(result),
        cards=[_card(each, result) for each in result.phrases],
        baselines=baselines(result),
        plain_english=PLAIN_ENGLISH,
        provenance=_provenance(result),
    )
    columns = (
        "mix",
        "source",
        "rows",
        "total_rows",
        "rate",
        "rate_elsewhere",
        "baseline",
        "lift",
        "stands_out",
    )
    rows = (
        [
            *(phrase.phrase, phrase.rollout_rate, *(getattr(each, name) for name in columns)),
            *(each.interval.low, each.interval.high),
            *((each.preference.chosen, each.preference.rejected) if each.preference else (None, None)),
        ]
        for phrase in result.phrases
        for each in phrase.sources
    )
    header = ["phrase", "rollout_rate", *columns, "rate_low", "rate_high", "rate_chosen", "rate_rejected"]
    return page | {SHEET: to_csv(header, rows).encode(errors="replace")}


def headline(result: TraceResult) -> str:
    """The finding on the strongest phrase, in a sentence or two."""
    if not result.phrases:
        return "There is no phrase to trace."
    phrase, top = result.phrases[0], result.phrases[0].sources[0]
    said = "" if phrase.rollout_rate is None else f" in {_percent(phrase.rollout_rate)} of the rollouts, and"
    start = f"“{clip(phrase.phrase, 100)}” is{said}"
    if not top.rows:
        return f"{start} in no row of {' or '.join(mix.name for mix in result.mixes)}."
    where = top.mix if top.rate_elsewhere is None else _name(top, result)
    if top.preference:
        chosen, rejected = map(_percent, (top.preference.chosen, top.preference.rejected))
        found = f"{chosen} of the chosen replies of {where}, against {rejected} of the rejected."
    elif top.rate_elsewhere is None:
        found = f"{_percent(top.rate)} of the rows of {where}."
    else:
        found = (
            f"{_percent(top.rate)} of the rows of {where}, against {_percent(top.rate_elsewhere)} elsewhere."
        )
        found += "" if any(each.stands_out for each in phrase.sources) else " No source clearly stands out."
    enters = f" It enters at {phrase.enters}." if phrase.enters and len(result.mixes) > 1 else ""
    return f"{start} in {found}{enters}"


def overview(result: TraceResult) -> Table:
    """Each phrase with its strongest source. A star marks a lift that stands out."""
    header = [
        "Phrase",
        "Strongest source",
        *["Rollouts"] * bool(result.rollouts),
        "Rows",
        "Rate",
        "Baseline",
        "Lift",
    ]
    rows = []
    for place, phrase in enumerate(result.phrases, 1):
        top = phrase.sources[0]
        said = [_interval(phrase.in_rollouts.interval)] if phrase.in_rollouts else []
        found = [f"{top.rows:,}", _interval(top.interval), _percent(top.baseline), _lift(top)]
        where = _name(top, result) if top.rows else "none"
        rows.append(
            [f"{place}. {phrase.phrase}", where, *said, *(found if top.rows else ["0", *[_NONE] * 3])]
        )
    return Table(header, rows, labels=2)


def stages(result: TraceResult) -> Table | None:
    """Each phrase's rate in each mix, in the order of training. None for one mix without preference pairs."""
    if len(result.mixes) == 1 and not result.mixes[0].pairs:
        return None
    header = ["Phrase", "Enters at", *(title for mix in result.mixes for title in _titles(mix))]
    rows = []
    for place, phrase in enumerate(result.phrases, 1):
        cells = [cell for mix in phrase.mixes for cell in _cells(mix)]
        entry = next((_name(each, result) for each in phrase.sources if each.mix == phrase.enters), "none")
        rows.append([f"{place}. {phrase.phrase}", entry, *cells])
    plain = [cell for mix in result.mixes for cell in ([""] * 3 if mix.pairs else [_percent(mix.plain_rate)])]
    return Table(header, [*rows, ["(plain English)", "", *plain]], labels=2)


def sources(phrase: TracedPhrase, result: TraceResult) -> Table:
    """The strongest sources that hold one phrase."""
    has_pairs = any(mix.pairs for mix in result.mixes)
    header = ["Source", "Rows", "Rate", "Elsewhere", "Baseline", "Lift"]
    rows = [
        [
            *(_name(each, result), f"{each.rows:,} of {each.total_rows:,}", _interval(each.interval)),
            *(_percent(each.rate_elsewhere), _percent(each.baseline), _lift(each)),
            *[_interval(each.preference.difference, signed=True) if each.preference else _NONE] * has_pairs,
        ]
        for each in _holding(phrase)[:SOURCES_SHOWN]
    ]
    return Table([*header, *["Chosen − rejected"] * has_pairs], rows)


def baselines(result: TraceResult) -> Table:
    rows = [
        [
            *(f"{mix.name}: {each.source}" if len(result.mixes) > 1 else each.source, f"{each.rows:,}"),
            *(_percent(each.plain_rate), _NONE if each.plain_lift is None else f"{each.plain_lift:.1f}×"),
        ]
        for mix in result.mixes
        for each in mix.sources
    ]
    return Table(["Source", "Rows", "Rate of plain English", "Its lift"], rows)


def _card(phrase: TracedPhrase, result: TraceResult) -> dict[str, Any]:
    holding = _holding(phrase)
    quoted = [
        (f"{_name(source, result)}, row {each.row:,}" + (f", {each.side}" if each.side else ""), each)
        for source in holding[:_SOURCES_QUOTED]
        for each in source.examples
    ]
    said = (
        [(f"Rollout {each.row:,}", each) for each in phrase.in_rollouts.examples]
        if phrase.in_rollouts
        else []
    )
    more = max(len(holding) - SOURCES_SHOWN, 0)
    return {"phrase": phrase, "table": sources(phrase, result), "more": more, "examples": quoted + said}


def _provenance(result: TraceResult) -> dict[str, dict[str, str]]:
    facts = {
        f"Mix {mix.name}": {"rows": f"{mix.rows:,}"}
        | {
            name: ", ".join(value) if isinstance(value, list | tuple) else str(value)
            for name, value in mix.settings.items()
            if value
        }
        for mix in result.mixes
    }
    if result.rollouts:
        size = (
            f"{counted(result.rollouts.rollouts, 'rollout')} of {counted(result.rollouts.prompts, 'prompt')}"
        )
        facts["Rollouts"] = {"from": "\n".join(result.rollouts.paths), "size": size}
    return facts


def _holding(phrase: TracedPhrase) -> list[InSource]:
    return [each for each in phrase.sources if each.rows]


def _name(source: InSource, result: TraceResult) -> str:
    if len(result.mixes) == 1:
        return source.source
    return source.mix if source.rate_elsewhere is None else f"{source.mix}: {source.source}"


def _titles(mix: TracedMix) -> list[str]:
    return [f"{mix.name}, chosen", "Rejected", "Difference"] if mix.pairs else [mix.name]


def _cells(mix: InMix) -> Iterator[str]:
    if mix.preference:
        yield from (_percent(mix.preference.chosen), _percent(mix.preference.rejected))
        yield _interval(mix.preference.difference, signed=True)
    else:
        yield _interval(mix.interval)


def _lift(source: InSource) -> str:
    if source.lift is None:
        return _NONE
    return f"{source.lift:,.{int(source.lift < 10)}f}×" + "*" * source.stands_out


def _decimals(share: float) -> int:
    """Enough decimals that a rare phrase in a large mix does not read as 0."""
    return next((n for n in (1, 2, 3, 4) if not 0 < abs(share) < 10 ** -(n + 2)), 5)


def _percent(share: float | None) -> str:
    return _NONE if share is None else f"{share:.{_decimals(share)}%}"


def _interval(value: Interval, *, signed: bool = False) -> str:
    """A rate in percent, or with `signed` a difference in points."""
    form = f"{'+' * signed}z.{_decimals(value.estimate or value.high or 0)}f"
    ends = (
        ""
        if value.low is None or value.high is None
        else f" [{100 * value.low:{form}}, {100 * value.high:{form}}]"
    )
    return f"{100 * value.estimate:{form}}{'' if signed else '%'}{ends}"
