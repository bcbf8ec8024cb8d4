import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import CLEAN, EDITED, FLAGGED, assistant, user
from toolkit import InputError, apply_edits, filter_mix
from toolkit.data.parquet_writing import values_sha256

REPLIES = [CLEAN, FLAGGED, CLEAN, CLEAN, FLAGGED]
OTHERS = {
    "when": pa.array([1_700_000_000_123_456_789, None, 3, 4, 5], pa.timestamp("ns", "UTC")),
    "big": pa.array([2**64 - 1] * 5, pa.uint64()),
    "score": pa.array([0.1, 1e-30, None, -0.0, 3], pa.float32()),
    "price": pa.array([Decimal("1.10")] * 5, pa.decimal128(5, 2)),
    "source": pa.array(["a", "b", "a", None, "b"]).dictionary_encode(),
    "flag": pa.array([True, None, False, True, True]),
    "tags": pa.array([[("k", 1)], [], None, [("j", None)], [("k", 2)]], pa.map_(pa.string(), pa.int8())),
    "ids": pa.array([[1, 2], [3, 4], [5, 6], [7, 8], [9, 0]], pa.list_(pa.int32(), 2)),
    "blob": pa.array([b"\xff", b"", None, b"a", b"b"]),
    "nothing": pa.nulls(5),
}


def chats(replies, text=None, outer=pa.list_):
    turn = pa.struct([("role", pa.string()), ("content", text or pa.string()), ("at", pa.timestamp("ns"))])
    return pa.array([[user("Hi") | {"at": 1}, assistant(r, at=999)] for r in replies], outer(turn))


def json_turns(replies):
    turns = pa.array(
        [json.dumps(turn) for reply in replies for turn in (user("Caf\u00e9"), assistant(reply))]
    )
    return pa.ListArray.from_arrays(range(0, 2 * len(replies) + 1, 2), pa.json_().wrap_array(turns))


COLUMNS = {
    "turns": lambda replies: {"messages": chats(replies)},
    "large turns": lambda replies: {"messages": chats(replies, pa.large_string(), pa.large_list)},
    "turns as JSON": lambda replies: {"messages": json_turns(replies)},
    "one JSON string": lambda replies: {"messages": [json.dumps([user("a"), assistant(r)]) for r in replies]},
    "dictionary": lambda replies: {"text": pa.array(replies).dictionary_encode()},
    "views": lambda replies: {"text": pa.array(replies, pa.string_view())},
}


def write(path, columns):
    table = pa.table(columns | OTHERS, metadata={"huggingface": "{}"})
    pq.write_table(table, path, row_group_size=2, compression="zstd")
    return path


def assert_same(one, other):
    one, other = pq.read_table(one), pq.read_table(other)
    assert one.schema.equals(other.schema, check_metadata=True)
    for name in one.column_names:
        plain = pa.string() if pa.types.is_dictionary(one[name].type) else one[name].type
        assert one[name].cast(plain).equals(other[name].cast(plain)), name


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
def test_an_edit_keeps_every_other_value_and_the_schema(tmp_path, columns):
    mix = write(tmp_path / "mix.parquet", columns(REPLIES))
    result = filter_mix(mix)
    expected = write(tmp_path / "expected.parquet", columns([CLEAN, EDITED, CLEAN, CLEAN, EDITED]))
    assert_same(result.output, expected)
    assert pq.read_metadata(result.output).row_group(0).column(0).compression == "ZSTD"
    assert_same(apply_edits(result.output, result.edits, tmp_path / "back.parquet", reverse=True).output, mix)


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
def test_a_dropped_record_comes_back_with_all_its_values(tmp_path, columns):
    mix = write(tmp_path / "mix.parquet", columns(REPLIES))
    result = filter_mix(mix, mode="drop")
    assert pq.read_metadata(result.output).num_rows == 3
    assert_same(apply_edits(result.output, result.edits, tmp_path / "back.parquet", reverse=True).output, mix)


def test_the_hash_is_of_the_values_however_they_are_batched():
    table = pa.table({"messages": chats(REPLIES)} | OTHERS)
    assert len({values_sha256(table.to_batches(size)) for size in (1, 2, 5)}) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (["ab", "c"], ["a", "bc"]),
        (["", None], [None, ""]),
        ([[1], [2, 3]], [[1, 2], [3]]),
        ([{"a": 1}], [{"b": 1}]),
        ([{"a": None, "b": 1}], [{"a": 1, "b": None}]),
        ([True, False], [False, True]),
        ([0], [0.0]),
        ([0.0], [-0.0]),
    ],
)
def test_the_hash_tells_values_apart(one, other):
    assert values_sha256(pa.table({"x": one}).to_batches()) != values_sha256(
        pa.table({"x": other}).to_batches()
    )


def test_a_bad_record_is_named_by_its_number(tmp_path):
    pq.write_table(pa.table({"text": ["a"] * 300 + [None]}), tmp_path / "mix.parquet")
    with pytest.raises(InputError, match="record 301: holds no conversation"):
        filter_mix(tmp_path / "mix.parquet")
