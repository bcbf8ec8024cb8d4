"""The public `roll_out`: sampling replies from one model, or from several on the same prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from toolkit.errors import InputError
from toolkit.evaluation.comparison.arms import ArmLike, check_name, sources_of
from toolkit.evaluation.rollouts import run
from toolkit.evaluation.rollouts.plan import RolloutPlan, plan_together
from toolkit.evaluation.settings import RolloutOptions
from toolkit.experiments.arms import name_models, name_seeds
from toolkit.manifest import Manifest
from toolkit.progress import Progress, silent


@dataclass(frozen=True)
class RolloutResult:
    """A summary of one finished rollout folder."""

    folder: Path
    checkpoint: str
    template: str
    backend: str
    audited: bool
    """Whether the chat template was audited. False for a chat API, whose template is hidden."""
    adapter_effect: float | None
    """The largest change in a log-probability that the adapter makes. None for a model without one."""
    overlap: list[str] | None
    """The ids of the prompts that occur in the training mix, or None if no mix was read."""
    sampling: dict[str, Any]
    prompts: int
    rollouts: int
    finish_reasons: dict[str, int]
    dropped_prompts: list[str]
    """The ids of the prompts that were left out of every arm as too long. `prompts` does not count them."""


def roll_out(
    models: str | Path | Sequence[str | Path] | Mapping[str, ArmLike],
    output: str | Path,
    options: RolloutOptions | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[RolloutResult]:
    """Audit each model's chat template, then sample its replies. An interrupted run resumes.

    Args:
        models: A model, a list of models, or a mapping from an arm's name to its model or its seeds' models.
            A model is a folder, a Hub id with any `@revision`, a LoRA adapter, or a chat API's model.
        output: Folder to write to. Several arms go in `output`/NAME, and several seeds in a folder each.
        options: The prompts, chat template, sampling settings and back end.
        overwrite: Replace rollouts that were made with other settings.
        progress: Called with a task's name, the work done and the total.

    Returns:
        A summary of each folder. `read_rollouts` reads the rollouts themselves.
    """
    arms = models if isinstance(models, Mapping) else name_models(models)
    if not arms:
        raise InputError("the models", "are none", "Name a model or an adapter.")
    for name in arms:
        check_name(name)
    sources, jobs = {name: sources_of(arm) for name, arm in arms.items()}, dict[Path, RolloutPlan]()
    planned = iter(plan_together(list(chain(*sources.values())), options or RolloutOptions()))
    for name, own in sources.items():
        folder, plans = Path(output, name if len(arms) > 1 else ""), list(islice(planned, len(own)))
        seeds = name_seeds([plan.origin for plan in plans]) if len(plans) > 1 else [""]
        jobs |= {folder / seed: plan for seed, plan in zip(seeds, plans, strict=True)}
    return [_result(*done) for done in run.roll_out(jobs, progress, overwrite=overwrite).items()]


def _result(folder: Path, manifest: Manifest) -> RolloutResult:
    recorded = ("checkpoint", "template", "backend", "adapter_effect", "overlap")
    return RolloutResult(
        folder,
        **{name: manifest.settings[name] for name in recorded},
        audited=manifest.settings["audit"] is not None,
        sampling=manifest.factors["sampling"],
        prompts=manifest.factors["prompts"]["count"],
        rollouts=sum(manifest.counts.values()),
        finish_reasons={ending: manifest.counts.get(ending, 0) for ending in ("stop", "length", "filtered")},
        dropped_prompts=manifest.settings.get("dropped_prompts", []),
    )
