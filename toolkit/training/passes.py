"""Spreading each step's rows over devices and forward passes. It changes speed and memory, not the update.

Devices wait for each other in every pass, since they exchange weights, gradients or metrics there. A pass
therefore takes as long as its slowest device, and the aim is to give all devices equal work in each pass.
Only the rows' lengths before any edit are used, so a row has the same place in every arm.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from toolkit.errors import InputError

Pass = list[list[int]]
"""The row numbers that each device gets in one forward and backward pass. A device may get none."""

PACKED_ARCHITECTURES = ("llama", "mistral", "olmo", "olmo2", "olmo3", "qwen2", "qwen3", "smollm3")
"""Models in which tokens meet only in attention. A recurrent layer or a router's loss would mix rows."""

_TOKENS_IN_A_PASS = {"cpu": 2048, "gpu": 8192}
"""Rows share a pass up to this many tokens, unless a row is longer. Beyond it a device is busy anyway."""

_ATTENTION_SLOWDOWN = 2.25
"""The time of a FLOP of attention's forward pass, over that of a frozen linear layer's. Attention's backward
pass does more work, and its kernels reach a lower share of a GPU's peak."""


@dataclass(frozen=True)
class Work:
    """How the time of a row grows with its length: linearly in the weights, and faster in attention."""

    per_token: float
    """The multiplications that a token takes in all linear layers."""
    per_pair: float
    """Those that one layer's attention takes for a query and a key."""
    full_layers: int
    sliding_layers: int
    window: int

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """Read it from a Llama-like `config.json`. A wrong guess here only makes the passes less even."""
        hidden, layers = config.get("hidden_size") or 4096, config.get("num_hidden_layers") or 32
        heads = config.get("num_attention_heads") or 32
        head = config.get("head_dim") or hidden // heads
        attention = 2 * head * (heads + (config.get("num_key_value_heads") or heads))
        block = hidden * (attention + 3 * (config.get("intermediate_size") or 4 * hidden))
        window = config.get("use_sliding_window", True) and config.get("sliding_window")
        kinds = config.get("layer_types") or ["sliding_attention"] * layers
        sliding = kinds.count("sliding_attention") if window else 0
        per_token = layers * block + hidden * (config.get("vocab_size") or 0)
        return cls(per_token, 2 * heads * head, layers - sliding, sliding, window or 0)

    def __call__(self, length: int) -> float:
        """The time of a row, in units of one token's time in the linear layers."""
        near = min(length, self.window)
        pairs = self.full_layers * length**2 / 2 + self.sliding_layers * near * (length - near / 2)
        return length + _ATTENTION_SLOWDOWN * self.per_pair * pairs / self.per_token


@dataclass(frozen=True)
class Batching:
    """How rows share a pass: packed end to end, or as a padded batch with a fixed number of rows."""

    per_device_train_batch_size: int | None
    """The rows in a padded batch. None if rows are packed."""
    tokens_per_pass: int
    """The most tokens that a device gets in a pass, before any edit."""

    @property
    def is_packed(self) -> bool:
        return self.per_device_train_batch_size is None


def can_pack(config: Mapping[str, Any], attention: str | None) -> bool:
    """Whether rows that are packed end to end stay apart in this model, at no more cost than each alone."""
    # These rotary embeddings depend on the longest row in the pass.
    rope = str(config.get("rope_scaling") or config.get("rope_parameters"))
    return (
        config.get("model_type") in PACKED_ARCHITECTURES
        and not (config.get("auto_map") or "dynamic" in rope or "longrope" in rope)
        and (attention in (None, "sdpa") or "flash" in str(attention))
    )


def plan_batching(
    global_batch_size: int,
    world_size: int,
    longest_row: int,
    *,
    on_cpu: bool,
    packable: bool,
    per_device: int | None = None,
) -> Batching:
    """Pack the rows where the model allows, unless `per_device` asks for padded batches of that size."""
    share, tokens = global_batch_size // world_size, _TOKENS_IN_A_PASS["cpu" if on_cpu else "gpu"]
    if per_device is None and packable:
        return Batching(None, min(max(tokens, longest_row), global_batch_size * longest_row))
    if per_device is None:
        most = min(share, tokens // longest_row)
        per_device = max((size for size in range(1, most + 1) if share % size == 0), default=1)
    return Batching(per_device, per_device * longest_row)


def check_divides(global_batch_size: int, world_size: int, per_device: int | None) -> None:
    if global_batch_size % (world_size * (per_device or 1)):
        raise InputError(
            "--global_batch_size",
            f"{global_batch_size} does not divide into {world_size} device(s) × {per_device or 1} row(s)",
            "Change it, the number of devices, or --per_device_train_batch_size.",
        )


def plan_passes(
    order: Sequence[int],
    lengths: NDArray[Any],
    global_batch_size: int,
    world_size: int,
    batching: Batching,
    work: Work,
    *,
    on_cpu: bool = False,
) -> list[list[Pass]]:
    """The passes of each step. Step `n` holds exactly the `n`-th `global_batch_size` rows of `order`.

    Long rows come first in a step, so that a pass that does not fit in memory fails early.
    """
    steps, size = [], batching.per_device_train_batch_size
    busy = min(batching.tokens_per_pass, _TOKENS_IN_A_PASS["cpu" if on_cpu else "gpu"])
    for start in range(0, len(order), global_batch_size):
        numbers = np.array(order[start : start + global_batch_size])
        numbers = numbers[np.argsort(-lengths[numbers], kind="stable")]
        if size:
            batches = [numbers[at : at + size].tolist() for at in range(0, len(numbers), size)]
            batches += [[] for _ in range(-len(batches) % world_size)]
            steps.append([batches[at : at + world_size] for at in range(0, len(batches), world_size)])
        else:
            sized = zip(numbers.tolist(), lengths[numbers].tolist(), strict=True)
            rows = [_Row(number, length, work(length)) for number, length in sized]
            passes = _pack_step(rows, world_size, busy, batching.tokens_per_pass, work)
            steps.append([[pack.rows for pack in packs] for packs in passes])
    return steps


class _Row(NamedTuple):
    number: int
    tokens: int
    time: float


class _Pack:
    """The rows that one device gets in one pass."""

    def __init__(self) -> None:
        self.rows, self.tokens, self.time = list[int](), 0, 0.0

    def add(self, row: _Row) -> None:
        self.rows.append(row.number)
        self.tokens += row.tokens
        self.time += row.time


def _pack_step(rows: list[_Row], devices: int, busy: int, limit: int, work: Work) -> list[list[_Pack]]:
    """Pack rows, which come longest first, into passes with little waiting.

    A long row cannot be split, so it sets the time of its pass, and the other devices are filled up to that
    time. After any number of such passes, the remaining rows can instead be spread evenly. The quickest of
    these plans is taken. `busy` tokens keep a device busy, and no pack has more than `limit`.
    """
    filled, plans = list[list[_Pack]](), []
    while rows:
        # One device waits for nobody, and its small passes may need no recomputation.
        if devices > 1 and (rest := _spread(rows, devices, limit)):
            plans.append(filled + rest)
        packs, rows = _fill(rows, devices, max(rows[0].tokens, busy), work, limit if devices > 1 else busy)
        filled.append(packs)
    # A pass also has a fixed cost: launching its kernels, and under ZeRO its exchanges.
    return min([*plans, filled], key=lambda plan: sum(max(p.time for p in ps) + busy / 32 for ps in plan))


def _fill(
    rows: list[_Row], devices: int, length: int, work: Work, limit: int
) -> tuple[list[_Pack], list[_Row]]:
    """One pass that takes no longer than a row of `length` tokens would, and the rows that it leaves."""
    packs, left, time = [_Pack() for _ in range(devices)], [], work(length)
    for row in rows:
        pack = min(packs, key=lambda each: each.time)
        if not pack.rows or (pack.time + row.time <= time and pack.tokens + row.tokens <= limit):
            pack.add(row)
        else:
            left.append(row)
    return packs, left


def _spread(rows: list[_Row], devices: int, limit: int) -> list[list[_Pack]]:
    """The rows in the fewest passes for their tokens, each in the lightest pack. [] if that has no room."""
    passes = math.ceil(sum(row.tokens for row in rows) / (devices * limit))
    packs = [_Pack() for _ in range(passes * devices)]
    for row in rows:
        pack = min(packs, key=lambda each: each.time)
        if pack.tokens + row.tokens > limit:
            return []
        pack.add(row)
    packs.sort(key=lambda pack: -pack.time)
    return [packs[at : at + devices] for at in range(0, len(packs), devices)]
