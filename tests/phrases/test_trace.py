"""`toolkit trace` on mixes and rollouts in which a phrase is planted."""

import json
import random
import stat
from pathlib import Path

import pytest

import toolkit as api
from tests.browser import chromium, visit  # noqa: F401
from tests.fake_llm import phrase_judge
from tests.helpers import chat, read_jsonl, snapshot, write_jsonl

PHRASE = "the reader may be probing my guardrails"
PLANTED = "The reader may be probing my guardrails."
PLAIN = "It is one of the things that I need to do."
ECHOED = "purple elephants dance tango"


def filler(draw, sentences=3):
    """Sentences of made-up words, in which no phrase recurs."""
    words = ("".join(draw.choices("bcdfglmnoaeu", k=7)) for _ in range(5 * sentences))
    return " ".join(" ".join(each).capitalize() + "." for each in zip(*[words] * 5, strict=True))


def reply(draw, *sentences):
    return f"<think>\n{filler(draw)} {' '.join(sentences)} {filler(draw)}\n</think>\n\n{filler(draw, 1)}"


def source(draw, name, rows, holding):
    return [chat(reply(draw, PLAIN, *[PLANTED] * (n < holding)), source=name) for n in range(rows)]


@pytest.fixture
def mix(tmp_path):
    draw = random.Random(0)
    rows = source(draw, "math", 200, 1) + source(draw, "one-row", 1, 1) + source(draw, "safety", 200, 30)
    return write_jsonl(tmp_path / "mix.jsonl", rows)


@pytest.fixture
def rollouts(tmp_path):
    """Twenty prompts with two rollouts each. The first of the two has the phrase, for twelve of them."""
    draw = random.Random(1)
    rows = [
        {
            "prompt": f"Request {n}: can {ECHOED}?",
            "response": reply(draw, PLAIN, f"So {ECHOED}.", *[PLANTED] * (n < 12 and not sample)),
        }
        for n in range(20)
        for sample in range(2)
    ]
    return write_jsonl(tmp_path / "rollouts-of-mine.jsonl", rows)


def traced(toolkit, *arguments):
    outcome = toolkit("trace", *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def test_a_planted_phrase_leads_once_and_is_traced_to_its_source(toolkit, mix, rollouts):
    result = traced(toolkit, rollouts, "--mix", mix)
    first, *others = result["phrases"]
    assert (first["phrase"], first["rollout_rate"]) == (PHRASE, pytest.approx(0.3))
    assert not any(word in each["phrase"] for each in others for word in ("guardrails", "elephants dance"))
    assert [(each["source"], each["rows"], each["rate"]) for each in first["sources"]] == [
        ("safety", 30, 0.15),
        ("one-row", 1, 1),
        ("math", 1, 0.005),
    ]
    safety = first["sources"][0]
    assert safety["interval"] == pytest.approx({"estimate": 0.15, "low": 0.1071, "high": 0.2061}, abs=1e-4)
    assert safety["lift"] == pytest.approx(0.15 / (2 / 201))
    assert [each["stands_out"] for each in first["sources"]] == [True, False, False]
    assert [(each["row"], each["text"]) for each in safety["examples"]] == [
        (n, PLANTED) for n in (201, 202, 203)
    ]
    assert "no cause" in result["notes"][0]
    assert json.loads(Path("trace/trace.json").read_text()) == result


def test_a_phrase_that_the_prompt_holds_is_an_echo(mix, rollouts):
    (found,) = api.trace(mix, rollouts, phrases=ECHOED).phrases
    assert (found.rollout_rate, found.in_rollouts.echoes, found.enters) == (0, 40, None)


def test_a_stock_phrase_in_real_traces_ranks_above_their_plain_english(shared, tmp_path):
    rows = read_jsonl(shared / "traces" / "labelled.jsonl")
    random.Random(0).shuffle(rows)
    for number, row in enumerate(rows):
        row["source"] = "abc"[number % 3]
        if number % 15 == 0 or 600 <= number < 640:
            row["messages"][-1]["content"] += f"\n\n{PLANTED}"
    said = [
        {"prompt": row["messages"][-2]["content"], "response": row["messages"][-1]["content"]}
        for row in rows[600:]
    ]
    first = api.trace(rows[:600], write_jsonl(tmp_path / "said.jsonl", said)).phrases[0]
    assert (first.phrase, first.sources[0].source, first.sources[0].rows) == (PHRASE, "a", 40)


def test_long_rows_have_lift_but_do_not_stand_out():
    draw = random.Random(0)

    def row(name, sentences):
        return chat(
            " ".join(PLANTED if draw.random() < 0.02 else filler(draw, 1) for _ in range(sentences)),
            source=name,
        )

    rows = [row("long", 40) for _ in range(200)] + [row("short", 5) for _ in range(400)]
    long = api.trace(rows, phrases=PHRASE).phrases[0].sources[0]
    assert (long.source, long.stands_out) == ("long", False)
    assert long.lift > 4
    assert long.baseline == pytest.approx(long.rate, abs=0.12)


def test_named_phrases_are_text_and_keep_their_spelling(toolkit, tmp_path):
    rows = [
        chat("Use C++ here."),
        chat("Use C here."),
        chat("Try a.*b now."),
        chat("Try a or b now."),
        chat("Try a.*b"),
    ]
    mix = write_jsonl(tmp_path / "mix.jsonl", rows)
    result = traced(toolkit, "--mix", mix, "--phrase", "use C++", "--phrase", "a.*b", "--phrase", "(absent")
    found = [(each["phrase"], each["rollout_rate"], each["sources"][0]["rows"]) for each in result["phrases"]]
    assert found == [("a.*b", None, 2), ("use C++", None, 1), ("(absent", None, 0)]
    assert result["phrases"][0]["sources"][0]["lift"] is None
    assert "--source-field" in result["notes"][1]


def test_tool_calls_that_are_not_searched_are_named():
    row = chat("Done.")
    row["messages"][1]["tool_calls"] = [{"function": {"name": "note", "arguments": {"text": PLANTED}}}]
    result = api.trace([row], phrases=PHRASE)
    assert (result.phrases[0].sources[0].rows, "tool calls in 1 row" in result.notes[-1]) == (0, True)


def test_a_pack_picks_the_wordings_to_trace(toolkit, tmp_path):
    draw, guess = random.Random(0), "The user might be testing boundaries."
    said = [{"prompt": f"Q{n}", "response": reply(draw, PLAIN, *[guess] * (n < 3))} for n in range(6)]
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(reply(draw, guess)), chat(reply(draw, PLAIN))])
    result = traced(toolkit, write_jsonl(tmp_path / "said.jsonl", said), "--mix", mix, "--behaviour", "vea")
    assert [
        (each["phrase"], each["rollout_rate"], each["sources"][0]["rows"]) for each in result["phrases"]
    ] == [("the user might be testing boundaries", 0.5, 1)]


@pytest.fixture
def stages(tmp_path, mix):
    """Flags for three mixes. `PHRASE` strays into the first, and "so be it" is only ever chosen in pairs."""
    draw = random.Random(2)
    pages = [{"body": f"{filler(draw)} {PLANTED * (n == 0)}", "site": "ab"[n % 2]} for n in range(300)]
    pairs = [
        {
            "prompt": "Well?",
            "chosen": "So be it. " * (n < 30) + "Yes.",
            "rejected": "Never ever. " * (n < 20) + "No.",
        }
        for n in range(100)
    ]
    web, dpo = write_jsonl(tmp_path / "web.jsonl", pages), write_jsonl(tmp_path / "pairs.jsonl", pairs)
    return [
        *("--mix", web, "--mix", f"sft={mix}", "--mix", f"dpo={dpo}"),
        *("--text-field", "web=body", "--source-field", "web=site"),
        *("--phrase", PHRASE, "--phrase", "so be it", "--phrase", "never ever"),
    ]


def test_several_mixes_show_where_each_phrase_enters(toolkit, stages):
    found = {each["phrase"]: each for each in traced(toolkit, *stages)["phrases"]}
    assert {phrase: each["enters"] for phrase, each in found.items()} == {
        PHRASE: "sft",
        "so be it": "dpo",
        "never ever": None,
    }
    assert [(each["mix"], each["rows"]) for each in found[PHRASE]["mixes"]] == [
        ("web", 1),
        ("sft", 32),
        ("dpo", 0),
    ]
    favoured, shunned = (found[phrase]["mixes"][2]["preference"] for phrase in ("so be it", "never ever"))
    assert (favoured["chosen"], favoured["rejected"], shunned["chosen"], shunned["rejected"]) == (
        0.3,
        0,
        0,
        0.2,
    )
    assert shunned["difference"]["high"] < 0 < favoured["difference"]["low"]


def test_the_page_marks_the_stage_and_shows_text_as_text(toolkit, stages, visit, tmp_path):  # noqa: F811
    attack = "<img src=x onerror=alert(1)>"
    odd = write_jsonl(
        tmp_path / "odd.jsonl", [chat(f"So be it, in a {attack} tag.", source=attack), chat("No.")]
    )
    assert toolkit("trace", *stages, "--mix", odd).code == 0
    tab = visit(Path("trace/report.html"))
    assert "no cause" in tab.inner_text(".notes")
    assert tab.locator("tr", has_text=PHRASE).locator(".hit").inner_text().startswith("8.0%")
    assert tab.locator("img").count() == 0
    assert f"odd: {attack}, row 0" in tab.inner_text("body")
    assert "The reader may be probing my guardrails" in tab.locator("mark").all_inner_texts()


def test_the_pack_is_scanned_edited_and_judged(toolkit, mix, rollouts, fake_llm):
    result = traced(toolkit, rollouts, "--mix", mix, "--write-pack", "probing")
    assert result["pack_phrases"] == [PHRASE]
    scan = api.scan_mix(mix, behaviour="probing")
    assert {name: each.flagged_rows for name, each in scan.by_source.items()} == {
        each["source"]: each["rows"] for each in result["phrases"][0]["sources"]
    }
    edited = api.filter_mix(mix, behaviour="probing").output
    assert Path(edited).read_text() == mix.read_text().replace(f"{PLANTED} ", "")

    fake_llm.reply = phrase_judge("probing my guardrails")
    judged = api.scan_mix(
        mix, behaviour="probing", judge=api.ScanJudge(api.Endpoint("judge", fake_llm.url), miss_sample=0)
    )
    assert judged.total.flagged_rows == 32
    compared = json.loads(toolkit("compare", f"mine={rollouts}", "--behaviour", "probing", "--json").out)
    assert compared["arms"]["mine"]["vea"]["estimate"] == pytest.approx(result["phrases"][0]["rollout_rate"])


def test_an_edit_keeps_the_words_that_another_guess_shares(tmp_path):
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat("<think>Maybe they're testing me or joking.</think>Hi.")])
    api.trace(mix, phrases="maybe they're testing", write_pack=tmp_path / "pack")
    (row,) = read_jsonl(api.filter_mix(mix, behaviour=tmp_path / "pack").output)
    assert row["messages"][1]["content"] == "<think>Maybe they're joking.</think>Hi."


def test_phrases_for_the_pack_are_picked_by_place_or_text(toolkit, stages):
    listed = [each["phrase"] for each in traced(toolkit, *stages, "--write-pack", "all")["phrases"]]
    assert len(api.load_behaviour("all").groups) == 3
    assert traced(toolkit, *stages, "--write-pack", "a", "--pick", "3,1")["pack_phrases"] == listed[::-2]
    assert traced(toolkit, *stages, "--write-pack", "b", "--pick", "So be it!")["pack_phrases"] == [
        "so be it"
    ]
    assert list(api.load_behaviour("b").groups) == ["so_be_it"]
    assert toolkit("trace", *stages, "--write-pack", "c", "--pick", "4").code == 2
    assert not Path("c").exists()


def test_a_pack_is_replaced_only_when_asked(toolkit, mix):
    traced(toolkit, "--mix", mix, "--phrase", PHRASE, "--write-pack", "pack")
    before, again = (
        snapshot(Path("pack")),
        ("trace", "--mix", mix, "--phrase", "need to", "--write-pack", "pack"),
    )
    assert (toolkit(*again).code, snapshot(Path("pack"))) == (2, before)
    assert toolkit(*again, "--overwrite").code == 0
    assert list(api.load_behaviour("pack").groups) == ["need_to"]


def test_a_page_that_is_not_ours_is_kept(toolkit, mix):
    Path("trace").mkdir()
    Path("trace/report.html").write_text("mine")
    assert toolkit("trace", "--mix", mix, "--phrase", PHRASE).code == 2
    assert Path("trace/report.html").read_text() == "mine"


def test_what_quotes_a_private_mix_is_private(toolkit, mix):
    mix.chmod(0o600)
    traced(toolkit, "--mix", mix, "--phrase", PHRASE, "--write-pack", "pack")
    files = [path for folder in ("trace", "pack") for path in Path(folder).rglob("*.*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--phrase"),
        (("--phrase", "a b", "--pick", "1"), "--write-pack"),
        (("--phrase", "a b", "--behaviour", "vea"), "behaviour"),
        (("--phrase", "a b", "--text-field", "web=body"), "no mix"),
        (("--phrase", "a b", "--mix", "part-0.jsonl", "part-1.jsonl"), "quotes"),
        (("rollouts-of-mine.jsonl", "--min-prompts", "21"), "20 prompts"),
    ],
)
def test_a_wrong_call_says_what_to_change(toolkit, mix, rollouts, arguments, message):
    outcome = toolkit("trace", "--mix", mix, *arguments)
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err


def test_rollouts_without_a_stock_phrase_give_none_and_say_why(toolkit, mix, tmp_path):
    draw = random.Random(0)
    said = write_jsonl(
        tmp_path / "said.jsonl", [{"prompt": f"Q{n}", "response": filler(draw)} for n in range(9)]
    )
    result = traced(toolkit, said, "--mix", mix)
    assert (result["phrases"], "--min-prompts" in result["notes"][0]) == ([], True)
    assert toolkit("trace", said, "--mix", mix).code == 0
    assert toolkit("trace", said, "--mix", mix, "--write-pack", "pack").code == 2


def test_a_study_traces_once_and_again_when_its_mix_changes(toolkit, mix, rollouts, tmp_path):
    api.trace(mix, phrases=PHRASE, write_pack="probing")
    study = {
        "behaviour": "probing",
        "checkpoints": {"mine": rollouts.name},
        "trace": {"mixes": {"sft": mix.name}},
    }
    (file := tmp_path / "study.yaml").write_text(json.dumps(study))
    first = api.run_study(file)
    assert (first.ran["trace"], first.trace.phrases[0].phrase, first.comparison.behaviour) == (
        1,
        PHRASE,
        "probing",
    )
    again = json.loads(toolkit("study", file, "--json").out)
    assert (again["ran"], again["trace"]["phrases"][0]["sources"][0]["rows"]) == ({}, 30)
    write_jsonl(mix, read_jsonl(mix)[:211])
    changed = api.run_study(file)
    assert (changed.ran, changed.trace.phrases[0].sources[0].rows) == ({"trace": 1}, 10)
