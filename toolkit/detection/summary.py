"""A survey as the rates that a scan reports."""

from dataclasses import dataclass

from toolkit.data.rows import SIDES
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.misses import Misses, estimate_misses
from toolkit.detection.survey import Survey, Tally

_PHRASES_KEPT = 20


@dataclass(frozen=True)
class Rate:
    rows: int
    """Those that were scored."""
    flagged_rows: int
    rate: float | None

    @classmethod
    def of(cls, flagged_rows: int, rows: int) -> "Rate":
        return cls(rows, flagged_rows, flagged_rows / rows if rows else None)


@dataclass(frozen=True)
class Rates:
    rows: int
    flagged_rows: int
    unscored_rows: int
    rate: float | None
    """Among the rows that were scored."""
    unclear_hits: int | None
    """None if a judge decided the unclear sentences."""
    hits_by_group: dict[str, int]
    by_group: dict[str, Rate]
    by_side: dict[str, Rate]
    """Among preference pairs; empty if there are none."""
    openings: dict[str, int]
    missed_rows: Misses | None
    """None unless a judge read candidate passages only."""


@dataclass(frozen=True)
class Summary:
    total: Rates
    by_source: dict[str, Rates]
    phrases: dict[str, int]
    """The commonest cues, in lower case, with their hits."""
    unscored: dict[str, list[int]]
    bad_lines: int


def summarise(survey: Survey, behaviour: Behaviour, *, is_judged: bool) -> Summary:
    def rates(tally: Tally) -> Rates:
        scored, pairs = tally.rows - tally.unscored_rows, tally.pairs - tally.unscored_pairs
        return Rates(
            rows=tally.rows,
            flagged_rows=tally.flagged_rows,
            unscored_rows=tally.unscored_rows,
            rate=Rate.of(tally.flagged_rows, scored).rate,
            unclear_hits=None if is_judged else tally.unclear_hits,
            hits_by_group={group: tally.hits_by_group.get(group, 0) for group in behaviour.groups},
            by_group={
                group: Rate.of(tally.rows_by_group.get(group, 0), scored) for group in behaviour.groups
            },
            by_side={
                side: Rate.of(tally.flagged_by_side.get(side, 0), pairs) for side in SIDES if tally.pairs
            },
            openings=_commonest(tally.openings),
            missed_rows=estimate_misses(tally.strata) if tally.strata else None,
        )

    sources = sorted(survey.by_source.items(), key=lambda item: (-item[1].flagged_rows, item[0]))
    return Summary(
        total=rates(survey.total),
        by_source={source: rates(tally) for source, tally in sources},
        phrases=_commonest(survey.phrases, _PHRASES_KEPT),
        unscored=survey.unscored,
        bad_lines=survey.bad_lines,
    )


def _commonest(counts: dict[str, int], limit: int | None = None) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit])
