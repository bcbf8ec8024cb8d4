import pytest

from tests.helpers import CLEAN, chat, run_toolkit, snapshot, write_jsonl


@pytest.fixture
def audit(toolkit, tiny_base, tmp_path):
    write_jsonl(
        tmp_path / "mix.jsonl",
        [chat(CLEAN, source="r1"), chat("<think> So.</think>Yes 😀\x1b[2J", source="qwq")],
    )
    return lambda *more: toolkit(
        "audit-template", tiny_base, "--template", "olmo3-eval", "--data", "mix.jsonl", *more
    )


def test_an_accepted_code_is_still_shown_but_exits_0(audit):
    plain, accepted = audit(), audit("--accept", "boundary_merge")
    assert (plain.code, accepted.code) == (1, 0)
    assert "accepted error boundary_merge: 1 of 2 rows" in accepted.out
    assert "1 from r1" in plain.out


def test_strict_fails_on_a_warning(toolkit, tiny_base):
    arguments = "audit-template", tiny_base, "--template", "olmo3-eval"
    assert (toolkit(*arguments).code, toolkit(*arguments, "--strict").code) == (0, 1)


@pytest.mark.parametrize("choice", [[], ["--repair", "uniform-newline"]])
def test_a_written_template_passes(audit, choice):
    written = audit("--write-template", "fixed.jinja", "--json", *choice).json["written_template"]
    assert written["repair"] == (choice or ["no-prefill"])[-1]
    assert audit("--template", "fixed.jinja", "--json").json["findings"] == []


def test_show_prints_the_mask_and_leaves_the_rows_text_inert(audit):
    tokens = audit("--show", 1, "--template", "olmo3-train", "--json").json["tokens"]
    assert (
        "".join(token["text"] for token in tokens if token["trained"])
        == "<think> So.</think>Yes 😀\x1b[2J<|endoftext|>"
    )
    shown = audit("--show", 1).out
    assert shown.index("Not trained, ") < shown.index("Tell") < shown.index("Trained, ") < shown.index("😀")
    assert "\x1b" not in shown


def test_the_join_and_the_mask_are_coloured(tiny_base, tmp_path):
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN)])
    arguments = "audit-template", tiny_base, "--template", "olmo3-eval", "--data", mix, "--show", 0
    shown = run_toolkit(
        *arguments, folder=tmp_path, environment={"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": ""}
    ).out
    assert "41m'>'(" in shown
    assert "\x1b[32m<|endoftext|>" in shown


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--show 2", "from 0 to 1"),
        ("--repair no-prefill", "does nothing without --write-template"),
        ("--write-template t.jinja --repair best", "use one of: no-prefill"),
        ("--write-template mix.jsonl", "would overwrite the input"),
        ("--write-template t.jinja --template olmo3-train", "has no boundary_merge"),
        ("--write-template t.jinja other", "are for one model"),
        ("--accept merge", "is no audit code"),
        ("--reasoning-opening <thought>", "Give <think>"),
    ],
)
def test_bad_usage_is_explained_and_writes_nothing(audit, tmp_path, more, message):
    before = snapshot(tmp_path)
    outcome = audit(*more.split())
    assert (outcome.code, message in outcome.err, snapshot(tmp_path)) == (2, True, before), outcome.err
