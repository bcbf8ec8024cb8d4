"""What `find_phrases` returns, which is also the content of `phrases.json`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from toolkit.phrases.counting import Example
from toolkit.phrases.discovery.search import Evidence

FORMAT, FORMAT_VERSION = "vea-toolkit/phrases", 1


@dataclass(frozen=True)
class Phrase:
    """A phrase that sets one source apart. Its counts and rates are exact, and are for the whole mix.

    Args:
        rows: The source's rows that hold the phrase.
        rate: Their share of the source's rows.
        rate_elsewhere: The share of all the other sources' rows that hold it.
        rows_elsewhere: The number of those.
        evidence: Its score, and its test on the held-out half of the sample.
        examples: Sentences of the source that hold it, each with its row's number.
    """

    phrase: str
    source: str
    rows: int
    rate: float
    rate_elsewhere: float
    rows_elsewhere: int
    evidence: Evidence
    examples: list[Example]


@dataclass(frozen=True)
class CommonPhrase:
    """A stock phrase of the whole mix, with the rows that hold it and their share of the mix."""

    phrase: str
    rows: int
    rate: float
    examples: list[Example]


@dataclass(frozen=True)
class SourceSummary:
    """One source's size, in the mix and in the sample.

    Args:
        sampled_prompts: The distinct prompts of its sampled rows, which are the units of the test.
        not_compared: Why no phrases were looked for in it. None if they were.
    """

    rows: int
    sampled_rows: int
    sampled_prompts: int
    not_compared: str | None


@dataclass(frozen=True)
class PhrasesResult:
    """The result of `find_phrases`.

    Args:
        phrases: Those that held on held-out rows, strongest first. Each source has at most `top`.
        common: The stock phrases of the whole mix. They are listed only if no source could be compared.
        tested: How many phrases were tested on held-out rows.
        by_source: The largest sources first. Those beyond the 50 largest share one entry.
        notes: What a reader should know about this run.
    """

    mix: str
    phrases: list[Phrase]
    common: list[CommonPhrase]
    tested: int
    rows: int
    by_source: dict[str, SourceSummary]
    bad_lines: int
    revision: str | None
    notes: list[str]
    output: Path | None = None
    pack: Path | None = None

    @property
    def compared(self) -> list[str]:
        """The sources in which phrases were looked for."""
        return [name for name, summary in self.by_source.items() if not summary.not_compared]

    def to_json(self) -> dict[str, Any]:
        paths = {"output": self.output and str(self.output), "pack": self.pack and str(self.pack)}
        return {"format": FORMAT, "format_version": FORMAT_VERSION} | asdict(self) | paths
