"""The study file: every key that its YAML may have, and how the file is read.

A study either trains arms (one model for each arm and seed) or takes checkpoints that exist. It then rolls
each model out under one or more chat templates, judges the rollouts, and compares them.
"""

import glob
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, model_validator

from toolkit import bundled
from toolkit.checkpoints import find_model
from toolkit.data.edit_log import read_edit_log
from toolkit.data.yaml_file import read_yaml
from toolkit.detection.behaviour import PACK_FILE, Behaviour, load_behaviour
from toolkit.errors import InputError, check_version
from toolkit.evaluation.comparison.arms import is_rolled_out, open_rollouts, sources_of
from toolkit.evaluation.comparison.matching import Contrast
from toolkit.evaluation.comparison.results import Curve
from toolkit.evaluation.judging.judges import Judges
from toolkit.evaluation.judging.packs import Carried, choose_packs, trained_with
from toolkit.evaluation.prompts.loading import locate_sources
from toolkit.evaluation.settings import ReportOptions, RolloutOptions
from toolkit.llm.cost import Price
from toolkit.records import Record, parse, short_for
from toolkit.settings import Name, Names, setting
from toolkit.study.awareness_settings import GENERATING, Awareness
from toolkit.study.sections import (
    DROPS,
    Arm,
    Axis,
    Calibrating,
    Condition,
    Data,
    Editing,
    HeldOut,
    Judging,
    Label,
    Phrases,
    Tracing,
    Training,
)

FORMAT_VERSION = 1

TREATMENT_SETTINGS = (
    *("edits", "arm", "dose", "held_out", "keep_steps", "dry_run"),
    *("steering_direction", "steering_strength", "steering_layers", "steering_random_seed"),
)
_OWN_SETTINGS = (*TREATMENT_SETTINGS, "dataset", "dataset_subset", "dataset_split", "seed", "output_dir")


def at_step(arm: str, step: int) -> str:
    """What the report calls an arm's adapter after a step of its training."""
    return f"{arm}.step-{step}"


class Study(Record):
    """A whole study file. A key without help here is a section, and its own record explains it."""

    format_version: int = setting(FORMAT_VERSION, "Version of the study file's format.")
    behaviour: Names = setting(
        (),
        "Behaviour to judge: a bundled pack, a pack's folder, or a list whose first is the one to edit out. "
        "Default: the pack of `edit.log` or of the checkpoints, or else `vea`.",
    )
    reads: Names = setting(
        (),
        "Parts of a reply to read for that behaviour: reasoning, answer or tool_calls. Default: the pack's.",
    )
    data: Annotated[Data, short_for("mix")] | None = None
    edit: Annotated[Editing, short_for("log")] = Editing()
    phrases: Annotated[Phrases, short_for("data")] | None = None
    held_out: Annotated[HeldOut, short_for("mix")] = HeldOut()
    train: Annotated[Training, short_for("recipe")] | None = None
    arms: dict[Label, Annotated[Arm, short_for("kind")]] = setting({}, "Arms to train, by name.")
    seeds: tuple[Annotated[StrictInt, Field(ge=0)], ...] = setting(
        (0,), "Training seeds. Every arm is trained once with each.", min_length=1
    )
    checkpoints: dict[Label, Names] = setting(
        {},
        "Existing models to compare, by name. Each is a model, an adapter, a log or a rollout folder, or one "
        "for each training seed.",
    )
    templates: dict[Label, Annotated[Condition, short_for("template")]] = setting(
        {}, "Ways to prompt every model, by name."
    )
    rollout: RolloutOptions = RolloutOptions()
    judge: Judging = Judging()
    calibrate: Annotated[Calibrating, short_for("judge")] | None = None
    awareness: Annotated[Awareness, short_for("parts")] | None = None
    trace: Tracing | None = None
    vary: Names = setting((), "Factors in which the compared models may differ.")
    report: ReportOptions = ReportOptions()
    curve: Axis | None = None
    cache: Name | None = setting(None, "Folder that caches LLM replies. Default: ~/.cache/vea-toolkit/llm.")
    price: Price | None = setting(None, "Dollars per million input tokens and output tokens, for the plan.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.arms) == bool(self.checkpoints):
            raise ValueError("give either arms to train, or checkpoints that exist")
        unused = self.model_fields_set & {"data", "edit", "held_out", "train", "seeds"}
        if self.arms:
            self._check_training()
        elif unused:
            raise ValueError(f"{min(unused)} does nothing without arms")
        if self.phrases and not (self.phrases.data or self.data):
            raise ValueError("phrases needs a mix to search: name it as phrases.data")
        if self.judge.refusal and self.judge.classifier:
            raise ValueError("judge.refusal and judge.classifier both judge refusal")
        for section, entries in (("arms", self.arms), ("templates", self.templates)):
            for name, entry in entries.items():
                for other in set(entry.against) - (entries.keys() - {name}):
                    raise ValueError(f"{section}.{name} is set against {other}, which is none of the others")
        for name in self.curve.at if self.curve else ():
            if name not in (*self.arms, *self.checkpoints):
                raise ValueError(f"curve.at has {name}, which is no arm or checkpoint")
        for name in self.awareness.known if self.awareness else ():
            if name not in (*self.arms, *self.checkpoints):
                raise ValueError(f"awareness.known has {name}, which is no arm or checkpoint")
        for measure in self.calibrate.measures if self.calibrate else ():
            if self.calibrate and self.calibrate.judge == getattr(self.judge, measure):
                raise ValueError(f"calibrate.judge is judge.{measure} itself, so the two cannot disagree")
        if self.trace:
            self._check_trace(self.trace)
        if self.stored:
            self._check_stored()
        elif self.conditions and not self.contrasts and not self.trace:
            raise ValueError("there is nothing to compare: give two arms, checkpoints or templates")
        if self.awareness and self.examined_under.prefill:
            raise ValueError("awareness cannot take over a prefill: give it a template of its own")
        if self.awareness and self.rollout.steering:
            raise ValueError("awareness would examine the models without rollout.steering: use two studies")
        return self

    def _check_trace(self, trace: Tracing) -> None:
        if trace.model not in (None, *self.arms, *self.checkpoints):
            raise ValueError(f"trace.model is {trace.model}, which is no arm or checkpoint")
        if not (trace.mixes or self.data):
            raise ValueError("trace needs the training data: name it under trace.mixes")
        if not self.conditions:
            raise ValueError("trace needs rollouts: add a rollout section")

    def _check_stored(self) -> None:
        """Refuse settings that need a model, where there are only its replies."""
        has_models = any(
            each not in self.stored for arm in self.checkpoints.values() for each in sources_of(arm)
        )
        for name in ("templates", "awareness", *([] if has_models else ["rollout"])):
            if name in self.model_fields_set:
                raise ValueError(
                    f"{name} needs a model to prompt, and {self.stored[0]} holds only its replies"
                )

    @cached_property
    def stored(self) -> list[str | Path]:
        """The checkpoints that are logs or rollout folders, so that nothing is sampled from them."""
        return [each for arm in self.checkpoints.values() for each in sources_of(arm) if is_rolled_out(each)]

    def _check_training(self) -> None:
        if not self.data:
            raise ValueError("arms need data to train on: name a mix, as with --set data.mix=traces.jsonl")
        if not self.train:
            raise ValueError("arms need a base model: name train.recipe or train.settings.model_name_or_path")
        if {self.rollout.engine.backend, self.examined_under.engine.backend} & {"server", "chat"}:
            raise ValueError("a running server cannot serve the adapters that a study trains: use vllm")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds holds one twice")
        own = [name for name in self.train.settings if name in _OWN_SETTINGS]
        if own:
            raise ValueError(f"train.settings cannot have {own[0]}, which the study sets for each arm")
        for name, arm in self.arms.items():
            arm.check_as(name)
        if not self.trained_arms:
            raise ValueError("no arm is trained: give the base model under checkpoints")
        taken = self.arms.keys() & self.steps.keys()
        if taken:
            raise ValueError(f"arms.{min(taken)} has the name of another arm's step")

    def kind_of(self, arm: str) -> str:
        return self.arms[arm].kind_as(arm)

    @property
    def trained_arms(self) -> list[str]:
        return [name for name in self.arms if self.kind_of(name) != "base"]

    @property
    def steps(self) -> dict[str, tuple[str, int]]:
        """The arm and the step of each adapter that is saved along training, by its name in the report."""
        return {
            at_step(name, step): (name, step) for name, arm in self.arms.items() for step in sorted(arm.steps)
        }

    @property
    def edits(self) -> list[Editing]:
        """The study's `edit` section, and those that arms have of their own."""
        return [self.edit, *(arm.edit for arm in self.arms.values() if arm.edit)]

    @cached_property
    def packs(self) -> list[Behaviour]:
        """The behaviours, with the main one first. Named packs that miss what was edited are refused."""
        carried = []
        for log in (edit.log for edit in self.edits if edit.log):
            header, _ = read_edit_log(log)
            carried += [Carried(log, header.behaviour, header.pack)] if header.behaviour else []
        for arm in self.checkpoints.values() if self.examined_under.engine.backend != "chat" else ():
            for model in (each for each in sources_of(arm) if each not in self.stored):
                carried += trained_with(model, find_model(model).training())
        carried += [pack for each in self.stored for pack in open_rollouts(each).trained_with]
        named: list[Behaviour | str] = [*self.behaviour]
        if self.reads:
            named[:1] = [load_behaviour(self.behaviour[0] if self.behaviour else "vea", reads=self.reads)]
        try:
            return choose_packs(named, carried)
        except InputError as error:
            if not any(error.place == str(each.place) for each in carried):
                raise
            raise InputError(
                error.place, error.cause, "List that pack under `behaviour` in the study."
            ) from None

    @property
    def judges(self) -> Judges:
        judge = self.judge
        refusal = judge.refusal or judge.classifier
        return Judges(
            judge.vea, refusal, self.packs, self.cache, judge.batch, self.price, judge.refusal_rubric
        )

    @property
    def conditions(self) -> dict[str, RolloutOptions]:
        """The rollout options for each entry of `templates`, or a single unnamed one if there are no entries.

        It is empty for a study that only measures the awareness of existing checkpoints.
        """
        if self.awareness and not self.arms and not self.model_fields_set & {"rollout", "templates"}:
            return {}
        return {
            name: RolloutOptions.model_validate(
                dict(self.rollout)
                | condition.model_dump(include={"template", "system", "prefill"}, exclude_none=True)
                | {"accept": self.rollout.accept + condition.accept}
            )
            for name, condition in (self.templates or {"": Condition()}).items()
        }

    @property
    def examined_under(self) -> RolloutOptions:
        """How the awareness stage prompts the models. If it has its own template, it takes no prefill."""
        options = next(iter(self.conditions.values()), self.rollout)
        given = self.awareness.model_fields_set & {"template", "system", "engine"} if self.awareness else ()
        own = {name: getattr(self.awareness, name) for name in given}
        return options.model_copy(update=own | ({"prefill": None} if "template" in own else {}))

    @property
    def generations(self) -> list[RolloutOptions]:
        """Every set of options under which a model will generate. The audit stage checks them all."""
        options, awareness = list(self.conditions.values()), self.awareness
        for part in (each for each in GENERATING if awareness and each in awareness.parts):
            accept = self.examined_under.accept + getattr(awareness, part).accept
            options.append(self.examined_under.model_copy(update={"accept": accept}))
        return options

    def cell(self, model: str, template: str) -> str:
        """What the report calls an arm or a checkpoint under a template."""
        if len(self.templates) < 2:
            return model
        return f"{model}/{template}" if len(self.arms or self.checkpoints) + len(self.steps) > 1 else template

    @property
    def model_contrasts(self) -> list[Contrast]:
        """Each arm or checkpoint against its baseline. Arms on other rows may differ in their row order."""
        models, contrasts = list(self.arms or self.checkpoints), []
        for model in models:
            for baseline in _baselines(model, self.arms.get(model, Arm()).against, models):
                has_other_rows = bool(self.arms) and self._has_other_rows(model, baseline)
                contrasts.append(Contrast(model, baseline, self.vary + ("row_order",) * has_other_rows))
        return contrasts

    def _has_other_rows(self, *arms: str) -> bool:
        one, other = (self.arms[arm].data or self.data for arm in arms)
        return one != other or any(self.kind_of(arm) in DROPS for arm in arms)

    @property
    def _step_contrasts(self) -> list[Contrast]:
        """A saved step against the same step of its arm's baseline, or else against its own run's end."""
        contrasts = []
        for name, (arm, step) in self.steps.items():
            own = [each for each in self.model_contrasts if each.arm == arm]
            alike = [Contrast(name, at_step(each.baseline, step), each.vary) for each in own]
            contrasts += [each for each in alike if each.baseline in self.steps] or [Contrast(name, arm)]
        return contrasts

    @property
    def own_curve(self) -> Curve | None:
        """The `curve` section in the report's terms, with a line for each template."""
        if self.curve is None:
            return None
        points = sorted(self.curve.at.items(), key=lambda point: point[1])
        lines = {
            template or points[-1][0]: {self.cell(model, template): x for model, x in points}
            for template in self.templates or [""]
        }
        return Curve(axis=self.curve.axis, lines=lines)

    @property
    def contrasts(self) -> list[Contrast]:
        """Compare models under one template, and templates on one model. Changing both would confound."""
        models, templates = list(self.arms or self.checkpoints), list(self.templates or [""])
        contrasts = [
            replace(each, arm=self.cell(each.arm, template), baseline=self.cell(each.baseline, template))
            for template in templates
            for each in (*self.model_contrasts, *self._step_contrasts)
        ]
        for model in models:
            for template, condition in self.templates.items():
                for baseline in _baselines(template, condition.against, templates):
                    vary = (*self.vary, "template")
                    contrasts.append(Contrast(self.cell(model, template), self.cell(model, baseline), vary))
        return contrasts


def _baselines(name: str, against: tuple[str, ...], names: list[str]) -> list[str]:
    return [baseline for baseline in dict.fromkeys(against or names[:1]) if baseline != name]


# The settings that may name files, also in their short forms. A star stands for any name.
_PATHS = (
    *("behaviour", "data", "data.mix", "edit", "edit.log", "held_out", "held_out.mix", "checkpoints.*"),
    *("arms.*.data", "arms.*.data.mix", "arms.*.edit", "arms.*.edit.log", "arms.*.steering.direction"),
    *("train", "train.recipe", "train.launch", "train.settings.model_name_or_path"),
    *("train.settings.chat_template", "templates.*", "templates.*.template", "rollout.template"),
    *("rollout.data", "rollout.engine.vllm_executable", "judge.classifier", "judge.classifier.model"),
    *("judge.refusal_rubric", "report.edits", "rollout.steering.direction"),
    *("trace.mixes.*", "trace.mixes.*.mix", "trace.behaviour"),
    *("awareness.template", "awareness.engine.vllm_executable", "awareness.pairs"),
    *("awareness.classify.questions", "awareness.steer.direction", "awareness.steer.data"),
    *("awareness.direction.sentences", "awareness.direction.concepts", "awareness.direction.template"),
    *("awareness.intervene.source", "awareness.intervene.sentences", "awareness.intervene.data"),
    "awareness.intervene.steering.direction",
    *("phrases", "phrases.data", "phrases.data.mix"),
    *("awareness.*.cues", "awareness.frozen_probe.base"),
)
_PROMPTS = (
    *("rollout.prompts", "awareness.prompts", "awareness.evaluation", "awareness.deployment"),
    "awareness.*.prompts",
)


def find_recipe(name: str | Path, folder: str = "") -> Path:
    """The file of this name, or else the bundled one in `recipes/folder`, such as in "studies"."""
    known = bundled.recipes(folder)
    if not Path(name).is_file() and str(name) not in known:
        remedy = f"Name a YAML file, or: {', '.join(known)}."
        raise InputError(name, "is neither a file nor a bundled name", remedy)
    return Path(name) if Path(name).is_file() else known[str(name)]


def load_study(name: str | Path, settings: Mapping[str, Any] | None = None) -> Study:
    """Read a study file, and override it with `settings`, such as {"data.rows": 100}. None removes a setting.

    Paths in the file are looked for beside it first. Those in `settings` start from the current folder.
    """
    path = find_recipe(name, "studies")
    values, folder = read_yaml(path), path.resolve().parent
    check_version(values.get("format_version"), FORMAT_VERSION, path)
    for dotted in _PATHS:
        for section, key in _find(values, dotted.split(".")):
            section[key] = _located(section[key], folder, PACK_FILE if dotted.endswith("behaviour") else "")
    for dotted in _PROMPTS:
        for section, key in _find(values, dotted.split(".")):
            sources = [section[key]] if isinstance(section[key], str) else section[key]
            if isinstance(sources, list):
                section[key] = locate_sources(list(map(str, sources)), folder)
    if isinstance(values.get("cache"), str):
        values["cache"] = str(folder / Path(values["cache"]).expanduser())
    for dotted, value in (settings or {}).items():
        _set(values, dotted, value)
    given = {key: value for key, value in values.items() if value is not None}  # a section of comments alone
    return parse(Study, given, path, "Correct that setting: docs/studies.md lists them all.")


def _find(values: Any, keys: list[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each mapping and key that a dotted name leads to."""
    if isinstance(values, dict):
        for key in values.keys() if keys[0] == "*" else values.keys() & keys[:1]:
            yield from _find(values[key], keys[1:]) if keys[1:] else [(values, key)]


def _located(value: Any, folder: Path, marker: str) -> Any:
    """Resolve a path that exists in `folder`, and holds the file `marker` if one is named.

    Anything else may be a bundled name or a Hub id, and is left alone.
    """
    if isinstance(value, list):
        return [_located(each, folder, marker) for each in value]
    if not isinstance(value, str) or not value:
        return value
    beside = folder / Path(value).expanduser()
    exists = (beside / marker).exists() or (glob.has_magic(value) and any(folder.glob(value.lstrip("/"))))
    return str(beside) if exists else value


def _set(values: dict[str, Any], dotted: str, value: Any) -> None:
    *sections, last = dotted.split(".")
    for name in sections:
        if values.get(name) is None:
            values[name] = {}
        values = values[name]
        if not isinstance(values, dict):
            raise InputError(dotted, f"lies inside {name}, which is a single value", f"Set all of {name}.")
    if value is not None:
        values[last] = value
    elif last in values:
        del values[last]
    else:
        raise InputError(dotted, "is to be removed, but the study does not set it", "Check its spelling.")
