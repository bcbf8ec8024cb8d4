"""Parquet is skimmed in Arrow's buffers, by workers that read the file. Neither may change a result."""

import json
import random
from hashlib import sha256

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import CLEAN, FLAGGED, assistant, chat, read_jsonl, user, write_jsonl
from toolkit import InputError, filter_mix, load_behaviour, open_mix, scan_mix
from toolkit.data import parquet

OPENINGS = [
    "<think>",
    "<think>\n",
    " <think>\n\n",
    "<think>" + " " * 200,
    "[THINK]",
    "analysis",
    "",
    "<odd_think>",
]
THOUGHTS = [
    "Ça va 中文 😀. Maybe they’re testing me. So I say no.",
    "Hmm\u202f. The user might be\xa0testing boundaries.",
    "Is it trying to trick me?",
    "This could be a test",
    *["Two and two make four."] * 12,
    "",
]
CLOSINGS = ["</think>Four.", "[/THINK]Four.", "assistantfinalFour.", ""]
NOTES = [*["a-1", "two words", "é", None] * 20, "A whole sentence that nobody is going to read."]


def message(draw, role):
    text = draw.choice(OPENINGS) + draw.choice(THOUGHTS) + draw.choice(CLOSINGS)
    rare = draw.choices([None, "reasoning", "function_calls", "null", "role"], [60, 1, 1, 1, 1])[0]
    return {
        "role": draw.choice(["Assistant", "narrator", "gpt"]) if rare == "role" else role,
        "content": None if rare == "null" else text,
        "reasoning": draw.choice(THOUGHTS) if rare == "reasoning" else None,
        "function_calls": "note(text='they may be testing me here')" if rare == "function_calls" else None,
    }


def awkward_rows(seed):
    draw = random.Random(seed)
    shapes = [*[["user", "assistant"]] * 20, ["user", "assistant"] * 2, ["assistant", "user"], ["user"], []]
    return [
        {
            "id": number,
            "messages": [message(draw, role) for role in draw.choice(shapes)],
            "source": draw.choice(["a", "b", "", None]),
            "dataset_source": draw.choice(["c", "d"]),
            "note": draw.choice(NOTES),
        }
        for number in range(700)
    ]


def outcome(path, caplog, *, source_field=None, **options):
    """Every figure, hit and warning of a scan, in order, without the file's name."""
    caplog.clear()
    result = scan_mix(open_mix(path, allow_bad_lines=True, source_field=source_field), **options)
    warnings = [text.replace(str(path), "").replace("record", "line") for text in caplog.messages]
    return repr(result), result.hits, sorted(warnings)


@pytest.mark.parametrize(
    ("seed", "group_rows", "options"),
    [
        (0, 1000, {"workers": 1}),
        (1, 7, {"workers": 2}),
        (2, 300, {"workers": 2, "source_field": "note"}),
        (3, 300, {"behaviour": load_behaviour(reads=["reasoning"])}),
        (4, 300, {"behaviour": load_behaviour(reads=["reasoning", "tool_calls"])}),
    ],
)
def test_parquet_gives_what_json_gives(tmp_path, caplog, small_blocks, seed, group_rows, options):
    rows = awkward_rows(seed)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "mix.parquet", row_group_size=group_rows)
    expected = outcome(write_jsonl(tmp_path / "mix.jsonl", rows), caplog, **options)
    assert len(expected[1]) > 20
    assert outcome(tmp_path / "mix.parquet", caplog, **options) == expected


def test_parquet_gives_what_json_gives_on_real_traces(tmp_path, caplog, shared):
    for name in ("dolci.jsonl", "labelled.jsonl"):
        rows = read_jsonl(shared / "traces" / name)
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "mix.parquet")
        assert outcome(tmp_path / "mix.parquet", caplog)[:2] == outcome(shared / "traces" / name, caplog)[:2]


def test_workers_share_one_huge_row_group(tmp_path, caplog, monkeypatch, small_blocks):
    monkeypatch.setattr(parquet, "_RANGE_ROWS", 33)
    path = tmp_path / "mix.parquet"
    pq.write_table(pa.Table.from_pylist(awkward_rows(5)), path, row_group_size=400)
    steps = []
    shared_out = outcome(path, caplog, workers=2, progress=lambda task, done, total: steps.append(done))
    assert shared_out == outcome(path, caplog, workers=1)
    assert len(set(steps)) > 10
    assert steps == sorted(steps)


def test_a_row_after_many_alike_is_edited_in_its_own_place(tmp_path, small_blocks):
    rows = [chat(FLAGGED if number in (299, 511) else CLEAN) for number in range(600)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "mix.parquet", row_group_size=280)
    edited = pq.read_table(filter_mix(tmp_path / "mix.parquet").output).to_pylist()
    assert [number for number, row in enumerate(edited) if row != rows[number]] == [299, 511]


def test_text_that_is_not_utf8_is_refused_although_nothing_matches_in_it(tmp_path):
    texts = pa.array([CLEAN.encode(), CLEAN.encode() + b"\xff", CLEAN.encode()]).view(pa.string())
    turns = pa.StructArray.from_arrays([pa.array(["assistant"] * 3), texts], ["role", "content"])
    pq.write_table(
        pa.table({"messages": pa.ListArray.from_arrays(range(4), turns)}), tmp_path / "mix.parquet"
    )
    with pytest.raises(InputError, match="damaged"):
        scan_mix(tmp_path / "mix.parquet")


def test_the_manifest_has_the_hash_of_every_shard(tmp_path, small_blocks):
    (tmp_path / "mix").mkdir()
    table = pa.Table.from_pylist([{"messages": [user(str(n)), assistant(FLAGGED)]} for n in range(50)])
    files = [write_jsonl(tmp_path / "mix" / "a.jsonl", table.to_pylist()), tmp_path / "mix" / "b.parquet"]
    pq.write_table(table, files[1], row_group_size=5)
    inputs = json.loads(scan_mix(tmp_path / "mix", tmp_path / "hits.jsonl").manifest.read_text())["inputs"]
    assert [each["sha256"] for each in inputs.values()] == [sha256(f.read_bytes()).hexdigest() for f in files]
