"""Training several adapters at once on a CPU, each on its share of the cores.

One run cannot keep many cores busy: it starts up on one, and its small operations do not divide.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import torch

from toolkit import bundled
from toolkit.errors import InputError
from toolkit.parallel import tethered
from toolkit.training.experts import empty_model
from toolkit.training.memory import sizes_of
from toolkit.training.plan import Plan

_SLACK, _LIBRARY_BYTES = 1.5, 2 * 2**30
"""A run also holds what the allocator cannot reuse, and the libraries of the trainer and its launcher."""

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def runs_at_once(plans: Sequence[Plan], most: int | None) -> int:
    """How many of these runs the cores and free memory allow at once. 1 unless each is one CPU process."""
    wanted = min(len(plans), most or len(plans), torch.get_num_threads())
    if wanted == 1 or not all(plan.on_cpu and plan.launch.engine == "single" for plan in plans):
        return 1
    largest = max(plans, key=lambda plan: plan.batching.tokens_per_pass)
    return max(min(wanted, free_memory() // _bytes_needed(largest)), 1)


def train_side_by_side(recipes: Sequence[Path], config: Path) -> None:
    """Launch the training script on each recipe. If one run fails, the others still finish."""
    threads = str(max(torch.get_num_threads() // len(recipes), 1))
    command = [sys.executable, "-m", "accelerate.commands.launch", "--quiet", "--config_file", str(config)]
    command += ["--num_processes", "1", "--num_cpu_threads_per_process", threads]
    command += [str(bundled.TRAINING_SCRIPT), "--config"]
    # Several progress bars cannot share a terminal, so the runs print lines.
    environment = os.environ | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "TERM": "dumb"}
    with ExitStack() as stack:
        runs = [
            stack.enter_context(tethered([*command, str(each)], stdout=subprocess.DEVNULL, env=environment))
            for each in recipes
        ]
        codes = [run.wait() for run in runs]
    for recipe, code in zip(recipes, codes, strict=True):
        if code:
            remedy = (
                "Mend what it reported above or, if memory ran out, set train.runs_at_once=1. "
                "Then run the study again: finished work is kept."
            )
            raise InputError(recipe, f"did not finish (accelerate launch ended with {code})", remedy)


def free_memory() -> int:
    """The bytes that new processes can have. A container's limit is not among what psutil reports."""
    free = [psutil.virtual_memory().available]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            free.append(int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return int(min(free))


def _bytes_needed(plan: Plan) -> int:
    recipe, tokens = plan.recipe, plan.batching.tokens_per_pass
    sizes = sizes_of(empty_model(plan.base, recipe, recipe.model, plan.experts), recipe.model)
    kept = tokens  # the longest pass that keeps all of its activations
    if recipe.checkpointing is not False:
        kept = min(tokens, sizes.tokens_without_checkpointing(plan.launch, torch.device("cpu")))
    activations = kept * sizes.block_bytes * sizes.config.num_hidden_layers
    return int(_SLACK * (sizes.memory(plan.launch, tokens).total + activations)) + _LIBRARY_BYTES
