"""A hash of a Parquet shard's values and their types, since no two writers lay out the same bytes.

Edit logs record it, so it can never change.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def values_sha256(batches: Iterable[pa.RecordBatch]) -> str:
    parts: dict[str, Any] = defaultdict(hashlib.sha256)
    for batch in batches:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            _hash_array(column, repr(name), parts)
    listing = "".join(f"{name} {part.hexdigest()}\n" for name, part in sorted(parts.items()))
    return hashlib.sha256(listing.encode()).hexdigest()


def _hash_array(array: pa.Array, name: str, parts: dict[str, Any]) -> None:
    """Feed each kind of fact to a hash of its own, so that where a batch ends makes no difference."""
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
    if not len(array := array.drop_null() if array.null_count else array):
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
