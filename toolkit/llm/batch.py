"""Filling the reply cache through OpenAI's Batch API, at half price.

The work is first *rehearsed*: it runs with clients that only collect the requests which the cache lacks.
Those are sent as batches, and the work is rehearsed again, since a bad reply leads to a further request. In
the end it runs from the cache alone, so the code that asks is the same with and without batches.
"""

import json
import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeVar

from filelock import FileLock
from pydantic import BaseModel

from toolkit.errors import InputError, check_version, clip, counted
from toolkit.llm.asking import CachedClient
from toolkit.llm.client import Body
from toolkit.llm.endpoint import Endpoint
from toolkit.llm.failures import Failure, said
from toolkit.llm.replies import Completion
from toolkit.manifest import fingerprint
from toolkit.outputs import staged
from toolkit.progress import Progress
from toolkit.records import Record, parse, read_json

if TYPE_CHECKING:
    from openai.types import Batch

    from toolkit.llm.batch_api import BatchApi

T = TypeVar("T")
U = TypeVar("U")
logger = logging.getLogger(__name__)

# --- The journal of submitted batches

ROUTE: Final = "/v1/chat/completions"
ENDED = ("completed", "expired", "cancelled", "failed")
FORMAT_VERSION = 1

_REMEDY = "Restore it, or delete it and pay for its requests again."


class Submission(Record):
    """The journal's record of one batch."""

    format_version: int = FORMAT_VERSION
    file_id: str
    uploaded_at: int
    batch_id: str | None = None
    """None until the server has confirmed it. The batch may exist all the same."""
    keys: tuple[str, ...]
    """The cache key of each request, which is also its id in the batch."""
    size: int
    """The size of the uploaded file, in bytes."""


class Journal:
    """The batches that were submitted and are not yet in the cache: a small file for each, beside the cache.

    A record is written before its batch is created, and removed after its replies are stored. So whenever a
    run is killed, the next one knows of everything that may be charged.
    """

    def __init__(self, cache: Path) -> None:
        self.folder = cache.absolute() / "batches"

    def path(self, submission: Submission) -> Path:
        return self.folder / f"{fingerprint([submission.file_id, submission.keys[0]])}.json"

    def read(self) -> list[Submission]:
        submissions = []
        for path in sorted(self.folder.glob("*.json")):
            with suppress(FileNotFoundError):  # another process has just collected it
                value = read_json(path, _REMEDY)
                check_version(value.get("format_version"), FORMAT_VERSION, path)
                submissions.append(parse(Submission, value, path, _REMEDY))
        return submissions

    def write(self, submission: Submission) -> Submission:
        with staged(self.path(submission)) as (new,), new.open("w", encoding="utf-8") as file:
            file.write(submission.to_line())
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave it empty, with the batch paid for
        return submission

    def remove(self, submission: Submission) -> None:
        self.path(submission).unlink(missing_ok=True)


# --- The client

MOST_REQUESTS = 50_000
MOST_BYTES = 200 * 10**6
POLL_SECONDS = 30.0
_POLLS_A_WAIT, _MOST_WAITS = 20, 150
"""A full queue is tried every ten minutes, for just over the day within which the batches in it must end."""

_UNANSWERED = Completion(failure=Failure.UNANSWERED)


class BatchClient(CachedClient):
    """A client for one thread that sends batches. Outside `fill_cache`, it answers only from the cache."""

    def __init__(self, endpoint: Endpoint, cache: Path) -> None:
        super().__init__(endpoint, cache)
        self.journal = Journal(cache)
        self.awaited: dict[str, Submission] = {}
        """The batches that are still running, by the id of their uploaded file."""
        self._lines: dict[str, bytes] = {}
        self._submitted: dict[str, Submission] = {}
        self._failed: dict[str, Completion] = {}
        self._counted: set[str] = set()
        self._file_bytes = self._round_bytes = self._waits = 0
        self._queue_bytes = math.inf
        self._is_direct = self._was_too_large = False
        self._read_journal()

    def map(
        self, function: Callable[[T], U], items: Iterable[T], *, ordered: bool = True
    ) -> Generator[U, None, None]:
        return (function(item) for item in items)

    def is_paid(self, key: str) -> bool:
        return key in self._submitted or super().is_paid(key)

    @contextmanager
    def directly(self) -> Iterator[None]:
        """Send requests at once and at the full price, for the few that must come first, such as the exam."""
        self._is_direct = True
        try:
            yield
        finally:
            self._is_direct = False

    def begin_round(self) -> None:
        for submission in self.journal.read():
            if all(self._cache.get(key) for key in submission.keys):  # a run without batches paid again
                self.journal.remove(submission)
        self._read_journal()
        if not self._was_too_large:  # the limit that was met may have been another job's share of the queue
            self._queue_bytes *= 2
        self._round_bytes, self.is_rehearsing, self._was_too_large = 0, True, False

    def end_round(self) -> None:
        self._submit()
        self.is_rehearsing = False

    def poll(self) -> int:
        """Collect the batches that have ended. Returns how many requests of the others are unanswered."""
        left = 0
        for file_id, submission in list(self.awaited.items()):
            assert submission.batch_id is not None
            batch = self._api.status(submission.batch_id, self.journal.path(submission))
            if batch.status in ENDED:
                self._collect(batch, submission)
                del self.awaited[file_id]
            else:
                counts = batch.request_counts
                done = counts.completed + counts.failed if counts else 0
                left += max(len(submission.keys) - done, 1)
        return left

    @cached_property
    def _api(self) -> "BatchApi":
        self._prepare()
        sdk = self._connect().sdk
        from toolkit.llm.batch_api import BatchApi

        return BatchApi(sdk, self.endpoint)

    def _read_journal(self) -> None:
        self._submitted = {key: submission for submission in self.journal.read() for key in submission.keys}

    def _complete(self, body: Body, kind: type[BaseModel]) -> Completion:
        if self._is_direct:
            return super()._complete(body, kind)
        key = self._key(body)
        completion = self._usable(key, kind)
        if completion:
            self._count(cached_calls=key not in self._counted)
            self._counted.add(key)
            return completion
        unusable = self._cache.get(key)
        if unusable:  # a batch is stored before the type of its replies is known
            self._cache.discard(key)
            if key in self._counted:
                self._failed[key] = unusable
        if self.is_rehearsing and key not in self._failed and key not in self._lines:
            if key in self._submitted:
                self._resume(self._submitted[key])
            if key not in self._submitted:
                self._add(key, self._as_sent(body))
        return self._failed.get(key, _UNANSWERED)

    def _resume(self, submission: Submission) -> None:
        """Wait for a batch that an earlier run submitted, rather than pay for its requests again."""
        if submission.file_id in self.awaited:
            return
        batch_id = submission.batch_id or self._api.find(submission.file_id, submission.uploaded_at)
        if batch_id:
            logger.info("Found %s, which an earlier run submitted.", batch_id)
            self.awaited[submission.file_id] = submission.model_copy(update={"batch_id": batch_id})
            self._round_bytes += submission.size
        else:  # that run ended between the upload and the batch
            self.journal.remove(submission)
            for key in submission.keys:
                del self._submitted[key]

    def _add(self, key: str, body: Body) -> None:
        line = json.dumps({"custom_id": key, "method": "POST", "url": ROUTE, "body": body}).encode() + b"\n"
        if self._round_bytes and self._round_bytes + len(line) > self._queue_bytes:
            return  # it waits for a later round
        if len(self._lines) == MOST_REQUESTS or self._file_bytes + len(line) > MOST_BYTES:
            self._submit()
        self._lines[key] = line
        self._file_bytes += len(line)
        self._round_bytes += len(line)

    def _submit(self) -> None:
        if not self._lines:
            return
        file_id, at = self._api.upload(b"".join(self._lines.values()))
        keys = tuple(self._lines)
        submission = Submission(file_id=file_id, uploaded_at=at, keys=keys, size=self._file_bytes)
        self.journal.write(submission)
        batch_id = self._api.create(file_id, at)
        self.awaited[file_id] = self.journal.write(submission.model_copy(update={"batch_id": batch_id}))
        self._submitted |= dict.fromkeys(self._lines, self.awaited[file_id])
        requests = counted(len(keys), "request")
        logger.info("Submitted %s, with %s. It is safe to stop and rerun.", batch_id, requests)
        self._lines, self._file_bytes = {}, 0

    def _collect(self, batch: "Batch", submission: Submission) -> None:
        """Store the replies of a batch that has ended, and remove it from the journal."""
        keys, paid, fatal = set(submission.keys), {}, None
        for key, outcome in self._api.results(batch, self.journal.path(submission)):
            if isinstance(outcome, InputError):
                fatal = outcome
            elif outcome.failure:
                self._failed[key] = outcome
            elif key in keys:
                paid[key] = outcome
        self._cache.put_all(paid)
        self.journal.remove(submission)
        if fatal:
            raise fatal
        if batch.status == "failed" and not paid:
            self._handle_failure(batch, submission)
            return
        if self._waits:  # the batches had to shrink because the queue was full, and not because it is small
            self._queue_bytes, self._waits = math.inf, 0
        self._counted |= keys
        for key in keys:
            self._meter(paid.get(key) or self._failed.setdefault(key, _UNANSWERED))

    def _handle_failure(self, batch: "Batch", submission: Submission) -> None:
        """Handle a batch that ran nothing. No call gives an account's queue limit, so find it by trial."""
        errors = (batch.errors.data if batch.errors else None) or []
        if any(error.code == "token_limit_exceeded" for error in errors):
            others = self._api.running() - {each.batch_id for each in self.journal.read()}
            if others:
                names = clip(", ".join(sorted(others)))
                logger.info("The account's queue is taken by %s. Waiting for room.", names)
                while others <= self._api.running():
                    time.sleep(POLL_SECONDS)
                return
            if len(submission.keys) > 1 or self._round_bytes > submission.size:
                logger.info("%s did not fit the account's queue. Smaller batches follow in turn.", batch.id)
                self._queue_bytes, self._was_too_large = self._round_bytes / 2, True
                return
            # The limit is the whole organisation's, and a key lists only the batches of its own project.
            if self._waits < _MOST_WAITS:
                if not self._waits:
                    logger.info(
                        "Other projects' batches seem to fill the queue. Waiting up to a day for room."
                    )
                self._queue_bytes, self._was_too_large, self._waits = 1, True, self._waits + 1
                time.sleep(_POLLS_A_WAIT * POLL_SECONDS)
                return
        why = said(self.endpoint, (errors[0].message or errors[0].code or "") if errors else "")
        raise self.error(f"rejected {batch.id} ({why})", "Mend that, or leave out --batch.")


def fill_cache(clients: Sequence[BatchClient], rehearse: Callable[[], object], progress: Progress) -> None:
    """Rehearse and send batches until `rehearse` asks nothing new. The clients must share one cache."""
    folder = clients[0].journal.folder
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        with FileLock(folder / "lock"):  # so that two runs do not both submit a request
            for client in clients:
                client.begin_round()
            rehearse()
            for client in clients:
                client.end_round()
        total = sum(len(s.keys) for client in clients for s in client.awaited.values())
        if not total:
            return
        while left := sum(client.poll() for client in clients):
            progress("Waiting for the batches", total - left, total)
            time.sleep(POLL_SECONDS)
        progress("Waiting for the batches", total, total)


def warn_of_uncollected(cache: Path, client: CachedClient) -> None:
    """Warn if a run without batches would pay again for requests that a batch already holds."""
    journal = Journal(cache)
    if not all(client.is_paid(key) for submission in journal.read() for key in submission.keys):
        logger.warning(
            "%s records uncollected batches. Without --batch, their requests are paid for again.",
            journal.folder,
        )
