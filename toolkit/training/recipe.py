"""Reading and checking a recipe, which is the settings of one training run."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from types import UnionType
from typing import Any, NoReturn, Union, get_args, get_origin, get_type_hints

from trl import ModelConfig, SFTConfig, TrlParser

from toolkit import bundled
from toolkit.audit.codes import check_codes
from toolkit.data.yaml_file import read_versioned_yaml
from toolkit.errors import InputError
from toolkit.models.hardware import fastest_dtype, has_gpu
from toolkit.templates.conversation import parse_opening
from toolkit.training.passes import Batching, can_pack, plan_batching
from toolkit.training.settings import ARMS, DEFAULTS, NEEDS, REFUSED, RunSettings

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """The settings of one training run: the toolkit's own, TRL's for the model, and TRL's for the trainer."""

    run: RunSettings
    model: ModelConfig
    trainer: dict[str, Any]
    """Arguments for `SFTConfig`. Building one starts the distributed back end, so that waits for the run."""

    @property
    def dataset(self) -> str:
        return str(bundled.DEMO_MIX if self.run.dataset == "demo" else self.run.dataset)

    @property
    def save_steps(self) -> float | None:
        """Steps between checkpoints or, if under 1, their share of the run. None saves by time, if at all."""
        return None if self.trainer["save_strategy"] == "no" else self.trainer["save_steps"]

    @property
    def checkpointing(self) -> bool | None:
        """Whether to recompute activations, under either of TRL's names. None decides for each pass."""
        chosen: bool | None = self.trainer.get(
            "gradient_checkpointing", self.trainer["activation_checkpointing"]
        )
        return chosen

    @property
    def output_dir(self) -> Path:
        return Path(self.trainer["output_dir"])

    def batching(
        self, config: dict[str, Any], attention: str | None, devices: int, longest_row: int, *, on_cpu: bool
    ) -> Batching:
        """How rows share a pass, for the model of this `config.json` under this attention kernel."""
        return plan_batching(
            self.run.global_batch_size,
            devices,
            longest_row,
            on_cpu=on_cpu,
            packable=can_pack(config, attention),
            per_device=self.trainer["per_device_train_batch_size"],
        )


_PARTS = (RunSettings, ModelConfig, SFTConfig)
_TYPES = {name: hint for part in _PARTS for name, hint in get_type_hints(part).items()} | {
    "steering_layers": str | list[int],
    "resume_from_checkpoint": str | bool,
}


class _Parser(TrlParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        raise InputError("the recipe's settings", message, "See `python recipes/lora_sft.py --help`.")


def load_recipe(config: str | Path | None = None, argv: Sequence[str] = (), **settings: Any) -> Recipe:
    """Read and check the settings of a training run. Flags override `settings`, which override the file.

    If none of them names a config or a model, the demo's recipe is used.

    Args:
        config: A YAML file of settings.
        argv: Command-line flags, such as `["--seed", "1"]`.
        **settings: Settings by name, such as `output_dir="runs/control"`. `recipes/lora_sft.py --help` lists
        them.

    Returns:
        The recipe, for `train`, `plan_training` or `prepare_training`.
    """
    parser = _Parser(_PARTS, allow_abbrev=False)
    parser.add_argument("--config", default=config, help="A YAML file with any of these settings.")
    library_defaults = vars(parser.parse_args([]))
    defaults = library_defaults | DEFAULTS
    flags = parser.parse_args(argv)

    config = flags.config
    if not config and not flags.model_name_or_path and "model_name_or_path" not in settings:
        config = bundled.DEMO_RECIPE
        logger.info("No --config and no --model_name_or_path: using the demo's small recipe, %s.", config)
    for place, layer in (
        ("", DEFAULTS),
        (config, read_versioned_yaml(Path(config), FORMAT_VERSION) if config else {}),
        ("", settings),
    ):
        unknown = layer.keys() - (library_defaults.keys() - {"config"})
        if unknown:
            parser.error(f"{min(map(str, unknown))!r}{f' in {place}' if place else ''} is no setting")
        empty = [key for key, value in layer.items() if value is None and defaults[key] is not None]
        if empty:
            parser.error(f"{empty[0]!r} has no value")
        parser.set_defaults_with_config(**{key: _as_flag(key, value, place) for key, value in layer.items()})
    values = vars(parser.parse_args(argv))

    for name, remedy in REFUSED.items():
        if values[name] != defaults[name]:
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
        if name in (*DEFAULTS, "seed", "max_steps") or value != library_defaults[name]
    }
    return Recipe(RunSettings(**part(RunSettings)), ModelConfig(**part(ModelConfig)), trainer)


def _as_flag(name: str, value: object, place: str | Path | None) -> object:
    """Turn a YAML or Python value into a string where it can be one. The parser checks only strings."""
    if value is False and name.endswith("_strategy"):
        return "no"  # which YAML reads as false
    if type(value) not in (bool, list, dict):
        return str(value) if isinstance(value, int | float | Path) else value
    hint = _TYPES[name]
    allowed = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    if type(value) not in [get_origin(each) or each for each in allowed]:
        remedy = "Give one number or word, and put a word such as no in quotes."
        raise InputError(place or "the recipe's settings", f"{name} cannot be {value!r:.60}", remedy)
    if isinstance(value, dict):  # YAML reads 1e-6 as text
        return {k: float(v) if re.fullmatch(r"\d+e[-+]?\d+", str(v)) else v for k, v in value.items()}
    return value


def _check(values: dict[str, Any]) -> None:
    """Refuse impossible values, and normalise those that can be given in several forms."""
    for name in ("model_name_or_path", "dataset", "output_dir"):
        if not values[name] and not (name == "dataset" and values["dry_run"]):
            raise InputError(f"--{name}", "is missing", "Give it as a flag or in the --config file.")
    sizes = ("global_batch_size", "per_device_train_batch_size", "num_train_epochs", "max_length", "lora_r")
    for name in (*sizes, "lora_alpha", "learning_rate", "save_steps", "world_size"):
        if values[name] is not None and not 0 < values[name] < math.inf:
            raise InputError(f"--{name}", f"is {values[name]}", "Give a number above 0.")
    if values["max_steps"] == 0 or values["seed"] < 0:
        raise InputError("--max_steps, --seed", "need at least 1 step and a seed of 0 or more", "Raise it.")
    for name, choices in (
        ("overlong_rows", ("error", "drop")),
        ("arm", ARMS),
        ("save_strategy", ("steps", "no")),
        ("dtype", ("auto", "bfloat16", "float16", "float32")),
    ):
        if values[name] not in (*choices, None):
            raise InputError(f"--{name}", f"is {values[name]!r}", f"Use one of: {', '.join(choices)}.")
    for name, needed in NEEDS:
        if values[name] is not None and values[needed] is None:
            raise InputError(f"--{name}", f"needs --{needed}", "Give both, or neither.")
    if values["dose"] is not None and not 0 < values["dose"] <= 1:
        remedy = "Give a fraction above 0 and at most 1. The control is the dose of 0."
        raise InputError("--dose", f"is {values['dose']}", remedy)
    if values["dose"] is not None and values["arm"] == "control":
        raise InputError("--dose", "does nothing in the control arm", "Leave it out, or name another --arm.")
    steps = values["keep_steps"]
    steps = steps if isinstance(steps, list) else [steps]
    if not all(type(step) is int and step > 0 for step in steps):
        raise InputError("--keep_steps", f"is {steps!r:.60}", "Give whole numbers above 0.")
    values["keep_steps"] = sorted(set(steps))
    if not math.isfinite(values["steering_strength"] or 0):
        raise InputError("--steering_strength", "is not finite", "Give a number, such as 0.1.")
    if isinstance(values["steering_layers"], list):
        values["steering_layers"] = ",".join(map(str, values["steering_layers"]))
    if isinstance(values["accept"], str):
        values["accept"] = [values["accept"]]
    check_codes(values["accept"])
    values["reasoning_opening"] = parse_opening(values["reasoning_opening"], "--reasoning_opening")


def _choose_precision(values: dict[str, Any]) -> None:
    """Fill in the device, the dtype and the mixed precision that the hardware allows."""
    values["use_cpu"] = values["use_cpu"] or not has_gpu()
    if values["dtype"] == "auto":
        values["dtype"] = fastest_dtype()
    if values["bf16"] is None:
        values["bf16"] = values["dtype"] == "bfloat16" and not values["fp16"]
    if values["dtype"] == "float16":
        # The loss is a mean over a whole step, so a token's gradient is too small for float16 unless it is
        # scaled. Only `fp16` does that, and accelerate ignores it on a CPU.
        if values["bf16"] or (values["use_cpu"] and not values["dry_run"]):
            where = "with --bf16" if values["bf16"] else "on a CPU"
            cause = f"float16 has no loss scale {where}, so its gradients would round to 0"
            raise InputError("--dtype", cause, "Use bfloat16 or float32.")
        values["fp16"] = True
    if values["use_cpu"]:
        values["dataloader_pin_memory"] = False
