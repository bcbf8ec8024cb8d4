"""The editing stage: from a mix to the edited mix, the edit log and a manifest."""

import os
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from toolkit.data.edit_log import Edit, LoggedHit, LogHeader
from toolkit.data.jsonl import check_is_file
from toolkit.data.mix import walk_mix
from toolkit.data.patches import apply_splices, to_splice
from toolkit.data.rows import Row, Text
from toolkit.detection.behaviour import Behaviour, load_behaviour
from toolkit.detection.scan import Scan, scan_row
from toolkit.editing import rule_editor
from toolkit.editing.guards import Rejected, check_patches
from toolkit.errors import InputError
from toolkit.manifest import Input, Manifest, file_sha256
from toolkit.outputs import check_outputs, staged
from toolkit.progress import Progress, silent


@dataclass
class Counts:
    """`flagged_rows` is the sum of the edited, cleared and unresolved rows."""

    rows: int = 0
    flagged_rows: int = 0
    edited_rows: int = 0
    cleared_rows: int = 0
    """Rows in which the editor found nothing to edit. The rule editor never overrules the patterns."""
    unresolved_rows: int = 0
    unclear_hits: int = 0
    hits_by_group: dict[str, int] = field(default_factory=dict)

    def add(self, edit: Edit | None, unclear_hits: int) -> None:
        self.rows += 1
        self.unclear_hits += unclear_hits
        if edit:
            self.flagged_rows += 1
            self.edited_rows += edit.status == "edited"
            self.unresolved_rows += edit.status == "unresolved"
            for hit in edit.hits:
                self.hits_by_group[hit.group] += 1


@dataclass(frozen=True)
class FilterResult:
    editor: str
    total: Counts
    by_source: dict[str, Counts]
    unresolved_by_reason: dict[str, int]
    output: Path
    edits: Path
    manifest: Path


def filter_mix(
    mix: str | Path,
    output: str | Path | None = None,
    edits: str | Path | None = None,
    *,
    behaviour: Behaviour | None = None,
    progress: Progress = silent,
) -> FilterResult:
    """Edit a behaviour (by default VEA) out of a mix. Every byte outside the patches is copied as it is.

    For `mix.jsonl`, `output` defaults to `mix.edited.jsonl`, and `edits` to `mix.edits.jsonl` beside that.
    """
    mix = Path(mix)
    check_is_file(mix)
    for path in (output, edits):
        if str(path).endswith(("/", os.sep)):  # Path would drop the slash, and write a file of that name
            raise InputError(str(path), "names a folder", "Name a file to write.")
    output = Path(output) if output else mix.with_name(f"{mix.stem}.edited{mix.suffix}")
    edits = Path(edits) if edits else output.parent / f"{mix.stem}.edits.jsonl"
    manifest = output.parent / f"{output.stem}.manifest.json"
    check_outputs([output, edits, manifest], inputs=[mix])
    behaviour = behaviour or load_behaviour()
    original = Input.of(mix)

    no_hits = dict.fromkeys(behaviour.groups, 0)
    total = Counts(hits_by_group=dict(no_hits))
    by_source: dict[str, Counts] = defaultdict(lambda: Counts(hits_by_group=dict(no_hits)))
    reasons: Counter[str] = Counter()
    with (
        staged(output, edits, manifest) as (new_output, new_edits, new_manifest),
        # The log's first line holds the output's hash, so its other lines wait here.
        tempfile.TemporaryFile(dir=edits.parent) as entries,
    ):
        with new_output.open("wb") as file:
            for line, row in walk_mix(mix, progress):
                if row:
                    scans = scan_row(row, behaviour)
                    edit = _edit_row(row, scans, behaviour)
                    for counts in (total, by_source[row.source]):
                        counts.add(edit, sum(scan.unclear for _, scan in scans))
                    if edit:
                        entries.write(edit.to_line().encode())
                        reasons.update([edit.reason] if edit.reason else [])
                        line = replace(line, text=apply_splices(line.text, edit.splices))
                file.write(line.to_bytes())
        if not original.is_unchanged():
            raise InputError(mix, "changed while it was being read", "Run again once it is complete.")

        header = LogHeader(original_sha256=original.sha256, edited_sha256=file_sha256(new_output))
        with new_edits.open("wb") as file:
            file.write(header.to_line().encode())
            entries.seek(0)
            shutil.copyfileobj(entries, file)
        Manifest(
            stage="filter",
            settings={
                "editor": rule_editor.NAME,
                "behaviour": behaviour.name,
                "patterns": behaviour.fingerprint,
            },
            inputs={"mix": original},
            outputs={output.name: header.edited_sha256, edits.name: file_sha256(new_edits)},
            counts={**asdict(total), "unresolved_by_reason": reasons},
        ).write(new_manifest)
    return FilterResult(rule_editor.NAME, total, dict(by_source), dict(reasons), output, edits, manifest)


def _edit_row(row: Row, scans: list[tuple[Text, Scan]], behaviour: Behaviour) -> Edit | None:
    """None for a row without hits. A row is edited whole or not at all, so "edited" means clean."""
    flagged = [(text, scan.hits) for text, scan in scans if scan.hits]
    if not flagged:
        return None
    logged = tuple(
        LoggedHit(path=text.path, start=hit.start, quote=hit.quote, group=hit.group)
        for text, hits in flagged
        for hit in hits
    )
    edit = Edit(row=row.index, line=row.line.number, source=row.source, status="unresolved", hits=logged)
    patches = []
    try:
        for text, hits in flagged:
            proposed = rule_editor.propose_patches(text, hits, behaviour)
            check_patches(text, proposed, behaviour)
            patches += proposed
    except Rejected as rejection:
        return edit.model_copy(update={"reason": str(rejection)})
    splices = tuple(to_splice(row.line.text, patch) for patch in patches)
    return edit.model_copy(update={"status": "edited", "patches": tuple(patches), "splices": splices})
