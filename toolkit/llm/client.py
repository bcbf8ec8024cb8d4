"""The client that sends every request to a model's server, for judges, rewriters and rollouts."""

import logging
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self, TypeVar

from toolkit.errors import InputError
from toolkit.llm.endpoint import Endpoint
from toolkit.llm.failures import TRANSIENT, BadSetting, Failed, Failure
from toolkit.llm.prompts import Messages
from toolkit.llm.replies import Completion, read_completion
from toolkit.llm.retired import warn_of_shutdown
from toolkit.parallel import start_thread

if TYPE_CHECKING:
    from toolkit.llm.transport import Transport

T = TypeVar("T")
U = TypeVar("U")
logger = logging.getLogger(__name__)

Body = dict[str, Any]


@dataclass(frozen=True)
class Usage:
    """The calls and tokens that this run has spent, without those from before it was resumed."""

    calls: int = 0
    """Requests sent, whatever came of them. Retries of one request count once."""
    cached_calls: int = 0
    """Requests answered by the cache, or by an identical one in flight. They add no tokens."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    unmetered_calls: int = 0
    """Replies that came without token counts. If there are any, the totals are too low."""
    cache_write_tokens: int = 0
    """The prompt tokens that the provider wrote to its own prompt cache, for which it charges more."""
    cache_read_tokens: int = 0
    """The prompt tokens that it read from there, for which it charges less."""


class Outage(InputError):
    """So many requests in a row have failed that the endpoint is taken to be down."""


class Client:
    """Sends requests to one endpoint, from any number of threads, and ends the run when it is down.

    `call` takes any route, and `chat` reads a chat reply. This is all that rollouts need: they keep their
    own replies, and two samples of a prompt must differ. Judges and rewriters use `CachedClient`.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._transport: Transport | None = None
        self._truncation = Truncation()
        self._lock = threading.Lock()
        self._connecting = threading.Lock()
        self._slots = threading.Semaphore(endpoint.concurrency)
        self._counts: Counter[str] = Counter()
        self._faults_in_a_row = 0
        self._has_answered = self._is_closed = False
        self._fatal: InputError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def usage(self) -> Usage:
        with self._lock:
            return Usage(**self._counts)

    def call(self, route: str, body: Body | None = None, *, at_root: bool = False) -> Any:
        """POST `body`, or GET without one. `at_root` is for a server's own routes, beside /v1.

        Raises `Failed` for a fault of this request, and another `InputError` if no request could succeed.
        """
        return self._connect().call(route, body, at_root)

    def chat(self, body: Body) -> Completion:
        """Send a chat request. The reply may be filtered or cut off, but the server read the whole prompt.

        Raises as `call` does.
        """
        messages = body["messages"]
        if not self._truncation.would_cut(messages):
            completion = self._send(body)

            def count(padded: Messages) -> int:
                return self._send(body | {"messages": padded}).prompt_tokens or 0

            # OpenAI refuses an overlong prompt, so no test of its count is worth paying for.
            read = None if self.endpoint.is_openai else completion.prompt_tokens
            if not self._truncation.was_cut(messages, read, count):
                return completion
        cause = f"reads only {self._truncation.limit:,} tokens of a longer prompt"
        raise Failed(self.endpoint.url, cause, "Start it with a larger context.", Failure.TOO_LONG)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Wrap the requests for one item: wait for a free slot, and count failures to detect an outage."""
        with self._slots:
            self._check_running()
            try:
                yield
            except InputError as error:
                # Once the settings have been accepted, a complaint that names one is about this prompt.
                if isinstance(error, BadSetting) and self._has_answered:
                    error = Failed(error.place, error.cause, failure=Failure.REJECTED)
                fatal = self._ends_the_run(error)
                if fatal:
                    self._fatal = self._fatal or fatal
                raise fatal or error from None
            self._has_answered = True
            self._note_success()

    def map(
        self, function: Callable[[T], U], items: Iterable[T], *, ordered: bool = True
    ) -> Generator[U, None, None]:
        """Run `function`, which may send requests, on several items at a time, and yield its results.

        `items` is read in the caller's thread, and only as needed. Once the map ends, by an exception or
        by being closed, its workers send nothing more.
        """
        return threaded_map(function, items, self.endpoint.concurrency, ordered=ordered)

    def listed_models(self) -> Any:
        """The server's list of models, or None if it gives none. It warns if ours is to be shut down."""
        cards = self._connect().models()
        warn_of_shutdown(cards, self.endpoint.model)
        return cards

    def error(self, cause: str, remedy: str) -> InputError:
        return InputError(self.endpoint.url, cause, remedy)

    def close(self) -> None:
        self._is_closed = True
        if self._transport is not None:
            self._transport.close()

    def _send(self, body: Body) -> Completion:
        try:
            completion = read_completion(self.call("/chat/completions", body))
        except Failed as failed:
            self._count(calls=1)
            if failed.failure not in (Failure.REFUSED, Failure.CUT_OFF):
                raise
            finish: Any = "filtered" if failed.failure is Failure.REFUSED else "length"
            return Completion(failure=failed.failure, finish=finish, detail=failed.cause)
        self._meter(completion)
        if completion.failure in TRANSIENT:
            raise Failed(self.endpoint.url, f"sent no finished reply ({completion.detail})")
        return completion

    def _connect(self) -> "Transport":
        with self._connecting:
            if self._transport is None:
                self.endpoint.api_key()  # a missing key should not wait for the import
                from toolkit.llm.transport import Transport

                self._transport = Transport(self.endpoint, self._check_running)
            return self._transport

    def _check_running(self) -> None:
        if self._fatal is not None:
            raise type(self._fatal)(*self._fatal.args)
        if self._is_closed:
            raise Abandoned("the client is closed")
        _check_not_abandoned()

    def _meter(self, completion: Completion) -> None:
        self._count(
            calls=1,
            prompt_tokens=completion.prompt_tokens or 0,
            completion_tokens=completion.completion_tokens or 0,
            unmetered_calls=completion.failure is None and completion.prompt_tokens is None,
            cache_write_tokens=completion.cache_write_tokens or 0,
            cache_read_tokens=completion.cache_read_tokens or 0,
        )

    def _count(self, **amounts: int) -> None:
        with self._lock:
            self._counts.update({name: int(amount) for name, amount in amounts.items()})

    def _note_success(self) -> None:
        with self._lock:
            self._faults_in_a_row = 0

    def _ends_the_run(self, error: InputError) -> InputError | None:
        """Return the error that should stop the run, or None if later requests may still succeed."""
        if not isinstance(error, Failed):
            return error
        with self._lock:
            self._faults_in_a_row = faults = self._faults_in_a_row + 1 if error.failure in TRANSIENT else 0
        # More than one wave of requests, which a single bad moment could fail together.
        if faults > max(4, self.endpoint.concurrency):
            cause = f"failed {faults} requests in a row, each after its retries (the last: {error.cause})"
            remedy = "Check the server, or lower the concurrency or raise the timeout. Paid replies are kept."
            return Outage(error.place, cause, remedy)
        return None


# --- A lazy map over threads. `ThreadPoolExecutor` will not do: its map reads all its input first, and at
# exit it waits for every thread, so Ctrl-C would hang for as long as the slowest request.

AHEAD = 128
"""How many items, for each worker, may be taken on while an earlier one is unfinished."""

_MOST_ADDRESS_SPACE = 0.7

_worker = threading.local()


class Abandoned(Exception):
    """Raised in a worker thread to end work whose result nobody is waiting for any more."""


def _check_not_abandoned() -> None:
    """Raise `Abandoned` in a worker whose map has ended, before it spends anything more."""
    stop = getattr(_worker, "stop", None)
    if stop is not None and stop.is_set():
        raise Abandoned


def _has_spare_memory() -> bool:
    """Whether another thread fits under `ulimit -v`, where stacks use up the address space for requests."""
    if sys.platform != "linux":
        return True
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return True
    import psutil

    return bool(psutil.Process().memory_info().vms < _MOST_ADDRESS_SPACE * limit)


def threaded_map(
    function: Callable[[T], U], items: Iterable[T], workers: int, *, ordered: bool = True
) -> Generator[U, None, None]:
    """Yield each result in the items' order, or else as it comes. The first exception is raised at once.

    A thread is started for each of the first `workers` items. If the system refuses one, the work goes on
    with fewer, or in the calling thread.
    """
    todo: SimpleQueue[tuple[int, T] | None] = SimpleQueue()
    done: SimpleQueue[tuple[int, U] | BaseException] = SimpleQueue()
    stop = threading.Event()

    def work() -> None:
        _worker.stop = stop
        while (task := todo.get()) is not None and not stop.is_set():
            try:
                done.put((task[0], function(task[1])))
            except BaseException as error:
                done.put(error)  # before the stop, so that it precedes the other workers' Abandoned
                stop.set()

    source, has_more = enumerate(items), True
    results: dict[int, U] = {}
    taken = given = threads = 0
    try:
        while has_more or given < taken:
            unfinished = taken - given - len(results)
            has_room = has_more and unfinished < 2 * workers and taken - given < AHEAD * workers
            # Unordered results go out before anything else is read, so that none is lost to an exception.
            if (not done.empty() and (ordered or not results)) or not (has_room or given in results):
                outcome = done.get()
                if isinstance(outcome, BaseException):
                    raise outcome
                results[outcome[0] if ordered else given + len(results)] = outcome[1]
            elif given in results:
                yield results.pop(given)
                given += 1
            elif (task := next(source, None)) is None:
                has_more = False
            else:
                if threads < workers:
                    if _has_spare_memory() and start_thread(work):
                        threads += 1
                    else:
                        # Half of them end, since the process is at a limit and has other work to do.
                        asked, workers = workers, (threads + 1) // 2
                        for _ in range(threads - workers):
                            todo.put(None)
                        logger.warning(
                            "The system has room for only %d of %d threads, so requests go %d at a time. "
                            "Lower --concurrency, or raise the limits that `ulimit -u -v` shows.",
                            *(threads, asked, max(workers, 1)),
                        )
                if not threads:
                    yield from (function(item) for _, item in chain([task], source))
                    return
                todo.put(task)
                taken += 1
    finally:
        stop.set()
        for _ in range(threads):
            todo.put(None)


# --- Detecting prompts that a server silently truncates

_PIECE = re.compile(r"\w+|[^\w\s]+")
_PADDING = "\n" + " ." * 32
_SLACK = 16
"""Servers keep a few tokens of the context free."""
_SMALLEST_CONTEXT = 512


class Truncation:
    """Detects that a server has cut a prompt to fit its context without an error, as Ollama does.

    The only evidence is `usage.prompt_tokens`, and we have no tokenizer to check it with. So a count that
    looks wrong is tested: the prompt is sent again with some words added. If it was whole, the count grows.
    """

    def __init__(self) -> None:
        self.limit: int | None = None
        """The number of tokens to which it has cut a prompt."""
        self._whole = _SMALLEST_CONTEXT - _SLACK
        self._lock = threading.Lock()

    def would_cut(self, messages: Messages) -> bool:
        return self.limit is not None and _fewest_tokens(messages) > self.limit

    def was_cut(self, messages: Messages, read: int | None, count: Callable[[Messages], int]) -> bool:
        """Whether the server cut a prompt that it counted as `read` tokens. `count` sends a test."""
        if read is None:
            return False
        with self._lock:  # one test answers for all the requests that wait here
            if self.limit is not None and abs(read - self.limit) <= _SLACK:
                return True
            # From twice the smallest, since a judge's ordinary prompt is about as long as that.
            is_round = read > _SMALLEST_CONTEXT and -read % _SMALLEST_CONTEXT <= _SLACK // 2
            if read <= self._whole or not (is_round or read < _fewest_tokens(messages)):
                return False
            *earlier, last = messages
            if count([*earlier, {**last, "content": last["content"] + _PADDING}]) > read:
                self._whole = read
                return False
            self.limit = read
            return True


def _fewest_tokens(messages: Messages) -> int:
    """A lower bound on the prompt's tokens: tokenizers seldom join two words, or a word and a sign."""
    return sum(len(_PIECE.findall(message["content"])) for message in messages)
