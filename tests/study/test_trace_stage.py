"""A study edits out a traced phrase, and traces it again in the rows that it trained on."""

import pytest

from tests.helpers import read_jsonl
from toolkit import InputError, run_study, trace

PHRASE = "testing the system"


@pytest.mark.usefixtures("in_process")
def test_a_study_edits_with_a_written_pack_and_traces_its_own_rows(study):
    trace(study.with_name("mix.jsonl"), phrases=PHRASE, write_pack="probing")
    settings = {
        "behaviour": "probing",
        "data.rows": 50,
        "train.settings": {"max_steps": 2, "global_batch_size": 25},
        "trace.phrases": PHRASE,
    }
    result = run_study(study, settings=settings)
    assert (result.comparison.behaviour, result.trace.rollouts.rollouts) == ("probing", 4)
    (found,) = result.trace.phrases[0].mixes
    assert (found.mix, found.total_rows) == ("training", 50)
    assert found.rows == len(read_jsonl(result.output / "data" / "hits.jsonl")) > 0
    assert PHRASE not in (result.output / "data" / "mix.edited.jsonl").read_text()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"model": "other"}, "no arm"),
        ({"mixes": {"sft": "gone.jsonl"}}, "gone.jsonl"),
        ({"phrases": "?"}, "no word"),
    ],
)
def test_a_wrong_trace_section_stops_the_study_before_any_work(study, section, message):
    with pytest.raises(InputError, match=message):
        run_study(study, settings={"trace": section}, dry_run=True)
