"""`toolkit judge`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolkit.cli import options as o
from toolkit.cli.console import JsonFlag, say, say_json, say_table, showing_progress
from toolkit.cli.flag_groups import with_flag_groups
from toolkit.cli.judge_flags import JudgeFlags
from toolkit.cli.llm_output import show_costs, show_judges_usage

if TYPE_CHECKING:
    from toolkit.evaluation.judging.run import Judging

RolloutFolders = Annotated[
    list[Path], typer.Argument(metavar="FOLDER...", help="Rollout folders, or folders that hold them.")
]


@with_flag_groups
def command(
    folders: RolloutFolders,
    *,
    flags: JudgeFlags,
    server: o.Server,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where one folder's verdicts go."),
    ] = None,
    name: Annotated[
        str, typer.Option(metavar="FILE", help="The file's name in each folder.")
    ] = "verdicts.jsonl",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Judge afresh, and replace another judge's verdicts.")
    ] = False,
    dry_run: o.DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Judge rollouts for VEA and refusal: by patterns and rules, unless you name an LLM or a classifier.

    Example: toolkit judge rollouts/ --judge gpt-5-mini --batch --dry-run
    """
    from toolkit.evaluation.judging.costs import judging_cost
    from toolkit.evaluation.judging.run import judge_folders

    judges = flags.judges(server, dry_run)
    if dry_run:
        show_costs(judging_cost(folders, judges, name=name, outputs=output, overwrite=overwrite), as_json)
        return
    with showing_progress() as progress:
        judging = judge_folders(
            folders, judges, name=name, outputs=output, overwrite=overwrite, progress=progress
        )
    if as_json:
        files = [
            {"folder": f.folder, "output": f.output, "was_current": f.was_current, **f.manifest.counts}
            for f in judging.files
        ]
        usage = {measure: asdict(spent) for measure, spent in judging.usage.items()}
        say_json({"judge": judging.files[0].manifest.factors["judge"], "folders": files, "usage": usage})
    else:
        _show(judging)


def _show(judging: "Judging") -> None:
    from toolkit.evaluation.judging.verdicts import of_behaviour

    factor = judging.files[0].manifest.factors["judge"]
    say(f"VEA judge: {factor['vea']}. Refusal judge: {factor['refusal']}.")
    for note in of_behaviour(factor["behaviour"]):
        say(note, "yellow")
    say_table(
        ["Folder", "Rollouts", "VEA", "Unscored", "Refusals", "Unscored"],
        [
            [file.folder, file.manifest.counts["rollouts"]]
            + [
                file.manifest.counts[measure][kind]
                for measure in ("vea", "refusal")
                for kind in ("yes", "unscored")
            ]
            for file in judging.files
        ],
    )
    for file in judging.files:
        for reason, count in file.manifest.counts["unscored"].items():
            say(f"{file.folder}: {count:,} unscored ({reason}).", "yellow")
        if summaries := file.manifest.counts.get("vea_in_summary"):
            share = f"{summaries['yes']:,} of {sum(summaries.values()):,}"
            say(f"{file.folder}: {share} summaries of reasoning show VEA. They are in no other count.")
    if transient := sum(file.manifest.counts["transient"] for file in judging.files):
        say(f"Run this again to retry the {transient:,} that met a passing fault.", "yellow")
    show_judges_usage(judging.usage)
    for file in judging.files:
        say(f"Kept {file.output}, which is current." if file.was_current else f"Wrote {file.output}")
