"""The batches that were submitted and are not yet in the cache: a small file for each, beside the cache.

A record is written before its batch is created, and removed after its replies are stored. So whenever a run
is killed, the next one knows of everything that may be charged.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Final

from toolkit.errors import check_version
from toolkit.manifest import fingerprint
from toolkit.outputs import staged
from toolkit.records import Record, parse, read_json

ROUTE: Final = "/v1/chat/completions"
ENDED = ("completed", "expired", "cancelled", "failed")
FORMAT_VERSION = 1

_REMEDY = "Restore it, or delete it and pay for its requests again."


class Submission(Record):
    format_version: int = FORMAT_VERSION
    file_id: str
    uploaded_at: int
    batch_id: str | None = None
    """None until the server has confirmed it. The batch may exist all the same."""
    keys: tuple[str, ...]
    """The cache key of each request, which is also its id in the batch."""
    size: int
    """Of the file, in bytes."""


class Journal:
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
