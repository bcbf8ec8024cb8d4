"""The rollout stage: from plans to folders of rollouts."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from toolkit.errors import InputError, clip
from toolkit.evaluation.rollouts.audit import Auditor
from toolkit.evaluation.rollouts.engines import (
    Jobs,
    Ready,
    Run,
    check_engine,
    groups_of,
    with_chat,
    with_transformers,
)
from toolkit.evaluation.rollouts.plan import RolloutPlan
from toolkit.evaluation.rollouts.record import ROLLOUTS
from toolkit.evaluation.rollouts.store import Journal, check_folder, finished, remove_spent_journal
from toolkit.evaluation.rollouts.text import rollout_of
from toolkit.manifest import UNKNOWN, Manifest
from toolkit.models.generation import MissingRollouts
from toolkit.outputs import check_outputs, locked
from toolkit.progress import Progress, silent

logger = logging.getLogger(__name__)


def is_current(plan: RolloutPlan, folder: Path) -> bool:
    """Whether the folder holds a whole run of this very plan: the same weights, prompts, ids and sampling."""
    return finished(plan, Path(folder)) is not None


def roll_out(
    jobs: Mapping[Path, RolloutPlan],
    progress: Progress = silent,
    *,
    overwrite: bool = False,
    auditor: Auditor | None = None,
) -> dict[Path, Manifest]:
    """Fill each folder with its plan's rollouts. A rollout's first attempt is kept, however it ends.

    All jobs are checked and audited before the first token. A current folder is left as it is and a killed
    run is resumed, with `overwrite` too: that only lets a run of other settings be replaced. An `auditor`
    that has checked the plans already does not read or warn again.
    """
    check_outputs(folder / ROLLOUTS for folder in jobs)
    manifests: dict[Path, Manifest] = {}
    with ExitStack() as locks:
        for folder, plan in jobs.items():
            if not (manifest := finished(plan, folder)):
                locks.enter_context(locked(folder))
                manifest = finished(plan, folder)  # another run may just have let go
            if manifest:
                logger.info("%s already holds these rollouts.", folder)
                remove_spent_journal(plan, folder)
                manifests[folder] = manifest
            else:
                check_folder(plan, folder, overwrite=overwrite)
        pending = {folder: plan for folder, plan in jobs.items() if folder not in manifests}
        for notice in dict.fromkeys(notice for plan in pending.values() for notice in plan.notices):
            logger.info("%s", notice)
        for plan in pending.values():
            check_engine(plan)
        journals = {folder: Journal(plan, folder) for folder, plan in pending.items()}
        auditor = auditor or Auditor(progress)
        checks = {folder: auditor.check(plan) for folder, plan in pending.items()}

        def run(ready: list[Ready]) -> None:
            for job in ready:
                manifests[job.folder] = _fill(journals[job.folder], job, checks[job.folder], progress)

        _run_groups(pending, run, [(jobs[folder], manifest) for folder, manifest in manifests.items()])
    return {folder: manifests[folder] for folder in jobs}


def _run_groups(pending: Jobs, run: Run, current: list[tuple[RolloutPlan, Manifest]]) -> None:
    runners = {"transformers": with_transformers, "chat": with_chat}
    if any(plan.options.engine.backend not in runners for plan in pending.values()):
        from toolkit.evaluation.rollouts.servers import Servers, with_vllm  # imports openai

        servers = Servers()
        for plan, manifest in current:
            servers.remember(plan, manifest)
        runners |= {"server": servers.with_server, "vllm": with_vllm}
    for group in groups_of(pending):
        runners[next(iter(group.values())).options.engine.backend](group, run)


def _fill(journal: Journal, job: Ready, checks: dict[str, Any], progress: Progress) -> Manifest:
    plan, kept = journal.plan, set(journal.offsets)
    sampling = plan.options.sampling
    count = len(plan.prompts) * sampling.rollouts
    if kept:
        logger.info("Resuming %s, which has %s of %s rollouts.", job.folder, f"{len(kept):,}", f"{count:,}")
    done, total = 0, (count - len(kept)) * sampling.max_new_tokens

    def advance(tokens: int) -> None:
        nonlocal done
        done += tokens
        progress(f"Rolling out {job.folder}", done, total)

    with (
        journal.appending({"server": job.server}) as add,
        closing(job.generate(advance, kept)) as completions,
    ):
        advance(0)
        try:
            for completion in completions:
                add(rollout_of(completion, plan))
        except MissingRollouts as error:
            ids = clip(", ".join(plan.prompts[place].id for place in error.prompts))
            raise InputError(error.place, f"{error.cause} (prompts: {ids})", error.remedy) from None
    return journal.finish(
        _settings(plan) | checks | {"adapter_effect": job.adapter_effect, "server": job.server}
    )


def _settings(plan: RolloutPlan) -> dict[str, Any]:
    options, encoded, training = plan.options, plan.encoded, plan.training
    return {
        "checkpoint": encoded.checkpoint.name if encoded else plan.model,
        "commit": encoded.checkpoint.commit if encoded else None,
        "base": encoded.base.name if encoded else plan.model,
        "checkpoint_files": training.outputs if training else None,
        "treatment": training.settings["treatment"] if training else None,
        "edits": {name: training.counts[name] for name in ("edits", "edits_in_loss")} if training else None,
        "training_seed": training.factors["row_order"]["seed"] if training else None,
        "template": encoded.template if encoded else "the provider's own",
        "system": options.system,
        "prefill": options.prefill,
        "prompts": plan.source,
        "backend": options.engine.backend,
        "dtype": options.engine.dtype or UNKNOWN,
        "engine": options.engine.settings(),
        "accept": sorted(options.accept),
        **({"steering": options.steering.model_dump()} if options.steering else {}),
    }
