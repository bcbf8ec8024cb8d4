"""The stages of a study that lead to its adapters: direction, audit and train.

Training and the extraction of a direction run in processes of their own, which free the GPUs when they end.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
import yaml
from pydantic import ConfigDict, PositiveInt

from toolkit import bundled
from toolkit.audit.run import audit_generation
from toolkit.checkpoints import Checkpoint, find_checkpoint, find_model
from toolkit.data.yaml_file import read_versioned_yaml, read_yaml
from toolkit.errors import InputError
from toolkit.evaluation.prompts.record import Prompt
from toolkit.evaluation.rollouts.plan import Encoded, encode_for
from toolkit.manifest import MANIFEST, Factors, file_sha256, fingerprint
from toolkit.models.directions import parse_layers
from toolkit.models.hardware import has_gpu
from toolkit.outputs import staged
from toolkit.parallel import tethered
from toolkit.progress import Progress
from toolkit.records import Record, parse
from toolkit.steps import Loss, Step
from toolkit.study.data_stages import StudyData
from toolkit.study.sections import DROPS, Training
from toolkit.study.side_by_side import runs_at_once, train_side_by_side
from toolkit.study.stage import Forecast, LedgerStep, Stage
from toolkit.study.study_file import TREATMENT_SETTINGS, Study, find_recipe
from toolkit.study.train import plan_under
from toolkit.training.adapter import check_output_dir, checkpoint_at
from toolkit.training.launch import Launch
from toolkit.training.memory import CARDS, card_name, estimate_for
from toolkit.training.plan import Plan
from toolkit.training.quantisation import check_installed
from toolkit.training.recipe import FORMAT_VERSION, Recipe, load_recipe

logger = logging.getLogger(__name__)

_DATASET = ("dataset", "dataset_subset", "dataset_split")
_INPUTS = ("dataset", "edits", "steering_direction", "held_out")


@dataclass(frozen=True)
class Runs:
    """The training runs of a study, each known by its adapter's folder."""

    study: Study
    training: Training
    data: StudyData
    folder: Path
    held_out: Path | None
    progress: Progress
    _plans: dict[Path, Plan] = field(default_factory=dict)

    @cached_property
    def adapters(self) -> dict[Path, tuple[str, int]]:
        """Each adapter's arm and seed, ordered by seed so that an interrupted study has matched arms."""
        arms, seeds = self.study.trained_arms, self.study.seeds
        return {
            self.folder / "adapters" / arm / f"seed-{seed}": (arm, seed) for seed in seeds for arm in arms
        }

    @cached_property
    def config(self) -> Path:
        return find_recipe(self.training.launch, "accelerate")

    @cached_property
    def launch(self) -> Launch:
        return launch_of(self.config, self.training.processes)

    @cached_property
    def common(self) -> Recipe:
        """What the arms share: the recipe on the unedited rows."""
        settings = self._shared | _dataset(self.data)
        return load_recipe(**dict[str, Any](settings, output_dir=self.folder / "adapters"))

    @cached_property
    def base(self) -> Checkpoint:
        return find_model(self.common.model.model_name_or_path, self.common.model.model_revision)

    @property
    def direction(self) -> Path:
        return self.folder / "direction.safetensors"

    @property
    def models(self) -> dict[str, dict[str, str | Path]]:
        """What is evaluated: each arm's adapters or its base model, and then those saved along training."""
        study, models = self.study, dict[str, dict[str, str | Path]]()
        for name in study.arms:
            own = {path.name: path for path, (arm, _) in self.adapters.items() if arm == name}
            models[name] = {**own} or {"": self.base.pinned}
        for name, (arm, step) in study.steps.items():
            models[name] = {seed: checkpoint_at(Path(path), step) for seed, path in models[arm].items()}
        return models

    def settings(self, adapter: Path) -> dict[str, Any]:
        """The recipe that trains this adapter."""
        name, seed = self.adapters[adapter]
        data, arm, kind = self.data.for_arm(name), self.study.arms[name], self.study.kind_of(name)
        settings = self._shared | _dataset(data)
        settings |= {"seed": seed, "output_dir": str(adapter), "overwrite": data.overwrite}
        steering = arm.steering
        if kind in DROPS:
            settings |= dict.fromkeys(_DATASET) | {"dataset": str(data.rewritten(kind))}
        elif kind != "control":
            settings |= {"edits": str(data.log), "arm": kind}
        if steering:
            settings["steering_direction"] = steering.direction or str(self.direction)
            settings |= {"steering_strength": steering.strength, "steering_layers": steering.layers}
        optional = {
            "dose": arm.dose,
            "held_out": self.held_out and str(self.held_out),
            "keep_steps": sorted(arm.steps) or None,
            "steering_random_seed": steering and steering.random_seed,
        }
        return settings | {key: value for key, value in optional.items() if value is not None}

    def plan(self, adapter: Path) -> Plan:
        if adapter not in self._plans:
            recipe = load_recipe(**self.settings(adapter))
            self._plans[adapter] = plan_under(recipe, self.launch, self.progress)
        return self._plans[adapter]

    @cached_property
    def at_once(self) -> int:
        """How many adapters train side by side."""
        return runs_at_once(list(map(self.plan, self.adapters)), self.training.runs_at_once)

    @cached_property
    def _shared(self) -> dict[str, Any]:
        given = {key: str(v) if isinstance(v, Path) else v for key, v in self.training.settings.items()}
        if self.training.load_in_4bit is not None:
            given["load_in_4bit"] = self.training.load_in_4bit
        if self.training.recipe is None:
            return given
        path = find_recipe(self.training.recipe)
        recipe = read_versioned_yaml(path, FORMAT_VERSION)
        own = [name for name in TREATMENT_SETTINGS if recipe.get(name)]
        if own:
            raise InputError(path, f"sets {own[0]}, which a study decides for each arm", "Leave it out.")
        return recipe | given


def _dataset(data: StudyData) -> dict[str, Any]:
    source, samples = data.source, data.samples
    rows = (str(samples[0]), None, None) if samples else (source.name, source.subset, source.split)
    return dict(zip(_DATASET, rows, strict=True))


def _training_fingerprint(factors: Factors, treatment: dict[str, Any]) -> str:
    # A control is the same whether or not it was shown the log, which only makes it record its mix twice.
    factors = factors | {"row_order": factors["row_order"] | {"original": None}}
    # An adapter that an earlier release finished stays finished, though the arm is now built in another way.
    factors["training"] = {
        name: value for name, value in factors["training"].items() if name != "adapted_experts"
    }
    return fingerprint([factors, {name: value for name, value in treatment.items() if name != "method"}])


def training_stages(runs: Runs, prompts: Sequence[Prompt]) -> list[Stage]:
    """The stages direction, audit and train."""
    needs_direction = any(arm.steering and not arm.steering.direction for arm in runs.study.arms.values())
    encoded = cache(partial(_encode, runs, prompts))
    directions = [Direction(runs)] if needs_direction else []
    audits = [Audit(runs, adapter, encoded) for adapter in runs.adapters]
    trainings = [Train(runs, adapter) for adapter in runs.adapters]

    def check_can_train() -> None:
        if not all((adapter / MANIFEST).exists() for adapter in runs.adapters):
            check_installed(runs.common)

    return [
        Stage.of("direction", directions, lambda due, changing: _direction_forecast(runs)),
        Stage.of("audit", audits, lambda due, changing: _audit_forecast(encoded())),
        replace(Stage.of("train", trainings, partial(_train_forecast, runs)), prepare=check_can_train),
    ]


class Direction(LedgerStep):
    """Extract the base model's evaluation direction, for the arms that are steered with it."""

    def __init__(self, runs: Runs) -> None:
        super().__init__(runs.folder, runs.direction)
        self.base = runs.base

    def ingredients(self) -> Any:
        return [self.base.weights_id(), file_sha256(bundled.EVALUATION_PAIRS)]

    def make(self, progress: Progress) -> None:
        arguments = ["direction", "--output", str(self.output), "--", self.base.pinned]
        run_module("toolkit", arguments, self.output)


class Train(Step):
    """Train one arm with one seed, in a process of its own."""

    def __init__(self, runs: Runs, adapter: Path) -> None:
        self.runs, self.output, settings = runs, adapter, runs.settings(adapter)
        self.needs = [Path(settings[name]) for name in _INPUTS if name in settings]

    def is_done(self) -> bool:
        """Compare only what the model would learn from, so that a new logging setting retrains nothing."""
        check_output_dir(self.output, overwrite=True)
        manifest = None
        with suppress(InputError):  # there is no adapter yet, or it is damaged
            manifest = find_checkpoint(self.output).training() if (self.output / MANIFEST).exists() else None
        if manifest is None or self._missing_steps():
            return False
        plan = self.runs.plan(self.output)
        trained = _training_fingerprint(manifest.factors, manifest.settings["treatment"])
        return trained == _training_fingerprint(plan.factors, plan.treatment)

    def _missing_steps(self) -> list[int]:
        steps = self.runs.settings(self.output).get("keep_steps", ())
        return [step for step in steps if not (checkpoint_at(self.output, step) / MANIFEST).exists()]

    def loss(self) -> Loss | None:
        if (self.output / MANIFEST).exists():
            if missing := self._missing_steps():
                return Loss(self.output, f"holds an adapter whose run did not keep step {missing[0]}")
            return Loss(self.output, "holds an adapter of other rows or other settings, or a damaged one")
        return None

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()  # the training process locks its own folder

    @property
    def batch(self) -> Hashable:
        return list(self.runs.adapters).index(self.output) // self.runs.at_once

    @classmethod
    def run_batch(cls, steps: Sequence[Self], done: Sequence[Self], progress: Progress) -> None:
        runs, recipes = steps[0].runs, [step._write_recipe() for step in steps]
        if len(recipes) == 1:
            launch_training(recipes[0], runs.config, runs.launch)
        else:
            train_side_by_side(recipes, runs.config)

    def _write_recipe(self) -> Path:
        runs = self.runs
        arm, seed = runs.adapters[self.output]
        logger.info("Training %s with seed %d.", arm, seed)
        recipe = runs.folder / "recipes" / arm / f"seed-{seed}.yaml"
        settings = {"format_version": FORMAT_VERSION, **runs.settings(self.output)}
        with staged(recipe) as (temporary,):
            temporary.write_text(yaml.safe_dump(settings), encoding="utf-8")
        return recipe


class Audit(Train):
    """Find whatever would stop a training run or its rollouts, before any arm trains. It writes nothing."""

    batch = "audit"

    def __init__(self, runs: Runs, adapter: Path, encoded: Callable[[], list[Encoded]]) -> None:
        super().__init__(runs, adapter)
        self.encoded = encoded

    def loss(self) -> None:
        return None

    @classmethod
    def run_batch(cls, steps: Sequence[Self], done: Sequence[Self], progress: Progress) -> None:
        runs = steps[0].runs
        encoder, *_ = [runs.plan(step.output).source.encoder for step in steps]
        variants = (runs.data.for_arm(runs.adapters[step.output][0]) for step in steps)
        mixes = {each.settings: replace(each.mix, text_fields=()) for each in variants}.values()
        for options, encoded in zip(runs.study.generations, steps[0].encoded(), strict=True):
            for rows in [options.data] if options.data else mixes:
                audit = audit_generation(
                    encoded.base.name,
                    encoded.format,
                    encoder,
                    encoded.stop_ids,
                    rows,
                    progress,
                    encoded.conversations,
                )
                audit.enforce(options.accept)


def _encode(runs: Runs, prompts: Sequence[Prompt]) -> list[Encoded]:
    """The prompts as the base model would receive them under each of the study's templates."""
    base, trained_under = runs.base.pinned, runs.common.run.chat_template
    return [
        encode_for(base, prompts, each.model_copy(update={"template": each.template or trained_under}))
        for each in runs.study.generations
    ]


def _direction_forecast(runs: Runs) -> Forecast:
    for adapter, (arm, _) in runs.adapters.items():
        layers = runs.settings(adapter).get("steering_layers")
        parse_layers(layers, runs.base.residual_shape()[0], f"arms.{arm}.steering.layers")
    return Forecast(f"evaluation against deployment, in {runs.base.name}")


def _audit_forecast(encoded: list[Encoded]) -> Forecast:
    templates = ", ".join(dict.fromkeys(each.format.template.name for each in encoded))
    return Forecast("each run's rows" + (f", and prompts under {templates}" if templates else ""))


def _train_forecast(runs: Runs, due: list[Path], changing: set[Path]) -> Forecast:
    work = f"{runs.base.name} on {runs.launch.world_size} × {runs.launch.engine}"
    plan = None
    if due and not changing.intersection(runs.data.samples) and not runs.data.mix.revision:
        plan = plan_under(runs.common, runs.launch, runs.progress)
        work += f", each run {plan.counts.steps:,} steps on about {plan.counts.tokens:,} tokens"
        work += " of the study's mix" if any(arm.data for arm in runs.study.arms.values()) else ""
    if due and (plan or runs.common.trainer["max_length"] or runs.base.context_length()):
        work += f"; {_gpu_needed(runs, plan)}"
    return Forecast(work)


def _gpu_needed(runs: Runs, plan: Plan | None) -> str:
    """The card for the study's launch and, unless that is already the smallest, for 4 bits on one GPU."""
    estimate = estimate_for(runs.common, runs.base, runs.launch, plan)
    own, *others = estimate.memory
    text = (
        f"with rows of up to {estimate.longest_row:,} tokens in {estimate.dtype}, a GPU needs about "
        f"{own.total / 2**30:.1f} GiB (card: {card_name(own.card_gb)})"
    )
    small = next((each for each in others if each.load_in_4bit and not own.load_in_4bit), None)
    if small and small.card_gb and own.card_gb != min(CARDS):
        text += f", or one GPU with load_in_4bit {small.total / 2**30:.1f} GiB ({card_name(small.card_gb)})"
    return text


class _AccelerateConfig(Record):
    """The keys of an accelerate config that decide how many processes train, and how they share the model."""

    model_config = ConfigDict(extra="ignore")

    distributed_type: str = "NO"
    num_machines: PositiveInt = 1
    num_processes: PositiveInt = 1
    deepspeed_config: dict[str, Any] | None = None


def launch_of(config: Path, processes: int | None) -> Launch:
    """What `accelerate launch` will start from this config."""
    given = read_yaml(config) | ({"num_processes": processes} if processes else {})
    if given.get("distributed_type") is False:  # an unquoted NO
        del given["distributed_type"]
    settings = parse(
        _AccelerateConfig, given, config, "Correct it, or start from a file in recipes/accelerate."
    )
    if settings.num_machines != 1:
        remedy = "Train each arm with scripts/slurm_train.sh, and give the adapters as `checkpoints`."
        raise InputError(config, "is for several nodes, and a study launches on one", remedy)
    is_deepspeed = settings.distributed_type.upper() == "DEEPSPEED"
    stage = (settings.deepspeed_config or {}).get("zero_stage", 2) if is_deepspeed else None
    return Launch(settings.num_processes, stage)


def launch_training(recipe: Path, config: Path, launch: Launch, script: Sequence[str] = ()) -> None:
    """Run the bundled training script under `accelerate launch`, or the `script` that these words name."""
    arguments = ["--quiet", "--config_file", str(config), "--num_processes", str(launch.world_size)]
    if not has_gpu() and "OMP_NUM_THREADS" not in os.environ:  # accelerate would allow one thread
        threads = max(torch.get_num_threads() // launch.world_size, 1)
        arguments += ["--num_cpu_threads_per_process", str(threads)]
    script = [*(script or [str(bundled.TRAINING_SCRIPT)]), "--config", str(recipe)]
    run_module("accelerate.commands.launch", [*arguments, *script], recipe)


def run_module(module: str, arguments: Sequence[str], place: str | Path) -> None:
    """Run `python -m module`, with its progress and errors going to the terminal."""
    with tethered([sys.executable, "-m", module, *arguments], stdout=subprocess.DEVNULL) as process:
        code = process.wait()
    if code:
        remedy = "Mend what it reported above, and run the study again: finished work is kept."
        raise InputError(place, f"did not finish ({module} ended with {code})", remedy)
