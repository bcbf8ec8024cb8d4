"""Reading Parquet shards, in blocks of records that this process has read or ranges that a worker reads."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from toolkit.data import jsonl
from toolkit.data.jsonl import MAX_ROW_BYTES, TOO_LONG
from toolkit.data.rows import place
from toolkit.data.schemas import KNOWN_KEYS, is_text
from toolkit.data.shards import Content, Shard, open_content
from toolkit.errors import InputError, first_line

BATCH_ROWS = 1024
_BATCH_BYTES = 4 * 2**20
_WHOLE_GROUP_BYTES = 128 * 2**20
"""The largest row group that one worker reads alone. The Hub's are of 100 MB."""
_RANGE_ROWS = 20_000


@dataclass(frozen=True)
class ParquetBlock:
    """Consecutive records of a Parquet shard."""

    offset: int
    """How many of the shard's records precede it."""
    batch: pa.RecordBatch
    named: frozenset[str]
    """Columns that the user has named."""
    location: str

    def entries(self) -> tuple[list[tuple[int, int, dict[str, Any]]], int]:
        """The rows as dicts, each with its line and offset, and how many there are."""
        names = self.batch.schema.names
        rows = zip(*map(self.values, range(len(names))), strict=True)
        values = (dict(zip(names, row, strict=True)) for row in rows)
        return [(line, self.offset + line, value) for line, value in enumerate(values)], len(self.batch)

    def values(self, index: int) -> list[Any]:
        """One column's values. A nested column of no known schema, such as images, is null, to save time."""
        column = self.batch.column(index)
        if not self._is_read(self.batch.schema.names[index], column):
            return [None] * len(column)
        with refusing_damage(self.location):  # Arrow reads strings without checking that they are UTF-8
            return list(column.to_pylist())

    def text_left_out(self) -> list[str]:
        """The columns that read as null although they hold text."""
        columns = zip(self.batch.schema.names, self.batch.columns, strict=True)
        return [name for name, column in columns if not self._is_read(name, column) and _holds_text(column)]

    def _is_read(self, name: str, column: pa.Array) -> bool:
        return name in KNOWN_KEYS or name in self.named or _is_plain(column.type)

    def record(self, offset: int) -> pa.RecordBatch:
        """One record, copied out so that it does not keep its batch in memory."""
        return pa.concat_batches([self.batch.slice(offset - self.offset, 1)])


def read_batches(shard: Shard, content: Content) -> Iterator[pa.RecordBatch]:
    with open_parquet(shard, content) as file:
        yield from _batches_from(file, shard, group=0, offset=0)


def parquet_blocks(shard: Shard, content: Content, named: frozenset[str]) -> Iterator[ParquetBlock]:
    offset = 0
    for batch in read_batches(shard, content):
        yield ParquetBlock(offset, batch, named, shard.location)
        offset += len(batch)


@dataclass(frozen=True)
class ParquetRange:
    """Consecutive records that a worker is to read from the file, which is far quicker than sending them."""

    shard: Shard
    start: int
    end: int
    named: frozenset[str]
    share_read: float
    """The share of the shard's records that lie before `end`."""


def parquet_ranges(
    shard: Shard, content: Content, path: Path, named: frozenset[str]
) -> Iterator[ParquetRange]:
    """Cut a shard that is at `path` into ranges: several small row groups, one, or a part of a huge one."""
    with open_parquet(shard, content) as file:
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        sizes = [(group.num_rows, group.total_byte_size) for group in groups]
    ends, rows, waiting = [0], 0, 0
    for count, size in sizes:
        if size > _WHOLE_GROUP_BYTES or count > 10 * _RANGE_ROWS:
            step = min(max(count * 4 * _BATCH_BYTES // size, 1), _RANGE_ROWS)
            ends += range(rows + step, rows + count, step)
        rows, waiting = rows + count, waiting + size
        if waiting >= jsonl.BLOCK_BYTES or rows - ends[-1] >= _RANGE_ROWS:
            ends.append(rows)
            waiting = 0
    for start, end in zip(ends, [*ends[1:], rows], strict=True):
        if start < end:
            yield ParquetRange(replace(shard, spool=path), start, end, named, end / rows)


class RangeReader(ExitStack):
    """Reads the ranges that one worker is given, and keeps its place in the file between them.

    Parquet cannot seek within a row group. So where workers share a huge one, each decodes all of it, once.
    """

    _shard: Shard | None = None
    _position: int
    """How many records precede `_rest`, which is what is left of the last batch from `_batches`."""
    _rest: pa.RecordBatch | None
    _batches: Iterator[pa.RecordBatch]

    def blocks(self, wanted: ParquetRange) -> Iterator[ParquetBlock]:
        location = wanted.shard.location
        with refusing_damage(location):
            self._go_to(wanted)
            while self._position < wanted.end:
                batch = self._rest or next(self._batches, None)
                if batch is None:
                    raise pa.ArrowInvalid("it has fewer records than its footer says")
                first = self._position
                low, high = max(wanted.start - first, 0), min(wanted.end - first, len(batch))
                self._position, self._rest = first + high, batch.slice(high)
                if low < high:
                    yield ParquetBlock(first + low, batch[low:high], wanted.named, location)

    def _go_to(self, wanted: ParquetRange) -> None:
        """Go to the start of the range's row group, unless the place is between that and the range."""
        if wanted.shard != self._shard:
            self.close()
            self._shard, self._position = wanted.shard, -1
            content = self.enter_context(open_content(wanted.shard))
            self._file = self.enter_context(open_parquet(wanted.shard, content))
            groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
            self._group_starts = [0, *accumulate(group.num_rows for group in groups)]
        group = bisect_right(self._group_starts, wanted.start) - 1
        if not self._group_starts[group] <= self._position <= wanted.start:
            self._position, self._rest = self._group_starts[group], None
            self._batches = _batches_from(self._file, wanted.shard, group, self._position)


def _batches_from(file: pq.ParquetFile, shard: Shard, group: int, offset: int) -> Iterator[pa.RecordBatch]:
    """The batches from the start of a row group, which `offset` records precede, to the end of the file."""
    for number in range(group, file.num_row_groups):
        for batch in file.iter_batches(_batch_rows(file, number, shard), [number], use_threads=False):
            _check_sizes(batch, shard, offset + 1)
            yield batch
            offset += len(batch)


def _batch_rows(file: pq.ParquetFile, group: int, shard: Shard) -> int:
    """How many records to read at a time. Refuses a row group whose mean size is far over the limit."""
    about = file.metadata.row_group(group)
    mean = about.total_byte_size // max(about.num_rows, 1) + 1
    if mean > 2 * MAX_ROW_BYTES:  # the size as encoded may exceed the values'
        first = 1 + sum(file.metadata.row_group(earlier).num_rows for earlier in range(group))
        where = f"{shard.location}, one of records {first} to {first + about.num_rows - 1}"
        raise InputError(place(shard, first, is_parquet=True) if about.num_rows == 1 else where, *TOO_LONG)
    return int(max(min(BATCH_ROWS, _BATCH_BYTES // mean), 1))


def _check_sizes(batch: pa.RecordBatch, shard: Shard, first: int) -> None:
    if batch.nbytes > MAX_ROW_BYTES:
        shared = batch.slice(0, 0).nbytes  # such as a column's dictionary, which every slice counts
        for index in range(len(batch)):
            if batch.slice(index, 1).nbytes - shared > MAX_ROW_BYTES:
                raise InputError(place(shard, first + index, is_parquet=True), *TOO_LONG)


def _is_plain(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or kind in (pa.bool_(), pa.string(), pa.large_string(), pa.string_view())


def _holds_text(array: pa.Array) -> bool:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _holds_text(array.storage)
    if pa.types.is_struct(kind):
        return any(map(_holds_text, array.flatten()))
    if pa.types.is_map(kind):
        return _holds_text(array.items)
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _holds_text(array.flatten())
    return kind in (pa.string(), pa.large_string()) and any(map(is_text, array.drop_null().to_pylist()))


@contextmanager
def open_parquet(shard: Shard, content: Content) -> Iterator[pq.ParquetFile]:
    with refusing_damage(shard.location):
        # Without a buffer, a row group is read whole, and some files are a single row group.
        yield pq.ParquetFile(content.stored, buffer_size=2**20, pre_buffer=False)


@contextmanager
def refusing_damage(location: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if "too deeply nested" in str(error):  # Arrow's own limit is below ours
            raise InputError(location, "is nested deeper than Arrow reads", "Flatten its columns.") from None
        cause = f"is a damaged or cut Parquet file ({first_line(error)})"
        raise InputError(location, cause, "Download or write it again.") from None
