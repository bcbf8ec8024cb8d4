"""The check of the dry run's estimate of memory, on a scale model of OLMo 3 32B.

The widths, the vocabulary, the rank and the row's length all shrink by one factor, so that the weights, the
adapter and the activations keep their proportions. Only the number of layers is cut further, to save time.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from toolkit.machine import runs, specimen
from toolkit.machine.bench import Bench
from toolkit.machine.results import Figure, Measured, Skipped
from toolkit.models.hardware import free_dropped_models
from toolkit.study.train import plan_training
from toolkit.training.recipe import load_recipe
from toolkit.training.trainer import Trainer

_SCALES = {"cuda": (4, 16), "cpu": (20, 8)}
"""By device: the factor by which the model shrinks, and its layers."""


def memory(bench: Bench) -> Measured:
    device = bench.hardware.device
    if device not in _SCALES:
        raise Skipped(f"torch keeps no peak of memory on {device}.")
    settings = _scale_model(bench, *_SCALES[device])
    estimate = plan_training(load_recipe(**settings, output_dir=bench.new_folder())).memory[0].total
    peaks: list[int] = []
    free_dropped_models()
    before = torch.cuda.memory_allocated() if device == "cuda" else 0

    @contextmanager
    def measuring(trainer: Trainer) -> Iterator[None]:
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            yield
            peaks.append(torch.cuda.max_memory_allocated() - before)
        else:
            with _LiveTensors(list(trainer.model.parameters())) as live:
                yield
            peaks.append(live.peak)

    run = runs.train(settings, bench.new_folder(), measuring)
    free_dropped_models()
    what = "allocated" if device == "cuda" else "in live tensors"
    return Measured(
        detail=f"{peaks[0] / 2**20:,.0f} MB {what}, {estimate / 2**20:,.0f} MB estimated; {run.ran_on}",
        figures=[Figure(name="peak over estimate", value=peaks[0] / estimate, at_least=0.5, at_most=1.1)],
    )


def _scale_model(bench: Bench, scale: int, layers: int) -> dict[str, Any]:
    heads = 5120 // 128 // scale
    sizes = {
        "hidden_size": 128 * heads,
        "intermediate_size": 27_648 // scale // 16 * 16,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": max(heads // 5, 1),
        "vocab_size": 100_278 // scale,
        "sliding_window": 4096 // scale,
    }
    return bench.settings | {
        "model_name_or_path": str(specimen.save_model(bench.new_folder(), sizes)),
        "dataset": str(specimen.save_rows(bench.new_folder(), [32_768 // scale - 100])),
        "dtype": bench.hardware.dtype,
        "lora_r": 64 // scale,
        "global_batch_size": 1,
        "max_steps": 2,  # Adam's moments exist only after the first
        "activation_checkpointing": True,
    }


class _LiveTensors(TorchDispatchMode):
    """Tracks the bytes of the tensors that are alive, which a CPU's allocator does not report.

    It misses what a kernel allocates and frees within one call.
    """

    def __init__(self, existing: list[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = self._live = 0
        self._seen: set[int] = set()
        self._track(existing)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._track(result)
        return result

    def _track(self, values: Any) -> None:
        for storage in (each.untyped_storage() for each in tree_leaves(values) if torch.is_tensor(each)):
            if id(storage) not in self._seen:
                self._seen.add(id(storage))
                self._live += storage.nbytes()
                weakref.finalize(storage, self._forget, id(storage), storage.nbytes())
        self.peak = max(self.peak, self._live)

    def _forget(self, key: int, size: int) -> None:
        self._seen.discard(key)
        self._live -= size
