"""Running a function over a stream of tasks on several cores, in order and in bounded memory."""

import gc
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

from toolkit.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

# One process feeds the others, and cannot keep more than about this many busy.
_MOST_WORKERS = 8

_function: Callable[[Any], Any]


def ordered_map(
    function: Callable[[T], R], tasks: Iterator[T], workers: int | None = None
) -> Iterator[tuple[T, R]]:
    """Each task with its result. `workers` defaults to the cores at hand.

    Workers are forked, so they start at once, need no importable `__main__`, and inherit `function` with
    all that it has compiled. Forking is safe only on Linux: elsewhere the tasks run in this process.
    """
    if sys.platform != "linux":
        workers = 1
    workers = workers or min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    first = list(islice(tasks, 2 if workers > 1 else 0))
    if len(first) < 2:
        yield from ((task, function(task)) for task in chain(first, tasks))
        return

    import multiprocessing
    from concurrent.futures import Future
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (function,))
    running: deque[tuple[T, Future[R]]] = deque()
    try:
        for task in chain(first, tasks):
            running.append((task, pool.submit(_run, task)))
            if len(running) > 2 * workers + 2:
                yield _finished(running)
        while running:
            yield _finished(running)
    except BrokenProcessPool:
        raise InputError("a worker process", "was killed", "If memory ran out, pass --workers 1.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterator[T], size: int) -> Iterator[list[T]]:
    return iter(lambda: list(islice(items, size)), [])


def _finished(running: Any) -> Any:
    task, future = running.popleft()
    return task, future.result()


def _start_worker(function: Callable[[Any], Any]) -> None:
    import multiprocessing
    import threading

    global _function
    _function = function
    gc.freeze()  # a collection would walk, and so copy, all that the parent holds
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent winds the pool down
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    # A pool's workers would otherwise wait for ever once their parent is killed.
    threading.Thread(target=follow_parent, daemon=True).start()


def _run(task: Any) -> Any:
    return _function(task)
