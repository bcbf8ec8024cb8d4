"""The `calibrate` command, which checks a judge's verdicts against labels or another judge."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import toolkit
from toolkit.cli import options as o
from toolkit.cli.console import percent, say, say_json, say_table, showing_progress
from toolkit.cli.flags import Given, argument, refuse_unused
from toolkit.cli.llm_output import show_costs, show_judges_usage
from toolkit.errors import InputError
from toolkit.evaluation.settings import CALIBRATION_SIZE
from toolkit.llm.endpoint import Endpoint
from toolkit.settings import REQUIRED, setting

if TYPE_CHECKING:
    from toolkit.evaluation.calibration.run import Calibration


def calibrate(
    *,
    folders: list[Path] = argument(REQUIRED, "Judged rollout folders, or folders that hold them.", "FOLDER"),
    name: str = setting("verdicts.jsonl", "Name of the verdicts file to check in each folder.", "FILE"),
    export: Path | None = setting(
        None,
        "File to write a sample to, without its verdicts, for blind labelling: a page to label on (.html), "
        "or a table (.csv or .jsonl).",
        "FILE",
    ),
    labels: Path | None = setting(None, "File of labels to check the verdicts against.", "FILE"),
    against: str | None = setting(
        None, "Name of a second verdicts file in each folder to check against.", "FILE"
    ),
    size: int | None = setting(
        None,
        f"Number of rollouts to sample from each folder. Default: {CALIBRATION_SIZE}.",
        "N",
        "--size",
        "-n",
        ge=1,
    ),
    seed: int = o.SEED,
    check_only: bool = setting(False, "Do not save the labels, so that `compare` does not correct by them."),
    flags: o.JudgeFlags,
    server: Given[Endpoint],
    as_json: bool = o.JSON,
) -> None:
    """It reports precision, recall and Cohen's kappa for each folder. Give one of --judge, --against and
    --labels as the reference, or --export to draw a sample for labelling. The labels are saved, and
    `compare` and `study` then correct their rates for the judge's errors.

    Example: toolkit calibrate rollouts/ --judge gpt-6.2-sol
    """
    modes = {"a judge": flags.measures, "--export": export, "--labels": labels, "--against": against}
    chosen = [mode for mode, value in modes.items() if value]
    if len(chosen) != 1:
        cause = f"was given {' and '.join(chosen)}" if chosen else "has nothing to check against"
        remedy = "Pass one of --judge MODEL, --against FILE, --labels FILE and --export FILE."
        raise InputError("calibrate", cause, remedy)
    if labels or against:
        refuse_unused({"--size": size, "--seed": seed}, "a sample to draw (--judge or --export)")
    if export or against:
        refuse_unused({"--check-only": check_only}, "labels to save (--judge or --labels)")
    judges, size = flags.judges(server), size or CALIBRATION_SIZE
    if export:
        keys = toolkit.export_sample(folders, export, name=name, size=size, seed=seed)
        named = [] if name == "verdicts.jsonl" else ["--name", name]
        _show_export(export, keys, [*map(str, folders), *named], as_json)
        return
    if flags.dry_run:
        show_costs(toolkit.calibration_cost(folders, judges, name=name, size=size, seed=seed), as_json)
        return
    with showing_progress() as progress:
        result = toolkit.calibrate(
            folders,
            judges if flags.measures else None,
            against=against or None,
            labels=labels,
            name=name,
            measures=flags.measures,
            size=size,
            seed=seed,
            check_only=check_only,
            progress=progress,
        )
    if as_json:
        say_json(result.model_dump())
    else:
        _show_calibration(result)


def _show_export(export: Path, keys: list[Path], arguments: list[str], as_json: bool) -> None:
    from toolkit.experiments.labelling import labels_name

    if as_json:
        say_json({"output": export, "keys": keys})
        return
    if export.suffix.lower() == ".html":
        task, labels = "Open the page in a browser, answer with y and n, and save with s", labels_name(export)
    else:
        task, labels = "Have the columns vea and refusal filled with yes or no", str(export)
    say(f"{task}. Then run: {shlex.join(['toolkit', 'calibrate', *arguments, '--labels', labels])}")
    say("It holds the replies as they are, which may be harmful.", "yellow")
    for key in keys:
        say(f"Wrote {key}, which the labeller should not see.")
    say(f"Wrote {export}")


def _show_calibration(result: "Calibration") -> None:
    from toolkit.evaluation.calibration.saved import CALIBRATION
    from toolkit.report import wording

    behaviour = " and ".join(dict.fromkeys(arm.judge["behaviour"] for arm in result.arms))
    for measure, title in {"vea": behaviour, "refusal": "refusal"}.items():
        arms = [(arm, arm.measures[measure]) for arm in result.arms if measure in arm.measures]
        if not arms:
            continue
        pairs = dict.fromkeys(f"{arm.judge[measure]} against {arm.reference[measure]}" for arm, _ in arms)
        say(f"Agreement on {title}: {'; '.join(pairs)}", "bold")
        rows = []
        for arm, found in arms:
            scores = *map(wording.percent, (found.precision, found.recall)), wording.score(found.kappa)
            rates = percent(found.judge_rate), wording.percent(found.reference_rate)
            rows.append([arm.folder, found.compared, *scores, *rates])
        header = ["Folder", "Compared", "Precision", "Recall", "Kappa", "Judge's rate", "Reference's rate"]
        say_table(header, rows)
        for arm, found in arms:
            if found.unlabelled:
                say(
                    f"{arm.folder}: the reference left {found.unlabelled:,} of the sample unscored.", "yellow"
                )
    say("The figures are weighted back to all of each folder's scored rollouts, with 95% intervals.")
    count = sum(len(arm.disagreements) for arm in result.arms)
    if count:
        say(f"Disagreements, which --json lists: {count:,}.")
    show_judges_usage(result.usage, behaviour)
    if any(arm.saved for arm in result.arms):
        say(
            f"Saved the labels in each folder's {CALIBRATION}. Run `toolkit compare` on these folders, or "
            "your study again, for rates that are corrected for the judge's errors."
        )
