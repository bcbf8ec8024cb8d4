"""The counts that a scan keeps, and the rates that it reports from them.

A `Survey` holds raw counts. Surveys can be added, so each block, shard or machine keeps its own, and
`summarise` turns their sum into rates.
"""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import msgspec

from toolkit.data.markup import HOW_TO_ADD, Table
from toolkit.data.reasoning import find_reasoning
from toolkit.data.rows import MOST_SOURCES, SIDES, Row
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.scan import Detection
from toolkit.errors import counted

logger = logging.getLogger(__name__)

NO_REPLY = "(no reply)"
_UNKNOWN_MARKUP = "(unknown markup: "
OTHER_SOURCES = "(other sources)"

_OPENING_CHARACTERS = 64
_PHRASES_KEPT = 20
_LEVEL = 0.95
_PROSE = re.compile(r"\b(?:[^\W\d]++,? ){3}[^\W\d]|[\u3040-\u9fff]{8}")
_PHRASE = re.compile(r"[\w']+")


@dataclass
class Stratum:
    """The unflagged `rows` of one source. A judge read `sampled` of them in full, and flagged `found`."""

    rows: int
    sampled: int
    found: int


@dataclass
class Tally:
    """The counts for one source of a mix, or for all of them. `pairs` counts preference pairs."""

    rows: int = 0
    flagged_rows: int = 0
    unscored_rows: int = 0
    """Rows that are neither flagged nor known to be clean, because a judge's call failed."""
    unclear_hits: int = 0
    pairs: int = 0
    flagged_by_side: dict[str, int] = field(default_factory=dict)
    unscored_pairs: int = 0
    hits_by_group: dict[str, int] = field(default_factory=dict)
    rows_by_group: dict[str, int] = field(default_factory=dict)
    openings: dict[str, int] = field(default_factory=dict)
    strata: list[Stratum] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        for name in (each.name for each in fields(self)):
            mine, theirs = getattr(self, name), getattr(other, name)
            if isinstance(mine, dict):
                _add_counts(mine, theirs.items())
            else:
                setattr(self, name, mine + theirs)


@dataclass
class Survey:
    """The counts for a whole mix, or for a run of its rows."""

    by_source: dict[str, Tally] = field(default_factory=dict)
    phrases: dict[str, int] = field(default_factory=dict)
    unscored: dict[str, list[int]] = field(default_factory=dict)
    """The numbers of the unscored rows, by reason."""
    bad_lines: int = 0
    rows_with_calls: int = 0
    """Rows whose stored tool calls hold prose, and not only arguments such as a city or a number."""

    @property
    def total(self) -> Tally:
        total = Tally()
        for tally in self.by_source.values():
            total.add(tally)
        return total

    def label(self, source: str) -> str:
        """The name under which a source is counted. Past `MOST_SOURCES` sources, the rest share one name."""
        return source if source in self.by_source or len(self.by_source) < MOST_SOURCES else OTHER_SOURCES

    def count(self, row: Row, table: Table) -> None:
        """Count a row and how its reply opens, whether or not it is flagged."""
        tally = self.by_source.get(row.source)
        if tally is None:
            tally = self.by_source[row.source] = Tally()
        tally.rows += row.stands_for
        tally.pairs += row.is_pair
        start = _opening_of(row, table)
        tally.openings[start] = tally.openings.get(start, 0) + row.stands_for
        for turn in row.turns + row.other_turns:
            if turn.extras and _PROSE.search(str(turn.stored_calls)):
                self.rows_with_calls += 1
                break

    def note(self, row: Row, detection: Detection) -> None:
        """Record what a detector found in a row that `count` has already counted."""
        tally = self.by_source[row.source if row.source in self.by_source else OTHER_SOURCES]
        tally.unclear_hits += detection.unclear
        if detection.hits:
            hits = [hit for text, hit in detection.hits if not text.is_copy] or [h for _, h in detection.hits]
            groups = [hit.group for hit in hits]
            sides = {text.side for text, _ in detection.hits}
            phrases = (hit.quote[slice(*hit.cue)].lower().replace("’", "'") for hit in hits)
            tally.flagged_rows += 1
            _count_each(tally.hits_by_group, groups)
            _count_each(tally.rows_by_group, set(groups))
            _count_each(tally.flagged_by_side, (side for side in sides if side and row.is_pair))
            _count_each(self.phrases, (" ".join(_PHRASE.findall(phrase)) for phrase in phrases))
        elif detection.failure:
            tally.unscored_rows += 1
            tally.unscored_pairs += row.is_pair
            self.unscored.setdefault(detection.failure, []).append(row.index)

    def add(self, other: "Survey") -> None:
        """Add the survey of the rows that follow these."""
        if other.unscored:
            first_row = self.total.rows
            for reason, rows in other.unscored.items():
                self.unscored.setdefault(reason, []).extend(first_row + row for row in rows)
        for source, tally in other.by_source.items():
            self.by_source.setdefault(self.label(source), Tally()).add(tally)
        _add_counts(self.phrases, other.phrases.items())
        self.bad_lines += other.bad_lines
        self.rows_with_calls += other.rows_with_calls

    def warn_of_unknown_markup(self) -> None:
        unknown = {start: n for start, n in self.total.openings.items() if start.startswith(_UNKNOWN_MARKUP)}
        if unknown:
            logger.warning(
                "In %s the reply has markup that is not known, such as %s. The text inside it is read as "
                "reasoning, which is a guess. %s",
                counted(sum(unknown.values()), "row"),
                max(unknown, key=unknown.__getitem__).removeprefix(_UNKNOWN_MARKUP)[:-1],
                HOW_TO_ADD,
            )

    def for_log(self) -> dict[str, Any]:
        """The unscored rows, for an edit log's header, so that a matched control arm knows of them."""
        by_source = {source: t.unscored_rows for source, t in self.by_source.items() if t.unscored_rows}
        return {"unscored": self.unscored, "unscored_by_source": by_source}

    def to_json(self) -> Any:
        return msgspec.to_builtins(self)

    @classmethod
    def from_json(cls, value: Any) -> "Survey":
        return msgspec.convert(value, cls)


def _opening_of(row: Row, table: Table) -> str:
    """How the last reply opens: its tag and the whitespace around it, which tell teacher models apart."""
    for turn in reversed(row.turns):
        if turn.role == "assistant" and turn.texts:
            text = turn.texts[0]
            if text.is_bare:
                return "(no reasoning)"
            if text.is_reasoning and text.value:
                return "(reasoning field)"
            value = text.value or turn.texts[-1].value
            head = table.head.match(value)
            if head and head["tag"]:
                return head[0][:_OPENING_CHARACTERS]
            found = find_reasoning(value, table)
            if found.unknown:
                return f"{_UNKNOWN_MARKUP}{found.unknown})"
            if not found.blocks:
                return "(no reasoning)"
            return "(text before the reasoning)" if found.blocks[0].low else "(closing tag only)"
    return "(tool calls only)" if any(turn.stored_calls for turn in row.turns) else NO_REPLY


def _count_each(counts: dict[str, int], keys: Iterable[str]) -> None:
    _add_counts(counts, ((key, 1) for key in sorted(keys)))


def _add_counts(counts: dict[str, int], more: Iterable[tuple[str, int]]) -> None:
    for key, count in more:
        counts[key] = counts.get(key, 0) + count


# --- Estimating the rows that a scan missed


@dataclass(frozen=True)
class Misses:
    """The estimated number of rows with the behaviour that the wide net missed, with a 95% interval.

    The estimate and its bounds are None if some source has no sample.
    """

    estimate: float | None
    low: int | None
    high: int | None
    sampled_rows: int
    found_rows: int
    """The misses that the sample turned up. They are part of the estimate, and are flagged."""


def estimate_misses(strata: Sequence[Stratum]) -> Misses:
    """Add the misses that the samples found to an estimate for the rows that were not read.

    The interval is Fay and Feuer's 95% gamma interval, which is made for weighted sums of rare events. Unlike
    a bootstrap, it does not shrink to zero when no event is seen.
    """
    sampled, found = sum(s.sampled for s in strata), sum(s.found for s in strata)
    if any(s.rows and not s.sampled for s in strata):
        return Misses(None, None, None, sampled, found)
    # Each sampled row stands for this many unread ones.
    weighted = [(s.rows / s.sampled - 1, s.found) for s in strata if s.rows]
    mean = sum(weight * cases for weight, cases in weighted)
    variance = sum(weight * (weight + 1) * cases for weight, cases in weighted)
    heaviest = max((weight for weight, _ in weighted), default=0)
    low = _gamma_quantile(mean, variance, (1 - _LEVEL) / 2)
    high = _gamma_quantile(mean + heaviest, variance + heaviest * (heaviest + 1), (1 + _LEVEL) / 2)
    unread = sum(s.rows for s in strata) - sampled
    return Misses(found + mean, found + math.floor(low), found + min(math.ceil(high), unread), sampled, found)


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    from scipy.special import gammaincinv  # slow to import, and most scans have no judge

    return float(gammaincinv(mean**2 / variance, share) * variance / mean) if mean else 0.0


# --- From counts to the rates that a scan reports


@dataclass(frozen=True)
class Rate:
    rows: int
    """The number of rows that were scored."""
    flagged_rows: int
    rate: float | None

    @classmethod
    def of(cls, flagged_rows: int, rows: int) -> "Rate":
        return cls(rows, flagged_rows, flagged_rows / rows if rows else None)


@dataclass(frozen=True)
class Rates:
    """What a scan reports for one source, or for the whole mix."""

    rows: int
    flagged_rows: int
    unscored_rows: int
    rate: float | None
    """The share of flagged rows among those that were scored."""
    unclear_hits: int | None
    """None if a judge decided the unclear sentences."""
    hits_by_group: dict[str, int]
    by_group: dict[str, Rate]
    by_side: dict[str, Rate]
    """The rate in the chosen and in the rejected replies of preference pairs. Empty if there are none."""
    openings: dict[str, int]
    missed_rows: Misses | None
    """None unless a judge was used without `read_all`."""


@dataclass(frozen=True)
class Summary:
    total: Rates
    by_source: dict[str, Rates]
    phrases: dict[str, int]
    """The commonest cue phrases, in lower case, each with its number of hits."""
    unscored: dict[str, list[int]]
    bad_lines: int


def summarise(survey: Survey, behaviour: Behaviour, *, is_judged: bool) -> Summary:
    groups = behaviour.groups | survey.total.hits_by_group

    def rates(tally: Tally) -> Rates:
        scored, pairs = tally.rows - tally.unscored_rows, tally.pairs - tally.unscored_pairs
        sides = SIDES if tally.pairs else ()
        return Rates(
            rows=tally.rows,
            flagged_rows=tally.flagged_rows,
            unscored_rows=tally.unscored_rows,
            rate=Rate.of(tally.flagged_rows, scored).rate,
            unclear_hits=None if is_judged else tally.unclear_hits,
            hits_by_group={group: tally.hits_by_group.get(group, 0) for group in groups},
            by_group={group: Rate.of(tally.rows_by_group.get(group, 0), scored) for group in groups},
            by_side={side: Rate.of(tally.flagged_by_side.get(side, 0), pairs) for side in sides},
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
