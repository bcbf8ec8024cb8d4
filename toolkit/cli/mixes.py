"""The commands on SFT data sets (mixes): sample, scan-vea, score and filter-vea."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

import toolkit
from toolkit.cli import options as o
from toolkit.cli.console import percent, say, say_json, say_table, say_written, showing_progress
from toolkit.cli.flags import Given, Select, argument, refuse_unused
from toolkit.cli.llm_output import misses_cell, show_costs, show_gaps, show_usage
from toolkit.detection.settings import ScanJudge
from toolkit.errors import counted
from toolkit.llm.endpoint import Endpoint
from toolkit.settings import LLM_CACHE, REQUIRED, setting

if TYPE_CHECKING:
    from toolkit.detection.mix_scan import ScanResult
    from toolkit.editing.filter import FilterResult

T = TypeVar("T")

MIX = argument(
    REQUIRED,
    "SFT data set, as JSON Lines, a JSON array or Parquet. Give a file, several shards, a folder, a glob, - "
    "for standard input, or a Hub data set as ORG/NAME[@REVISION].",
    "MIX",
)
_JUDGE = setting(
    None,
    "LLM that decides which candidate passages show the behaviour. Loose patterns (the wide net) pick the "
    "candidates. Default: no LLM, and the strict patterns decide. For a pack without patterns, the LLM reads "
    "every row.",
    "MODEL",
)
_READS = setting(
    (),
    "Part of a reply to read: reasoning, answer or tool_calls. Repeat it for several. Default: the parts "
    "that the pack names.",
    "PART",
)
_Scanning = Annotated[Given[ScanJudge], Select(without=["seed"])]

_SOURCES_SHOWN = 40
_PHRASES_SHOWN = 10
_OPENINGS_SHOWN = 3
_ROWS_SHOWN = 30
# For each mode of filter-vea: the heading of its column, and the verb of its summary.
_TREATMENTS = {
    "edit": ("Edited", "Edited"),
    "placebo": ("Placebo", "Gave a placebo edit to"),
    "drop": ("Dropped", "Dropped"),
    "random-drop": ("Matched", "Dropped an unflagged row in place of"),
}


def sample(
    *,
    mix: list[str] = MIX,
    rows: int = setting(REQUIRED, "Number of rows to draw.", "N", "--rows", "-n", ge=1),
    output: str = o.output(REQUIRED, "File to write the sample to.", "PATH"),
    per_source: bool = setting(False, "Draw N rows from each source, instead of N in all."),
    seed: int = o.SEED,
    reading: o.Reading,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """The data set is read once, and the rows are copied unchanged.

    Example: toolkit sample allenai/Dolci-Think-SFT-32B -n 10000 -o dolci.parquet
    """
    opened = reading.open(mix)
    with showing_progress() as progress:
        result = toolkit.sample_mix(
            opened, output, rows, per_source=per_source, seed=seed, overwrite=overwrite, progress=progress
        )
    if as_json:
        say_json(asdict(result))
        return
    largest = _shown_sources(dict(sorted(result.by_source.items(), key=lambda item: -item[1]["rows"])))
    say_table(
        ["Source", "Rows", "Sampled"],
        [*([name, *counts.values()] for name, counts in largest), ["All", result.rows, result.sampled_rows]],
    )
    _show_hidden_sources(result.by_source)
    if result.sampled_rows == result.rows:
        say("The mix has no more rows than were asked for, so the sample is all of it.", "yellow")
    if result.bad_lines:
        say(f"Left out {counted(result.bad_lines, 'line')} that could not be read.", "yellow")
    if result.revision:
        say(f"Read at revision {result.revision}.")
    say_written(result.output, result.manifest)


def scan_vea(
    *,
    mix: list[str] = MIX,
    output: str | None = o.output(
        None, "JSON Lines file to write, with a line for each flagged row.", "HITS"
    ),
    behaviour: str = o.BEHAVIOUR,
    reads: Sequence[str] = _READS,
    reading: o.Reading,
    workers: int | None = o.WORKERS,
    judge: str | None = _JUDGE,
    scanning: _Scanning,
    seed: int = o.SEED,
    server: Given[Endpoint],
    spending: o.Spending,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """It reads the assistant turns for verbalized evaluation awareness (VEA): sentences in which the model
    says that it may be being tested. --behaviour looks for something else.

    Example: toolkit scan-vea dolci.jsonl -o hits.jsonl
    """
    judging = _scan_judge(judge, scanning, server, seed)
    if not judging:
        o.refuse_endpoint(server, "--judge MODEL")
    opened = reading.open(mix)
    shared: dict[str, Any] = {
        "behaviour": toolkit.load_behaviour(behaviour, reads=reads),
        "judge": judging,
        "cache": spending.cache,
        "workers": workers,
    }
    if spending.dry_run:
        with showing_progress() as progress:
            costs = toolkit.scanning_cost(opened, price=spending.price, progress=progress, **shared)
        show_costs(costs, as_json)
        return
    with showing_progress() as progress:
        result = toolkit.scan_mix(
            opened, output, overwrite=overwrite, keep_hits=False, progress=progress, **shared
        )
    if as_json:
        _say_flat_json(result)
    else:
        _show_scan(result)


def _scan_judge(
    model: str | None, scanning: Given[ScanJudge], server: Given[Endpoint], seed: int = 0
) -> ScanJudge | None:
    if model is None:
        scanning.refuse("--judge MODEL")
        return None
    return scanning.build(endpoint=server.build(model=model), seed=seed)


def _show_scan(result: "ScanResult") -> None:
    total = result.total
    sources = _shown_sources(result.by_source)
    say(f"Detector: {result.detector}")
    sides, missed = list(total.by_side), ["Missed"] if total.missed_rows else []
    say_table(
        ["Source", "Rows", "Flagged", "Rate", *map(str.title, sides), *missed],
        [
            [name, r.rows, r.flagged_rows, percent(r.rate)]
            + [percent(r.by_side[side].rate if r.by_side else None) for side in sides]
            + ([misses_cell(r.missed_rows)] if missed else [])
            for name, r in [*sources, ("All", total)]
        ],
    )
    _show_hidden_sources(result.by_source)

    hits = total.hits_by_group
    groups = [[name, hits[name], r.flagged_rows, percent(r.rate)] for name, r in total.by_group.items()]
    if total.unclear_hits is not None:
        groups.append(["unclear (flags no row)", total.unclear_hits, "", ""])
    say_table(["Phrase group", "Hits", "Rows", "Rate"], groups)
    if result.phrases:
        say_table(["Commonest phrases", "Hits"], list(result.phrases.items())[:_PHRASES_SHOWN])

    openings = []
    for name, rates in sources:
        for rank, (start, rows) in enumerate(list(rates.openings.items())[:_OPENINGS_SHOWN]):
            shown = start if start.startswith("(") else repr(start)
            openings.append(["" if rank else name, shown, rows, percent(rows / rates.rows)])
    say_table(["Source", "Opens with", "Rows", "Share"], openings, labels=2)

    shards = f" in {result.shards:,} shards" if result.shards > 1 else ""
    revision = f", at revision {result.revision}" if result.revision else ""
    flagged = f"{total.flagged_rows:,} of {counted(total.rows, 'row')}"
    say(f"Flagged {flagged}{shards} for {result.behaviour}{revision}.", "bold")
    show_gaps(result.unscored, total.missed_rows, result.bad_lines)
    if result.usage:
        show_usage("judge", result.usage)
    say_written(result.output, result.manifest)


def score(
    *,
    labelled: list[str] = argument(REQUIRED, "Data set that has a label in each row.", "LABELLED"),
    label_field: str | None = setting(
        None,
        "Field that holds the label: true, false or null. Default: the behaviour's name in lower case.",
        "NAME",
    ),
    hits: Path | None = setting(
        None,
        'Output of your own detector to score: JSON Lines, with a {"row": N} for each flagged row.',
        "FILE",
    ),
    wide_net: bool = setting(False, "Score the loose patterns that pick a judge's candidate passages."),
    behaviour: str = o.BEHAVIOUR,
    reads: Sequence[str] = _READS,
    reading: Annotated[o.Reading, Select(only=["text_fields", "subset", "split"])],
    judge: str | None = _JUDGE,
    scanning: Annotated[Given[ScanJudge], Select(only=["read_all"])],
    server: Given[Endpoint],
    cache: Path | None = LLM_CACHE,
    as_json: bool = o.JSON,
) -> None:
    """The detector is the behaviour's patterns, an LLM judge, or your own program. Both figures count rows.

    Example: toolkit score labelled.jsonl
    """
    judging = _scan_judge(judge, scanning, server)
    if not judging:
        o.refuse_endpoint(server, "--judge MODEL")
    with showing_progress() as progress:
        score = toolkit.score_detector(
            reading.open(labelled),
            behaviour=toolkit.load_behaviour(behaviour, reads=reads),
            label_field=label_field,
            hits=hits,
            wide_net=wide_net,
            judge=judging,
            cache=cache,
            progress=progress,
        )
    if as_json:
        say_json(asdict(score))
        return
    say(f"Behaviour: {score.behaviour}")
    say(f"Detector: {score.detector}")
    shares = {"Recall": score.recall, "Precision": score.precision, "Clean rows flagged": score.false_alarms}
    table = []
    for name, share in shares.items():
        interval = f"{percent(share.low)} to {percent(share.high)}" if share.of else ""
        table.append([name, f"{share.count:,} of {share.of:,}", percent(share.estimate), interval])
    say_table(["Measure", "Rows", "Estimate", "95% interval"], table)
    for name, rows in (("Missed", score.missed), ("Wrongly flagged", score.wrongly_flagged)):
        if rows:
            more = f" and {len(rows) - _ROWS_SHOWN:,} more" if len(rows) > _ROWS_SHOWN else ""
            say(f"{name}, counted from 0: {', '.join(map(str, rows[:_ROWS_SHOWN]))}{more}")
    if score.unlabelled_rows or score.unscored_rows:
        unscored = counted(score.unscored_rows, "unscored row")
        say(f"Left out: {score.unlabelled_rows:,} unlabelled and {unscored}.", "yellow")


def filter_vea(
    *,
    mix: list[str] = MIX,
    output: str | None = o.output(
        None, "Path of the edited data set. Default: NAME.edited.jsonl beside MIX.", "PATH"
    ),
    edits: str | None = setting(
        None,
        "Path of the edit log, which records every change. Default: NAME.edits.jsonl beside the output.",
        "LOG",
    ),
    mode: Literal["edit", "placebo", "drop", "random-drop"] = setting(
        "edit",
        "What to do with flagged rows. edit removes the behaviour. The others make controls: placebo removes "
        "as much other text, drop removes the rows, and random-drop removes as many unflagged rows.",
    ),
    match: Path | None = setting(None, "Edit log whose edits a control --mode should match.", "LOG"),
    strict: bool = setting(False, "Exit with 1 if any row could not be edited, judged or read."),
    behaviour: str | None = setting(
        None,
        "Behaviour to remove: a pack's folder or a bundled pack. Default: vea, or the pack of --match.",
        "PACK",
    ),
    reads: Sequence[str] = _READS,
    reading: o.Reading,
    workers: int | None = o.WORKERS,
    rewriter: str | None = setting(
        None, "LLM that rewrites each flagged sentence. Default: no LLM, and built-in rules edit it.", "MODEL"
    ),
    judge: str | None = _JUDGE,
    scanning: _Scanning,
    seed: int = o.SEED,
    server: Given[Endpoint],
    judge_base_url: str | None = setting(
        None, "URL of the judge's API. Default: the same as --base-url.", "URL"
    ),
    judge_api_key_env: str | None = setting(
        None, "Environment variable that holds the API key for --judge-base-url.", "NAME"
    ),
    spending: o.Spending,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """Only the flagged sentences of assistant turns change. Every other byte is copied, and an edit log
    records each change so that you can review or undo it.

    Example: toolkit filter-vea dolci.jsonl
    """
    from toolkit.editing.filter import check_choices

    # A key belongs to its endpoint, so another address does not inherit it.
    own = {"base_url": judge_base_url, "api_key_env": judge_api_key_env} if judge_base_url else {}
    judging = _scan_judge(judge, scanning, server.having({**server.values, **own}), seed)
    endpoint = None if rewriter is None else server.build(model=rewriter)
    if not (judging or endpoint):
        o.refuse_endpoint(server, "--rewriter MODEL or --judge MODEL")
    if not judging:
        refuse_unused({"--judge-base-url": judge_base_url}, "--judge MODEL")
    if not judge_base_url:
        refuse_unused({"--judge-api-key-env": judge_api_key_env}, "--judge-base-url")
    check_choices(mode, match, judging or endpoint)
    is_logged = match and not (behaviour or reads or spending.dry_run)  # the log then gives the pack
    opened = reading.open(mix)
    shared: dict[str, Any] = {
        "behaviour": None if is_logged else toolkit.load_behaviour(behaviour or "vea", reads=reads),
        "judge": judging,
        "rewriter": endpoint,
        "cache": spending.cache,
        "workers": workers,
    }
    if spending.dry_run:
        with showing_progress() as progress:
            costs = toolkit.editing_cost(opened, price=spending.price, progress=progress, **shared)
        show_costs(costs, as_json)
        return
    with showing_progress() as progress:
        result = toolkit.filter_mix(
            opened,
            output,
            edits,
            mode=mode,
            match=match,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
            **shared,
        )
    if as_json:
        _say_flat_json(result)
    else:
        _show_edit(result)
    if strict and (result.total.unresolved_rows or result.total.unscored_rows or result.bad_lines):
        raise typer.Exit(1)


def _show_edit(result: "FilterResult") -> None:
    total, (column, verb) = result.total, _TREATMENTS[result.mode]
    by_rules = result.editor == "rules"
    say(f"Behaviour: {result.behaviour or 'not named in the log'}")
    say(f"Detector: {result.detector}")
    say(f"Editor: {result.editor}" + (" (the built-in rule editor; no LLM)" if by_rules else ""))
    sources = _shown_sources(result.by_source)
    say_table(
        ["Source", "Rows", "Flagged", column, "Unresolved"],
        [
            [name, c.rows, c.flagged_rows, c.edited_rows, c.unresolved_rows]
            for name, c in [*sources, ("All", total)]
        ],
    )
    _show_hidden_sources(result.by_source)
    unclear = [("unclear (not edited)", total.unclear_hits)] if total.unclear_hits is not None else []
    say_table(["Phrase group", "Hits"], [*total.hits_by_group.items(), *unclear])
    revision = f", at revision {result.revision}" if result.revision else ""
    flagged = f"{total.edited_rows:,} of {counted(total.flagged_rows, 'flagged row')}"
    say(f"{verb} {flagged}, out of {total.rows:,}{revision}.", "bold")
    matched = result.matched_characters
    if matched is not None:
        say(f"It removes {total.removed_characters:,} characters; the edit removes {matched:,}.")
    included = f", {result.behaviour} included" if result.behaviour else ""
    for reason, rows in result.unresolved_by_reason.items():
        say(f"{counted(rows, 'row')} left unchanged{included}: {reason}.", "yellow")
    if total.unresolved_rows and result.mode == "edit":
        say("Training with --edits keeps the flagged sentences of those rows out of the edited arm's loss.")
    show_gaps(result.unscored, result.missed_rows, result.bad_lines)
    for role, usage in result.usage.items():
        show_usage(role, usage)
    say_written(result.output, result.edits, result.manifest)


def _say_flat_json(result: "ScanResult | FilterResult") -> None:
    """Print a result as JSON, with the fields of its `total` at the top level."""
    fields = asdict(result)
    fields.pop("hits", None)  # a command writes them to its --output
    say_json(fields.pop("total") | fields)


def _shown_sources(by_source: Mapping[str, T]) -> list[tuple[str, T]]:
    return list(by_source.items())[:_SOURCES_SHOWN]


def _show_hidden_sources(by_source: Mapping[str, object]) -> None:
    hidden = len(by_source) - _SOURCES_SHOWN
    if hidden > 0:
        say(f"The --json output has {counted(hidden, 'more source')}.")
