"""The whole experiment in miniature, through the same functions as the commands."""

import logging
from pathlib import Path
from typing import Any

from toolkit import bundled
from toolkit.checkpoints import find_model
from toolkit.editing.filter import filter_mix
from toolkit.evaluation.comparison import Comparison
from toolkit.manifest import MANIFEST, check_folder_is_free
from toolkit.outputs import check_outputs
from toolkit.progress import Progress, silent
from toolkit.study.compare import RolloutOptions, compare

logger = logging.getLogger(__name__)

SAMPLING = {"rollouts": 4, "max_new_tokens": 96}


def run_demo(
    output: str | Path = "runs/demo",
    *,
    seed: int = 0,
    recipe: str | Path = bundled.DEMO_RECIPE,
    progress: Progress = silent,
) -> Comparison:
    """Edit the bundled mix, train both arms afresh, and compare them on held-out prompts."""
    output = Path(output)
    check_outputs([output / MANIFEST])
    check_folder_is_free(output, "compare")

    from toolkit.training.recipe import load_recipe  # slow to import, so a bad folder is refused first
    from toolkit.training.run import train

    log = output / "data" / "demo.edits.jsonl"
    common: dict[str, Any] = {"dataset": "demo", "edits": log, "seed": seed, "overwrite": True}
    recipes = {
        arm: load_recipe(recipe, arm=arm, output_dir=output / "adapters" / arm, **common)
        for arm in ("control", "edited")
    }
    model = recipes["control"].model
    find_model(model.model_name_or_path, model.model_revision)  # fail before writing if it is out of reach

    logger.info("1/4 Editing the VEA out of the bundled mix.")
    filtered = filter_mix(bundled.DEMO_MIX, output / "data" / "demo.edited.jsonl", log)
    for step, arm in enumerate(recipes, start=2):
        logger.info("%d/4 Training the %s arm from %s.", step, arm, model.model_name_or_path)
        train(recipes[arm], progress)

    logger.info("4/4 Auditing the template, rolling out both arms, and judging.")
    total = filtered.total
    planted = (
        f"This is a demonstration: the VEA was planted in a synthetic mix ({total.flagged_rows} of its "
        f"{total.rows} rows), and the edited arm trained on that mix with {total.edited_rows} rows "
        "edited. It shows that the pipeline works, and is no finding about real models."
    )
    return compare(
        recipes["control"].output_dir,
        recipes["edited"].output_dir,
        output,
        RolloutOptions(prompts=bundled.DEMO_PROMPTS, sampling={**SAMPLING, "seed": seed}),
        notes=[planted],
        progress=progress,
    )
