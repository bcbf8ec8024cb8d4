"""Worker processes, threads and child programs that do not outlive this process.

`ordered_map` runs a function over a stream of tasks on several cores, in order and in bounded memory.
"""

import gc
import logging
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any, TypeVar

from toolkit.errors import InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

# One process feeds the others, and cannot keep more than about this many busy.
MOST_WORKERS = 8

_function: Callable[[Any], Any]


def ordered_map(
    function: Callable[[T], R], tasks: Iterator[T], workers: int | None = None
) -> Iterator[tuple[T, R]]:
    """Yield each task with its result, in order. `workers` defaults to one per core, up to `MOST_WORKERS`.

    Workers are forked, so they start at once, need no importable `__main__`, and inherit `function` with all
    that it has compiled. Forking is safe only on Linux: elsewhere the tasks run in this process.
    """
    if sys.platform != "linux":
        workers = 1
    workers = workers or min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    first = list(islice(tasks, workers if workers > 1 else 0))
    workers = _workers_allowed(len(first)) if len(first) > 1 else 1
    if workers < 2:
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
                yield _oldest_result(running)
        while running:
            yield _oldest_result(running)
    except BrokenProcessPool:
        raise InputError("a worker process", "was killed", "If memory ran out, pass --workers 1.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterator[T], size: int) -> Iterator[list[T]]:
    return iter(lambda: list(islice(items, size)), [])


def start_thread(target: Callable[[], object]) -> threading.Thread | None:
    """Run `target` in a daemon thread. None if the system is at its limit of threads or memory."""
    thread = threading.Thread(target=target, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


@contextmanager
def one_behind() -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yield a function that starts a job in a thread, once the job before it has ended.

    The block's end waits for the last job. A job's exception is raised by whichever of the two comes next.
    """
    thread: threading.Thread | None = None
    errors: list[Exception] = []

    def run(job: Callable[[], object]) -> None:
        try:
            job()
        except Exception as error:
            errors.append(error)

    def start(job: Callable[[], object]) -> None:
        nonlocal thread
        if thread:
            thread.join()
        if errors:
            raise errors[0]
        thread = start_thread(partial(run, job))
        if thread is None:
            job()

    try:
        yield start
    finally:
        if thread:
            thread.join()
    if errors:
        raise errors[0]


def _workers_allowed(wanted: int) -> int:
    """How many worker processes the system has room for, found by starting as many threads as they need.

    A process pool that fails to start one of its own threads hangs. It has two, and each worker is a process
    with one further thread. Linux counts processes and threads against the same limit.
    """
    release = threading.Event()
    try:
        threads = [start_thread(release.wait) for _ in range(2 + 2 * wanted)]
    finally:
        release.set()
    started = [thread for thread in threads if thread]
    for thread in started:
        thread.join()
    allowed = max((len(started) - 2) // 2, 1)
    if allowed < wanted:
        logger.warning(
            "The system has room for only %d of %d worker processes, so this runs more slowly. "
            "`ulimit -u -v` shows its limits.",
            *(allowed, wanted),
        )
    return allowed


def _oldest_result(running: Any) -> Any:
    task, future = running.popleft()
    return task, future.result()


def _start_worker(function: Callable[[Any], Any]) -> None:
    import multiprocessing

    global _function
    _function = function
    gc.freeze()  # a collection would walk, and so copy, all that the parent holds
    gc.set_threshold(50_000)  # rows make no cycles, and by default every few of them start a collection
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent winds the pool down
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        if parent:
            parent.join()
            os._exit(1)

    # A pool's workers would otherwise wait for ever once their parent is killed.
    start_thread(follow_parent)


def _run(task: Any) -> Any:
    return _function(task)


_GRACE_SECONDS = 30.0

_WATCHER = ("/bin/sh", "-c", "trap '' TERM; read -r line; kill -TERM 0; sleep 5; kill -KILL 0")
"""A shell that kills its process group when its stdin closes, which happens even if we get SIGKILL."""


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator[Popen[bytes]]:
    """Start a program that is killed, with its children, when the block or this process ends in any way.

    Left running, it would keep its GPUs and its locks. `options` go to `Popen`.
    """
    with ExitStack() as stack:
        watcher = stack.enter_context(
            Popen(_WATCHER, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
        )
        stack.callback(watcher.kill)
        process = stack.enter_context(Popen(command, stdin=DEVNULL, process_group=watcher.pid, **options))
        stack.callback(os.killpg, watcher.pid, signal.SIGKILL)
        try:
            yield process
        finally:
            # A launcher's ranks have their own process groups, and one that hangs in NCCL outlasts SIGTERM.
            stack.enter_context(_killing_descendants(process))
            os.killpg(watcher.pid, signal.SIGTERM)
            with suppress(TimeoutExpired):
                process.wait(_GRACE_SECONDS)


@contextmanager
def _killing_descendants(process: Popen[bytes]) -> Iterator[None]:
    """After the block, kill those of a process's present descendants that are still running."""
    import psutil

    descendants: list[psutil.Process] = []
    with suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    try:
        yield
    finally:
        for each in descendants:
            with suppress(psutil.Error):
                each.kill()
