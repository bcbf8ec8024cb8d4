"""Timing a function or a command, and keeping one measurement's memory and caches from the next."""

import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import get_context
from typing import TypeVar

import psutil

T = TypeVar("T")

TOOLKIT = (sys.executable, "-m", "toolkit")
SAMPLE_SECONDS = 0.2


class BenchmarkError(Exception):
    """A measurement cannot be trusted, so it is not shown."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: int
    """The highest sample of its processes' resident memory, added up."""
    output: str


def timed(work: Callable[..., T], *arguments: object) -> tuple[float, T]:
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def time_command(command: Sequence[object], repeats: int = 1) -> Timing:
    """The median time, start-up included, and the highest peak."""
    return time_in_turn([command], repeats)[0]


def time_in_turn(
    commands: Sequence[Sequence[object]], repeats: int, before_each: Callable[[], object] = lambda: None
) -> list[Timing]:
    """`time_command` for each command. They take turns, so that a change in the machine's speed hits all."""
    runs: list[list[tuple[float, tuple[int, str]]]] = [[] for _ in commands]
    for _ in range(repeats):
        for command, own in zip(commands, runs, strict=True):
            before_each()
            own.append(timed(_watch, [str(part) for part in command]))
    timings = []
    for own in runs:
        peak, output = max(result for _, result in own)
        timings.append(Timing(statistics.median(seconds for seconds, _ in own), peak // 10**6, output))
    return timings


def _watch(command: list[str]) -> tuple[int, str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        watched, peak = psutil.Process(process.pid), 0
        while process.returncode is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [watched, *watched.children()]))
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=SAMPLE_SECONDS)
    # The audit exits 1 with a finding, and ripgrep without a match. A crash does too, but gives no result.
    if process.returncode != 0 and not (process.returncode == 1 and output):
        raise BenchmarkError(f"{shlex.join(command)} exited with {process.returncode}:\n{errors}")
    return peak, output


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def in_own_process(work: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()
