"""The editing stage: from a mix to the edited mix or a control arm's, with the edit log and a manifest."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from toolkit.data.copying import Misfit, content_sha256
from toolkit.data.edit_log import Edit, LoggedShard, LogHeader, Mode, collecting_entries, read_edit_log
from toolkit.data.mix import Mix, MixLike, open_mix, rereadable
from toolkit.data.provenance import hashes_of
from toolkit.data.reading import Reader
from toolkit.data.rows import Row
from toolkit.data.writing import check_suffix, write_shards
from toolkit.detection.behaviour import Behaviour, BehaviourLike, load_behaviour
from toolkit.detection.cascade import Judge
from toolkit.detection.detector import open_client, open_detector
from toolkit.detection.finder import Found, count_rows
from toolkit.editing.controls import control_edits
from toolkit.editing.counts import Account, account_for, removed_characters
from toolkit.editing.paths import Paths, plan_paths, warn_of_lost_log
from toolkit.editing.row_editor import RowEditor
from toolkit.errors import InputError
from toolkit.llm.client import Endpoint, Usage
from toolkit.manifest import Input, Manifest, file_sha256, fingerprint
from toolkit.outputs import staged
from toolkit.progress import Progress, silent

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FilterResult(Account):
    mode: Mode
    behaviour: str
    detector: str
    editor: str
    matched_characters: int | None
    """For a placebo: what the edited arm loses, which `removed_characters` should be near."""
    revision: str | None
    usage: dict[str, Usage]
    """Of the judge and the rewriter, if any."""
    output: Path
    edits: Path
    manifest: Path


def filter_mix(
    mix: MixLike,
    output: str | Path | None = None,
    edits: str | Path | None = None,
    *,
    behaviour: BehaviourLike = "vea",
    judge: Judge | None = None,
    rewriter: Endpoint | None = None,
    cache: str | Path | None = None,
    mode: Mode = "edit",
    match: str | Path | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = silent,
) -> FilterResult:
    """Edit a behaviour out of a mix. Every byte outside the patches is copied as it is.

    For `mix.jsonl`, `output` defaults to `mix.edited.jsonl`, and `edits` to `mix.edits.jsonl` beside that.
    Another `mode` makes a control arm for that edit, or for the edit in the log that `match` names.
    """
    check_choices(mode, match, judge or rewriter)
    behaviour, mix = load_behaviour(behaviour), open_mix(mix)
    paths = plan_paths(mix, mode, output, edits, [Path(match)] if match else [])
    warn_of_lost_log(paths)
    with ExitStack() as stack:
        mix = stack.enter_context(rereadable(mix))
        if not mix.is_sharded:  # a pipe's format is known only now
            check_suffix(paths.output, mix.shards[0])
        temporaries = stack.enter_context(staged(*paths.all))
        detector = stack.enter_context(open_detector(behaviour, judge, cache))
        editor = RowEditor(behaviour, stack.enter_context(open_client(rewriter, cache)), detector.client)
        survey = detector.survey

        if match:
            header, basis = _read_match(Path(match), mix, behaviour)
            survey.add(count_rows(Reader(mix, progress, "Counting rows"), workers))
            editor_name, survey.unscored = header.editor, header.unscored
            for source, tally in survey.by_source.items():
                tally.unscored_rows = header.unscored_by_source.get(source, 0)
        else:
            if rewriter and not judge:  # a bad line should stop the run before anything is paid
                count_rows(Reader(mix, progress, "Checking rows", warn=False), workers)
                workers = 1  # the rewriter's threads would make a fork unsafe
            editor_name, basis = editor.name, _edit_rows(detector.find(mix, progress, workers), editor)
        entries = stack.enter_context(collecting_entries(paths.edits.parent, basis))
        matched = (
            sum(removed_characters(e) for e in entries if e.status == "edited") if mode == "placebo" else None
        )
        if mode != "edit":
            reader = Reader(mix, progress, "Making the control arm", warn=False)
            controls = control_edits(mode, reader, entries, survey, behaviour, seed)
            entries = stack.enter_context(collecting_entries(paths.edits.parent, controls))

        try:
            shards = list(write_shards(mix, paths.shards, temporaries[:-2], entries, progress=progress))
        except Misfit:
            raise InputError(
                mix.name, "changed while it was being read", "Run again once it is complete."
            ) from None
        entries.write_log(
            temporaries[-2],
            mode=mode,
            behaviour=behaviour.name,
            editor=editor_name,
            shards=shards,
            **survey.for_log(),
        )

        account = account_for(entries, survey, behaviour.groups, by_pattern=not (judge or match))
        settings = {
            "mix": mix.settings(),
            **detector.settings(),
            "rewriter": rewriter and rewriter.settings() | {"edit_rule": fingerprint(behaviour.edit_rule)},
            "editor": editor_name,
            "mode": mode,
            "seed": seed,
            "match": match and Input.of(Path(match)).model_dump(),
        }
        filter_manifest(mix, paths, temporaries, shards, settings, account, survey.to_json()).write(
            temporaries[-1]
        )

    clients = {"judge": editor.judge, "rewriter": editor.rewriter}
    return FilterResult(
        **vars(account),
        mode=mode,
        behaviour=behaviour.name,
        detector=f"the log {match}" if match else detector.name,
        editor=editor_name,
        matched_characters=matched,
        revision=mix.revision,
        usage={role: client.usage for role, client in clients.items() if client},
        output=paths.output,
        edits=paths.edits,
        manifest=paths.manifest,
    )


def filter_manifest(
    mix: Mix,
    paths: Paths,
    temporaries: list[Path],
    shards: list[LoggedShard],
    settings: dict[str, Any],
    account: Account,
    survey: Any,
) -> Manifest:
    inputs, outputs = hashes_of(mix, paths.output, paths.shards, shards)
    return Manifest(
        stage="filter",
        settings=settings,
        inputs=inputs,
        outputs=outputs | {paths.edits.name: file_sha256(temporaries[-2])},
        counts={
            **asdict(account.total),
            "unresolved_by_reason": account.unresolved_by_reason,
            "survey": survey,
        },
    )


def check_choices(mode: Mode, match: object, llm: object) -> None:
    if mode not in get_args(Mode):
        raise InputError("--mode", f"is {mode!r}", f"Use one of: {', '.join(get_args(Mode))}.")
    if match and mode == "edit":
        raise InputError("--match", "is for control arms", "Add --mode, or replay the log with apply-edits.")
    if match and llm:
        raise InputError(
            "--match", "takes its rows from the log, so no LLM is asked", "Drop --judge and --rewriter."
        )


def _read_match(log: Path, mix: Mix, behaviour: Behaviour) -> tuple[LogHeader, Iterator[Edit]]:
    header, edits = read_edit_log(log)
    if header.mode != "edit":
        raise InputError(log, f"is the log of a {header.mode} arm", "Name the log of the edited arm.")
    if header.behaviour != behaviour.name:
        raise InputError(
            log, f"edits {header.behaviour}, not {behaviour.name}", "Name its pack with --behaviour."
        )
    if [content_sha256(shard) for shard in mix.shards] != [shard.original_sha256 for shard in header.shards]:
        raise InputError(mix.name, f"is not the mix that {log} was made for", "Name the original mix.")
    names = {logged.name: shard.name for logged, shard in zip(header.shards, mix.shards, strict=True)}
    return header, (edit.model_copy(update={"shard": names.get(edit.shard)}) for edit in edits)


def _edit_rows(found: Iterable[Found], editor: RowEditor) -> Iterator[Edit]:
    def work(item: Found) -> tuple[Row, Edit]:
        return item[0], editor.edit(item[0], item[1].hits)

    client = editor.rewriter or editor.judge
    copies: Counter[str] = Counter()
    for row, edit in client.map(work, found) if client else map(work, found):
        if edit.status == "edited":
            copies.update(_fields_with_copies(row, edit))
        yield edit
    for key, rows in copies.items():
        logger.warning(
            "In %d edited rows the field %r repeats a removed sentence, and was left as it is. "
            "If you train on that field, edit it with --text-field.",
            rows,
            key,
        )


def _fields_with_copies(row: Row, edit: Edit) -> Iterator[str]:
    """Some mixes hold each conversation twice: as turns, and rendered in a field such as `text`."""
    read = {text.path[0] for turn in row.turns + row.other_turns for text in turn.texts}
    for key in row.value.keys() - read:
        strings = row.value[key] if isinstance(row.value[key], list) else [row.value[key]]
        # A field that is only the sentence is a label.
        if any(
            isinstance(s, str) and hit.quote in s and len(s) > 2 * len(hit.quote)
            for s in strings
            for hit in edit.hits
        ):
            yield key
