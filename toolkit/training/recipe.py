"""A recipe's settings: our defaults, then a YAML file, then flags. Names are TRL's wherever it has one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn

from trl import ModelConfig, SFTConfig, TrlParser

from toolkit import bundled
from toolkit.audit.codes import check_codes
from toolkit.data.yaml_file import read_yaml
from toolkit.errors import InputError
from toolkit.models.hardware import fastest_dtype, has_gpu
from toolkit.templates.conversation import DEFAULT_OPENING, parse_opening

logger = logging.getLogger(__name__)

# The editing study's settings, where it states them. None means chosen from the data and the hardware.
_DEFAULTS = {
    "lora_r": 64,
    "lora_alpha": 128,
    "lora_dropout": 0.0,
    "lora_target_modules": ["all-linear"],
    "learning_rate": 1e-4,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0.03,
    "num_train_epochs": 1,
    "dtype": "auto",
    "max_length": None,
    "per_device_train_batch_size": None,
    "logging_steps": 1,
    "logging_nan_inf_filter": False,
    "save_strategy": "no",
}

# TRL settings that would be ignored, or would undo what the recipe guarantees, with what to do instead.
_REFUSED = {
    name: remedy
    for names, remedy in {
        "assistant_only_loss completion_only_loss": "The loss is always on the assistant's tokens.",
        "chat_template_path eos_token pad_token": "Use --chat_template.",
        "gradient_accumulation_steps auto_find_batch_size": "Use --global_batch_size.",
        "packing shuffle_dataset train_sampling_strategy data_seed dataloader_drop_last": (
            "Rows are shuffled by --seed alone, so that every arm sees them in the same steps."
        ),
        "truncation_mode": "Rows are never cut; see --overlong_rows.",
        "dataset_kwargs dataset_text_field": "Rows are encoded by the toolkit.",
        "load_in_4bit load_in_8bit model_init_kwargs": "Use --dtype and --attn_implementation.",
        "push_to_hub hub_token": "Upload the finished folder with `hf upload`.",
        "resume_from_checkpoint save_strategy save_steps enable_jit_checkpoint": (
            "Only the final adapter is saved."
        ),
        "eval_strategy eval_on_start load_best_model_at_end": "Evaluate with `toolkit compare`.",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class RunSettings:
    """The settings that TRL lacks."""

    dataset: str | None = field(default=None, metadata={"help": "A JSON Lines mix, or `demo`."})
    chat_template: str | None = field(
        default=None, metadata={"help": "A bundled name or a .jinja file. Default: the model's own."}
    )
    reasoning_opening: str = field(
        default=DEFAULT_OPENING, metadata={"help": "Begins a reasoning field that is put inline."}
    )
    global_batch_size: int = field(default=64, metadata={"help": "Rows in each step, over all devices."})
    overlong_rows: str = field(
        default="error",
        metadata={"choices": ["error", "drop"], "help": "What to do with rows over --max_length."},
    )
    accept: list[str] = field(
        default_factory=list, metadata={"action": "extend", "help": "Audit codes to train in spite of."}
    )
    overwrite: bool = field(default=False, metadata={"help": "Replace a finished run in --output_dir."})
    json: bool = field(default=False, metadata={"help": "Print the result as one JSON object."})


@dataclass(frozen=True)
class Recipe:
    run: RunSettings
    model: ModelConfig
    trainer: dict[str, Any]
    """Arguments for `SFTConfig`. Building one starts the distributed back end, so that waits for the run."""

    @property
    def dataset(self) -> Path:
        return bundled.DEMO_MIX if self.run.dataset == "demo" else Path(str(self.run.dataset))

    @property
    def output_dir(self) -> Path:
        return Path(self.trainer["output_dir"])


class _Parser(TrlParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        raise InputError("the recipe's settings", message, "See `python recipes/lora_sft.py --help`.")


def load_recipe(config: str | Path | None = None, argv: Sequence[str] = (), **settings: Any) -> Recipe:
    """Read `config`, then `settings`, then the flags in `argv`; later ones win.

    If none of them names a config or a model, the demo's recipe is the config.
    """
    parser = _Parser((RunSettings, ModelConfig, SFTConfig), allow_abbrev=False)
    parser.add_argument("--config", default=config, help="A YAML file with any of these settings.")
    library_defaults = vars(parser.parse_args([]))
    flags = parser.parse_args(argv)

    config = flags.config
    if not config and not flags.model_name_or_path and "model_name_or_path" not in settings:
        config = bundled.DEMO_RECIPE
        logger.info("No --config and no --model_name_or_path: using the demo's small recipe, %s.", config)
    for place, layer in (
        ("", _DEFAULTS),
        (config, read_yaml(Path(config)) if config else {}),
        ("", settings),
    ):
        if unknown := layer.keys() - library_defaults.keys():
            parser.error(f"{min(map(str, unknown))!r}{f' in {place}' if place else ''} is no setting")
        if empty := [
            key for key, value in layer.items() if value is None and _needs_value(key, library_defaults)
        ]:
            parser.error(f"{empty[0]!r} has no value")
        # As strings, values get the conversion and the type check that a flag's value gets.
        parser.set_defaults_with_config(
            **{key: str(value) if _is_scalar(value) else value for key, value in layer.items()}
        )
    values = vars(parser.parse_args(argv))

    for name, remedy in _REFUSED.items():
        if values[name] != _DEFAULTS.get(name, library_defaults[name]):
            raise InputError(f"--{name}", "is not supported by this recipe", remedy)
    _check(values)
    _choose_precision(values)
    if values["lora_target_modules"] == ["all-linear"]:
        values["lora_target_modules"] = "all-linear"  # PEFT knows this word only as a plain string
    values["use_peft"] = True

    def part(kind: Any) -> dict[str, Any]:
        return {item.name: values[item.name] for item in fields(kind) if item.init}

    trainer = {
        name: value
        for name, value in part(SFTConfig).items()
        if name in (*_DEFAULTS, "seed", "max_steps") or value != library_defaults[name]
    }
    return Recipe(RunSettings(**part(RunSettings)), ModelConfig(**part(ModelConfig)), trainer)


def _needs_value(name: str, library_defaults: dict[str, Any]) -> bool:
    return _DEFAULTS.get(name, library_defaults[name]) is not None


def _is_scalar(value: object) -> bool:
    return isinstance(value, int | float | Path) and not isinstance(value, bool)


def _check(values: dict[str, Any]) -> None:
    for name in ("model_name_or_path", "dataset", "output_dir"):
        if not values[name]:
            raise InputError(f"--{name}", "is missing", "Give it as a flag or in the --config file.")
    sizes = ("global_batch_size", "per_device_train_batch_size", "num_train_epochs", "max_length", "lora_r")
    for name in (*sizes, "learning_rate"):
        if values[name] is not None and not values[name] > 0:
            raise InputError(f"--{name}", f"is {values[name]}", "Give a number above 0.")
    if values["max_steps"] == 0 or values["seed"] < 0:
        raise InputError("--max_steps, --seed", "need at least 1 step and a seed of 0 or more", "Raise it.")
    for name, choices in (
        ("overlong_rows", ("error", "drop")),
        ("dtype", ("auto", "bfloat16", "float16", "float32")),
    ):
        if values[name] not in choices:
            raise InputError(f"--{name}", f"is {values[name]!r}", f"Use one of: {', '.join(choices)}.")
    if isinstance(values["accept"], str):
        values["accept"] = [values["accept"]]
    check_codes(values["accept"])
    values["reasoning_opening"] = parse_opening(values["reasoning_opening"], "--reasoning_opening")


def _choose_precision(values: dict[str, Any]) -> None:
    values["use_cpu"] = values["use_cpu"] or not has_gpu()
    if values["dtype"] == "auto":
        values["dtype"] = fastest_dtype()
    if values["bf16"] is None:
        values["bf16"] = values["dtype"] == "bfloat16" and not values["fp16"]
    if values["use_cpu"]:
        values["dataloader_pin_memory"] = False
