"""The checks of training. Each trains the small model for a few steps, and compares the adapter with another.

docs/check-machine.md gives the noise and the planted faults between which each tolerance lies.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from toolkit.machine import runs
from toolkit.machine.bench import RESUME_STEP, STEPS, Bench
from toolkit.machine.reference import load_plainly, train_plainly, update_error
from toolkit.machine.results import Figure, Measured, Run, Skipped
from toolkit.machine.runs import Resumed
from toolkit.training.adapter import checkpoint_at
from toolkit.training.trainer import Trainer

UPDATE_ERROR = {"float32": 0.01, "bfloat16": 0.15}
LOSS_ERROR = {"float32": 0.002, "bfloat16": 0.02}

_UNPACKED = {"per_device_train_batch_size": 1}


def _against(run: Run, other: Run, name: str, dtype: str) -> list[Figure]:
    update = update_error(run.adapter, other.adapter)
    loss = np.abs(np.subtract(run.losses, other.losses)).max()
    return [
        Figure(name=f"update against {name}", value=update, at_most=UPDATE_ERROR[dtype]),
        Figure(name=f"loss against {name}", value=loss, at_most=LOSS_ERROR[dtype]),
    ]


def float32(bench: Bench) -> Measured:
    run = bench.trained(dtype="float32", attn_implementation="sdpa")
    return Measured(detail=run.ran_on, figures=_against(run, bench.reference(), "plain PyTorch", "float32"))


def bfloat16(bench: Bench) -> Measured:
    if bench.dtype != "bfloat16":
        raise Skipped("This GPU does not compute in bfloat16, so the other checks run in float32.")
    run = bench.trained(**_UNPACKED)
    update, loss = _against(run, bench.reference(), "float32", "bfloat16")
    # bfloat16 has 8 bits of precision. A run that agrees better than this was not in bfloat16.
    update = update.model_copy(update={"at_least": 2**-10})
    return Measured(detail=run.ran_on, figures=[update, loss, _rotary(run)])


def _rotary(run: Run) -> Figure:
    return Figure(name="rotary embedding's error at token 32,768", value=run.rotary_error, at_most=0.05)


def packing(bench: Bench) -> Measured:
    run = bench.trained()
    rows = STEPS * bench.settings["global_batch_size"]
    figures = _against(run, bench.trained(**_UNPACKED), "unpacked rows", bench.dtype)
    figures.append(Figure(name="rows in a sequence", value=rows / run.sequences, at_least=2))
    return Measured(detail=run.ran_on, figures=figures)


def flash(bench: Bench) -> Measured:
    """The toolkit falls back to SDPA with only a warning, so the kernel that really ran is checked too."""
    if "flash" not in (bench.job.attention or bench.hardware.attention):
        if bench.hardware.device != "cuda" or bench.dtype != "bfloat16":
            raise Skipped("FlashAttention needs an NVIDIA GPU, Ampere or later.")
        raise Skipped(
            "The other checks used SDPA. The OLMo recipes download FlashAttention: to check that, "
            "add --attention flash_attention_2."
        )
    run = runs.train(bench.settings, bench.new_folder())  # anew, so that any warning is in this check's log
    figures = _against(run, bench.reference(), "plain PyTorch", bench.dtype)
    figures.append(Figure(name="runs that used FlashAttention", value=int("flash" in run.ran_on), at_least=1))
    return Measured(detail=run.ran_on, figures=figures)


def steering(bench: Bench) -> Measured:
    run = bench.trained(**bench.steering, activation_checkpointing=True)
    figures = _against(run, bench.reference(**bench.steering), "plain PyTorch", bench.dtype)
    figures.append(Figure(name="share of passes recomputed", value=run.recomputed, at_least=1))
    return Measured(detail=run.ran_on, figures=figures)


def resume(bench: Bench) -> Measured:
    both = runs.train_and_resume(bench.settings, bench.new_folder())
    return Measured(detail=both.whole.ran_on, figures=_resuming(both, bench.dtype))


def _resuming(both: Resumed, dtype: str) -> list[Figure]:
    whole, left = both.whole.adapter, STEPS - RESUME_STEP
    error = update_error(both.resumed.adapter, whole, since=checkpoint_at(whole, RESUME_STEP))
    return [
        Figure(name="resumed update against unbroken", value=error, at_most=UPDATE_ERROR[dtype]),
        # A run that started afresh would give the same adapter too.
        Figure(name="steps after resuming", value=both.resumed.steps, at_least=left, at_most=left),
    ]


def ddp(bench: Bench) -> Measured:
    if len(bench.hardware.gpus) == 1:
        raise Skipped("There is only one GPU.")
    return _launched(bench, "ddp")


def zero2(bench: Bench) -> Measured:
    return _launched(bench, "zero2")


def zero3(bench: Bench) -> Measured:
    return _launched(bench, "zero3")


def _launched(bench: Bench, engine: str) -> Measured:
    """A steered, checkpointed run on every GPU or on two CPU ranks, and the same run resumed."""
    device = bench.hardware.device
    if device not in ("cuda", "cpu"):
        raise Skipped(f"The bundled launch configs are not for {device}.")
    config, ranks = (engine, len(bench.hardware.gpus)) if device == "cuda" else (f"cpu_{engine}", 2)
    changes = bench.steering | {"global_batch_size": max(4 * ranks, 8)}
    settings = bench.settings | changes | {"activation_checkpointing": True}
    both = runs.launch(settings, bench.new_folder(), config, ranks)
    figures = _against(both.whole, bench.reference(**changes), "plain PyTorch", bench.dtype)
    return Measured(
        detail=both.whole.ran_on, figures=[*figures, _rotary(both.whole), *_resuming(both, bench.dtype)]
    )


def four_bit(bench: Bench) -> Measured:
    """QLoRA must train as plain LoRA does on the dequantised weights, which must be near the real ones."""
    from bitsandbytes.functional import dequantize_4bit

    restored: dict[str, torch.Tensor] = {}

    @contextmanager
    def dequantising(trainer: Trainer) -> Iterator[None]:
        yield
        weight: Any
        for name, weight in trainer.model.get_base_model().named_parameters():
            if getattr(weight, "quant_state", None) is not None:
                values = dequantize_4bit(weight.data, weight.quant_state)
                restored[name.replace(".base_layer", "")] = values.float().cpu()

    run = runs.train(bench.settings | {"load_in_4bit": True}, bench.new_folder(), dequantising)
    blocks = load_plainly(bench.model).model.layers.named_parameters(prefix="model.layers")
    real = {name: weight.detach() for name, weight in blocks if weight.ndim == 2}
    errors = [(restored[name] - real[name]).norm() / real[name].norm() for name in restored]
    figures = [Figure(name="share of linear layers in 4 bits", value=len(restored) / len(real), at_least=1)]
    if errors:
        error = float(torch.stack(errors).max())
        figures.append(Figure(name="error of the 4-bit weights", value=error, at_most=0.15))
    reference = train_plainly(bench.settings, bench.new_folder(), restored)
    figures += _against(run, reference, "dequantised weights", bench.dtype)
    return Measured(detail=run.ran_on, figures=figures)
