"""What `toolkit trace` finds. These records are also its JSON, whose fields docs/trace.md explains."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from toolkit.phrases.counting import Example

FORMAT, FORMAT_VERSION = "vea-toolkit/trace", 1


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    estimate: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Preference:
    """A phrase's rate in the chosen and in the rejected replies of preference pairs."""

    pairs: int
    chosen: float
    rejected: float
    difference: Interval
    """Chosen minus rejected. Preference training favours the phrase if this is above 0."""


@dataclass(frozen=True)
class InMix:
    """How many rows of one mix hold a phrase."""

    mix: str
    rows: int
    total_rows: int
    rate: float
    interval: Interval
    preference: Preference | None


@dataclass(frozen=True)
class InSource(InMix):
    """How many rows of one source hold a phrase. The comparisons are None in a mix of one source."""

    source: str
    rate_elsewhere: float | None
    """The rate in the mix's other sources."""
    baseline: float | None
    """The rate that the other sources would have if their rows were as long as this one's."""
    lift: float | None
    """`rate` over `rate_elsewhere`. If no other row holds the phrase, half a row is taken to."""
    stands_out: bool
    """Whether the lift is clearly more than chance, length and the source's plain English explain."""
    examples: list[Example]


@dataclass(frozen=True)
class InRollouts:
    """How often the model says a phrase that its prompt does not hold."""

    rollouts: int
    prompts: int
    interval: Interval
    echoes: int
    """The rollouts that hold it and are not counted, because their prompt holds it too."""
    examples: list[Example]


@dataclass(frozen=True)
class TracedPhrase:
    phrase: str
    rollout_rate: float | None
    """None if no rollouts were given."""
    in_rollouts: InRollouts | None
    strength: float
    """What the list is sorted by. It has no unit."""
    enters: str | None
    """The first mix that teaches it about as strongly as any does. None if no mix teaches it."""
    mixes: list[InMix]
    sources: list[InSource]
    """The sources of all the mixes, strongest first."""
    variants: list[str] = field(default_factory=list)
    """Weaker phrases that hold this one or are a part of it, and are not listed on their own."""


@dataclass(frozen=True)
class SourceBaseline:
    """What any text would match in a source: its mean rate and its lift for some phrases of plain English."""

    source: str
    rows: int
    plain_rate: float
    plain_lift: float | None


@dataclass(frozen=True)
class TracedMix:
    name: str
    settings: dict[str, Any]
    """Its path, and how it was read."""
    rows: int
    pairs: int
    bad_lines: int
    plain_rate: float
    sources: list[SourceBaseline]


@dataclass(frozen=True)
class TracedRollouts:
    paths: list[str]
    rollouts: int
    prompts: int
    unread: int
    """The rollouts that failed or are empty, and so count in no rate."""


@dataclass(frozen=True)
class TraceResult:
    """What `trace` found, and where it wrote it."""

    phrases: list[TracedPhrase]
    mixes: list[TracedMix]
    rollouts: TracedRollouts | None
    notes: list[str]
    output: str | None = None
    pack: str | None = None
    pack_phrases: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **msgspec.to_builtins(self)}
