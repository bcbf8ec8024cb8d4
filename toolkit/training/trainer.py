"""TRL's `SFTTrainer`, adapted to read a plan's encoded rows and to save checkpoints without pickles."""

import math
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from peft import set_peft_model_state_dict
from peft.helpers import disable_input_dtype_casting
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import TrainerCallback
from trl import SFTTrainer

from toolkit.checkpoints import ADAPTER_WEIGHTS
from toolkit.errors import InputError, first_line
from toolkit.manifest import fingerprint
from toolkit.models.cpu_layers import times_transposed
from toolkit.models.residuals import Steering
from toolkit.models.shared_prefix import PLAIN_ARCHITECTURES
from toolkit.progress import Progress
from toolkit.templates.encoder import IGNORE
from toolkit.training import adapter
from toolkit.training.distinct_tokens import DistinctTokens
from toolkit.training.launch import check_engine
from toolkit.training.packing import BY_ROW, rows_kept_apart
from toolkit.training.plan import Plan
from toolkit.training.settings import SECONDS_BETWEEN_CHECKPOINTS


def slots(plan: Plan) -> Iterator[dict[str, Any]]:
    """The trainer's data set: each device's rows in each pass, with the number of passes in their step.

    transformers gives every step the same number of passes, so a step that needs fewer starts with unused
    slots, which have 0 for that number. All devices skip them alike, as ZeRO needs.
    """
    for step in plan.passes:
        for _ in range((plan.most_passes - len(step)) * plan.launch.world_size):
            yield {"rows": [], "passes": 0}
        yield from ({"rows": rows, "passes": len(step)} for each in step for rows in each)


class Trainer(SFTTrainer):  # type: ignore[misc]
    """Trains on a plan. Its checkpoints are safetensors and JSON, where transformers' would be pickles.

    `resumed` is the checkpoint to go on from, if any. The other arguments are `SFTTrainer`'s.
    """

    share_kept: Callable[[int], float] | None = None
    """If set, it gives for a pass's tokens the share of blocks that need not recompute their activations."""

    def __init__(self, plan: Plan, resumed: Path | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.plan, self.resumed = plan, resumed
        self.steering = Steering(plan.steering.offsets(self.args.seed)) if plan.steering else None

    def train(self) -> Any:
        """Take the plan's remaining steps."""
        if self.resumed and self.is_deepspeed_enabled:  # transformers loads it under any other engine
            set_peft_model_state_dict(self.model, load_file(self.resumed / ADAPTER_WEIGHTS))
        with ExitStack() as stack:
            # PEFT would copy each input to float32, only for autocast to copy it back.
            stack.enter_context(disable_input_dtype_casting(self.model, active=self.args.bf16))
            if self.steering:
                stack.enter_context(self.steering.applied(self.model))
            try:
                return super().train(resume_from_checkpoint=self.resumed and str(self.resumed))
            except torch.OutOfMemoryError as error:
                raise bad_setting(error) from None
            except (ImportError, ValueError) as error:
                # The optimizer and the schedule are only built now. After that, it is no setting's fault.
                if self.lr_scheduler is None:
                    raise bad_setting(error) from None
                raise

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Any:
        passes = inputs["passes"]
        if not passes:
            return torch.zeros((), device=self.args.device)
        self.current_gradient_accumulation_steps = passes  # by which a router's loss is averaged
        inputs = {name: value for name, value in inputs.items() if name != "passes"}
        with rows_kept_apart(self.model.config) if self.plan.batching.is_packed else nullcontext():
            return super().training_step(model, inputs, num_items_in_batch)

    def compute_loss(self, model: Any, inputs: dict[str, Any], **options: Any) -> Any:
        ids = inputs["input_ids"]
        if self.share_kept:
            # The last blocks keep theirs, which the backward pass frees before it recomputes any.
            share, layers = (
                self.share_kept(ids.numel()),
                self.model.config.get_text_config().num_hidden_layers,
            )
            for from_last, block in enumerate(reversed(self._checkpointed_blocks)):
                block.gradient_checkpointing = share < 1 and from_last >= int(share * layers)
        if not (self.plan.batching.is_packed or self.aux_loss_enabled):
            # Padding follows its row, so causal attention never sees it. With no mask, the fast kernels run.
            del inputs["attention_mask"]
            inputs["position_ids"] = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
        return super().compute_loss(model, inputs, **options)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        self._metrics["train"]["num_tokens"] = [self.plan.tokens_in(self.state.global_step)]
        super().log(logs, start_time)

    def save_adapter(self, folder: Path) -> dict[str, str]:
        """Save the adapter. Every rank must call this; the one that writes gets the files' hashes.

        `save_model` would pickle the arguments, and under ZeRO-2 copy the frozen model to the host.
        """
        weights = self._gathered_adapter() if self.plan.launch.zero_stage == 3 else None
        if not self.args.should_save:
            return {}
        # Left to decide, PEFT fetches the base's config at every save, and not from the pinned commit.
        self.model.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
        return adapter.finish_adapter(folder, self.plan.source.encoder.format, self.model)

    def save_resumable(self) -> None:
        """Write a checkpoint, which appears only once it is whole. Every rank must call this."""
        scratch, is_writer = adapter.scratch_folder(self.plan), self.args.should_save
        rank = self._optimizer_rank
        with writing(self.plan.recipe.output_dir):
            if is_writer:
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
            self.accelerator.wait_for_everyone()
            try:
                self.save_adapter(scratch)
                if rank == self.args.process_index:
                    adapter.save_optimizer(self.optimizer, adapter.optimizer_file(scratch, rank))
                self.accelerator.wait_for_everyone()
                if is_writer:
                    self.state.save_to_json(scratch / adapter.STATE_FILE)
                    adapter.publish_checkpoint(
                        self.plan, self.state.global_step, self.args.save_total_limit or 0
                    )
            finally:
                if is_writer:
                    shutil.rmtree(scratch, ignore_errors=True)

    def start(self) -> None:
        """Once the engine is built: check it, and restore the optimizer and schedule of a resumed run."""
        check_engine(self.plan.launch, self.model_wrapped, self.args)
        self._checkpointed_blocks = [
            module for module in self.model.modules() if getattr(module, "gradient_checkpointing", False)
        ]
        if self.resumed:
            adapter.load_optimizer(self.optimizer, adapter.optimizer_file(self.resumed, self._optimizer_rank))
            with warnings.catch_warnings(action="ignore"):  # that the schedule steps before the optimizer
                for _ in range(self.state.global_step):
                    self.lr_scheduler.step()

    def _prepare_for_training(self, max_steps: int, loader: Any, _checkpoint: Any) -> Any:
        """Hide the checkpoint from DeepSpeed's loader, which wants pickles.

        No public hook of transformers does that. Should this one go, resuming under DeepSpeed fails aloud.
        """
        return super()._prepare_for_training(max_steps, loader, None)

    def _gathered_adapter(self) -> dict[str, torch.Tensor]:
        """Gather the adapter's weights under ZeRO-3, where each rank holds a slice of every tensor."""
        from deepspeed import zero

        weights = {}
        for name, parameter in self.model.named_parameters(remove_duplicate=False):
            if parameter.requires_grad:
                with zero.GatheredParameters(parameter):
                    if self.args.should_save:
                        weights[name] = parameter.detach().to("cpu", copy=True)
        return weights

    @property
    def _optimizer_rank(self) -> int:
        """The rank whose optimizer file this rank uses. Without ZeRO, all hold the same state."""
        return int(self.args.process_index) if self.plan.launch.zero_stage else 0


class RunCallback(TrainerCallback):  # type: ignore[misc]
    """Reports progress, saves checkpoints, and stops a run that has gone wrong."""

    def __init__(self, trainer: Trainer, progress: Progress) -> None:
        self._trainer, self._plan, self._progress = trainer, trainer.plan, progress
        self._saved, self._slots, self._is_due = time.monotonic(), 0, False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.start()
        self._report(state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Now, and not as the last step ended: its loss has since been logged, and found finite.
        if self._is_due:
            self._trainer.save_resumable()
            self._saved = time.monotonic()
        # Dropout then depends on the step alone, so a resumed run needs no saved generator.
        torch.manual_seed(int(fingerprint([args.seed, state.global_step, args.process_index]), 16))

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._slots += 1
        unused = self._plan.most_passes - len(self._plan.passes[state.global_step])
        if self._slots > unused:
            self._report(state.global_step, self._slots - unused)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        recipe, self._slots = self._plan.recipe, 0
        self._report(state.global_step)
        if self._trainer.steering:
            self._trainer.steering.check_fired()
        if recipe.save_steps:
            every = int(recipe.save_steps) or math.ceil(recipe.save_steps * state.max_steps)
            self._is_due = state.global_step % every == 0
        else:
            self._is_due = self._is_time_to_save(args.device) and recipe.trainer["save_strategy"] != "no"
        self._is_due = self._is_due or state.global_step in recipe.run.keep_steps

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            remedy = "Lower --learning_rate" + (" or --steering_strength." if self._plan.steering else ".")
            raise InputError(f"step {state.global_step}", "has a loss that is not finite", remedy)

    def _report(self, steps: int, passes: int = 0) -> None:
        """Report progress in tokens after each pass: a step can take minutes, and starts with long rows."""
        plan, task = self._plan, f"Training {Path(*self._plan.recipe.output_dir.parts[-2:])}"
        self._progress(task, plan.tokens_in(steps, passes), plan.counts.tokens)

    def _is_time_to_save(self, device: torch.device) -> bool:
        """Whether a checkpoint is due by the first rank's clock, since all ranks must save together."""
        is_time = torch.tensor(
            int(time.monotonic() - self._saved > SECONDS_BETWEEN_CHECKPOINTS), device=device
        )
        if self._plan.launch.world_size > 1:
            torch.distributed.broadcast(is_time, 0)
        return bool(is_time)


def bad_setting(error: Exception) -> InputError:
    """The message for a setting that a library rejected, or that the GPU has no room for."""
    if isinstance(error, torch.OutOfMemoryError):
        remedy = (
            "Lower --max_length or --per_device_train_batch_size, or use --load_in_4bit or ZeRO-3. "
            "--dry_run shows the memory that each needs."
        )
        return InputError("the recipe's settings", "need more memory than the GPU has free", remedy)
    return InputError(
        "the recipe's settings", first_line(error), "Change that setting, or install what it needs."
    )


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a full disk into one message. safetensors and torch each report it in their own way."""
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "enforce fail at inline_container" not in str(error):
            raise
        remedy = "Free some space and run the same command, which resumes from the last whole checkpoint."
        raise InputError(folder, f"cannot be written ({first_line(error)})", remedy) from None


# A chunked loss for the CPU. TRL's is a fused kernel on a GPU, but elsewhere makes dozens of passes over the
# logits, computes them twice, and does not skip the tokens that carry no loss.

_CHUNK_TOKENS = 256


def replace_loss_head(model: Any) -> None:
    """Use the chunked loss, if the head allows. `model` is the transformers model, with TRL's head on it."""
    head, trl_forward = model.get_output_embeddings(), model.forward
    if (
        model.config.model_type not in PLAIN_ARCHITECTURES
        or head.bias is not None
        or head.weight.requires_grad
    ):
        return

    def forward(*, fused_lm_head: bool = False, **inputs: Any) -> Any:
        if not fused_lm_head:
            return trl_forward(**inputs)
        targets = inputs.pop("labels")[:, 1:]
        is_trained = targets != IGNORE
        given = _states_at(model.base_model, inputs, is_trained), head.weight, targets[is_trained]
        log_probs, entropy, is_top1 = _LogProbs.apply(*given)
        return SimpleNamespace(log_probs=log_probs, entropy=entropy, is_top1=is_top1, label_mask=is_trained)

    model.forward = forward


def _states_at(decoder: Any, inputs: dict[str, Any], predicts: torch.Tensor) -> torch.Tensor:
    """The last hidden states of the tokens that `predicts` marks. It has no column for the last token."""
    if decoder.config._attn_implementation != BY_ROW:
        states: torch.Tensor = decoder(**inputs).last_hidden_state[:, :-1]
        return states[predicts]
    ids = inputs["input_ids"][0].tolist()
    distinct = DistinctTokens.of(ids, [*predicts[0].tolist(), False], inputs["row_lengths"])
    inputs = inputs | {name: inputs[name][:, distinct.places] for name in ("input_ids", "position_ids")}
    last = decoder(**inputs, distinct=distinct).last_hidden_state
    return torch.index_select(last.squeeze(0), 0, distinct.predicting)


class _LogProbs(torch.autograd.Function):
    """The targets' log-probabilities. The head is frozen, so gradients are taken now and scaled later."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor) -> Any:
        slopes = torch.empty_like(hidden)
        log_probs, entropy = torch.empty(2, len(hidden))
        is_top1 = torch.empty(len(hidden), dtype=torch.bool)
        for start in range(0, len(hidden), _CHUNK_TOKENS):
            chunk = slice(start, start + _CHUNK_TOKENS)
            logits = times_transposed(hidden[chunk], weight)
            logs = logits.log_softmax(-1, dtype=torch.float32)
            chosen = torch.arange(len(logs)), targets[chunk]
            log_probs[chunk] = logs[chosen]
            is_top1[chunk] = log_probs[chunk] == logs.amax(-1)
            probabilities = logs.exp()
            entropy[chunk] = -logs.mul_(probabilities).sum(-1)
            probabilities[chosen] = log_probs[chunk].expm1()
            slopes[chunk] = -times_transposed(probabilities.to(logits.dtype), weight.T)
        ctx.save_for_backward(slopes)
        entropy = entropy.clone()
        ctx.mark_non_differentiable(entropy, is_top1)
        return log_probs.clone(), entropy, is_top1

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        (slopes,) = ctx.saved_tensors
        return (slopes * gradients[0][:, None]).to(slopes.dtype), None, None
