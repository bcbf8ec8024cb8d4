"""A simulation of how long eight ranks wait for each other, under the passes that training really plans.

Ranks move in lock step, as under ZeRO-3: a pass takes as long as its slowest rank. A rank's time is counted
here in FLOPs, independently of the planner's own estimate, under three assumptions about attention's kernel.
Communication is not counted.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scripts.benchmarks.printing import header, row
from scripts.benchmarks.settings import Settings
from toolkit.training.architectures import KNOWN_CONFIGS
from toolkit.training.passes import Pass, Work, plan_batching, plan_passes

RANKS, GLOBAL_BATCH = 8, 64
SHORTEST, LONGEST = 500, 32_000

Draw = Callable[[np.random.Generator, int], NDArray[Any]]
LENGTHS: dict[str, Draw] = {
    "log-normal, median 8,000": lambda random, n: random.lognormal(np.log(8000), 0.9, n),
    "log-normal, median 3,000": lambda random, n: random.lognormal(np.log(3000), 1.1, n),
    "log-uniform": lambda random, n: np.exp(random.uniform(np.log(SHORTEST), np.log(LONGEST), n)),
    "uniform": lambda random, n: random.uniform(SHORTEST, LONGEST, n),
}
"""Dolci's range of lengths is known and its distribution is not, so several are tried."""


@dataclass(frozen=True)
class Kernel:
    efficiency: float
    """Attention's FLOPs a second, as a share of a linear layer's."""
    keys_past_window: float = 1.0
    """The keys that a query past the sliding window is multiplied with, in windows."""


KERNELS = (Kernel(1.0), Kernel(0.5), Kernel(0.35, keys_past_window=1.5))
"""Attention as fast as a matrix product, at half of that, and as slow as SDPA with a banded mask may be."""


def draw_lengths(distribution: str, rows: int, seed: int = 0) -> NDArray[Any]:
    drawn = LENGTHS[distribution](np.random.default_rng(seed), 4 * rows).astype(int)
    return drawn[(drawn >= SHORTEST) & (drawn <= LONGEST)][:rows]


def row_flops(lengths: NDArray[Any], config: Mapping[str, Any], kernel: Kernel) -> NDArray[Any]:
    """Each row's forward pass, its recomputation and its backward pass, with frozen weights."""
    hidden, window, kinds = config["hidden_size"], config["sliding_window"], config["layer_types"]
    keys = hidden * config["num_key_value_heads"] / config["num_attention_heads"]
    block = hidden * (2 * hidden + 2 * keys + 3 * config["intermediate_size"])
    linear = 3 * 2 * (len(kinds) * block + hidden * config["vocab_size"]) * lengths
    near = np.minimum(lengths, window)
    sliding = near**2 / 2 + (lengths - near) * window * kernel.keys_past_window
    pairs = kinds.count("full_attention") * lengths**2 / 2 + kinds.count("sliding_attention") * sliding
    return np.asarray(linear + 4.5 * 4 * hidden * pairs / kernel.efficiency)


def plan(lengths: NDArray[Any], config: Mapping[str, Any], *, packed: bool) -> list[list[Pass]]:
    batching = plan_batching(GLOBAL_BATCH, RANKS, int(lengths.max()), on_cpu=False, packable=packed)
    return plan_passes(range(len(lengths)), lengths, GLOBAL_BATCH, RANKS, batching, Work.of(config))


def idle_share(steps: Sequence[Sequence[Pass]], flops: NDArray[Any]) -> float:
    waited_for = sum(max(flops[rows].sum() for rows in each) for step in steps for each in step)
    return float(1 - flops.sum() / (RANKS * waited_for))


def run(settings: Settings) -> None:
    rows = 640 if settings.small else 10_000
    print(f"{rows:,} rows of {SHORTEST} to {LONGEST:,} tokens, on {RANKS} ranks, {GLOBAL_BATCH} rows a step.")
    print("A range spans the assumptions about attention's speed.\n")
    header("Model", "Lengths", "Idle, one row a pass", "Idle, packed", "Passes a step, packed")
    for name, config in KNOWN_CONFIGS.items():
        for distribution in LENGTHS:
            lengths, cells = draw_lengths(distribution, rows), []
            for packed in (False, True):
                steps = plan(lengths, config, packed=packed)
                idle = [100 * idle_share(steps, row_flops(lengths, config, kernel)) for kernel in KERNELS]
                cells.append(f"{min(idle):.1f} to {max(idle):.1f}%")
            row(name.rpartition("-")[2], distribution, *cells, f"{np.mean(list(map(len, steps))):.1f}")
