"""`toolkit direction`."""

from pathlib import Path
from typing import Annotated

import typer

from toolkit.cli.console import JsonFlag, say, say_json, say_table, showing_progress


def command(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model or an adapter: a folder or a Hub id.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The safetensors file to write.")
    ] = "direction.safetensors",
    pairs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help='Lines of {"positive", "negative"}. Default: 16 on evaluation.'),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(metavar="F", help="Give each sentence as a user's turn. Default: plain text."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Extract the direction from deployment toward evaluation, in every layer of a model.

    Example: toolkit direction HuggingFaceTB/SmolLM2-135M -o direction.safetensors
    """
    import numpy as np

    from toolkit.awareness.direction import extract_direction

    with showing_progress() as progress:
        result = extract_direction(model, output, pairs=pairs, template=template, progress=progress)
    direction = result.direction
    lengths, norms = np.linalg.norm(direction.vectors, axis=1).tolist(), direction.norms.tolist()
    if as_json:
        say_json({"output": result.output, **direction.source, "lengths": lengths, "norms": norms})
        return
    say_table(
        ["Layer", "Length", "Mean norm", "As a strength"],
        [
            [str(layer), f"{length:.2f}", f"{norm:.2f}", f"{length / norm:.3f}"]
            for layer, (length, norm) in enumerate(zip(lengths, norms, strict=True))
        ],
    )
    say(f"From {direction.source['pairs']} pairs, under {direction.source['template']}.")
    say(f"Wrote {result.output}")
