"""`toolkit compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolkit.cli.console import JsonFlag, say, say_json, say_table, showing_progress
from toolkit.cli.options import Accept

if TYPE_CHECKING:
    from toolkit.evaluation.comparison import Comparison

_ARM = "An adapter or a model, a rollout folder, or a JSON Lines file of verdicts."


def command(
    control: Annotated[str, typer.Argument(metavar="CONTROL", help=_ARM)],
    edited: Annotated[str, typer.Argument(metavar="EDITED", help="Likewise.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("comparison"),
    prompts: Annotated[
        Path | None, typer.Option(help='Lines of {"prompt": ...}. Default: the demo\'s held-out prompts.')
    ] = None,
    template: Annotated[
        str | None, typer.Option(help="A bundled name or a .jinja file. Default: the one used in training.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Rows for the audit. Default: each arm's training mix.")
    ] = None,
    rollouts: Annotated[int | None, typer.Option(help="Rollouts for each prompt. Default: 8.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(help="Default: 8192 with a GPU, 256 without.")] = None,
    temperature: Annotated[float | None, typer.Option(help="0 is greedy. Default: 0.6.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Default: 0.95.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the sampling. Default: 0.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Rollouts generated at once.")] = 64,
    accept: Accept = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="FACTOR", help="Let the arms differ in this. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Audit, roll out and judge two arms, and report VEA and refusal with intervals.

    Example: toolkit compare runs/control runs/edited --prompts prompts.jsonl -o comparison
    """
    from toolkit.study.compare import RolloutOptions, compare

    sampling = {
        "rollouts": rollouts,
        "max_new_tokens": max_new_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "seed": seed,
    }
    given = {name: value for name, value in sampling.items() if value is not None}
    options = RolloutOptions(prompts, template, data, given, batch_size, accept or ())
    with showing_progress() as progress:
        comparison = compare(control, edited, output, options, vary=vary or (), progress=progress)
    show_comparison(comparison, output, as_json)


def show_comparison(comparison: "Comparison", output: Path, as_json: bool) -> None:
    from toolkit.report import wording
    from toolkit.study.compare import COMPARISON, REPORT

    if as_json:
        say_json(comparison.model_dump())
        return
    say(wording.vea_sentence(comparison), "bold")
    say(wording.refusal_sentence(comparison), "bold")
    _, *columns = wording.header(comparison)
    rows = wording.rate_rows(comparison) + wording.detail_rows(comparison)
    say_table([f"{comparison.prompts:,} prompts", *columns], rows)
    for name, results in comparison.by_prompt_set.items():
        say_table([f"{name} ({results.prompts:,})", *columns], wording.rate_rows(results))
    say(wording.LEGEND)
    for note in comparison.notes:
        say(f"- {note}")
    say(f"Wrote {output / COMPARISON}")
    say(f"Wrote {output / REPORT}")
