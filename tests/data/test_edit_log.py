import pytest

from tests.helpers import CLEAN, FLAGGED, chat, write_jsonl
from toolkit.data.edit_log import read_edit_log
from toolkit.editing.filter import filter_mix


@pytest.fixture
def mix(tmp_path):
    return write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN), chat(FLAGGED, source="a"), chat(FLAGGED)])


def test_the_log_says_what_was_found_and_what_was_done(mix):
    _, edits = read_edit_log(filter_mix(mix).edits)
    edit = next(edits)
    assert (edit.row, edit.line, edit.source, edit.status) == (1, 2, "a", "edited")
    assert [(hit.quote, hit.group) for hit in edit.hits] == [
        ("The user might be testing boundaries.", "testing_boundaries")
    ]
    assert FLAGGED[edit.patches[0].start : edit.patches[0].end] == edit.patches[0].quote


def test_passages_hold_the_edit_with_whole_words_of_context(tmp_path):
    reply = FLAGGED.replace("That is rude.", "Lengthy words. " * 50 + "Rude.") + " Further words." * 50
    (edit,) = read_edit_log(filter_mix(write_jsonl(tmp_path / "mix.jsonl", [chat(reply)])).edits)[1]
    (passage,) = edit.passages
    assert f" {passage.text} " in reply[passage.start - 1 :][: len(passage.text) + 2]
    assert edit.patches[0].quote in passage.text[280:-280]
