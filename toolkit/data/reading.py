"""Reading a mix's rows, one after another or block by block on several cores."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast

from msgspec.structs import replace

from toolkit.data.jsonl import BOM, MAX_ROW_BYTES, TOO_LONG, BadRow, JsonBlock, json_blocks, parse_object
from toolkit.data.markup import markup
from toolkit.data.mix import Mix, open_mix, open_rows
from toolkit.data.mix import RowsLike as RowsLike
from toolkit.data.rows import Marks, Row, Skimmed, place
from toolkit.data.schemas import parse_source, parse_turns
from toolkit.data.shards import Content, Shard, open_content
from toolkit.data.unread import Unread, UnreadFields
from toolkit.errors import InputError
from toolkit.parallel import batched, ordered_map
from toolkit.progress import Progress, silent

if TYPE_CHECKING:
    from toolkit.data.parquet import ParquetBlock, ParquetRange, RangeReader

logger = logging.getLogger(__name__)

T = TypeVar("T")
Block: TypeAlias = "JsonBlock | ParquetBlock"
Mark: TypeAlias = Callable[[Iterable[memoryview]], list[Marks]]
"""A prefilter: from texts in UTF-8 to the places in each where a pattern may match."""

_BAD_LINES_SHOWN = 5
_HELD_BLOCK_ROWS = 256


@dataclass(frozen=True)
class HeldBlock:
    """Consecutive rows that are held in memory. Each is a mapping, or a bare list of messages."""

    rows: Sequence[Any]

    def entries(self) -> tuple[list[tuple[int, int, dict[str, Any]]], int]:
        values = (dict(row) if isinstance(row, Mapping) else {"messages": row} for row in self.rows)
        return [(line, 0, value) for line, value in enumerate(values)], len(self.rows)


@dataclass(frozen=True)
class Done(Generic[T]):
    """The result of the work on one block, and where that block lies."""

    result: T
    block: "Block | HeldBlock | ParquetRange"
    first_row: int
    first_line: int

    def numbered(self, row: Row) -> Row:
        """The row with its index in the mix and its line in the shard. Workers count from their block."""
        return replace(row, index=self.first_row + row.index, line=self.first_line + row.line)


@dataclass(frozen=True)
class _Task:
    """A block for a worker, and how many of the mix's bytes had been read when it was cut."""

    shard: Shard
    block: "Block | HeldBlock | ParquetRange"
    bytes_read: int

    def place(self, line: int) -> str:
        return place(self.shard, line, is_parquet=not isinstance(self.block, JsonBlock))


@dataclass
class _Seen:
    """What a worker found in one block, besides the rows."""

    rows: int = 0
    lines: int = 0
    has_reply: bool = False
    faults: list[tuple[int, BadRow]] = field(default_factory=list)
    unread: dict[str, Unread] = field(default_factory=dict)


@dataclass
class Reader:
    """One pass over a mix's rows, which reports progress, bad lines and unread fields as it goes."""

    mix: Mix
    progress: Progress = silent
    task: str = "Reading"
    offer_flags: bool = True
    """Whether a message may name --text-field and --allow-bad-lines as remedies. Training has neither."""
    warn: bool = True
    """False on a second pass, when the user has been told of the bad lines and the unread fields."""
    fields: tuple[str, ...] = ()
    """Further fields that the caller reads. In Parquet, a column that nobody names may read as null."""
    bad_lines: int = 0

    def rows(self) -> Iterator[Row]:
        return (done.numbered(row) for done in self.map(list, workers=1) for row in done.result)

    def walk(self) -> Iterator[tuple[Block, Row]]:
        """Each row of a stored mix with the block that it came from, in this process."""
        for done in self.map(list, workers=1):
            block = cast("Block", done.block)  # `open_mix` refuses rows in memory
            yield from ((block, done.numbered(row)) for row in done.result)

    def map(
        self, work: Callable[[Iterator[Row]], T], *, workers: int | None = None, mark: Mark | None = None
    ) -> Iterator[Done[T]]:
        """Give every block's rows to `work`, which must use them all, and yield its results in order.

        With `mark`, Parquet is skimmed: `work` may not get the rows in which that finds nothing, and must
        count each row as `stands_for` rows.
        """
        workers = 1 if self.mix.is_in_memory else workers  # sending a row costs as much as scanning it
        with ExitStack() as stack:
            worker = _Worker(self, work, mark, stack)
            yield from self._in_order(ordered_map(worker.run, self._tasks(workers), workers))

    def _in_order(self, results: Iterator[tuple[_Task, list[tuple[T, _Seen]]]]) -> Iterator[Done[T]]:
        """Number the blocks' rows, and tell the user what the workers saw."""
        total = sum(shard.size or 0 for shard in self.mix.shards)
        shard, rows, line, has_reply = None, 0, 1, False
        named: set[str] = set()
        for task, (result, seen) in ((task, each) for task, blocks in results for each in blocks):
            if task.shard is not shard:
                shard, line = task.shard, 1
            for number, fault in seen.faults:
                self._handle_bad_row(fault, task.place(line + number))
            for name, unread in seen.unread.items():
                if name not in named:
                    named.add(name)
                    unread.warn(task.place(line + unread.line), offer_flags=self.offer_flags)
            yield Done(result, task.block, rows, line)
            rows, line, has_reply = rows + seen.rows, line + seen.lines, has_reply or seen.has_reply
            if total:
                self.progress(self.task, min(task.bytes_read, total - 1), total)
        if total:
            self.progress(self.task, total, total)
        for shard in self.mix.shards:
            shard.check_unchanged()
        if not rows and not self.mix.is_part:
            cause = "has no row that can be read" if self.bad_lines else "has no rows"
            raise InputError(self.mix.name, cause, "Name a file with one conversation in each row.")
        if not has_reply and not self.mix.is_part:
            remedy = "Name an SFT mix, not a prompt file."
            raise InputError(self.mix.name, "has no assistant text in any row", remedy)

    def _tasks(self, workers: int | None) -> Iterator[_Task]:
        bytes_read = 0
        for shard in self.mix.shards:
            if shard.rows is not None:
                held = map(HeldBlock, batched(iter(shard.rows), _HELD_BLOCK_ROWS))
                yield from (_Task(shard, block, 0) for block in held)
                continue
            with open_content(shard) as content:
                for block, position in self._blocks(shard, content, workers):
                    yield _Task(shard, block, bytes_read + position)
            bytes_read += shard.size or 0

    def _blocks(
        self, shard: Shard, content: Content, workers: int | None
    ) -> Iterator[tuple["Block | ParquetRange", int]]:
        """A shard's blocks, each with how many of the stored bytes lie before its end."""
        if content.form.layout != "parquet":
            return ((block, content.position()) for block in json_blocks(shard, content))
        from toolkit.data.parquet import parquet_blocks, parquet_ranges  # pyarrow is slow to import

        named = [*self.mix.text_fields, self.mix.source_field or "", *self.fields]
        columns = frozenset(named + [name.split(".")[0] for name in named])
        if workers == 1 or shard.size is None:
            return ((block, content.position()) for block in parquet_blocks(shard, content, columns))
        ranges, size = parquet_ranges(shard, content, Path(content.stored.name), columns), shard.size
        return ((each, int(each.share_read * size)) for each in ranges)

    def _handle_bad_row(self, fault: BadRow, where: str) -> None:
        if (fault.cause, fault.remedy) == TOO_LONG:  # its end has not been read, so it cannot be passed over
            raise InputError(where, fault.cause, fault.remedy)
        if not self.mix.allow_bad_lines:
            remedy = fault.remedy
            if self.offer_flags and self.mix.is_in_memory:
                remedy += (
                    " Or name its field: open_rows(rows, text_fields=[...])." if fault.lacks_text else ""
                )
            elif self.offer_flags:
                hint = " name the field that holds the text with --text-field, or" if fault.lacks_text else ""
                remedy += f" Or{hint} pass such lines through, counted, with --allow-bad-lines."
            raise InputError(where, fault.cause, remedy)
        self.bad_lines += 1
        if self.bad_lines <= _BAD_LINES_SHOWN and self.warn:
            logger.warning("%s: %s. It is passed over unscanned.", where, fault.cause)


def read_mix(path: Path, progress: Progress = silent) -> Iterator[Row]:
    """Every row of a mix, read as for training: a bad line is always an error."""
    return Reader(open_mix(path), progress, f"Reading {path.name}", offer_flags=False).rows()


@dataclass
class _Worker(Generic[T]):
    """The part of a `Reader.map` that runs in worker processes, so all that it learns must be returned."""

    reader: Reader
    work: Callable[[Iterator[Row]], T]
    mark: Mark | None
    open_files: ExitStack

    @cached_property
    def _ranges(self) -> "RangeReader":
        from toolkit.data.parquet import RangeReader

        return self.open_files.enter_context(RangeReader())

    def run(self, task: _Task) -> list[tuple[T, _Seen]]:
        """Work on each block of the task. A range of Parquet has several, which are read one at a time."""
        if isinstance(task.block, JsonBlock | HeldBlock):
            return [self._work_on(task.shard, task.block)]
        from toolkit.data.parquet import ParquetBlock

        blocks = [task.block] if isinstance(task.block, ParquetBlock) else self._ranges.blocks(task.block)
        return [self._work_on(task.shard, block) for block in blocks]

    def _work_on(self, shard: Shard, block: "Block | HeldBlock") -> tuple[T, _Seen]:
        reader, seen, unread = self.reader, _Seen(), None
        if reader.warn:
            named = [name.split(".")[0] for name in (reader.mix.source_field or "", *reader.fields)]
            unread = UnreadFields(named, reader.mix.text_fields, is_for_training=not reader.offer_flags)
            seen.unread = unread.found
        return self.work(self._rows(shard, block, seen, unread)), seen

    def _entries(self, block: "Block | HeldBlock") -> tuple[Sequence[tuple[int, int, Any]], int]:
        if self.mark and not isinstance(block, JsonBlock | HeldBlock):
            from toolkit.data.skimming import skim

            if skimmed := skim(block, self.reader.mix, markup(), self.mark):
                return skimmed, len(block.batch)
        return block.entries()

    def _rows(
        self, shard: Shard, block: "Block | HeldBlock", seen: _Seen, unread: UnreadFields | None
    ) -> Iterator[Row]:
        """The rows of one block. Counts and faults are recorded in `seen`."""
        entries, seen.lines = self._entries(block)
        mix, table = self.reader.mix, markup()
        for line, offset, entry in entries:
            stored, value, stands_for, marks = None, entry, 1, None
            if type(entry) is bytes:
                stored = entry
                if len(stored) > MAX_ROW_BYTES:
                    seen.faults.append((line, BadRow(*TOO_LONG)))
                    return
            elif type(entry) is Skimmed:
                seen.rows += entry.passed_over
                value, stands_for, marks = entry.value, entry.stands_for, entry.marks
            try:
                if stored is not None:
                    value = parse_object(stored)
                turns, others = parse_turns(value, mix.text_fields, table)
                source = parse_source(value, mix.source_field)
            except BadRow as fault:
                if stored is None or stored.decode(errors="replace").removeprefix(BOM).strip():
                    seen.faults.append((line, fault))
                    if not mix.allow_bad_lines:
                        return
                continue
            row = Row(seen.rows, shard, line, offset, stored, value, source, turns, others, stands_for, marks)
            if unread:
                if not seen.rows and not isinstance(block, JsonBlock | HeldBlock):
                    for name in block.text_left_out():
                        unread.note(row, (name,))
                unread.look_at(row)
            seen.rows += 1
            seen.has_reply = seen.has_reply or bool(row.assistant_texts(with_calls=True))
            yield row


def rows_of(data: RowsLike, progress: Progress, task: str) -> tuple[str, Iterator[Row]]:
    """A name for messages, and the rows, of a mix or of rows that are held in memory."""
    mix = open_rows(data)
    if mix.is_in_memory:  # they may be prompts alone
        mix = dataclasses.replace(mix, is_part=True)
    return mix.name, Reader(mix, progress, task, offer_flags=False).rows()
