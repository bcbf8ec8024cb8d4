"""Writing Parquet shards, changing one string of a record, and hashing a shard's values."""

import base64
import hashlib
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from toolkit.data.parquet import open_parquet, read_batches
from toolkit.data.shards import Content, Shard, open_content
from toolkit.parallel import one_behind

_ROW_GROUP_BYTES = 32 * 2**20

# --- Writing


@dataclass(frozen=True)
class Layout:
    """The schema, compression and row-group size that an edited shard takes over from its original."""

    schema: pa.Schema
    codec: str = "snappy"
    group_rows: int = 1000


def read_layout(shard: Shard, content: Content) -> Layout:
    with open_parquet(shard, content) as file:
        if not file.metadata.num_rows:
            return Layout(file.schema_arrow)
        group = file.metadata.row_group(0)
        codec = group.column(0).compression.lower().replace("uncompressed", "none").removesuffix("_raw")
        return Layout(file.schema_arrow, codec, max(group.num_rows, 1))


def write_batches(path: Path, layout: Layout, batches: Iterable[pa.RecordBatch]) -> str:
    """Write a shard, and return the hash of its values. A second core compresses while `batches` is read."""
    digest = ValuesHash()
    with pq.ParquetWriter(path, layout.schema, compression=layout.codec) as writer, one_behind() as start:

        def write(group: list[pa.RecordBatch]) -> None:
            table = pa.Table.from_batches(group, layout.schema).combine_chunks()
            writer.write_table(table)
            digest.add_all(table.to_batches())

        for group in _row_groups(batches, layout.group_rows):
            start(partial(write, group))
    if pq.read_schema(path).equals(layout.schema):
        return digest.hexdigest()
    written = Shard.of(path)  # the writer has coerced a type, and the hash must be of what will be read
    with open_content(written) as content:
        return values_sha256(read_batches(written, content))


def _row_groups(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[list[pa.RecordBatch]]:
    group: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        group.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
        if rows >= most_rows or size >= _ROW_GROUP_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if rows:
        yield group


# --- Single records


def pack_record(record: pa.RecordBatch) -> str:
    """A record as text for the edit log, in Arrow's own format so that no value is converted."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, record.schema.remove_metadata()) as writer:
        writer.write_batch(record)
    return base64.b64encode(sink.getvalue()).decode()


def unpack_record(text: str, schema: pa.Schema) -> pa.RecordBatch:
    """Raises ValueError unless the text is a sound record of this schema."""
    try:
        record = pa.ipc.open_stream(base64.b64decode(text)).read_next_batch()
        record.validate(full=True)
    except (pa.ArrowException, OSError, StopIteration) as error:
        raise ValueError("the record is damaged") from error
    if not record.schema.equals(schema):
        raise ValueError("the record has other columns")
    return record


def string_at(record: pa.RecordBatch, path: Sequence[str | int]) -> Any:
    value = record.column(path[0])[0].as_py()
    for step in path[1:]:
        value = value[step]
    return value


def with_string(record: pa.RecordBatch, path: Sequence[str | int], text: str) -> pa.RecordBatch:
    """The record with one string replaced. No other value passes through Python, which could round it."""
    index = record.schema.get_field_index(path[0])
    column = _replaced(record.column(index), path[1:], text)
    return record.set_column(index, record.schema.field(index), column)


def _replaced(array: pa.Array, path: Sequence[str | int], text: str) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(_replaced(array.storage, path, text))
    if not path:
        data = text.encode()
        buffers = [None, _offsets(len(data)).buffers()[1], pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.string(), 1, buffers).cast(kind)
    if pa.types.is_struct(kind):
        children = [array.field(index) for index in range(kind.num_fields)]
        index = kind.get_field_index(path[0])
        children[index] = _replaced(children[index], path[1:], text)
        return pa.StructArray.from_arrays(children, fields=list(kind))
    items, index = array.flatten(), int(path[0])
    changed = _replaced(items[index : index + 1], path[1:], text)
    items = pa.concat_arrays([items[:index], changed, items[index + 1 :]])
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(items, type=kind)
    return type(array).from_arrays(_offsets(len(items)).cast(array.offsets.type), items, type=kind)


def _offsets(length: int) -> pa.Int32Array:
    """The offsets of one string or list. `pa.array` would import pandas, which is slow."""
    return pa.Array.from_buffers(pa.int32(), 2, [None, pa.py_buffer(struct.pack("=ii", 0, length))])


# --- Hashing


class ValuesHash:
    """A hash of a shard's values and their types, since no two Parquet writers produce the same bytes.

    Edit logs record this hash, so its definition must never change.
    """

    def __init__(self) -> None:
        self._parts: dict[str, Any] = defaultdict(hashlib.sha256)

    def add_all(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                _hash_array(column, repr(name), self._parts)

    def hexdigest(self) -> str:
        listing = "".join(f"{name} {part.hexdigest()}\n" for name, part in sorted(self._parts.items()))
        return hashlib.sha256(listing.encode()).hexdigest()


def values_sha256(batches: Iterable[pa.RecordBatch]) -> str:
    digest = ValuesHash()
    digest.add_all(batches)
    return digest.hexdigest()


def _hash_array(array: pa.Array, name: str, parts: dict[str, Any]) -> None:
    """Feed nulls, lengths and values to separate hashes, so that batch boundaries make no difference."""
    import pyarrow.compute as pc  # slow to import, and a scan does not need it

    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _hash_array(array.storage, name, parts)
    if pa.types.is_dictionary(kind):
        return _hash_array(array.dictionary_decode(), name, parts)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return _hash_array(array.cast(pa.large_binary()), name, parts)
    if pa.types.is_map(kind):
        entry = pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])
        return _hash_array(array.cast(pa.list_(entry)), name, parts)

    parts[f"{name} nulls"].update(_fixed_bytes(array.is_null().cast(pa.uint8())))
    array = array.drop_null() if array.null_count else array
    if not len(array):
        return None
    if pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            _hash_array(child, f"{name}.{field.name!r}", parts)
    elif pa.types.is_nested(kind):
        parts[f"{name} lengths"].update(_fixed_bytes(pc.list_value_length(array).cast(pa.int64())))
        _hash_array(array.flatten(), f"{name}[]", parts)
    elif kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        parts[f"{name} lengths"].update(_fixed_bytes(pc.binary_length(array).cast(pa.int64())))
        parts[f"{name} {kind}"].update(_joined_bytes(array.cast(pa.large_binary())))
    else:
        parts[f"{name} {kind}"].update(_fixed_bytes(array.cast(pa.uint8()) if kind == pa.bool_() else array))
    return None


def _fixed_bytes(array: pa.Array) -> memoryview:
    width = array.type.byte_width
    return memoryview(array.buffers()[1] or b"")[array.offset * width : (array.offset + len(array)) * width]


def _joined_bytes(array: pa.LargeBinaryArray) -> memoryview:
    _, offsets, data = array.buffers()
    bounds = memoryview(offsets).cast("q")
    return memoryview(data or b"")[bounds[array.offset] : bounds[array.offset + len(array)]]
