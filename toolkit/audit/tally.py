"""From what was seen in each row to findings and the table of openings."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from toolkit.audit.codes import CODES
from toolkit.audit.faults import Fault
from toolkit.audit.findings import Evidence, Finding, Opening, tokens_of
from toolkit.audit.inspector import Inspection
from toolkit.templates.chat_format import ChatFormat

_MOST_EVIDENCE = 5
_MOST_KINDS = 1000


@dataclass
class _Cases:
    sources: Counter[str] = field(default_factory=Counter)
    kinds: Counter[object] = field(default_factory=Counter)
    examples: dict[object, tuple[Fault, Inspection]] = field(default_factory=dict)


class Tally:
    """Takes rows one at a time, so that training can audit all of the very rows that it goes on to use."""

    def __init__(self, chat_format: ChatFormat, inspections: Iterable[Inspection] = ()) -> None:
        self._format = chat_format
        self.rows: Counter[str] = Counter()
        self._cases: dict[tuple[str, bool], _Cases] = defaultdict(_Cases)
        self._openings: Counter[tuple[str, str, tuple[int, ...]]] = Counter()
        self._shut_out: Counter[tuple[str, str, tuple[int, ...]]] = Counter()
        for inspection in inspections:
            self.add(inspection)

    def add(self, inspection: Inspection) -> None:
        group = (inspection.source, *inspection.opening)
        self.rows[inspection.source] += 1
        self._openings[group] += 1
        self._shut_out[group] += "boundary_merge" in inspection.faults
        for code, fault in inspection.faults.items():
            cases = self._cases[code, fault.is_mild]
            cases.sources[inspection.source] += 1
            if (kind := fault.kind) in cases.kinds or len(cases.kinds) < _MOST_KINDS:
                cases.kinds[kind] += 1
                cases.examples.setdefault(kind, (fault, inspection))

    def findings(self) -> list[Finding]:
        """One for each code. Where it is an error in some rows, only those count."""
        findings = []
        for code in CODES:
            is_mild = (code, False) not in self._cases
            if cases := self._cases.get((code, is_mild)):
                evidence = [
                    evidence_of(fault, self._format).model_copy(
                        update={"place": inspection.place, "row": inspection.row, "rows": rows}
                    )
                    for kind, rows in cases.kinds.most_common(_MOST_EVIDENCE)
                    for fault, inspection in [cases.examples[kind]]
                ]
                findings.append(finding_of(code, evidence, cases.sources, self.rows.total(), is_mild=is_mild))
        return findings

    def openings(self) -> tuple[Opening, ...]:
        """The largest source first, and within it the commonest opening."""
        groups = sorted(
            self._openings.items(), key=lambda item: (-self.rows[item[0][0]], item[0][0], -item[1])
        )
        return tuple(
            Opening(
                source=source,
                text=text,
                tokens=tokens_of(self._format, ids),
                rows=rows,
                shut_out=self._shut_out[source, text, ids],
                share=self._shut_out[source, text, ids] / self.rows[source],
            )
            for (source, text, ids), rows in groups
        )


def evidence_of(fault: Fault, chat_format: ChatFormat) -> Evidence:
    tokens = {label: tokens_of(chat_format, ids) for label, ids in fault.ids}
    return Evidence(detail=fault.detail, tokens=tokens, at=fault.at)


def finding_of(
    code: str, evidence: Iterable[Evidence], sources: Counter[str], out_of: int, *, is_mild: bool = False
) -> Finding:
    return Finding(
        code=code,
        severity="warning" if is_mild else CODES[code].severity,
        rows=sources.total(),
        out_of=out_of,
        sources=dict(sources.most_common()),
        cause=CODES[code].cause,
        remedy=CODES[code].remedy,
        evidence=tuple(evidence),
    )
