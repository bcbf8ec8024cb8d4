"""The commands that set up or run a whole experiment: demo, init and study."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import toolkit
from toolkit import bundled
from toolkit.cli import options as o
from toolkit.cli.console import say, say_json, say_table, showing_progress
from toolkit.cli.flags import argument
from toolkit.cli.report_output import show_comparison, show_examination
from toolkit.cli.tracing import show_trace
from toolkit.errors import InputError, counted
from toolkit.settings import REQUIRED, setting

if TYPE_CHECKING:
    from toolkit.study.run import Planned


def demo(
    *,
    output: Path = o.output(Path("runs/demo")),
    seed: int = setting(0, "Random seed for training and sampling.", ge=0),
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """It downloads SmolLM2-135M (270 MB), trains one adapter on the original data and one on the edited data,
    and compares them. `toolkit study demo` runs the same study with other settings.

    Example: toolkit demo -o runs/demo
    """
    study(
        file=str(bundled.recipes("studies")["demo"]),
        output=output,
        settings=[f"seeds=[{seed}]", f"rollout.sampling.seed={seed}"],
        until=None,
        dry_run=False,
        overwrite=overwrite,
        as_json=as_json,
    )


def init(
    *,
    folder: Path | None = argument(None, "Project folder. Default: the current folder.", "DIR"),
    pack: str | None = setting(
        None, "Write a behaviour pack of this name to DIR/NAME instead, as a start for your own.", "NAME"
    ),
    overwrite: bool = setting(False, "Replace files that you have changed."),
    as_json: bool = o.JSON,
) -> None:
    """The script, the training recipes, the accelerate configs and the study files go in DIR/recipes.

    Example: toolkit init && accelerate launch recipes/lora_sft.py --help
    """
    if pack is None:
        result = toolkit.copy_recipes(folder or Path(), overwrite=overwrite)
    else:
        result = toolkit.scaffold_pack(pack, folder or Path(), overwrite=overwrite)
    if as_json:
        say_json(asdict(result))
        return
    for path in result.kept:
        say(f"Kept your {path}, which differs from the bundled one. --overwrite replaces it.", "yellow")
    if result.written:
        say(f"Wrote {counted(len(result.written), 'file')} in {result.output}")
    else:
        say(f"No file is missing from {result.output}.")
    if pack is not None:
        say(f"Put your patterns in {result.output / 'behaviour.yaml'}, and try them:")
        say(f"toolkit scan-vea MIX --behaviour {shlex.quote(f'{result.output}/')}")


def study(
    *,
    file: str = argument(REQUIRED, "Study to run: a YAML file, or a bundled study such as demo.", "STUDY"),
    output: Path | None = o.output(None, "Folder to write the results to. Default: runs/STUDY."),
    settings: Sequence[str] = setting(
        (),
        "Setting that overrides the file's, with its value in YAML, such as seeds=[0,1].",
        "SETTING=VALUE",
        "--set",
    ),
    until: str | None = setting(
        None, "Last stage to run, such as edit. --dry-run lists the stages.", "STAGE"
    ),
    dry_run: bool = setting(False, "Print the stages and their cost, without running them."),
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """A study edits the data, trains, samples, judges and reports. A rerun does only what has changed.

    Example: toolkit study demo --set 'seeds=[0, 1, 2]' --dry-run
    """

    def on_plan(plan: "list[Planned]") -> None:
        if not dry_run:  # like all that is printed during the work, this goes to stderr
            _show_plan(plan)

    with showing_progress() as progress:
        result = toolkit.run_study(
            file,
            output,
            dict(map(_parse_setting, settings)),
            dry_run=dry_run,
            until=until,
            overwrite=overwrite,
            on_plan=on_plan,
            progress=progress,
        )
    if as_json:
        ran = {"output": result.output, "plan": list(map(asdict, result.plan)), "ran": result.ran}
        if result.awareness:
            ran["awareness"] = found = result.awareness.to_json()
            ran |= {"cue_dependence": found["cue_dependence"]} if "cue_dependence" in found else {}
        ran |= {"trace": result.trace.to_json()} if result.trace else {}
        say_json((result.comparison.model_dump() if result.comparison else {}) | ran)
    elif result.comparison or result.awareness:
        if result.trace:
            show_trace(result.trace)
        if result.awareness:
            show_examination(result.awareness, as_json)
        if result.comparison:
            show_comparison(result.comparison, result.output, as_json)
    elif dry_run:
        _show_plan(result.plan)
        if any(each.replaced for each in result.plan):
            say("Replacing an adapter, rollouts or an LLM's work takes --overwrite.", "yellow")
        say("Nothing was run.")
    else:
        say(f"Stopped after the {until} stage. Wrote {result.output}")


def _parse_setting(text: str) -> tuple[str, Any]:
    import yaml

    from toolkit.data.yaml_file import parse_yaml

    name, equals, value = text.partition("=")
    try:
        if name and equals and value:
            return name, parse_yaml(value)
    except (yaml.YAMLError, ValueError):
        pass
    raise InputError("--set", f"{text!r} is not NAME=VALUE", "Write the value as in YAML: data.rows=500.")


def _show_plan(plan: "list[Planned]") -> None:
    say_table(["Stage", "To do", "Work"], [[each.stage, _to_do(each), each.work] for each in plan], labels=3)
    costs = {f"{each.stage}: {role}": cost for each in plan for role, cost in each.costs.items()}
    for role, cost in costs.items():
        if cost is None:
            say(f"{role}: the cost is known once the rows are here. Run --until sample, and then --dry-run.")
        else:
            price = "set `price` for a cost" if cost.dollars is None else f"${cost.dollars:,.2f}"
            tokens = cost.prompt_tokens + cost.completion_tokens
            say(f"{role}: {cost.calls:,} calls to {cost.model}, about {tokens:,} tokens; {price}.")
    say(
        "These leave out retries, and a reasoning model's hidden tokens."
        if costs
        else "No LLM is asked to edit or judge."
    )


def _to_do(planned: "Planned") -> str:
    parts = [f"{planned.due} of {planned.outputs}"] if planned.due else []
    parts += [f"replacing {planned.replaced}"] if planned.replaced else []
    parts += [f"{planned.doubtful} if inputs change"] if planned.doubtful else []
    return ", ".join(parts) or "done"
