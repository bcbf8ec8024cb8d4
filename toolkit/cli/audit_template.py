"""`toolkit audit-template`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolkit import bundled
from toolkit.cli.console import JsonFlag, say, say_json, say_table, showing_progress
from toolkit.errors import InputError

if TYPE_CHECKING:
    from toolkit.templates.findings import Audit, Finding, Token

logger = logging.getLogger(__name__)


def command(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="A model or an adapter: a folder or a Hub id.")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="A tokenizer's folder or Hub id, in place of MODEL.")
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(
            help="The evaluation template: a .jinja file, or one of "
            f"{', '.join(bundled.chat_templates())}. Default: the model's own."
        ),
    ] = None,
    train_template: Annotated[
        str | None, typer.Option(help="The training template. Default: the same.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="The training mix. Default: built-in probe openings.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check that the evaluation prompt's token ids lead into the training rows. Exits 1 on an error.

    With no arguments it audits the demo's model, template and data.

    Example: toolkit audit-template MODEL --train-template olmo3-train --data dolci.jsonl
    """
    from toolkit.data.yaml_file import read_yaml
    from toolkit.templates.audit import audit_template

    if not any((model, tokenizer, template, train_template, data)):
        recipe = read_yaml(bundled.DEMO_RECIPE)
        model, template, data = recipe["model_name_or_path"], recipe["chat_template"], bundled.DEMO_MIX
        logger.info("No arguments: auditing the demo's model (%s), template and data.", model)
    # Merges depend on the tokenizer, so a default one could pass a template that the user's own fails.
    if not (name := model or tokenizer) or (model and tokenizer):
        raise InputError("audit-template", "needs exactly one tokenizer", "Give either MODEL or --tokenizer.")

    with showing_progress() as progress:
        audit = audit_template(name, template, train_template, data, progress=progress)
    if as_json:
        say_json(audit.model_dump())
    else:
        _show(audit)
    if audit.errors:
        raise typer.Exit(1)


def _show(audit: "Audit") -> None:
    from toolkit.templates.findings import CODES

    say(f"Evaluation template: {audit.template}")
    say(f"Training template:   {audit.train_template}")
    say(f"Rows:                {audit.rows:,} from {audit.data or 'the built-in probes'}")
    say_table(
        ["Source", "Opening tokens (id)", "Rows", "Shut out"],
        [[o.source, _spell(o.tokens) or "no opening tag", o.rows, o.shut_out] for o in audit.openings],
        labels=2,
    )
    for finding in audit.findings:
        _show_finding(finding, audit.scope(finding))
    if not audit.errors:
        say(f"No errors. Checked: {', '.join(CODES)}.", "bold green")


def _show_finding(finding: "Finding", scope: str) -> None:
    say(
        f"{finding.severity} {finding.code}: {scope}",
        "bold red" if finding.severity == "error" else "bold yellow",
    )
    say(f"  {finding.cause}")
    for evidence in finding.evidence:
        example = f"Line {evidence.line} (of {evidence.rows:,} alike)" if evidence.line else "A probe"
        say(f"  {example}: {evidence.detail or 'the ids differ after the bar'}")
        for label, tokens in (("prompt", evidence.prompt), ("row", evidence.row)):
            if tokens:
                same, rest = _spell(tokens[: evidence.shared]), _spell(tokens[evidence.shared :])
                say(f"    {label:6}  {same} | {rest}")
    say(f"  Remedy: {finding.remedy}")
    say()


def _spell(tokens: Sequence["Token"]) -> str:
    return " ".join(map(str, tokens))
