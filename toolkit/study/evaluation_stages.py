"""The stages of a study that sample its models' replies and label them: import, rollout and judge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from toolkit.evaluation.comparison.arms import Run, open_rollouts, read_run
from toolkit.evaluation.comparison.matching import Origin, match_arms
from toolkit.evaluation.judging.judges import judge_factor
from toolkit.evaluation.judging.packs import VEA
from toolkit.evaluation.judging.panel import open_panel
from toolkit.evaluation.judging.run import Bench, most_cost, rollouts_cost
from toolkit.evaluation.judging.verdicts import VERDICTS
from toolkit.evaluation.prompts.record import Prompt
from toolkit.evaluation.rollouts.plan import (
    RolloutPlan,
    encode_for,
    kept_prompts,
    plan_rollouts,
    with_hardware_defaults,
)
from toolkit.evaluation.rollouts.record import iter_rollouts
from toolkit.evaluation.rollouts.run import Auditor, RollOut
from toolkit.evaluation.settings import RolloutOptions
from toolkit.experiments.experiment import Subject
from toolkit.llm.cost import Cost
from toolkit.progress import Progress
from toolkit.study.import_stage import CopyRollouts
from toolkit.study.stage import Forecast, Stage
from toolkit.study.study_file import Study

Models = Mapping[str, Mapping[str, str | Path]]
"""Each arm's models, by the name of their seed's folder. A checkpoint without seeds has an empty name."""

SET_JUDGE = "To keep them, name their judge under `judge:` in the study. To replace them, pass --overwrite."


@dataclass(frozen=True)
class Job:
    """One model to roll out in one way."""

    cell: str
    """The arm of the report that its rollouts belong to."""
    model: str | Path
    options: RolloutOptions
    made_in: Path
    """The folder of the training run that makes the model, if the study trains it."""


class Evaluation:
    """The stages import, rollout and judge. `base` is the arms' base model with its training template."""

    def __init__(
        self,
        study: Study,
        models: Models,
        base: Subject | None,
        root: Path,
        prompts: Sequence[Prompt],
        progress: Progress,
    ) -> None:
        self.study, self.jobs = study, dict[Path, Job]()
        for (template, options), (name, seeds) in product(study.conditions.items(), models.items()):
            for seed, model in seeds.items():
                # An adapter carries the template that it was trained with, and the base must be given it.
                own = {"template": options.template or base.template} if base and model == base.model else {}
                made_in = Path(model).parent if name in study.steps else Path(model)
                job = Job(study.cell(name, template), model, options.model_copy(update=own), made_in)
                self.jobs[root / "rollouts" / name / template / seed] = job
        self.dropped = self._overlong(prompts, base) if study.rollout.overlong_prompts == "drop" else set()
        self._given, self.prompts = prompts, kept_prompts(prompts, self.dropped)
        auditor, bench = Auditor(progress), Bench(study.judges, remedy=SET_JUDGE)
        self.rollouts = {
            folder: RollOut(folder, partial(self._plan, job), auditor, [job.made_in])
            for folder, job in self.jobs.items()
            if job.model not in study.stored
        }
        self.imports = {
            folder: CopyRollouts(open_rollouts(job.model), folder)
            for folder, job in self.jobs.items()
            if job.model in study.stored
        }
        self.verdicts = [bench.step(folder) for folder in self.jobs]
        self.stages = [
            Stage.of("import", list(self.imports.values()), self._import_forecast),
            Stage.of("rollout", list(self.rollouts.values()), self._rollout_forecast),
            replace(Stage.of("judge", self.verdicts, self._judge_forecast), prepare=self._examine_judge),
        ]

    def _overlong(self, prompts: Sequence[Prompt], base: Subject | None) -> set[str]:
        """The prompts that are too long for any model under any template. The base stands in for adapters."""
        found = set[str]()
        if base:
            for options in self.study.generations:
                as_trained = options.model_copy(update={"template": options.template or base.template})
                found.update(encode_for(base.model, prompts, as_trained).overlong)
            return found
        for job in self.jobs.values():
            if job.model in self.study.stored:
                found.update({each.id for each in prompts}.intersection(open_rollouts(job.model).dropped))
            else:
                found.update(encode_for(job.model, prompts, job.options).overlong)
        return found

    def _plan(self, job: Job) -> RolloutPlan:
        return plan_rollouts(job.model, job.options, self._given).without(self.dropped)

    def match(self) -> None:
        """Refuse unmatched arms now. The report would do so too, but only after all the rollouts."""
        cells: dict[str, list[Origin]] = {}
        for folder, job in self.jobs.items():
            source = self.imports[folder].source if folder in self.imports else self.rollouts[folder].plan
            cells.setdefault(job.cell, []).append(source.origin)
        if cells:
            match_arms(cells, self.study.contrasts)

    def read_arms(self) -> dict[str, list[Run]]:
        """The verdicts of each arm of the report, once both stages have run."""
        arms: dict[str, list[Run]] = {}
        for folder, job in self.jobs.items():
            arms.setdefault(job.cell, []).append(read_run(folder / VERDICTS))
        return arms

    def _import_forecast(self, due: list[Path], changing: set[Path]) -> Forecast:
        self.match()
        prompts = max(step.source.manifest.factors["prompts"]["count"] for step in self.imports.values())
        return Forecast(f"stored replies to {prompts:,} prompts")

    def _rollout_forecast(self, due: list[Path], changing: set[Path]) -> Forecast:
        if not self.study.arms:
            self.match()
        options = with_hardware_defaults(self.study.rollout)
        sampling = options.sampling
        work = f"{len(self.prompts):,} prompts × {sampling.rollouts} on {options.engine.backend}"
        work += f" ({len(self.dropped):,} more dropped as too long)" if self.dropped else ""
        most = len(due) * len(self.prompts) * sampling.rollouts * sampling.max_new_tokens
        return Forecast(f"{work}, at most {most:,} new tokens in all" if due else work)

    def _judge_forecast(self, due: list[Path], changing: set[Path]) -> Forecast:
        judges, costs = self.study.judges, dict[str, Cost | None]()
        folders = [step.folder for step in self.verdicts if step.output in due]
        ready = [self.imports[each].source.folder for each in folders if each in self.imports]
        ready += [each for each in folders if each not in changing and each not in self.imports]
        if ready:
            costs |= rollouts_cost((rollout for each in ready for rollout in iter_rollouts(each)), judges)
        pending = len(due) - len(ready)  # folders whose rollouts do not exist yet
        if pending:
            sampling = with_hardware_defaults(self.study.rollout).sampling
            texts = [prompt.text for prompt in self.prompts]
            most = most_cost(judges, texts, pending * sampling.rollouts, sampling.max_new_tokens)
            costs |= {f"{measure}, at most": cost for measure, cost in most.items()}
        factor, names = judge_factor(judges), " and ".join(pack.name for pack in judges.packs)
        if names != VEA:
            costs = {
                names + role[3:] if role.startswith("vea") else role: cost for role, cost in costs.items()
            }
        return Forecast(f"{names} by {factor['vea']}, refusal by {factor['refusal']}", costs)

    def _examine_judge(self) -> None:
        """A judge that fails its exam should stop the study before the training, and not after it."""
        if self.study.judges.vea and not all(step.is_done() for step in self.verdicts):
            with open_panel(self.study.judges) as panel:
                panel.examine()
