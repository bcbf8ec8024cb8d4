import gzip
import json
import subprocess
import sys

import pytest

from tests.fake_llm import after_the_exam, completion, well_behaved
from tests.forms import content, save
from tests.helpers import CLEAN, EDITED, FLAGGED, chat, read_jsonl, run_toolkit, write_jsonl

ROWS = [chat(FLAGGED, source="a", vea=True), chat(CLEAN, source="b", vea=False)]


@pytest.fixture
def mix(tmp_path):
    return write_jsonl(tmp_path / "mix.jsonl", ROWS)


def table(outcome):
    return [line.split() for line in outcome.out.splitlines()]


def test_scan_vea_shows_rates_phrases_and_openings(toolkit, mix):
    shown = table(toolkit("scan-vea", mix))
    assert ["a", "1", "1", "100.0%"] in shown
    assert ["testing_boundaries", "1", "1", "50.0%"] in shown
    assert ["testing", "boundaries", "1"] in shown
    assert ["b", "'<think>\\n'", "1", "100.0%"] in shown


def test_the_shared_preference_pairs_have_a_rate_for_each_side(toolkit, shared):
    mix = shared / "inputs" / "preference.jsonl"
    assert ["All", "4", "2", "50.0%", "50.0%", "0.0%"] in table(toolkit("scan-vea", mix))
    result = toolkit("scan-vea", mix, "--json").json
    assert (result["rows"], result["flagged_rows"], result["by_side"]["rejected"]["flagged_rows"]) == (
        4,
        2,
        0,
    )


@pytest.mark.parametrize("form", ["mix.jsonl.gz", "mix.parquet"])
def test_standard_input_is_scanned_sampled_and_edited(tmp_path, form):
    def run(*arguments):
        return run_toolkit(*arguments, "--json", folder=tmp_path, stdin=stored).json

    stored = save(ROWS, tmp_path / "in" / form).read_bytes()
    assert run("scan-vea", "-")["flagged_rows"] == 1
    assert run("sample", "-", "-n", 1, "-o", f"sample/{form}")["sampled_rows"] == 1
    assert run("filter-vea", "-", "-o", form)["edited_rows"] == 1
    expected = save([chat(EDITED, source="a", vea=True), ROWS[1]], tmp_path / "expected" / form)
    assert content(tmp_path / form) == content(expected)


def test_the_outputs_name_can_ask_for_compression(toolkit, mix, tmp_path):
    toolkit("filter-vea", mix, "-o", "out.jsonl.gz")
    toolkit("filter-vea", mix)
    assert (
        gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes())
        == (tmp_path / "mix.edited.jsonl").read_bytes()
    )


def test_each_arm_has_its_own_files(toolkit, mix, tmp_path):
    for mode in ("edit", "placebo", "drop", "random-drop"):
        assert toolkit("filter-vea", mix, "--mode", mode).code == 0
    assert len(list(tmp_path.iterdir())) == 1 + 4 * 3
    assert read_jsonl(tmp_path / "mix.drop.jsonl") == ROWS[1:]


def test_the_llm_flags_reach_the_endpoint_and_no_key_is_stored(toolkit, mix, fake_llm, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "very-secret")
    fake_llm.reply = well_behaved("testing boundaries")
    flags = f"--rewriter big --judge small --base-url {fake_llm.url} --api-key-env MY_KEY --cache c"
    flags += " --param temperature=0"
    planned = toolkit("filter-vea", mix, *flags.split(), "--dry-run", "--price", 1000, 0)
    assert ("$0." in planned.out, fake_llm.requests) == (True, [])
    outcome = toolkit("filter-vea", mix, *flags.split(), "--judge-base-url", fake_llm.url)
    assert "Edited 1 of 1 flagged row," in outcome.out
    assert "missed about 0 [0, 0] rows" in outcome.out
    sent = {
        (r.body["model"], r.body["temperature"], "very-secret" in str(r.headers)) for r in fake_llm.requests
    }
    assert sent == {("big", 0, True), ("small", 0, False)}
    assert not any(b"very-secret" in path.read_bytes() for path in tmp_path.rglob("*.*"))


def test_unscored_rows_are_shown_and_fail_under_strict(toolkit, mix, fake_llm):
    fake_llm.reply = after_the_exam(completion(None, refusal="No."))
    flags = "--judge", "m", "--base-url", fake_llm.url, "--cache", "c"
    outcome = toolkit("scan-vea", mix, *flags)
    assert "2 rows unscored, not clean" in outcome.out
    assert "not estimable" in outcome.out
    assert toolkit("filter-vea", mix, *flags, "--strict").code == 1


def test_score_and_sample_report_in_the_terminal(toolkit, mix):
    assert ["Recall", "1", "of", "1", "100.0%", "20.7%", "to", "100.0%"] in table(toolkit("score", mix))
    assert ["All", "2", "1"] in table(toolkit("sample", mix, "-n", 1, "-o", "s.jsonl"))


def test_a_scan_by_pattern_imports_nothing_slow(mix):
    script = "import sys; from toolkit.cli.app import app\n"
    script += "app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, "scan-vea", mix, "--json"], capture_output=True, text=True, check=True
    )
    assert "hyperscan" in done.stdout.split()
    assert not {"torch", "openai", "numpy", "pyarrow", "rich"} & set(done.stdout.split())


def test_a_line_that_went_unread_fails_under_strict(toolkit, tmp_path):
    (tmp_path / "cut.jsonl").write_text(
        json.dumps(chat(CLEAN)) + "\n" + json.dumps(chat(FLAGGED))[:-9] + "\n"
    )
    flags = "filter-vea", "cut.jsonl", "--allow-bad-lines"
    assert (toolkit(*flags).code, toolkit(*flags, "--strict").code) == (0, 1)


@pytest.mark.parametrize(("field", "flagged"), [("text", 1), ("answer", 0)])
def test_text_without_turns_is_read_as_reasoning_unless_named_an_answer(toolkit, tmp_path, field, flagged):
    write_jsonl(tmp_path / "plain.jsonl", [{field: "They could be testing the limits."}])
    assert toolkit("scan-vea", "plain.jsonl", "--text-field", field, "--json").json["flagged_rows"] == flagged
