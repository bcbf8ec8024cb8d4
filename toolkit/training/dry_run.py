"""What a run would take, without loading weights."""

from dataclasses import dataclass

from toolkit.progress import Progress, silent
from toolkit.training.arms import Placebo
from toolkit.training.launch import Launch, read_launch
from toolkit.training.memory import Memory, sizes_without_weights
from toolkit.training.plan import Counts, plan_run
from toolkit.training.recipe import Recipe

_OTHER_LAUNCHES = (Launch(1, None), Launch(8, 2), Launch(8, 3), Launch(16, 3), Launch(32, 3))


@dataclass(frozen=True)
class DryRun(Counts):
    parameters: int
    trainable_parameters: int
    dtype: str
    memory: list[Memory]
    """For this launch, and then for some common ones."""


def dry_run(recipe: Recipe, progress: Progress = silent, placebo: Placebo | None = None) -> DryRun:
    """It encodes and audits the mix, which the real run then finds in the cache."""
    plan = plan_run(recipe, read_launch(None), progress, placebo)
    sizes = sizes_without_weights(plan)
    tokens = plan.counts.longest_row * plan.batching.per_device_train_batch_size
    return DryRun(
        **vars(plan.counts),
        parameters=sizes.parameters,
        trainable_parameters=sizes.trainable,
        dtype=recipe.model.dtype,
        memory=[sizes.memory(launch, tokens) for launch in dict.fromkeys((plan.launch, *_OTHER_LAUNCHES))],
    )
