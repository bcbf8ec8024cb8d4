"""One training run: load the base model, build the trainer, train, and save the adapter with its manifest.

`TrainingRun` has these steps one by one, as `recipes/lora_sft.py` shows them.
"""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from datasets import Dataset
from transformers import PreTrainedModel, PreTrainedTokenizerFast, PrinterCallback
from trl import SFTConfig

from toolkit.checkpoints import adapter_config_id
from toolkit.errors import InputError, counted
from toolkit.manifest import MANIFEST, Manifest
from toolkit.models.cpu_layers import speed_up_layers
from toolkit.models.loading import load_base
from toolkit.outputs import locked, staged_folder
from toolkit.progress import Progress, silent
from toolkit.training.adapter import (
    check_output_dir,
    find_checkpoint_to_resume,
    replace_named_templates,
    tidy_checkpoints,
)
from toolkit.training.experts import lora_config
from toolkit.training.launch import prepare_process, read_launch
from toolkit.training.memory import sizes_of
from toolkit.training.packing import Collator
from toolkit.training.plan import Counts, Plan
from toolkit.training.quantisation import keep_adapter_in_float32, loading_options
from toolkit.training.trainer import RunCallback, Trainer, bad_setting, replace_loss_head, slots, writing

logger = logging.getLogger(__name__)

# What the libraries raise for a value that they reject, or for a package that it needs.
_SETTING_ERRORS = (ImportError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class TrainResult(Counts):
    """What a finished run trained on, how it ran, and where its adapter is."""

    output_dir: Path
    world_size: int
    engine: str
    resumed_from: Path | None
    losses: list[float]
    """The loss at each logged step."""


class TrainingRun:
    """The steps that turn a plan into an adapter, to be taken inside a `with` block by every rank.

    Entering the block locks the output folder and finds any checkpoint to resume. The saved adapter
    appears in the folder only when the block ends without an error, so an earlier one is never half replaced.

    Args:
        plan: The rows, their order and the settings, from `prepare_training`.
        progress: Called after each pass with a task's name, the tokens trained on so far, and their total.
    """

    def __init__(self, plan: Plan, *, progress: Progress = silent) -> None:
        self.plan = plan
        self._progress = progress
        self._is_saved = False

    def __enter__(self) -> Self:
        plan, counts = self.plan, self.plan.counts
        check_output_dir(plan.recipe.output_dir, overwrite=plan.recipe.run.overwrite)
        read_launch(plan.recipe.run.world_size)  # a dry run's plan has not been held to it
        self._resumed = find_checkpoint_to_resume(plan)
        work = f"{counted(counts.steps, 'step')} on {counted(counts.rows, 'row')}"
        logger.info("Training %s for %s, %s tokens in all.", plan.base.name, work, f"{counts.tokens:,}")
        with ExitStack() as stack:
            stack.enter_context(redirect_stdout(sys.stderr))  # engines and trackers print
            prepare_process(plan.launch, on_cpu=plan.on_cpu)
            # Before any model: this starts the process group, and makes ZeRO-3 shard weights as they load.
            self._config = _trainer_config(plan)
            self._folder = stack.enter_context(self._output_folder())
            self._exits = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._exits.__exit__(*error)

    def load_model(self) -> PreTrainedModel:
        """Load the base model, in the recipe's dtype or in 4 bits, with the fastest attention at hand."""
        plan = self.plan
        window = plan.base.model_config().get("sliding_window")
        is_masked = not (plan.on_cpu or plan.attention or plan.batching.is_packed)
        if is_masked and window and plan.counts.longest_row > window:
            logger.warning(
                "Without FlashAttention or packing, rows over %d tokens need a slow, dense mask. "
                "--attn_implementation flash_attention_2 downloads a prebuilt kernel.",
                window,
            )
        model: PreTrainedModel = load_base(
            plan.base,
            plan.recipe.model.dtype,
            attn_implementation=plan.attention,
            trust_remote_code=self._config.trust_remote_code,
            **loading_options(plan.recipe, self._config.device),
        )
        _point_at_decoder(model, plan.base.name)
        return model

    def build_trainer(self, model: PreTrainedModel) -> Trainer:
        """Put LoRA on a model, and build the trainer.

        Args:
            model: The base model, from `load_model`.

        Returns:
            A TRL `SFTTrainer` that reads the plan's rows in order. Its `train()` saves and resumes by itself.
        """
        plan, config = self.plan, self._config
        recipe, chat_format = plan.recipe, plan.source.encoder.format
        peft_config = lora_config(model, recipe.model, plan.experts)
        peft_config.revision = plan.base.commit
        try:
            trainer = Trainer(
                plan,
                self._resumed,
                model=model,
                args=config,
                train_dataset=Dataset.from_list(list(slots(plan))),
                data_collator=Collator(plan.rows, plan.batching.is_packed, 16 if config.use_cpu else 128),
                processing_class=PreTrainedTokenizerFast(
                    tokenizer_object=chat_format.tokenizer, **chat_format.special_tokens
                ),
                peft_config=peft_config,
            )
        except _SETTING_ERRORS as error:
            raise bad_setting(error) from None
        if recipe.model.load_in_4bit:
            keep_adapter_in_float32(trainer.model)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(RunCallback(trainer, self._progress))
        # CPU ranks are a trial of a GPU launch, so they keep TRL's head.
        if plan.on_cpu and plan.launch.engine == "single":
            replace_loss_head(trainer.model.get_base_model())
            speed_up_layers(trainer.model)
        if recipe.checkpointing is None:
            trainer.share_kept = _share_kept(plan, trainer)
        return trainer

    def save(self, trainer: Trainer) -> TrainResult:
        """Save the adapter with its tokenizer, its template and a manifest of how it was trained.

        Args:
            trainer: The one from `build_trainer`, once its `train()` has taken all of the plan's steps.

        Returns:
            The run's counts and losses, and its `output_dir`.
        """
        plan, steps = self.plan, trainer.state.global_step
        if steps != plan.counts.steps:  # the manifest would describe rows that were never trained on
            cause = f"stopped after {steps:,} of its {counted(plan.counts.steps, 'step')}"
            raise InputError("training", cause, "Let `trainer.train()` finish, or lower --max_steps.")
        losses = {entry["step"]: entry["loss"] for entry in trainer.state.log_history if "loss" in entry}
        with writing(plan.recipe.output_dir):
            outputs = trainer.save_adapter(self._folder)
            if self._config.should_save:
                self._manifest = _manifest(plan, trainer, self._folder, outputs, losses)
                self._manifest.write(self._folder / MANIFEST)
        self._is_saved = True
        return TrainResult(
            **vars(plan.counts),
            output_dir=plan.recipe.output_dir,
            world_size=plan.launch.world_size,
            engine=plan.launch.engine,
            resumed_from=self._resumed,
            losses=list(losses.values()),
        )

    @contextmanager
    def _output_folder(self) -> Iterator[Path]:
        """Every rank takes part in saving, but one alone holds the output folder, fills it and tidies it."""
        if not self._config.should_save:
            with tempfile.TemporaryDirectory() as unused:
                yield Path(unused)
            return
        output_dir, overwrite = self.plan.recipe.output_dir, self.plan.recipe.run.overwrite
        with locked(output_dir):
            check_output_dir(output_dir, overwrite=overwrite)  # a run may have ended meanwhile
            with staged_folder(output_dir, last=MANIFEST) as folder:
                yield folder
                if not self._is_saved:  # finishing would remove the checkpoints, which are all that is left
                    remedy = "Call `run.save(trainer)` inside the `with` block. Any checkpoints are kept."
                    raise InputError(output_dir, "got no adapter", remedy)
                replace_named_templates(folder, output_dir)
            tidy_checkpoints(self.plan, self._manifest)


def _trainer_config(plan: Plan) -> SFTConfig:
    settings = dict(plan.recipe.trainer)
    settings.pop("gradient_checkpointing", None)
    # The rows are already encoded, repeated and shuffled: TRL must read them once, uncut and in order.
    as_given = {
        "max_length": None,
        "num_train_epochs": 1,
        "per_device_train_batch_size": 1,  # an item of the data set is a device's whole pass
        "gradient_accumulation_steps": plan.most_passes,
        "train_sampling_strategy": "sequential",
        "dataset_kwargs": {"skip_prepare_dataset": True},
        "remove_unused_columns": False,
        "disable_tqdm": True,
        "save_strategy": "no",
        "activation_checkpointing": plan.recipe.checkpointing is not False,
    }
    try:
        config = SFTConfig(**settings | as_given)
    except _SETTING_ERRORS as error:
        raise bad_setting(error) from None
    config._n_gpu = min(config.n_gpu, 1)  # one process would claim every GPU that it sees, which TRL refuses
    return config


def _point_at_decoder(model: Any, name: str) -> None:
    """Make `model.base_model` the decoder, whose hidden states TRL's loss reads.

    Llama 4 names an attribute for it that its text model lacks. `base_model` is then the whole model, which
    gives logits.
    """
    if model.base_model is not model:
        return
    decoders = [key for key, child in model.named_children() if isinstance(child, PreTrainedModel)]
    if len(decoders) != 1:
        cause = (
            f"is a {type(model).__name__}, in which TRL's loss cannot tell the decoder from the output head"
        )
        raise InputError(name, cause, "Train another architecture, or set `base_model_prefix` in its code.")
    model.base_model_prefix = decoders[0]


def _share_kept(plan: Plan, trainer: Trainer) -> Callable[[int], float]:
    """For a pass's tokens, the share of blocks that keep their activations, going by the memory at hand."""
    share = partial(sizes_of(trainer.model, plan.recipe.model).share_kept, plan.launch, trainer.args.device)
    if plan.launch.zero_stage != 3:
        return share
    # ZeRO-3's ranks gather each block together, so all must recompute or none.
    is_all_kept = share(plan.batching.tokens_per_pass) == 1
    return lambda tokens: is_all_kept


def _manifest(
    plan: Plan, trainer: Trainer, folder: Path, outputs: dict[str, str], losses: dict[int, float]
) -> Manifest:
    run = plan.recipe.run
    return Manifest(
        stage="train",
        settings={
            "base": plan.base.name,
            "revision": plan.base.commit,
            "mix": plan.source.mix.settings(),
            "template": plan.source.encoder.format.template.name,
            "reasoning_opening": run.reasoning_opening,
            "arm": run.arm,
            "treatment": plan.treatment,
            "behaviour": plan.behaviour,
            "adapter_config": adapter_config_id(folder),
            "accept": run.accept,
            "audit": plan.audit.model_dump(),
            "world_size": plan.launch.world_size,
            "engine": plan.launch.engine,
            "attention": trainer.model.config._attn_implementation,
            **asdict(plan.batching),
            "gradient_accumulation_steps": plan.most_passes,
            "max_length": plan.recipe.trainer["max_length"],
        },
        inputs=plan.inputs,
        outputs=outputs,
        factors=plan.factors,
        counts={
            **asdict(plan.counts),
            "losses": list(losses.values()),
            "loss_steps": list(losses),
            "row_order": plan.order,
        },
    )
