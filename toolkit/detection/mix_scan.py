"""`scan_mix` and `scan_text`: scanning a mix or one string, and writing a file of hits with its manifest."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache as remembered
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolkit import bundled
from toolkit.data.mix import Mix, RowsLike, open_rows, rereadable
from toolkit.data.provenance import InputHasher, inputs_of, paid_run
from toolkit.data.reasoning import split_reply
from toolkit.data.rows import Row, Text
from toolkit.data.shards import manifest_beside
from toolkit.data.writing import check_plain_name
from toolkit.detection.behaviour import ALL_PARTS, BehaviourLike, Part, load_behaviour
from toolkit.detection.detector import open_detector
from toolkit.detection.scan import Detection, Hit, scan_stored
from toolkit.detection.settings import JudgeLike, ScanJudge
from toolkit.detection.survey import Summary, Survey, summarise
from toolkit.errors import InputError
from toolkit.manifest import Input, Manifest, file_sha256
from toolkit.outputs import as_private_as, check_names_a_file, check_outputs, staged
from toolkit.progress import Progress, silent
from toolkit.steps import refuse
from toolkit.store import Store

if TYPE_CHECKING:
    from toolkit.llm.client import Usage


@dataclass(frozen=True)
class ScanResult(Summary):
    """The rates that a scan found, what it scanned with, and the files that it wrote, if any."""

    behaviour: str
    detector: str
    shards: int
    revision: str | None
    usage: "Usage | None"
    output: Path | None
    manifest: Path | None
    hits: list[dict[str, Any]] | None = field(default=None, repr=False)
    """For each flagged row, its `row` number, its `source` and its `hits`, as in the file of hits."""


def scan_text(text: str, behaviour: BehaviourLike = "vea", *, part: Part | None = None) -> list[Hit]:
    """Find the sentences of one string that show a behaviour, such as VEA, with the pack's patterns.

    Args:
        text: A model's reply, or any other text. If it has reasoning in tags or tool calls, only the parts
            that the pack reads are scanned. Any other text is scanned whole.
        behaviour: What to look for: a bundled pack's name, a pack's folder, or a loaded pack.
        part: What the whole text is: "reasoning", "answer" or "tool_calls". It is then scanned as that part,
            whether or not the pack reads it.

    Returns:
        The hits in order. Each has its sentence as `quote`, the offsets `start` and `end`, and its `group`.
    """
    if not isinstance(text, str):
        raise InputError("the text", f"is {text!r:.40}", "Give a string. For rows, use scan_mix.")
    if part not in (None, *ALL_PARTS):
        raise InputError("part", f"is {part!r}", f"Use one of: {', '.join(ALL_PARTS)}.")
    is_bundled = isinstance(behaviour, str) and behaviour in bundled.behaviour_packs()
    pack = _load_once(behaviour) if is_bundled else load_behaviour(behaviour)
    pack.require_patterns()
    reply = split_reply(text)
    is_bare = part is None and reply.reasoning is None and reply.tool_calls is None
    whole = Text((), text, is_bare or part == "reasoning", is_bare, is_tool_call=part == "tool_calls")
    return list(scan_stored(whole, pack, (part,) if part else ALL_PARTS if is_bare else None).hits)


_load_once = remembered(load_behaviour)


def scan_mix(
    mix: RowsLike,
    output: str | Path | None = None,
    *,
    behaviour: BehaviourLike = "vea",
    judge: JudgeLike | None = None,
    cache: str | Path | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    keep_hits: bool = True,
    progress: Progress = silent,
) -> ScanResult:
    """Count the rows of an SFT data set (a mix) whose assistant turns show a behaviour, such as VEA.

    Args:
        mix: The data set: a file, a folder of shards, a Hub id, a list of rows, a `datasets.Dataset`, or
            anything else that `open_mix` or `open_rows` takes or returns.
        output: A JSON Lines file to write, with a line for each flagged row. A manifest is written beside it.
            By default nothing is written.
        behaviour: What to look for: a bundled pack's name, a pack's folder, or a loaded pack.
        judge: What decides which sentences count: an LLM, or a function that takes a sentence and returns
            True or False. A function is called on every sentence, in every run. By default the pack's
            patterns decide.
        cache: The folder that caches the judge's replies. Default: ~/.cache/vea-toolkit/llm.
        workers: The number of processes that scan. Default: one for each core, up to 8.
        overwrite: Also replace an unrelated file, one that was changed by hand, or an LLM judge's hits from
            other settings. An earlier pattern scan's file is always replaced.
        keep_hits: Return the hits too. Turn it off if they would not fit in memory.
        progress: Called with a label, the amount done and the total.

    Returns:
        The rates in `total` and `by_source`, the `hits` of each flagged row, the commonest `phrases`, and the
        rows that a judge left `unscored`.
    """
    mix, behaviour = open_rows(mix), load_behaviour(behaviour)
    with ExitStack() as stack:
        stack.enter_context(as_private_as(mix.files))
        detector = stack.enter_context(open_detector(behaviour, judge, cache))
        settings = {"mix": mix.settings(), **detector.settings()}
        paths = hits_paths(mix, output, settings, overwrite=overwrite) if output else []
        temporaries = stack.enter_context(staged(*paths))
        is_llm = isinstance(judge, ScanJudge)
        hasher = stack.enter_context(InputHasher(mix))
        reading = hasher.following(progress) if paths else progress
        found = detector.find(stack.enter_context(rereadable(mix)) if is_llm else mix, reading, workers)
        lines: Iterable[dict[str, Any]] = (_hits_line(row, detection) for row, detection in found)
        kept = list(lines) if keep_hits else None
        if paths:
            write_hits(temporaries[0], kept or lines)
            write_scan_manifest(paths, temporaries, settings, hasher.finish(progress), detector.survey)
        else:
            for _ in found:  # the survey is filled as the rows are found
                pass
    return ScanResult(
        **vars(summarise(detector.survey, behaviour, is_judged=judge is not None)),
        behaviour=behaviour.name,
        detector=detector.name,
        shards=len(mix.shards),
        revision=mix.revision,
        usage=detector.client.usage if detector.client else None,
        output=paths[0] if paths else None,
        manifest=paths[1] if paths else None,
        hits=kept,
    )


def hits_paths(
    mix: Mix, output: str | Path, settings: dict[str, Any], *, overwrite: bool = False
) -> list[Path]:
    """The paths of the file of hits and of its manifest. Raises `InputError` if work there would be lost."""
    check_names_a_file(output)
    hits = Path(output)
    check_outputs([hits], inputs=mix.files)  # first, since a folder such as "." has no name to build on
    manifest = manifest_beside(hits)
    store = Store("scan", manifest, [hits])
    store.check(mix.files)
    check_plain_name(hits)

    def same_input(earlier: Manifest) -> bool:
        if mix.is_in_memory:  # the manifest has no hash of them
            return False
        now = inputs_of(mix, silent)
        return [each.sha256 for each in earlier.inputs.values()] == [each.sha256 for each in now.values()]

    refuse(store.foreign() or store.changed() or paid_run(store, settings, same_input), overwrite)
    return [hits, manifest]


def write_hits(path: Path, lines: Iterable[dict[str, Any]]) -> None:
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)


def write_scan_manifest(
    paths: list[Path],
    temporaries: list[Path],
    settings: dict[str, Any],
    inputs: dict[str, Input],
    survey: Survey,
) -> None:
    Manifest(
        stage="scan",
        settings=settings,
        inputs=inputs,
        outputs={paths[0].name: file_sha256(temporaries[0])},
        counts={"survey": survey.to_json()},
    ).write(temporaries[1])


def _hits_line(row: Row, detection: Detection) -> dict[str, Any]:
    hits = [
        {"quote": hit.quote, "group": hit.group} | ({"side": text.side} if text.side else {})
        for text, hit in detection.hits
    ]
    return {"row": row.index, "source": row.source, "hits": hits}
