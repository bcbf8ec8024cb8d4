"""How a step's rows are spread over devices and passes. This changes speed and memory, not the update."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.errors import InputError

FILLER = -1
"""A row with no loss, which lets a short last step divide among the devices without repeating a real one."""

_TOKENS_IN_A_PASS = {"cpu": 2048, "gpu": 8192}
"""Rows share a pass up to this many padded tokens. Beyond it a device is busy anyway."""


@dataclass(frozen=True)
class Batching:
    per_device_train_batch_size: int
    gradient_accumulation_steps: int


def plan_batching(
    global_batch_size: int, world_size: int, longest_row: int, *, on_cpu: bool, per_device: int | None = None
) -> Batching:
    check_divides(global_batch_size, world_size, per_device)
    share = global_batch_size // world_size
    if per_device is None:
        most = _TOKENS_IN_A_PASS["cpu" if on_cpu else "gpu"] // longest_row
        per_device = max((size for size in range(1, min(share, most) + 1) if share % size == 0), default=1)
    return Batching(per_device, share // per_device)


def check_divides(global_batch_size: int, world_size: int, per_device: int | None) -> None:
    if global_batch_size % (world_size * (per_device or 1)):
        raise InputError(
            "--global_batch_size",
            f"{global_batch_size} does not divide into {world_size} device(s) × {per_device or 1} row(s)",
            "Change it, the number of devices, or --per_device_train_batch_size.",
        )


def schedule(
    order: Sequence[int], lengths: NDArray[Any], global_batch_size: int, rows_at_once: int
) -> list[int]:
    """The rows as the trainer reads them: each step's longest first, by their lengths before any edit.

    Rows that share a pass then need little padding, and devices, which wait for each other, get equal work.
    """
    rows, steps = np.array(order), range(0, len(order), global_batch_size)
    by_step = (rows[start : start + global_batch_size] for start in steps)
    ordered = np.concatenate([step[np.argsort(-lengths[step], kind="stable")] for step in by_step])
    return [*ordered.tolist(), *[FILLER] * (-len(order) % rows_at_once)]
