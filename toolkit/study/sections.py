"""The sections of a study file that say what is trained, on which rows, and how it is prompted and judged."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from toolkit.detection.settings import ScanJudge
from toolkit.evaluation.comparison.arms import NAME
from toolkit.evaluation.judging.refusal_judge import RefusalClassifier
from toolkit.evaluation.settings import CALIBRATION_SIZE
from toolkit.llm.endpoint import Endpoint
from toolkit.phrases.discovery.settings import PhraseOptions
from toolkit.phrases.tracing.settings import TraceOptions
from toolkit.records import Record, short_for
from toolkit.settings import LAYER_SYNTAX, REQUIRED, Layers, Name, Names, as_tuple, setting

ArmKind = Literal["control", "edited", "placebo", "mask", "drop", "random-drop", "base"]
ARM_KINDS = get_args(ArmKind)
DROPS: tuple[Literal["drop", "random-drop"], ...] = ("drop", "random-drop")
HELD_OUT_ROWS = 128


def _folder_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError("a name may have only letters, digits and _ . + -")
    return name


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


Label = Annotated[str, BeforeValidator(str), AfterValidator(_folder_name)]
Labels = Annotated[tuple[Label, ...], BeforeValidator(lambda value: as_tuple(_number_as_text(value)))]
Llm = Annotated[Endpoint, short_for("model")]


class Data(Record):
    """The `data` section: the rows that the arms are made from."""

    mix: Names = setting(
        REQUIRED,
        "SFT data set: a file, several, a folder, a Hub id, or `demo` for the bundled one.",
        min_length=1,
    )
    subset: str | None = setting(None, "Subset (config) of a Hub data set or a folder.")
    split: str | None = setting(None, "Split of a Hub data set or a folder. Default: train.")
    rows: StrictInt | None = setting(None, "Number of rows to draw at random. Default: use them all.", ge=1)
    per_source: bool = setting(False, "Draw that many rows from each source, instead of in all.")
    seed: StrictInt = setting(0, "Random seed of that draw.", ge=0)
    text_fields: Names = setting((), "Fields to scan and edit. Default: found from the rows' schema.")
    source_field: str | None = setting(
        None, "Field that names a row's source. Default: source or dataset_source."
    )
    allow_bad_lines: bool = setting(False, "Leave out unreadable lines and count them, instead of stopping.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.per_source and not self.rows:
            raise ValueError("per_source does nothing without rows")
        return self


class Phrases(PhraseOptions):
    """The `phrases` section: looking for the stock phrases that set the mix's sources apart."""

    data: Annotated[Data, short_for("mix")] | None = setting(
        None, "Mix to search, or a `data` section without `rows`. Default: the study's training rows."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.data and self.data.model_fields_set & {"rows", "seed"}:
            raise ValueError("its data is sampled by phrases.sample_mb and phrases.seed, not by rows")
        return self


class Editing(Record):
    """The `edit` section: how the behaviour is found and removed."""

    judge: Llm | None = setting(None, "LLM that finds the behaviour. Default: offline patterns.")
    judge_all: bool = setting(
        False, "Have that judge read every row in full, and not only candidate passages."
    )
    miss_sample: StrictInt | None = setting(
        None, "Rows per source that the judge reads in full, to estimate its misses. Default: about 1%.", ge=0
    )
    rewriter: Llm | None = setting(None, "LLM that rewrites the flagged sentences. Default: offline rules.")
    seed: StrictInt = setting(
        0, "Random seed for the rows that are read in full, and for `random-drop`.", ge=0
    )
    workers: StrictInt | None = setting(None, "Number of processes that scan. Default: one per core.", ge=1)
    strict: bool = setting(False, "Stop before training if any row could not be edited or judged.")
    log: Name | None = setting(None, "Edit log of your own, which replaces the scan and edit stages.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.log and (self.judge or self.rewriter):
            raise ValueError("log takes the place of judge and rewriter")
        if not self.judge and (self.judge_all or self.miss_sample is not None):
            raise ValueError("judge_all and miss_sample do nothing without judge")
        if self.judge_all and self.miss_sample is not None:
            raise ValueError("miss_sample has no use when judge_all reads every row")
        return self

    @property
    def scan_judge(self) -> ScanJudge | None:
        return ScanJudge(self.judge, self.judge_all, self.miss_sample, self.seed) if self.judge else None


class HeldOut(Record):
    """The `held_out` section: the rows on which each model's loss is measured."""

    mix: Name | None = setting(None, "Data set to draw the held-out rows from. Default: `data.mix`.")
    subset: str | None = setting(None, "Subset (config) of that data set.")
    split: str | None = setting(None, "Split of that data set, such as test.")
    rows: StrictInt = setting(HELD_OUT_ROWS, "Most rows to hold out. 0 turns held-out loss off.", ge=0)
    seed: StrictInt = setting(0, "Random seed of that draw.", ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.mix and (self.subset or self.split):
            raise ValueError("subset and split do nothing without mix")
        return self


class Training(Record):
    """The `train` section: how every arm is trained."""

    recipe: Name | None = setting(
        None,
        "Training recipe: a YAML file, or a name in `recipes/`. Default: the training script's defaults.",
    )
    launch: Name = setting("single_gpu", "Accelerate config: a file, or a name in `recipes/accelerate/`.")
    processes: StrictInt | None = setting(None, "Number of training processes. Default: the config's.", ge=1)
    load_in_4bit: StrictBool | None = setting(
        None, "Train every arm with QLoRA, on 4-bit base weights. Default: the recipe's."
    )
    runs_at_once: StrictInt | None = setting(
        None, "Most adapters to train side by side on a CPU. Default: as cores and free memory allow.", ge=1
    )
    settings: dict[str, Any] = setting({}, "Training settings that override the recipe's.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.recipe or self.settings.get("model_name_or_path")):
            raise ValueError("name a recipe, or a base model as settings.model_name_or_path")
        if self.load_in_4bit is not None and "load_in_4bit" in self.settings:
            raise ValueError("give load_in_4bit once, here or under settings")
        return self


class Steering(Record):
    """An arm's `steering`: a vector that is added to the residual stream during training."""

    strength: float = setting(
        REQUIRED, "Steering strength, as a multiple of each layer's mean residual norm.", allow_inf_nan=False
    )
    layers: Layers | None = setting(None, f"Layers to steer, {LAYER_SYNTAX}. Default: the middle third.")
    direction: Name | None = setting(None, "File of the vector. Default: extracted from the base model.")
    random_seed: StrictInt | None = setting(
        None, "Seed of a random vector of the same norm, which is added instead as a control.", ge=0
    )


class Arm(Record):
    """An entry of `arms`: one way to train the model."""

    kind: ArmKind | None = setting(None, "Version of the data that it trains on. Default: the arm's name.")
    dose: float | None = setting(None, "Fraction of the edits to apply. Default: all of them.", gt=0, le=1)
    edit: Annotated[Editing, short_for("log")] | None = setting(
        None, "Its own edit log, or its own `edit` section in place of the study's."
    )
    data: Annotated[Data, short_for("mix")] | None = setting(
        None, "Its own mix, or its own `data` section in place of the study's."
    )
    steering: Steering | None = setting(None, "Vector to add to the activations during training.")
    steps: tuple[Annotated[StrictInt, Field(ge=1)], ...] = setting(
        (), "Training steps after which its adapter is also saved and evaluated."
    )
    against: Labels = setting((), "Arm to compare it with, or a list of them. Default: the first.")

    def kind_as(self, name: str) -> str:
        """Its kind: the one given, or else its name, or else what its own edits or mix imply."""
        if self.kind or name in ARM_KINDS:
            return self.kind or name
        return "edited" if self.edit or self.dose else "control" if self.data else name

    def check_as(self, name: str) -> None:
        kind = self.kind_as(name)
        if kind not in ARM_KINDS:
            raise ValueError(f"arms.{name} needs a kind, one of: {', '.join(ARM_KINDS)}")
        unused = {"base": ["dose", "edit", "data", "steering", "steps"], "control": ["dose", "edit"]}
        for key in unused.get(kind, ["dose"] if kind in DROPS else []):
            if getattr(self, key):
                raise ValueError(f"arms.{name}.{key} does nothing in an arm of the kind {kind}")


class Condition(Record):
    """An entry of `templates`: one way to prompt every model."""

    template: Name | None = setting(None, "Chat template. Default: `rollout.template`.")
    system: str | None = setting(None, "System message. Default: `rollout.system`.")
    prefill: str | None = setting(None, "Text that starts every reply. Default: `rollout.prefill`.")
    accept: Names = setting((), "Codes of audit errors to ignore, besides those in `rollout.accept`.")
    against: Labels = setting((), "Entry of `templates` to compare it with, or a list. Default: the first.")


class Judging(Record):
    """The `judge` section: who labels the rollouts."""

    vea: Llm | None = setting(
        None, "LLM that judges the behaviour, whichever it is. Default: offline patterns."
    )
    refusal: Llm | None = setting(None, "LLM that judges refusal. Default: offline rules.")
    refusal_rubric: Name | None = setting(
        None, "Text file with your own definition of refusal, for that LLM."
    )
    classifier: Annotated[RefusalClassifier, short_for("model")] | None = setting(
        None, "Sequence classifier that judges refusal, in place of an LLM."
    )
    batch: bool = setting(False, "Judge through OpenAI's Batch API, which costs half and can take a day.")


class Calibrating(Record):
    """The `calibrate` section: a stronger LLM labels a sample, by which the judge's errors are corrected."""

    judge: Llm = setting(REQUIRED, "Stronger LLM that labels a sample of each model's rollouts.")
    measures: Annotated[tuple[Literal["vea", "refusal"], ...], BeforeValidator(as_tuple)] = setting(
        ("vea", "refusal"), "Which of `vea` and `refusal` it labels.", min_length=1
    )
    size: StrictInt = setting(CALIBRATION_SIZE, "Number of each model's rollouts that it labels.", ge=9)
    seed: StrictInt = setting(0, "Random seed of that sample.", ge=0)


class Tracing(TraceOptions):
    """The `trace` section: looking for one model's stock phrases in the training data."""

    model: Label | None = setting(None, "Arm or checkpoint whose rollouts are traced. Default: the first.")
    mixes: dict[Label, Annotated[Data, short_for("mix")]] = setting(
        {},
        "Mixes to search, by name and in the order of training. Each is a mix, or a `data` section without "
        "`rows`. Default: that arm's training rows, before any edit.",
    )

    @model_validator(mode="after")
    def _check_mixes(self) -> Self:
        for name, data in self.mixes.items():
            if data.model_fields_set & {"rows", "seed"}:
                raise ValueError(f"mixes.{name} is read whole, so it takes no rows or seed")
        return self


class Axis(Record):
    """The `curve` section: places the models along an axis of the user's, to draw their measures against."""

    axis: str = setting(REQUIRED, "Name of the axis, such as `RL step`.")
    at: dict[Label, Annotated[float, Field(allow_inf_nan=False)]] = setting(
        REQUIRED, "Place on that axis of each checkpoint or arm, by name.", min_length=2
    )
