"""Running rollout plans: audit the chat template, start the back end, and fill each plan's folder."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from toolkit.audit.findings import Audit
from toolkit.audit.run import audit_generation
from toolkit.data.mix import Mix, open_mix
from toolkit.data.provenance import input_of
from toolkit.errors import InputError, clip
from toolkit.evaluation.prompts.overlap import find_overlap
from toolkit.evaluation.rollouts.engines import (
    Jobs,
    Ready,
    Run,
    Servers,
    check_engine,
    groups_of,
    weights_of,
    with_chat,
    with_transformers,
    with_vllm,
)
from toolkit.evaluation.rollouts.plan import Encoded, RolloutPlan
from toolkit.evaluation.rollouts.record import ROLLOUTS, dropped_prompts, finished_rollouts
from toolkit.evaluation.rollouts.store import (
    Journal,
    finished,
    loss_in,
    remove_spent_journal,
    rollout_of,
    update_columns,
)
from toolkit.manifest import UNKNOWN, Input, Manifest
from toolkit.models.generation import MissingRollouts
from toolkit.outputs import check_outputs
from toolkit.progress import Progress, silent
from toolkit.steps import Loss, Step, run_steps
from toolkit.templates.encoder import Encoder
from toolkit.templates.loading import load_chat_format

logger = logging.getLogger(__name__)

_Source = str | Input | None
"""Identifies a mix: the name that the user gave, or the input that an adapter's manifest records."""


@dataclass
class Auditor:
    """Audits each plan's chat template and prompts, and looks for the prompts in the training mix.

    Results are cached, since arms and seeds mostly share one mix and one template.
    """

    progress: Progress = silent
    _mixes: dict[_Source, Mix | None] = field(default_factory=dict)
    _told: set[str] = field(default_factory=set)
    _audits: dict[object, Audit] = field(default_factory=dict)
    _overlaps: dict[object, list[str]] = field(default_factory=dict)

    def check(self, plan: RolloutPlan) -> dict[str, Any]:
        """The manifest's `audit` and `overlap`. Raises `AuditError` for an error that is not accepted."""
        notices = dict.fromkeys(plan.notices, logging.INFO)
        if plan.dropped:
            notices[dropped_prompts(plan.dropped, len(plan.prompts))] = logging.WARNING
        for notice, level in notices.items():
            if notice not in self._told:
                self._told.add(notice)
                logger.log(level, "%s", notice)
        if plan.encoded is None:
            return {"audit": None, "overlap": None}
        source = plan.options.data or (plan.training.inputs["dataset"] if plan.training else None)
        if source not in self._mixes:
            self._mixes[source] = _open_training_mix(plan.options.data, plan.training)
        audit = self._audit(plan, plan.encoded, source)
        mix, key = self._mixes[source], (source, plan.identity["prompts"])
        if mix and key not in self._overlaps:
            self._overlaps[key] = find_overlap(plan.prompts, mix, progress=self.progress)
        return {"audit": audit.model_dump(mode="json"), "overlap": self._overlaps.get(key)}

    def _audit(self, plan: RolloutPlan, encoded: Encoded, source: _Source) -> Audit:
        accept, asked = plan.options.accept, (plan.identity["prompts"], plan.options.system)
        name, training, trained_under = encoded.checkpoint.name, None, None
        if encoded.training:
            training = Encoder(
                load_chat_format(encoded.checkpoint), encoded.training.settings["reasoning_opening"]
            )
            trained_under = training.format.fingerprint, training.reasoning_opening
        key = source, encoded.format.fingerprint, encoded.template, trained_under, asked, *encoded.stop_ids
        if key not in self._audits:
            mix = self._mixes[source]
            self._audits[key] = audit_generation(
                name, encoded.format, training, encoded.stop_ids, mix, self.progress, encoded.conversations
            )
            self._audits[key].enforce(accept)
        elif self._audits[key].blocking(accept):  # its warnings have been shown
            self._audits[key].enforce(accept)
        return self._audits[key].model_copy(update={"checkpoint": name})


def _open_training_mix(data: str | None, training: Manifest | None) -> Mix | None:
    """Open the user's mix, or else the adapter's if it is unchanged. A Hub data set is not fetched again."""
    if data or not training:
        return open_mix(data) if data else None
    recorded = training.inputs["dataset"]
    read_as = training.settings["mix"]
    with suppress(InputError):
        if not read_as["revision"]:
            mix = open_mix(recorded.path, subset=read_as.get("subset"), split=read_as.get("split"))
            if input_of(mix) == recorded:
                return mix
    logger.warning(
        "%s is not at hand as it was, so the audit uses probes. Pass --data for real rows.", recorded.path
    )
    return None


@dataclass(eq=False)
class RollOut(Step):
    """The step that fills a folder with a plan's rollouts. It resumes, and never redraws a stored rollout."""

    output: Path
    planner: Callable[[], RolloutPlan]
    """Returns the plan. It is called only once `needs` are final, since the model may be one of them."""
    auditor: Auditor
    needs: Sequence[Path] = ()

    @cached_property
    def plan(self) -> RolloutPlan:
        return self.planner()

    @property
    def weights(self) -> Hashable:
        return weights_of(self.plan)

    @property
    def batch(self) -> Hashable:
        """All jobs on servers form one batch, so that their models' answers can be compared."""
        return self.weights or self.plan.options.engine.backend

    def is_done(self) -> bool:
        if not finished(self.plan, self.output):
            return False
        remove_spent_journal(self.plan, self.output)
        return True

    def refresh(self) -> None:
        update_columns(self.plan, self.output)

    def loss(self) -> Loss | None:
        return loss_in(self.plan, self.output)

    def check(self) -> None:
        self.auditor.check(self.plan)

    def prepare(self) -> None:
        check_engine(self.plan)
        Journal(self.plan, self.output)  # refuses a damaged one

    @classmethod
    def run_batch(cls, steps: Sequence[Self], done: Sequence[Self], progress: Progress) -> None:
        by_folder = {step.output: step for step in steps}

        def run(ready: list[Ready]) -> None:
            for job in ready:
                step = by_folder[job.folder]
                _fill(Journal(step.plan, job.folder), job, step.auditor.check(step.plan), progress)

        servers = Servers()
        if any(step.plan.options.engine.backend == "server" for step in steps):
            for step in done:
                servers.remember(step.plan, finished_rollouts(step.output))
        starters: dict[str, Callable[[Jobs, Run], None]] = {
            "transformers": with_transformers,
            "chat": with_chat,
            "server": servers.with_server,
            "vllm": with_vllm,
        }
        for group in groups_of({step.output: step.plan for step in steps}):
            starters[next(iter(group.values())).options.engine.backend](group, run)


def roll_out(
    jobs: Mapping[Path, RolloutPlan], progress: Progress = silent, *, overwrite: bool = False
) -> dict[Path, Manifest]:
    """Fill each folder with its plan's rollouts. All jobs are checked and audited before the first token.

    A finished folder is left as it is and a killed run is resumed, with `overwrite` too: that only lets a run
    of other settings be replaced.
    """
    steps = rollout_steps(jobs, progress)
    ran = run_steps(steps, progress, overwrite=overwrite)
    for step in steps:
        if step not in ran:
            logger.info("%s already holds these rollouts.", step.output)
    return {folder: finished_rollouts(folder) for folder in jobs}


def rollout_steps(jobs: Mapping[Path, RolloutPlan], progress: Progress = silent) -> list[RollOut]:
    check_outputs(folder / ROLLOUTS for folder in jobs)
    auditor = Auditor(progress)
    return [RollOut(folder, partial(jobs.__getitem__, folder), auditor) for folder in jobs]


def _fill(journal: Journal, job: Ready, checks: dict[str, Any], progress: Progress) -> None:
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
    journal.finish(_settings(plan) | checks | {"adapter_effect": job.adapter_effect, "server": job.server})


def _settings(plan: RolloutPlan) -> dict[str, Any]:
    options, encoded, training = plan.options, plan.encoded, plan.training
    return {
        "checkpoint": encoded.checkpoint.name if encoded else plan.model,
        "commit": encoded.checkpoint.commit if encoded else None,
        "base": encoded.base.name if encoded else plan.model,
        "checkpoint_files": training.outputs if training else None,
        "treatment": training.settings["treatment"] if training else None,
        "edits": {name: training.counts[name] for name in ("edits", "edits_in_loss")} if training else None,
        "behaviour": training.settings.get("behaviour") if training else None,
        "training_seed": training.factors["row_order"]["seed"] if training else None,
        "template": encoded.template if encoded else "the provider's own",
        "system": options.system,
        "prefill": options.prefill,
        "prompts": plan.source,
        **({"dropped_prompts": list(plan.dropped)} if plan.dropped else {}),
        "backend": options.engine.backend,
        "dtype": options.engine.dtype or UNKNOWN,
        "engine": options.engine.settings(),
        "accept": sorted(options.accept),
        **({"steering": options.steering.model_dump()} if options.steering else {}),
    }
