"""Finding the flagged rows of a whole mix, by pattern, with an LLM judge or with a function.

With a judge, a wide net of loose patterns picks candidate sentences, and the judge is asked about each. To
measure what the net misses, the judge also reads a random sample of each source's other rows in full.
"""

import logging
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace as replace_row

from toolkit.data.markup import markup
from toolkit.data.mix import Mix
from toolkit.data.reading import Mark, Reader
from toolkit.data.rows import Marks, Row
from toolkit.detection.behaviour import ALL_PARTS, Behaviour
from toolkit.detection.conversation import replies_in
from toolkit.detection.functions import check_is_function, function_name
from toolkit.detection.parts import texts_read
from toolkit.detection.scan import CLEAN, Detection, is_in_net, joined, scan_rows
from toolkit.detection.settings import JudgeLike, ScanJudge
from toolkit.detection.survey import Stratum, Survey
from toolkit.errors import counted
from toolkit.llm.endpoint import Endpoint
from toolkit.llm.failures import check_mostly_answered
from toolkit.parallel import batched
from toolkit.progress import Progress

if TYPE_CHECKING:
    from toolkit.detection.judge import AnyJudge
    from toolkit.llm.asking import CachedClient

logger = logging.getLogger(__name__)

Found = tuple[Row, Detection]

_BATCH_ROWS = 128


@dataclass(frozen=True)
class Detector:
    """A pack's patterns, an LLM judge or a function, behind one interface for scans and edits."""

    behaviour: Behaviour
    judge: JudgeLike | None
    client: "CachedClient | None"
    survey: Survey = field(default_factory=Survey)
    """The scan's counts. They are complete once `find` has yielded its last row."""

    def __post_init__(self) -> None:
        if self.judge is not None and not isinstance(self.judge, ScanJudge):
            check_is_function(self.judge, "judge", "a ScanJudge, as in ScanJudge(Endpoint(MODEL))")

    @cached_property
    def name(self) -> str:
        if isinstance(self.judge, ScanJudge):
            return self.judge.for_pack(self.behaviour).name
        return function_name(self.judge) if self.judge else "patterns"

    @cached_property
    def judging(self) -> "AnyJudge | None":
        """The judge of the parts that the pack reads. None if the patterns decide."""
        if self.judge is None:
            return None
        from toolkit.detection.judge import FunctionJudge, Judge  # a scan by pattern should not wait for it

        if isinstance(self.judge, ScanJudge):
            assert self.client
            return Judge(self.behaviour, self.client, self.behaviour.reads)
        return FunctionJudge(self.behaviour, self.judge, self.behaviour.reads)

    def settings(self) -> dict[str, object]:
        llm = self.judge if isinstance(self.judge, ScanJudge) else None
        return {
            "behaviour": self.behaviour.name,
            "patterns": self.behaviour.fingerprint,
            "judge": llm and llm.settings(self.behaviour),
            **({"judge_function": self.name} if self.judge and not llm else {}),
        }

    def find(self, mix: Mix, progress: Progress, workers: int | None) -> Iterator[Found]:
        """Yield each flagged row, in order. An LLM reads the mix twice, so it must then be `rereadable`."""
        behaviour, survey = self.behaviour, self.survey
        if isinstance(self.judge, ScanJudge) and self.client:
            settings = self.judge.for_pack(behaviour)
            jobs = plan_jobs(mix, behaviour, settings, survey, progress, workers)
            found = _find_by_judge(jobs, behaviour, settings, self.client, survey, progress)
        elif self.judging:
            found = _find_by_function(Reader(mix, progress, "Judging"), self.judging, survey)
        else:
            behaviour.require_patterns()
            found = find_by_pattern(Reader(mix, progress, "Scanning"), behaviour, survey, workers)
        return self._then_warn(found)

    def _then_warn(self, found: Iterator[Found]) -> Iterator[Found]:
        yield from found
        pack, rows = self.behaviour, self.survey.rows_with_calls
        if rows and "tool_calls" not in pack.reads and not pack.states_parts:
            flags = " ".join(f"--reads {part}" for part in ALL_PARTS)
            message = "Tool calls in %s hold text that is not read for %s. To read it too, pass %s."
            logger.warning(message, counted(rows, "row"), pack.name, flags)


@contextmanager
def open_detector(
    behaviour: Behaviour, judge: JudgeLike | None, cache: str | Path | None
) -> Iterator[Detector]:
    with open_client(judge.endpoint if isinstance(judge, ScanJudge) else None, cache) as client:
        yield Detector(behaviour, judge, client)


@contextmanager
def open_client(endpoint: Endpoint | None, cache: str | Path | None) -> Iterator["CachedClient | None"]:
    """Open a caching LLM client, or give None if there is no endpoint."""
    if endpoint is None:
        yield None
        return
    from toolkit.llm.asking import CachedClient  # a scan by pattern should not wait for this import
    from toolkit.llm.cache import cache_folder

    with CachedClient(endpoint, cache_folder(cache)) as client:
        yield client


# --- By pattern, on every core


def find_by_pattern(
    reader: Reader, behaviour: Behaviour | None, survey: Survey, workers: int | None = None
) -> Iterator[Found]:
    """Yield each flagged row in order, and add the counts to `survey`. With no behaviour, only count."""
    mark: Mark | None = _mark_nothing
    if behaviour:
        prefilter = behaviour.matcher.prefilter  # compiled once, before the workers are forked
        # In a tool call, an escape may hide a match from the prefilter.
        mark = prefilter.marks if prefilter and "tool_calls" not in behaviour.reads else None
    for done in reader.map(partial(_scan_block, behaviour), workers=workers, mark=mark):
        part, flagged = done.result
        survey.add(part)
        yield from ((done.numbered(row), detection) for row, detection in flagged)
    survey.bad_lines += reader.bad_lines
    if reader.warn:
        survey.warn_of_unknown_markup()


def count_rows(reader: Reader, workers: int | None = None) -> Survey:
    """Count the rows without scanning them. This also checks that all of them can be read."""
    survey = Survey()
    list(find_by_pattern(reader, None, survey, workers))
    return survey


def _mark_nothing(texts: Iterable[memoryview]) -> list[Marks]:
    return [[] for _ in texts]


def _scan_block(behaviour: Behaviour | None, rows: Iterator[Row]) -> tuple[Survey, list[Found]]:
    survey, flagged, table = Survey(), [], markup()
    for batch in batched(rows, _BATCH_ROWS):
        for row in batch:
            survey.count(row, table)
        for row, detection in zip(batch, scan_rows(batch, behaviour) if behaviour else (), strict=False):
            if detection is not CLEAN:
                survey.note(row, detection)
                if detection.hits:
                    flagged.append((row, detection))
    return survey, flagged


# --- With a judge


def _find_by_function(reader: Reader, judge: "AnyJudge", survey: Survey) -> Iterator[Found]:
    """Yield each row in which the function flags a sentence. It may hold a model, so no worker is forked."""
    table = markup()
    for row in reader.rows():
        survey.count(replace_row(row, source=survey.label(row.source)), table)
        detection = judge.read(texts_read(row, judge.behaviour))
        survey.note(row, detection)
        if detection.hits:
            yield row, detection
    survey.bad_lines += reader.bad_lines
    survey.warn_of_unknown_markup()


@dataclass(frozen=True)
class Job:
    """A row that the judge is to read."""

    row: Row
    is_sampled: bool
    """Whether it is in the sample for misses. If so, it is read in full unless a candidate is a hit."""


def plan_jobs(
    mix: Mix,
    behaviour: Behaviour,
    settings: ScanJudge,
    survey: Survey,
    progress: Progress,
    workers: int | None,
) -> Iterator[Job]:
    """Count the rows into `survey` before anything is paid for, and return the rows that the judge reads."""
    survey.add(count_rows(Reader(mix, progress, "Counting rows"), workers))
    # The draw is from all rows. Those of it that the candidates do not flag are then a uniform sample of all
    # such rows, so a hit that lies outside a row's candidate sentences also counts as a miss.
    drawn = {}
    for source, tally in survey.by_source.items():
        draw = random.Random(f"{settings.seed} {source}")
        drawn[source] = set(draw.sample(range(tally.rows), settings.sample_size(tally.rows)))

    def jobs() -> Iterator[Job]:
        seen: Counter[str] = Counter()
        for row in Reader(mix, warn=False).rows():
            source = survey.label(row.source)
            is_sampled = not settings.read_all and seen[source] in drawn[source]
            seen[source] += 1
            if settings.read_all or is_sampled or is_in_net(row, behaviour):
                yield Job(row, is_sampled)

    return jobs()


def _find_by_judge(
    jobs: Iterator[Job],
    behaviour: Behaviour,
    settings: ScanJudge,
    client: "CachedClient",
    survey: Survey,
    progress: Progress,
) -> Iterator[Found]:
    """Yield each row that the judge flags, in order, and add its findings to `survey`."""
    from toolkit.detection.judge import Judge, examine  # a scan by pattern should not wait for this import

    judge = Judge(behaviour, client, behaviour.reads)

    def work(job: Job) -> tuple[Job, Detection, bool]:
        replies = [(judge.within(earlier), texts) for earlier, texts in replies_in(job.row, behaviour)]
        if settings.read_all:
            return job, joined(own.read(texts) for own, texts in replies), False
        detection = joined(own.check(texts) for own, texts in replies)
        is_read_whole = job.is_sampled and not detection.hits and not detection.failure
        if is_read_whole:
            detection = joined(own.skim(texts) for own, texts in replies)
        return job, detection, is_read_whole

    rows = survey.total.rows
    if rows:  # a cluster's shard may be empty
        examine(judge)
    asked = 0
    sampled: Counter[str] = Counter()
    found: Counter[str] = Counter()
    progress("Judging", 0, rows)
    for job, detection, is_read_whole in judge.client.map(work, jobs):
        asked += 1
        progress("Judging", job.row.index, rows)
        survey.note(job.row, detection)
        if is_read_whole and (detection.hits or not detection.failure):
            sampled[survey.label(job.row.source)] += 1
            found[survey.label(job.row.source)] += bool(detection.hits)
        if detection.hits:
            yield job.row, detection
    progress("Judging", rows, rows)
    unscored = {reason: len(numbers) for reason, numbers in survey.unscored.items()}
    check_mostly_answered(settings.endpoint.url, unscored, asked, "rows that the judge was to read")
    if not settings.read_all:
        for source, tally in survey.by_source.items():
            others = tally.rows - tally.unscored_rows - tally.flagged_rows + found[source]
            tally.strata.append(Stratum(others, sampled[source], found[source]))
