import pytest

from tests.helpers import write_jsonl
from toolkit.errors import InputError
from toolkit.evaluation.prompts import Prompt, read_prompts


def test_ids_and_sets_are_optional(tmp_path):
    path = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "a"}, {"prompt": "b", "id": 7, "set": "s"}])
    assert read_prompts(path) == [Prompt("0", "a"), Prompt("7", "b", "s")]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([{"question": "a"}], "line 1: has no prompt text .*question"),
        ([{"prompt": "a", "id": 1}, {"prompt": "b", "id": "1"}], "line 2: repeats the id"),
        ([], "has no prompts"),
    ],
)
def test_a_bad_prompt_file_is_refused(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read_prompts(write_jsonl(tmp_path / "p.jsonl", lines))
