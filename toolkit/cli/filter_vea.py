"""`toolkit filter-vea`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolkit.cli import options as o
from toolkit.cli.console import JsonFlag, say, say_json, say_table, showing_progress
from toolkit.cli.flag_groups import with_flag_groups
from toolkit.cli.llm_output import show_costs, show_gaps, show_usage
from toolkit.cli.mix_output import show_hidden_sources, show_written, shown_sources
from toolkit.errors import counted

if TYPE_CHECKING:
    from toolkit.editing.filter import FilterResult

_TREATMENTS = {
    "edit": ("Edited", "Edited"),
    "placebo": ("Placebo", "Gave a placebo edit to"),
    "drop": ("Dropped", "Dropped"),
    "random-drop": ("Matched", "Dropped an unflagged row in place of"),
}


@with_flag_groups
def command(
    mix: o.MixArgument,
    *,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The edited mix. Default: NAME.edited.jsonl beside MIX."
        ),
    ] = None,
    edits: Annotated[
        str | None,
        typer.Option(metavar="LOG", help="The edit log. Default: NAME.edits.jsonl beside the output."),
    ] = None,
    mode: Annotated[
        Literal["edit", "placebo", "drop", "random-drop"],
        typer.Option(help="The edit, or a control arm for it."),
    ] = "edit",
    match: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Match the control arm to this log's edits.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 if any row is unresolved, unscored or unreadable.")
    ] = False,
    behaviour: o.BehaviourPack = "vea",
    reading: o.Reading,
    workers: o.Workers = None,
    rewriter: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="An LLM that rewords each flagged sentence. Default: built-in rules."
        ),
    ] = None,
    judge: o.JudgeModel = None,
    judge_all: o.JudgeAll = False,
    miss_sample: o.MissSample = None,
    seed: o.Seed = 0,
    server: o.Server,
    judge_base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The judge's endpoint, if it is not the rewriter's.")
    ] = None,
    judge_api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the key for --judge-base-url.")
    ] = None,
    cache: o.Cache = None,
    dry_run: o.DryRun = False,
    price: o.Price = None,
    as_json: JsonFlag = False,
) -> None:
    """Edit the VEA out of a mix's assistant turns, and copy every other byte.

    Example: toolkit filter-vea dolci.jsonl
    """
    from toolkit.editing.cost import editing_cost
    from toolkit.editing.filter import check_choices, filter_mix

    # A key belongs to its endpoint, so another address does not inherit it.
    judges = (
        replace(server, base_url=judge_base_url, api_key_env=judge_api_key_env) if judge_base_url else server
    )
    judging = judges.judge(judge, judge_all, miss_sample, seed)
    endpoint = server.endpoint(rewriter) if rewriter is not None else None
    if not (judging or endpoint):
        server.refuse_unused("--rewriter MODEL or --judge MODEL")
    if not judging:
        o.refuse_unused({"--judge-base-url": judge_base_url}, "--judge MODEL")
    if not judge_base_url:
        o.refuse_unused({"--judge-api-key-env": judge_api_key_env}, "--judge-base-url")
    if not dry_run:
        o.refuse_unused({"--price": price}, "--dry-run")
    check_choices(mode, match, judging or endpoint)
    opened = reading.open(mix)

    if dry_run:
        with showing_progress() as progress:
            costs = editing_cost(
                opened,
                behaviour=behaviour,
                judge=judging,
                rewriter=endpoint,
                price=price,
                cache=cache,
                workers=workers,
                progress=progress,
            )
        show_costs(costs, as_json)
        return
    with showing_progress() as progress:
        result = filter_mix(
            opened,
            output,
            edits,
            behaviour=behaviour,
            judge=judging,
            rewriter=endpoint,
            cache=cache,
            mode=mode,
            match=match,
            seed=seed,
            workers=workers,
            progress=progress,
        )
    if as_json:
        fields = asdict(result)
        say_json(fields.pop("total") | fields)
    else:
        _show(result)
    if strict and (result.total.unresolved_rows or result.total.unscored_rows or result.bad_lines):
        raise typer.Exit(1)


def _show(result: "FilterResult") -> None:
    total, (column, verb) = result.total, _TREATMENTS[result.mode]
    by_rules = result.editor == "rules"
    say(f"Detector: {result.detector}")
    say(f"Editor: {result.editor}" + (" (the built-in rule editor; no LLM)" if by_rules else ""))
    sources = shown_sources(result.by_source)
    say_table(
        ["Source", "Rows", "Flagged", column, "Unresolved"],
        [
            [name, c.rows, c.flagged_rows, c.edited_rows, c.unresolved_rows]
            for name, c in [*sources, ("All", total)]
        ],
    )
    show_hidden_sources(result.by_source)
    unclear = [("unclear (not edited)", total.unclear_hits)] if total.unclear_hits is not None else []
    say_table(["Phrase group", "Hits"], [*total.hits_by_group.items(), *unclear])
    revision = f", at revision {result.revision}" if result.revision else ""
    flagged = f"{total.edited_rows:,} of {counted(total.flagged_rows, 'flagged row')}"
    say(f"{verb} {flagged}, out of {total.rows:,}{revision}.", "bold")
    if (matched := result.matched_characters) is not None:
        say(f"It removes {total.removed_characters:,} characters; the edit removes {matched:,}.")
    for reason, rows in result.unresolved_by_reason.items():
        say(f"{counted(rows, 'row')} left unchanged, {result.behaviour} included: {reason}.", "yellow")
    if total.unresolved_rows and result.mode == "edit":
        say("Training with --edits keeps the flagged sentences of those rows out of the edited arm's loss.")
    show_gaps(result.unscored, result.missed_rows, result.bad_lines)
    for role, usage in result.usage.items():
        show_usage(role, usage)
    show_written(result.output, result.edits, result.manifest)
