"""What an editing run reports: its log's entries, counted by source."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolkit.data.edit_log import Edit
from toolkit.detection.misses import Misses, estimate_misses
from toolkit.detection.survey import Survey
from toolkit.llm.failures import may_pass


@dataclass
class Counts:
    """`flagged_rows` is the sum of the edited, cleared and unresolved rows."""

    rows: int
    flagged_rows: int = 0
    edited_rows: int = 0
    """Flagged rows that got the mode's treatment: the edit, the placebo, removal, or a stand-in's removal."""
    cleared_rows: int = 0
    """Rows that a rewriter dismissed, in a log of the first release. No editor overrules the detector now."""
    unresolved_rows: int = 0
    dropped_rows: int = 0
    unscored_rows: int = 0
    """Unflagged only because a judge's call failed."""
    unclear_hits: int | None = None
    """None unless the patterns were the detector."""
    removed_characters: int = 0
    """By patches, less what they add."""
    hits_by_group: dict[str, int] = field(default_factory=dict)

    def add(self, edit: Edit) -> None:
        self.dropped_rows += edit.status == "dropped"
        if edit.status == "edited":
            self.removed_characters += removed_characters(edit)
        if edit.hits:
            self.flagged_rows += 1
            self.edited_rows += edit.status in ("edited", "dropped", "kept")
            self.cleared_rows += edit.status == "cleared"
            self.unresolved_rows += edit.status in ("unresolved", "rejected")
        for hit in edit.hits:
            self.hits_by_group[hit.group] = self.hits_by_group.get(hit.group, 0) + 1


@dataclass(frozen=True)
class Account:
    total: Counts
    by_source: dict[str, Counts]
    unresolved_by_reason: dict[str, int]
    unscored: dict[str, list[int]]
    missed_rows: Misses | None
    bad_lines: int


def account_for(edits: Iterable[Edit], survey: Survey, groups: Iterable[str], *, by_pattern: bool) -> Account:
    total, *others = (
        Counts(
            t.rows,
            unscored_rows=t.unscored_rows,
            unclear_hits=t.unclear_hits if by_pattern else None,
            hits_by_group=dict.fromkeys(groups, 0),
        )
        for t in (survey.total, *survey.by_source.values())
    )
    by_source = dict(zip(survey.by_source, others, strict=True))
    reasons: Counter[str] = Counter()
    for edit in edits:
        total.add(edit)
        by_source[survey.label(edit.source)].add(edit)
        if edit.status in ("unresolved", "rejected"):
            reasons[edit.reason or "a reviewer rejected the edit"] += 1
    strata = survey.total.strata
    return Account(
        total=total,
        by_source=dict(sorted(by_source.items(), key=lambda item: (-item[1].flagged_rows, item[0]))),
        unresolved_by_reason=dict(reasons.most_common()),
        unscored=survey.unscored,
        missed_rows=estimate_misses(strata) if strata else None,
        bad_lines=survey.bad_lines,
    )


def failed_rows(counts: Mapping[str, Any]) -> int:
    """From a manifest's counts: the rows that a failed LLM call left unresolved or unscored."""
    unscored = counts.get("survey", {}).get("unscored", {})
    reasons = [
        *counts.get("unresolved_by_reason", {}).items(),
        *((why, len(n)) for why, n in unscored.items()),
    ]
    return sum(count for reason, count in reasons if may_pass(reason))


def removed_characters(edit: Edit) -> int:
    return sum(len(patch.quote) - len(patch.replacement) for patch in edit.patches)
