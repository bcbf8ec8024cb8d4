import gzip
import json

import pytest

from tests.helpers import CLEAN, as_row, assistant, chat, user, write_jsonl
from toolkit.data import jsonl
from toolkit.data.mix import read_mix
from toolkit.errors import InputError

GOOD = json.dumps(chat(CLEAN)).encode() + b"\n"


def line(*messages):
    return json.dumps({"messages": messages}).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + b"\n" + GOOD[:40], "line 3: is not valid JSON"),
        (GOOD + b'{"title": "x", "views": 1}', r"line 2: holds no conversation .*'title', 'views'"),
        (b'{"messages": []}', "holds no conversation"),
        (b'{"messages": "hello"}', "holds no conversation"),
        (GOOD + b"7", "line 2: is not a JSON object"),
        (GOOD + GOOD.replace(b"Three", b"Tr\xe8s"), "line 2: is not valid UTF-8"),
        (b"[\n" + GOOD + b"]", "is a JSON array"),
        (gzip.compress(GOOD), "is a gzip file"),
        (b"", "has no rows"),
        (line(user("Hi")), "no assistant text"),
        (line({"role": "bot", "content": "x"}), r"messages\[0\] has the unknown role 'bot'"),
        (line({"role": "assistant", "text": "x"}), r"messages\[0\] has no content"),
        (line(user([{"type": "image"}])), "a part that is not text"),
        (line(user("Hi"), assistant(5)), r"messages\[1\] has 5 as its content"),
        (b'{"a":' + b"[" * 200 + b"]" * 200 + b"}", "nested over 200"),
        (b'{"a":' + b"[" * 100_000, "nested over 200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_with_its_place(tmp_path, content, message):
    (tmp_path / "mix.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_mix(tmp_path / "mix.jsonl"))


def test_a_row_over_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_ROW_BYTES", 1000)
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN), chat("x" * 1000)])
    with pytest.raises(InputError, match="line 2: is over"):
        list(read_mix(mix))


def test_rows_count_from_0_over_data_and_lines_from_1_over_everything(tmp_path):
    (tmp_path / "mix.jsonl").write_bytes(b"\n" + GOOD + b" \r\n" + GOOD)
    assert [(row.index, row.line.number) for row in read_mix(tmp_path / "mix.jsonl")] == [(0, 2), (1, 4)]


def test_every_place_that_holds_assistant_text_is_read():
    row = as_row(
        user("not this"),
        {"role": "Assistant", "content": None, "thinking": "a"},
        {"role": "tool", "content": "nor this"},
        assistant([{"type": "thinking", "thinking": "b"}, {"type": "text", "text": "c"}, "d"]),
    )
    found = [(text.value, text.is_reasoning) for text in row.assistant_texts()]
    assert found == [("a", True), ("b", True), ("c", False), ("d", False)]
