"""The training script's settings. Names are TRL's where it has one.

TRL is not imported here, which keeps `--help` quick.
"""

from dataclasses import dataclass, field
from typing import Any

from toolkit.settings import DEFAULT_OPENING, LAYER_SYNTAX, OPENING_HELP

ARMS = ("control", "edited", "placebo", "mask")
SECONDS_BETWEEN_CHECKPOINTS = 600

_TRL_DEFAULT: Any = object()
"""Stands for a default that is left to TRL."""


def _setting(default: Any, meaning: str, *aliases: str) -> Any:
    """Declare a setting as TRL's parser reads it. `aliases` are the other commands' flags for it."""
    return field(default=default, metadata={"help": meaning, "aliases": list(aliases)})


@dataclass(frozen=True)
class TrlSettings:
    """The settings of TRL that matter most, with the recipe's defaults.

    Those follow *Tracing Eval-Awareness Emergence Through Training of OLMo 3*, where it states them. A
    default of None is chosen at run time, from the data and the hardware.
    """

    model_name_or_path: str = _setting(_TRL_DEFAULT, "Base model: a folder or a Hub id.")
    output_dir: str = _setting(_TRL_DEFAULT, "Folder to write the adapter to.")
    seed: int = _setting(_TRL_DEFAULT, "Random seed for the row order and the adapter's initial weights.")
    lora_r: int = _setting(64, "LoRA rank.")
    lora_alpha: int = _setting(128, "LoRA alpha. The update is scaled by alpha over the rank.")
    lora_dropout: float = _setting(0.0, "Dropout probability on the LoRA layers' input.")
    lora_target_modules: list[str] = field(
        default_factory=lambda: ["all-linear"], metadata={"help": "Modules that get LoRA weights."}
    )
    learning_rate: float = _setting(1e-4, "Peak learning rate.")
    lr_scheduler_type: str = _setting("linear", "Learning rate schedule.")
    warmup_steps: float = _setting(0.03, "Number of warm-up steps or, if under 1, their share of the run.")
    num_train_epochs: float = _setting(1, "Number of passes over the data.")
    max_steps: int = _setting(_TRL_DEFAULT, "Number of optimizer steps, which overrides --num_train_epochs.")
    dtype: str = _setting(
        "auto", "Precision of the base weights. auto is bfloat16 where the hardware has it, else float32."
    )
    max_length: int | None = _setting(
        None,
        "Maximum length of a row, in tokens. Rows are never truncated; see --overlong_rows. "
        "Default: the model's context length.",
    )
    per_device_train_batch_size: int | None = _setting(
        None,
        "Number of rows in a padded micro-batch. It changes only speed and memory. Default: each step's rows "
        "are packed without padding, if the architecture allows.",
    )
    load_in_4bit: bool = _setting(
        False,
        "Train QLoRA: hold the base weights in 4 bits, with bitsandbytes. It does not work with ZeRO-3.",
    )
    activation_checkpointing: bool | None = _setting(
        None, "Recompute activations in the backward pass, to save memory. Default: as far as needed."
    )
    logging_steps: float = _setting(1, "Number of steps between logged losses.")
    logging_nan_inf_filter: bool = _setting(False, "Hide NaN and infinite losses from the log.")
    save_strategy: str = _setting("steps", "Whether to save checkpoints to resume from: steps, or no.")
    save_steps: float | None = _setting(
        None,
        f"Number of steps between checkpoints. Default: every {SECONDS_BETWEEN_CHECKPOINTS // 60} minutes.",
    )
    save_total_limit: int = _setting(2, "Number of checkpoints to keep.")


DEFAULTS = {name: value for name, value in vars(TrlSettings()).items() if value is not _TRL_DEFAULT}

# TRL settings that would be ignored, or would undo what the recipe guarantees, with what to do instead.
REFUSED = {
    name: remedy
    for names, remedy in {
        "assistant_only_loss completion_only_loss": "The loss is always on the assistant's tokens.",
        "chat_template_path eos_token pad_token": "Use --chat_template.",
        "gradient_accumulation_steps auto_find_batch_size": "Use --global_batch_size.",
        "packing padding_free pad_to_multiple_of": (
            "Rows are already packed within each step, unless you give --per_device_train_batch_size."
        ),
        "shuffle_dataset train_sampling_strategy data_seed dataloader_drop_last": (
            "Rows are shuffled by --seed alone, so that every arm sees them in the same steps."
        ),
        "truncation_mode": "Rows are never cut; see --overlong_rows.",
        "dataset_kwargs dataset_text_field": "Rows are encoded by the toolkit.",
        "load_in_8bit bnb_4bit_quant_storage": "Use --load_in_4bit alone.",
        "model_init_kwargs": "Use --dtype, --load_in_4bit and --attn_implementation.",
        "push_to_hub hub_token": "Upload the finished folder with `hf upload`.",
        "enable_jit_checkpoint save_only_model save_on_each_node ignore_data_skip": (
            "Use --save_steps, and run the same command again to resume."
        ),
        "deepspeed fsdp parallelism_config": "Choose the engine with `accelerate launch --config_file`.",
        "average_tokens_across_devices": "Without it the loss would depend on the number of devices.",
        "eval_strategy eval_on_start load_best_model_at_end": "Evaluate with `toolkit compare`.",
    }.items()
    for name in names.split()
}

NEEDS = (
    ("edits", "arm"),
    ("arm", "edits"),
    ("dose", "edits"),
    ("steering_direction", "steering_strength"),
    ("steering_strength", "steering_direction"),
    ("steering_layers", "steering_direction"),
    ("steering_random_seed", "steering_direction"),
)


@dataclass(frozen=True)
class RunSettings:
    """The settings that TRL lacks."""

    dataset: str | None = _setting(
        None, "Training data: a file, a folder, a glob, a Hub id, or `demo`.", "--data"
    )
    dataset_subset: str | None = _setting(None, "Subset (config) of a Hub data set or a folder.", "--subset")
    dataset_split: str | None = _setting(
        None, "Split of a Hub data set or a folder. Default: train.", "--split"
    )
    edits: str | None = _setting(None, "Edit log that `toolkit filter-vea` wrote for --dataset.")
    arm: str | None = _setting(
        None, f"Version of the data to train on, made from --edits. One of: {', '.join(ARMS)}."
    )
    dose: float | None = _setting(
        None,
        "Fraction of the log's edits to apply, drawn with --seed. A larger dose contains a smaller one. "
        "Default: all of them.",
    )
    held_out: str | None = _setting(
        None, "File of held-out rows. A row of --dataset with the same prompt as one of them is left out."
    )
    keep_steps: list[int] = field(
        default_factory=list,
        metadata={"help": "Steps after which the adapter is also saved and kept, as checkpoint-STEP."},
    )
    steering_direction: str | None = _setting(
        None, "Steering vector to add during training: a file that `toolkit direction` wrote."
    )
    steering_strength: float | None = _setting(
        None, "Steering strength, as a multiple of each layer's mean residual norm."
    )
    steering_layers: str | None = _setting(
        None, f"Layers to steer, {LAYER_SYNTAX}. Default: the middle third."
    )
    steering_random_seed: int | None = _setting(
        None,
        "Steer with a random vector of the same norm instead, as a control. It is drawn from this seed and "
        "--seed, so each training seed gets another.",
    )
    encoded_cache: str | None = _setting(
        None, "Folder that caches tokenized data. All nodes should share it."
    )
    world_size: int | None = _setting(None, "Expected number of devices. A launch on any other is refused.")
    dry_run: bool = _setting(
        False,
        "Print the rows, tokens, steps, and the GPU that is needed, and load no weights. Without --dataset, "
        "only the GPU, for rows of --max_length.",
    )
    chat_template: str | None = _setting(
        None,
        "Chat template: a bundled template's name or a .jinja file. Default: the model's own.",
        "--train-template",
    )
    reasoning_opening: str = _setting(DEFAULT_OPENING, OPENING_HELP)
    global_batch_size: int = _setting(64, "Number of rows in each optimizer step, over all devices.")
    overlong_rows: str = field(
        default="error",
        metadata={
            "choices": ["error", "drop"],
            "help": "What to do with a row that is longer than --max_length: error, or drop.",
        },
    )
    accept: list[str] = field(
        default_factory=list,
        metadata={
            "action": "extend",
            "help": "Codes of template audit errors to ignore, so that training goes on.",
        },
    )
    overwrite: bool = _setting(False, "Replace a finished run in --output_dir.")
    json: bool = _setting(False, "Print the result as one JSON object.")
