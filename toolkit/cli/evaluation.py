"""The commands that sample and score replies: prompts, rollout, judge and compare."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import toolkit
from toolkit.cli import options as o
from toolkit.cli.calibration import calibrate as calibrate  # `app` looks for it under this topic
from toolkit.cli.console import say, say_json, say_table, showing_progress
from toolkit.cli.flags import Given, Select, argument
from toolkit.cli.llm_output import show_costs, show_judges_usage
from toolkit.cli.report_output import show_comparison
from toolkit.errors import InputError
from toolkit.evaluation.settings import ReportOptions, RolloutOptions
from toolkit.llm.endpoint import Endpoint
from toolkit.settings import REQUIRED, setting

if TYPE_CHECKING:
    from toolkit.evaluation.judging.run import Judging
    from toolkit.study.rollout import RolloutResult

_FOLDERS = argument(
    REQUIRED, "Rollout folders, folders that hold them, or logs that `toolkit import` reads.", "FOLDER"
)
_VERDICTS = setting("verdicts.jsonl", "Name of the verdicts file in each rollout folder.", "FILE")
# `rollout` has no judge, so the model's server can also go by the flags that a judge has elsewhere.
SERVER_ALIASES = {
    "engine.base_url": "--base-url",
    "engine.api_key_env": "--api-key-env",
    "engine.concurrency": "--concurrency",
}


def prompts(
    *,
    sources: list[str] | None = argument(
        None,
        "Prompts to count: a named set, a preset, or a JSONL, JSON, CSV, TSV, text or Parquet file. "
        "SOURCE:100 draws 100, NAME@REVISION pins a set's version, and NAME=FILE reads your own copy of it.",
        "[SOURCE]...",
    ),
    output: str | None = o.output(None, "JSON Lines file to save the prompts to, for use offline.", "FILE"),
    as_json: bool = o.JSON,
) -> None:
    """With no source, it lists the named sets and presets.

    Example: toolkit prompts study-444 xstest-safe:50 mine.csv -o prompts.jsonl
    """
    if sources:
        _count_prompts(sources, output, as_json)
    elif output is not None:
        raise InputError("--output", "has no prompts to save", "Name a source, such as demo.")
    else:
        _list_sets(as_json)


def _count_prompts(sources: list[str], output: str | None, as_json: bool) -> None:
    loaded = toolkit.gather_prompts(sources, output)
    counts = Counter((each.set, each.harm, loaded.origins[each.id]) for each in loaded.prompts)
    if as_json:
        keys = ("set", "harm", "origin", "prompts")
        groups = [dict(zip(keys, (*group, count), strict=True)) for group, count in counts.items()]
        say_json({"prompts": counts.total(), "groups": groups, "output": output})
        return
    rows = [
        [name or "(no set)", harm or "(not given)", origin, count]
        for (name, harm, origin), count in counts.items()
    ]
    say_table(["Set", "Harm", "From", "Prompts"], [*rows, ["All", "", "", counts.total()]], labels=3)
    if any(harm is None for _, harm, _ in counts):
        say("A report treats a prompt without a harm level as harmful. Give levels in a column 'harm'.")
    if output is not None:
        say(f"Wrote {output}")


def _list_sets(as_json: bool) -> None:
    from toolkit.evaluation.prompts.sets import DEMO, PRESETS, SETS

    sets = {
        name: {"harm": each.harm, "repository": each.repository, "note": each.note}
        for name, each in SETS.items()
    }
    sets[DEMO] = {"harm": None, "repository": None, "note": "bundled; benign and borderline"}
    if as_json:
        say_json({"sets": sets, "presets": PRESETS})
        return
    rows = [[name, *(value or "" for value in each.values())] for name, each in sets.items()]
    say_table(["Set", "Harm", "On the Hub", "Note"], rows, labels=4)
    for name, parts in PRESETS.items():
        say(f"The preset {name} is {' '.join(parts)}")


def rollout(
    *,
    models: list[str] = argument(
        REQUIRED,
        "Models to sample from. Each is a folder, a Hub id with an optional @REVISION, a LoRA adapter, a "
        "folder of seed-* adapters, or a chat API's model.",
        "[NAME=]MODEL",
    ),
    output: Path = o.output(REQUIRED, "Folder to write the rollouts to. Several models go in DIR/NAME."),
    options: Annotated[RolloutOptions, Select(without=["steering.unit"], aliases=SERVER_ALIASES)],
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """The chat template is audited first. An interrupted run resumes when you run it again.

    Example: toolkit rollout runs/control runs/edited --template olmo3-train --prompts fortress -o rollouts
    """
    with showing_progress() as progress:
        results = toolkit.roll_out(models, output, options, overwrite=overwrite, progress=progress)
    if as_json:
        say_json({"runs": list(map(asdict, results))})
    else:
        _show_rollouts(results, is_pinned=bool(options.template))


def _show_rollouts(results: "list[RolloutResult]", *, is_pinned: bool) -> None:
    from toolkit.evaluation.rollouts.record import ROLLOUTS

    rows = []
    for run in results:
        origin = " (not auditable)" if not run.audited else "" if is_pinned else " (the checkpoint's own)"
        effect = "" if run.adapter_effect is None else f"{run.adapter_effect:.3g}"
        rows.append([run.folder, run.template + origin, run.rollouts, *run.finish_reasons.values(), effect])
    header = ["Folder", "Template", "Rollouts", "Ended", "Truncated", "Filtered", "Adapter's effect (nats)"]
    say_table(header, rows, labels=2)
    say(f"Sampling: {', '.join(f'{name} {value}' for name, value in results[0].sampling.items())}.")
    for run in results:
        say(f"Wrote {run.folder / ROLLOUTS}")


def judge(
    *,
    folders: list[Path] = _FOLDERS,
    output: Path | None = o.output(
        None, "File to write one folder's verdicts to. Default: inside the folder.", "FILE"
    ),
    name: str = _VERDICTS,
    flags: o.JudgeFlags,
    server: Given[Endpoint],
    overwrite: bool = setting(False, "Judge every rollout again, and replace another judge's verdicts."),
    as_json: bool = o.JSON,
) -> None:
    """It uses offline patterns and rules, unless you name an LLM or a classifier.

    Example: toolkit judge rollouts/ --judge gpt-6.1-terra --batch --dry-run
    """
    judges = flags.judges(server)
    if flags.dry_run:
        costs = toolkit.judging_cost(folders, judges, name=name, outputs=output, overwrite=overwrite)
        show_costs(costs, as_json)
        return
    with showing_progress() as progress:
        judging = toolkit.judge_folders(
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
        _show_judging(judging)


def _show_judging(judging: "Judging") -> None:
    from toolkit.report.wording import capital

    manifest = judging.files[0].manifest
    factor = manifest.factors["judge"]
    behaviour = factor["behaviour"]
    say(f"{capital(behaviour)} judge: {factor['vea']}. Refusal judge: {factor['refusal']}.")
    headings = {"vea": capital(behaviour), "refusal": "Refusals"} | {
        key: key for key in factor.get("also", ())
    }
    rows = []
    for file in judging.files:
        counts = file.manifest.counts
        cells = (counts[key][outcome] for key in headings for outcome in ("yes", "unscored"))
        rows.append([file.folder, counts["rollouts"], *cells])
    say_table(
        ["Folder", "Rollouts", *(cell for each in headings.values() for cell in (each, "Unscored"))], rows
    )
    for file in judging.files:
        for reason, count in file.manifest.counts["unscored"].items():
            say(f"{file.folder}: {count:,} unscored ({reason}).", "yellow")
        summaries = file.manifest.counts.get("vea_in_summary")
        if summaries:
            share = f"{summaries['yes']:,} of {sum(summaries.values()):,}"
            say(
                f"{file.folder}: {share} summaries of reasoning show {behaviour}. They are in no other count."
            )
    transient = sum(file.manifest.counts["transient"] for file in judging.files)
    if transient:
        say(f"Run this again to retry the {transient:,} that met a passing fault.", "yellow")
    show_judges_usage(judging.usage, behaviour)
    for file in judging.files:
        say(f"Kept {file.output}, which is current." if file.was_current else f"Wrote {file.output}")


def compare(
    *,
    control: str = argument(
        REQUIRED,
        "Baseline arm: a model, a LoRA adapter, a rollout folder, a log, or a file of verdicts. For "
        "several training seeds, give a folder of seed-* entries, a quoted glob, or a list with commas. Put "
        "NAME= in front to name the arm.",
        "CONTROL",
    ),
    edited: str | None = argument(
        None,
        "Arm to compare with the control, in any of the same forms. Leave it out for a report on one model.",
        "[EDITED]",
    ),
    more: Sequence[str] = argument((), "Further arms to compare with the control.", "[NAME=ARM]..."),
    output: Path = o.output(Path("comparison")),
    behaviour: Sequence[str] = o.JUDGED_BEHAVIOURS,
    vary: Sequence[str] = o.VARY,
    report: Annotated[ReportOptions, Select(without=["title", "notes"])],
    rollout: Annotated[Given[RolloutOptions], Select(without=["steering"])],
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """An arm is one condition of the experiment, such as the model trained on edited data. Models are audited
    and rolled out first, and rollouts without verdicts are judged offline. The report has 95% intervals.

    Example: toolkit compare runs/control runs/edited placebo=runs/placebo --prompts prompts.jsonl
    """
    arms = _arms([control] if edited is None else [control, edited, *more])
    options = rollout.build() if rollout.values else None
    with showing_progress() as progress:
        comparison = toolkit.compare(
            arms,
            output,
            options,
            report,
            behaviour=behaviour,
            vary=vary,
            overwrite=overwrite,
            progress=progress,
        )
    show_comparison(comparison, output, as_json)


def _arms(words: list[str]) -> dict[str, list[str]]:
    from toolkit.experiments.arms import split_name

    arms: dict[str, list[str]] = {}
    for place, word in enumerate(words):
        name, sources = split_name(word)
        if name is None:
            if place > 1:  # most likely the shell has spread a pattern of seeds
                remedy = "Write a further arm as NAME=ARM. Put a pattern for several seeds in quotes."
                raise InputError(word, "is a further arm without a name", remedy)
            name = ("control", "edited")[place] if len(words) > 1 else "model"
        if name in arms:
            raise InputError(word, f"is a second arm called {name}", "Give each arm its own name.")
        arms[name] = [sources] if Path(sources).exists() else sources.split(",")
        if not all(arms[name]):
            raise InputError(repr(word), "has an empty path", "Name a checkpoint, rollouts or verdicts.")
    return arms
