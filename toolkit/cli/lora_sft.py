"""`accelerate launch recipes/lora_sft.py`. Its flags are TRL's, so TRL's parser reads them."""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict

from toolkit.cli.console import as_program, say, say_json, showing_progress
from toolkit.progress import silent


def main(argv: Sequence[str] | None = None) -> None:
    is_main = os.environ.get("RANK", "0") == "0"
    with as_program(quiet=not is_main):
        from toolkit.training.recipe import load_recipe
        from toolkit.training.run import train

        recipe = load_recipe(argv=sys.argv[1:] if argv is None else argv)
        with showing_progress() as progress:
            result = train(recipe, progress if is_main else silent)
        if not is_main:
            return
        if recipe.run.json:
            say_json(asdict(result))
            return
        say(f"Trained {recipe.model.model_name_or_path} on {recipe.dataset} ({result.rows:,} rows).", "bold")
        say(f"{result.steps:,} steps, {result.tokens:,} tokens, loss on {result.trained_tokens:,} of them.")
        if result.losses:
            say(f"Loss went from {result.losses[0]:.3f} to {result.losses[-1]:.3f}.")
        say(f"Wrote {result.output_dir}")
