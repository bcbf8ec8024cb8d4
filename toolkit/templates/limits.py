"""Stopping a template that loops or fills the memory.

A timer of CPU time interrupts the render, which leaves SIGALRM to other code. Only the main thread of a POSIX
process can be interrupted, so elsewhere there is no limit.
"""

import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

T = TypeVar("T")

MAX_SECONDS = 10
MAX_GROWTH_BYTES = 2 * 2**30

_TICK_SECONDS = 0.05

_ticks: list[tuple[float, int]] | None = None
"""The time and the memory at each tick of the render that is under way."""


class OverLimit(BaseException):
    """No `Exception`, since Jinja passes over those while it works out constants."""


def limited(render: Callable[[], T]) -> T:
    global _ticks
    if threading.current_thread() is not threading.main_thread() or not _listen():
        return render()
    _ticks = []
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        return render()
    finally:
        _ticks = None
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@cache
def _listen() -> bool:
    """Once for all renders, and not if a profiler has taken the signal."""
    if sys.platform == "win32" or signal.getsignal(signal.SIGVTALRM) != signal.SIG_DFL:
        return False
    signal.signal(signal.SIGVTALRM, _tick)
    return True


def _tick(*_: object) -> None:
    if _ticks is None:
        return
    _ticks.append((time.thread_time(), _peak_bytes()))
    if _ticks[-1][0] - _ticks[0][0] > MAX_SECONDS:
        raise OverLimit(f"{MAX_SECONDS} s")
    if _ticks[-1][1] - _ticks[0][1] > MAX_GROWTH_BYTES:
        raise OverLimit(f"{MAX_GROWTH_BYTES / 2**30:.2g} GB")


def _peak_bytes() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
