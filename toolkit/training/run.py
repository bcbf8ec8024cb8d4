"""The training stage: TRL's `SFTTrainer` with PEFT, on ids and labels from our encoder."""

import logging
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PreTrainedTokenizerFast, PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer, get_peft_config

from toolkit.checkpoints import Checkpoint, adapter_config_id, find_model
from toolkit.data.jsonl import check_is_file
from toolkit.errors import InputError, first_line
from toolkit.manifest import MANIFEST, Factors, Input, Manifest, fingerprint
from toolkit.models.hardware import reusing_freed_memory
from toolkit.models.loading import load_base
from toolkit.outputs import staged_folder
from toolkit.progress import Progress, silent
from toolkit.templates.chat_format import ChatFormat
from toolkit.templates.encoder import IGNORE, Encoder
from toolkit.templates.loading import load_chat_format
from toolkit.training.adapter import check_output_dir, finish_adapter
from toolkit.training.batching import plan_batching
from toolkit.training.dataset import EncodedMix, encode_mix, plan_order
from toolkit.training.recipe import Recipe

logger = logging.getLogger(__name__)

# What the libraries raise for a value that they reject, or for a package that it needs.
_SETTING_ERRORS = (ImportError, RuntimeError, TypeError, ValueError)

# Settings with these prefixes change where, how fast or how loudly a run goes, but not what it learns.
_INCIDENTAL = (
    *("output_dir", "run_name", "project", "report_to", "trackio_", "log", "disable_tqdm"),
    *("per_device_", "activation_", "gradient_checkpointing", "dataloader_", "ddp_", "local_rank", "use_cpu"),
    *("model_name_or_path", "model_revision", "max_length", "seed"),  # each is covered by another factor
)


@dataclass(frozen=True)
class TrainResult:
    output_dir: Path
    rows: int
    dropped_rows: int
    steps: int
    tokens: int
    trained_tokens: int
    """The tokens that carried loss."""
    losses: list[float]
    """One for each logged step."""


def train(recipe: Recipe, progress: Progress = silent) -> TrainResult:
    """Train one adapter. All input is checked, and the rows audited, before any weights are loaded."""
    check_is_file(recipe.dataset)
    check_output_dir(recipe.output_dir, overwrite=recipe.run.overwrite)
    base = find_model(recipe.model.model_name_or_path, recipe.model.model_revision)
    if base.is_adapter:
        raise InputError(base.name, "is an adapter", "Name its base model, or merge it into that first.")
    chat_format = load_chat_format(base, recipe.run.chat_template, flag="--chat_template")

    dataset = Input.of(recipe.dataset)
    mix = encode_mix(
        recipe.dataset,
        Encoder(chat_format, recipe.run.reasoning_opening),
        recipe.trainer["max_length"] or base.context_length(),
        drop_overlong=recipe.run.overlong_rows == "drop",
        progress=progress,
    )
    audit = mix.gate.result(base.name, str(recipe.dataset))
    audit.enforce(recipe.run.accept)
    if mix.dropped_rows:
        logger.warning("Rows dropped for passing the maximum length: %d.", mix.dropped_rows)
    order = plan_order(
        len(mix.rows),
        seed=recipe.trainer["seed"],
        epochs=recipe.trainer["num_train_epochs"],
        max_steps=recipe.trainer["max_steps"],
        global_batch_size=recipe.run.global_batch_size,
    )
    config = _trainer_config(recipe, longest_row=max(len(mix.rows[i].input_ids) for i in order))

    with _output_folder(recipe.output_dir, config.should_save) as folder:
        trainer = _build_trainer(recipe, config, base, chat_format, mix, order)
        trainer.add_callback(_Watch(f"Training {recipe.output_dir.name}", progress))
        _run(trainer)
        trainer.save_model(folder)
        result = TrainResult(
            output_dir=recipe.output_dir,
            rows=len(mix.rows),
            dropped_rows=mix.dropped_rows,
            steps=trainer.state.global_step,
            tokens=sum(len(mix.rows[i].input_ids) for i in order),
            trained_tokens=sum(int((mix.rows[i].labels != IGNORE).sum()) for i in order),
            losses=[entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        )
        if config.should_save:
            Manifest(
                stage="train",
                settings={
                    "base": base.name,
                    "template": chat_format.template.name,
                    "adapter_config": adapter_config_id(folder),
                    "reasoning_opening": recipe.run.reasoning_opening,
                    "accept": recipe.run.accept,
                    "audit": audit.model_dump(),
                    "world_size": config.world_size,
                    "per_device_train_batch_size": config.per_device_train_batch_size,
                    "max_length": recipe.trainer["max_length"],
                },
                inputs={"dataset": dataset},
                outputs=finish_adapter(folder, chat_format),
                factors=_factors(recipe, base, chat_format, [mix.rows[i].identity for i in order]),
                counts={key: value for key, value in asdict(result).items() if key != "output_dir"},
            ).write(folder / MANIFEST)
    return result


def _trainer_config(recipe: Recipe, longest_row: int) -> SFTConfig:
    settings = dict(recipe.trainer)
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    batching = plan_batching(
        recipe.run.global_batch_size,
        world_size,
        longest_row,
        on_cpu=settings.get("use_cpu", False),
        per_device=settings["per_device_train_batch_size"],
        checkpointing=settings.pop("gradient_checkpointing", settings.get("activation_checkpointing")),
    )
    # The data set is already encoded, repeated and shuffled: TRL must read it once, uncut and in order.
    as_given = {
        "max_length": None,
        "num_train_epochs": 1,
        "train_sampling_strategy": "sequential",
        "dataset_kwargs": {"skip_prepare_dataset": True},
        "disable_tqdm": True,
    }
    try:
        config = SFTConfig(**settings | asdict(batching) | as_given)
    except _SETTING_ERRORS as error:
        raise _bad_setting(error) from None
    if config.world_size != world_size:
        raise InputError(
            "accelerate launch",
            f"started {world_size} processes, but they train in groups of {config.world_size}",
            "Check the accelerate config.",
        )
    return config


def _build_trainer(
    recipe: Recipe,
    config: SFTConfig,
    base: Checkpoint,
    chat_format: ChatFormat,
    mix: EncodedMix,
    order: list[int],
) -> SFTTrainer:
    model = load_base(
        base,
        recipe.model.dtype,
        attn_implementation=recipe.model.attn_implementation,
        trust_remote_code=config.trust_remote_code,
    )
    peft_config = get_peft_config(recipe.model)
    peft_config.revision = base.commit
    columns = {"input_ids": [row.input_ids for row in mix.rows], "labels": [row.labels for row in mix.rows]}
    try:
        trainer = SFTTrainer(
            model=model,
            args=config,
            train_dataset=Dataset.from_dict(columns).select(order),
            # Only for its padding token.
            processing_class=PreTrainedTokenizerFast(
                tokenizer_object=chat_format.tokenizer, **chat_format.special_tokens
            ),
            peft_config=peft_config,
        )
    except _SETTING_ERRORS as error:
        raise _bad_setting(error) from None
    trainer.remove_callback(PrinterCallback)
    return trainer


def _run(trainer: SFTTrainer) -> None:
    try:
        with reusing_freed_memory():
            trainer.train()
    except (ImportError, ValueError) as error:
        # The optimizer and the schedule are only built now; once a step has begun, it is no setting's fault.
        if trainer.lr_scheduler is None:
            raise _bad_setting(error) from None
        raise


def _bad_setting(error: Exception) -> InputError:
    return InputError(
        "the recipe's settings", first_line(error), "Change that setting, or install what it needs."
    )


def _factors(recipe: Recipe, base: Checkpoint, chat_format: ChatFormat, row_order: list[str]) -> Factors:
    settings = asdict(recipe.model) | recipe.trainer
    return {
        "base": {"weights": base.weights_id()},
        "training": {
            "chat_format": chat_format.fingerprint,
            "reasoning_opening": recipe.run.reasoning_opening,
            "global_batch_size": recipe.run.global_batch_size,
            **{name: value for name, value in settings.items() if not name.startswith(_INCIDENTAL)},
        },
        "row_order": {"seed": recipe.trainer["seed"], "rows": fingerprint(row_order)},
    }


@contextmanager
def _output_folder(output_dir: Path, is_writer: bool) -> Iterator[Path]:
    """Every rank takes part in saving, but one alone fills the output folder."""
    with staged_folder(output_dir, last=MANIFEST) if is_writer else tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


class _Watch(TrainerCallback):  # type: ignore[misc]
    """Reports progress, and stops a run that has diverged."""

    def __init__(self, task: str, progress: Progress) -> None:
        self._task = task
        self._progress = progress

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._progress(self._task, state.global_step, state.max_steps)

    on_step_end = on_train_begin

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            raise InputError(
                f"step {state.global_step}", "has a loss that is not finite", "Lower --learning_rate."
            )
