import pytest

from tests.helpers import CLEAN, FLAGGED, chat, write_jsonl
from toolkit.data.edit_log import apply_edits, read_edit_log
from toolkit.editing.filter import filter_mix
from toolkit.errors import InputError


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


def test_a_log_refuses_a_mix_that_it_was_not_made_for(mix, tmp_path):
    result = filter_mix(mix)
    with pytest.raises(InputError, match="add --reverse"):
        apply_edits(result.output, result.edits, tmp_path / "out")
    with pytest.raises(InputError, match="Name the mix that the log was made for"):
        apply_edits(write_jsonl(tmp_path / "other", [chat(FLAGGED)]), result.edits, tmp_path / "out")


def test_a_log_that_lost_its_last_line_writes_nothing(mix, tmp_path):
    log = filter_mix(mix).edits
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="cut short"):
        apply_edits(mix, log, tmp_path / "out")
    assert not (tmp_path / "out").exists()
