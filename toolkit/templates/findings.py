"""What an audit reports, and the gate that stops a run on it."""

import logging
from collections.abc import Collection
from typing import Literal

from toolkit.errors import AuditError, InputError
from toolkit.records import Record

logger = logging.getLogger(__name__)

Severity = Literal["error", "warning", "note"]

CODES = {
    "boundary_merge": (
        "The prompt's last tokens are not how these rows begin, so the model is steered away from them.",
        "End the prompt before the opening tag (as olmo3-train does), or make the rows open alike.",
    ),
    "template_mismatch": (
        "Training and evaluation render different prompts before the reply begins.",
        "Evaluate under a template with the same system turn and markers as in training.",
    ),
    "reasoning_stripped": (
        "The template removes the reasoning from the turn that is trained, and any edit with it.",
        "Train under a template that keeps the reasoning.",
    ),
    "content_dropped": (
        "A turn or a tool call never reaches the token ids.",
        "Use a template that renders it, or rewrite those rows in the form that the template reads.",
    ),
}
"""Each code's cause and remedy."""


class Token(Record):
    id: int
    text: str

    def __str__(self) -> str:
        return f"{self.text!r}({self.id})"


class Evidence(Record):
    """The first row that shows a fault in one particular way."""

    line: int | None
    """None for a built-in probe."""
    rows: int = 1
    prompt: tuple[Token, ...] = ()
    """The evaluation prompt's tokens around the first difference."""
    row: tuple[Token, ...] = ()
    """The training row's tokens from the same position."""
    shared: int = 0
    """How many tokens the two have in common before they differ."""
    detail: str = ""


class Finding(Record):
    code: str
    severity: Severity
    rows: int
    sources: dict[str, int]
    cause: str
    remedy: str
    evidence: tuple[Evidence, ...]


class Opening(Record):
    """The rows of one source whose last reply opens with the same tokens."""

    source: str
    tokens: tuple[Token, ...]
    """Empty for replies with no opening tag."""
    rows: int
    shut_out: int


class Audit(Record):
    template: str
    train_template: str
    data: str | None
    """None if built-in probes stood in for data."""
    rows: int
    findings: tuple[Finding, ...]
    openings: tuple[Opening, ...]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def scope(self, finding: Finding) -> str:
        if self.data is None:
            return f"possible for replies that open with {', '.join(finding.sources)}"
        return f"{finding.rows:,} of {self.rows:,} rows"

    def enforce(self, accept: Collection[str] = ()) -> None:
        """Raise unless every error is accepted by its code. What gets through is logged as a warning."""
        for finding in self.findings:
            summary = f"{finding.code} under {self.template} ({self.scope(finding)}). {finding.cause}"
            if finding.severity == "error" and finding.code not in accept:
                raise AuditError(
                    f"the audit found {summary} {finding.remedy} `toolkit audit-template` shows the tokens. "
                    f"To go on regardless, pass --accept {finding.code}."
                )
            logger.warning(summary)


def check_codes(codes: Collection[str]) -> None:
    if unknown := set(codes) - CODES.keys():
        raise InputError("--accept", f"{min(unknown)!r} is no audit code", f"Use: {', '.join(CODES)}.")
