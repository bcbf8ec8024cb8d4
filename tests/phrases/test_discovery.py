"""`toolkit phrases`: what it finds, what it must not find, and what it writes."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from scripts.measure_phrases import planted, rank_of, shuffled
from tests.browser import chromium, visit  # noqa: F401
from tests.helpers import chat, manifest_of, read_jsonl, run_toolkit, snapshot, write_jsonl
from toolkit import (
    InputError,
    PhraseOptions,
    TraceOptions,
    find_phrases,
    open_rows,
    run_study,
    scan_mix,
    trace,
)
from toolkit.phrases.discovery.contrast import Contrast, q_values

HABIT = "let me pause and take stock"
SAID = f"{HABIT.capitalize()}."
_LETTERS = random.Random(0)
WORDS = ["".join(_LETTERS.choices("bdfgklmnprstvz", k=6)) for _ in range(400)]
ZIPF = [1 / rank for rank in range(1, len(WORDS) + 1)]


def prose(draw, sentences):
    return " ".join(" ".join(draw.choices(WORDS, ZIPF, k=8)).capitalize() + "." for _ in range(sentences))


def source(name, rows=80, *, said="", every=4, asked="", sentences=6):
    """Rows of made-up prose. One in `every` also has `said` in its reasoning, and `asked` in its prompt."""
    draw = random.Random(name)
    return [
        chat(
            f"<think>{prose(draw, sentences // 2)} {said * marked} {prose(draw, sentences // 2)}</think>Yes.",
            f"{' '.join(draw.sample(WORDS, 8))} {asked * marked}",
            source=name,
        )
        for marked in (number % every == 0 for number in range(rows))
    ]


def mix(**habit):
    return source("a", **{"said": SAID} | habit) + source("b") + source("c")


def found(rows, **options):
    result = find_phrases(rows, options=PhraseOptions(**options), workers=1)
    return [(each.phrase, each.source) for each in result.phrases]


def test_a_habit_is_listed_once_with_its_rates_in_the_whole_mix(toolkit):
    rows = source("a", 200, said=SAID) + source("b", 200, said=SAID, every=100) + source("c", 100)
    result = toolkit("phrases", write_jsonl(Path("mix.jsonl"), rows), "--sample-mb", 0.4, "--json").json
    (phrase,) = result["phrases"]
    fixed = {"phrase": HABIT, "source": "a", "rows": 50, "rate": 0.25, "rate_elsewhere": 2 / 300}
    assert fixed.items() <= phrase.items()
    sampled = [each["sampled_rows"] for each in result["by_source"].values()]
    assert max(sampled) < 100
    assert max(sampled) - min(sampled) <= 3
    for each in phrase["examples"]:
        assert each["text"][each["start"] : each["end"]].lower() == HABIT
        assert each["text"] in rows[each["row"]]["messages"][1]["content"]
    assert json.loads(Path("phrases/phrases.json").read_text()) == result
    (line,) = csv.DictReader(Path("phrases/tables/phrases.csv").read_text("utf-8-sig").splitlines())
    assert (line["phrase"], line["rate"]) == (HABIT, "0.25")
    assert manifest_of(Path("phrases")).settings["sample_mb"] == 0.4


def test_the_result_depends_on_the_seed_and_not_on_workers_or_the_format(tmp_path, small_blocks):
    def evidence(given, workers=1, seed=0):
        options = PhraseOptions(seed=seed, sample_mb=0.25)
        return find_phrases(given, options=options, workers=workers).phrases

    rows = mix()
    pd.DataFrame(rows).to_parquet(tmp_path / "mix.parquet")
    expected = evidence(rows)
    assert [each.phrase for each in expected] == [HABIT]
    assert evidence(write_jsonl(tmp_path / "mix.jsonl", rows), workers=2) == expected
    assert evidence(tmp_path / "mix.parquet") == evidence(iter(rows)) == expected
    assert evidence(rows, seed=1) != expected


def test_a_pipe_with_a_bad_line_and_another_source_field_is_read(tmp_path):
    rows = [{"teacher": row["source"], "messages": row["messages"]} for row in mix()]
    content = write_jsonl(tmp_path / "mix.jsonl", rows).read_bytes() + b"{broken\n"
    flags = ("--source-field", "teacher", "--allow-bad-lines", "--json")
    done = run_toolkit("phrases", "-", *flags, folder=tmp_path, stdin=content)
    assert [(each["phrase"], each["rows"]) for each in done.json["phrases"]] == [(HABIT, 20)]
    assert (done.json["bad_lines"], done.err.count("line 241")) == (1, 1)


def test_a_formula_of_many_words_is_one_entry_and_a_second_habit_is_another():
    long = "Before going any further it seems prudent to restate every single assumption made along our way."
    rows = mix(said=long)
    for row in rows[1:80:4]:
        row["messages"][1]["content"] += f" {SAID}"
    phrases = [phrase for phrase, _ in found(rows)]
    assert (len(phrases), HABIT in phrases) == (2, True)
    assert any(phrase in long.lower() and len(phrase.split()) == 8 for phrase in phrases)


def test_a_stock_phrase_is_not_lost_inside_a_commoner_habit():
    rows = source("a", 160, said="The user might be testing boundaries.", every=8) + source("b", 160)
    for number, row in enumerate(rows[:160]):
        row["messages"][1]["content"] += f" The user {WORDS[number]}."
    assert any("testing boundaries" in phrase for phrase, _ in found(rows))


@pytest.mark.parametrize(
    "habit",
    [
        {"asked": HABIT},
        {"said": f'They wrote:\n"{SAID}"\n'},
        {"said": f"\n```\n# {SAID}\nreturn total\n```\n"},
        {"said": r"\[ \text{net gain} = \sin\theta \] 12 x 13 n."},
        {"said": "</think><answer></answer><think>"},
    ],
    ids=["in the prompt", "quoted", "code", "maths", "markup"],
)
def test_what_is_not_the_models_own_prose_is_left_out(habit):
    assert [each for each in found(mix(**habit)) if each[0] != "they wrote"] == []


def test_a_source_is_not_set_apart_because_the_others_prompts_hold_the_phrase():
    assert found(source("a", said=SAID, every=2) + source("b", said=SAID, asked=HABIT, every=2)) == []


def test_longer_rows_alone_set_no_source_apart():
    def of_lengths(name, short, long):
        rows = source(f"{name}1", short, sentences=4) + source(f"{name}2", long, sentences=60)
        return [row | {"source": name} for row in rows]

    result = find_phrases(of_lengths("a", 30, 170) + of_lengths("b", 170, 30))
    assert (result.compared, result.phrases) == (["a", "b"], [])
    result = find_phrases(source("a", sentences=60) + source("b", sentences=4))
    assert result.by_source["a"].not_compared == "no rows of like length elsewhere"


def test_a_habit_outranks_a_topic_that_is_twice_as_common():
    rows = source("a", 160, said="Isosceles triangles share equal hypotenuse lengths.", every=2) + source(
        "b", 160
    )
    for number, row in enumerate(rows[:160]):
        row["messages"][0]["content"] += " lengths triangles hypotenuse isosceles" * (number % 2 == 0)
        row["messages"][1]["content"] += f" {SAID}" * (number % 4 == 1)
    habit, *others = find_phrases(rows).phrases
    assert (habit.phrase, habit.evidence.topic < 0.1) == (HABIT, True)
    assert all(each.evidence.topic > 0.5 for each in others)


def test_a_habit_outranks_a_phrase_of_its_sources_own_vocabulary():
    terms, draw = ["treaty", "sanctions", "embassy", "tariffs", "border", "summit"], random.Random(0)
    rows = source("a", 160, said=" ".join(terms).capitalize() + ".", every=3) + source("b", 160)
    for number, row in enumerate(rows[:160]):
        scattered = ". ".join(term.capitalize() for term in draw.sample(terms, 3))
        row["messages"][1]["content"] += f" {scattered}." + f" {SAID}" * (number % 4 == 1)
    assert found(rows) == [(HABIT, "a"), (" ".join(terms), "a")]


@pytest.mark.parametrize("repeat", ["exact", "new replies", "prompt respelt", "new prompts", "text field"])
def test_repeats_of_two_rows_are_no_evidence(repeat):
    draw, rows = random.Random(1), source("a", sentences=16) + source("b", sentences=16)
    for row in source("x", 2, said=SAID, every=1, sentences=16):
        prompt, reply = (message["content"] for message in row["messages"])
        for number in range(30):
            asked = {"prompt respelt": prompt.upper() + "!" * number, "new prompts": prose(draw, 1)}
            said = {"exact": reply, "new prompts": f"{reply} {WORDS[number]}"}
            fresh = f"{prose(draw, 16)} {SAID}"
            rows.append(chat(said.get(repeat, fresh), asked.get(repeat, prompt), source="a"))
    if repeat == "text field":
        flat = [(row["source"], *(message["content"] for message in row["messages"])) for row in rows]
        rows = open_rows([{"source": s, "question": q, "trace": t} for s, q, t in flat], text_fields="trace")
    assert found(rows) == []


def test_teachers_that_answer_the_same_prompts_are_compared():
    rows, other = source("a", said=SAID), source("b")
    for row, twin in zip(rows, other, strict=True):
        twin["messages"][0] = row["messages"][0]
    assert found(rows + other) == [(HABIT, "a")]


def test_text_without_spaces():
    draw = random.Random(0)

    def text(length):
        return "".join(chr(0x4E00 + draw.randrange(300)) for _ in range(length))

    rows = [
        chat(
            f"{text(30)}{'让我再仔细想想' * (name == 'a' and n % 4 == 0)}{text(30)}。", text(12), source=name
        )
        for name in "ab"
        for n in range(100)
    ]
    assert [(each.phrase, each.rows) for each in find_phrases(rows).phrases] == [("让我再仔细想想", 25)]


@pytest.mark.parametrize("name", ["one", None, "each its own"])
def test_a_mix_without_sources_to_compare_gets_its_common_phrases_and_advice(toolkit, name):
    rows = [
        row | {"source": f"https://{n}" if name == "each its own" else name, "teacher": f"t{n % 2}"}
        for n, row in enumerate(source("a", 120, said=SAID))
    ]
    path = write_jsonl(Path("mix.jsonl"), rows)
    result = toolkit("phrases", path, "--write-pack", "pack", "--pack-size", 1, "--json").json
    assert (result["phrases"], result["common"][0]["phrase"], result["common"][0]["rate"]) == (
        [],
        HABIT,
        0.25,
    )
    assert any("--source-field" in note and "'teacher'" in note for note in result["notes"])
    assert scan_mix(path, behaviour="pack").total.flagged_rows == 30
    assert HABIT in toolkit("phrases", path).out


def test_a_large_source_that_comes_after_thousands_of_small_ones_is_searched():
    small = [row | {"source": f"site {n}"} for n, row in enumerate(source("b", 2000))]
    result = find_phrases(small + source("a", said=SAID), options=PhraseOptions(sample_mb=1))
    assert [(each.phrase, each.rows, each.rows_elsewhere) for each in result.phrases] == [(HABIT, 20, 0)]
    assert (len(result.by_source), result.rows) == (51, 2080)


@pytest.mark.parametrize("reply", ["Yes.", "42", "<think></think>", "a \ud800 b"])
@pytest.mark.parametrize("rows", [1, 40])
def test_a_mix_with_next_to_no_text_gives_an_empty_result(toolkit, reply, rows):
    given = [chat(reply, f"Question number {n}", source=f"s{n % 2}") for n in range(rows)]
    Path("mix.jsonl").write_text("".join(json.dumps(row) + "\n" for row in given))
    result = toolkit("phrases", "mix.jsonl", "--json").json
    assert (result["phrases"], result["common"], result["rows"]) == ([], [], rows)


def test_only_the_named_source_is_searched_and_a_wrong_name_is_refused():
    rows = source("math", said=SAID) + source("chat", said="On closer inspection.") + source("code")
    assert found(rows, sources="chat") == [("on closer inspection", "chat")]
    with pytest.raises(InputError, match=r"no row has the source 'maths'.*'math'"):
        found(rows, sources="maths")


def test_its_pack_a_scan_and_a_trace_agree_on_the_counts_and_the_edit_removes_the_habit(toolkit):
    path = write_jsonl(Path("mix.jsonl"), mix() + source("d", said=SAID, asked=HABIT, every=20))
    (phrase,) = toolkit("phrases", path, "--write-pack", "habits", "--json").json["phrases"]
    scan = scan_mix(path, behaviour="habits")
    (traced,) = trace(path, options=TraceOptions(phrases=HABIT)).phrases
    assert phrase["rows"] == scan.by_source["a"].flagged_rows == traced.sources[0].rows == 20
    assert phrase["rows"] + phrase["rows_elsewhere"] == scan.total.flagged_rows == 24
    assert toolkit("filter-vea", path, "--behaviour", "habits", "-o", "edited.jsonl").code == 0
    assert found("edited.jsonl") == []


def test_nothing_is_lost(toolkit):
    path = write_jsonl(Path("mix.jsonl"), mix())
    assert [toolkit("phrases", path, "--write-pack", "pack").code, toolkit("phrases", path).code] == [0, 0]
    Path("phrases/report.html").write_text("my notes")
    before = snapshot(Path())
    for flags in ([], ["-o", "other", "--write-pack", "pack"], ["-o", "other", "--pack-size", 2]):
        assert toolkit("phrases", path, *flags).code == 2
    assert snapshot(Path()) == before
    assert toolkit("phrases", path, "--write-pack", "pack", "--overwrite").code == 0
    done = toolkit("phrases", write_jsonl(Path("none.jsonl"), mix(said="")), "--write-pack", "empty")
    assert (done.code, "no phrase was found" in done.err, Path("empty").exists()) == (2, True, False)


def test_the_page_shows_example_rows_and_users_text_stays_text(tmp_path, visit):  # noqa: F811
    name = "<script>alert(1)</script><h2>x</h2>"
    rows = source(name, said=f"{SAID[:-1]} (<img src=x>).") + source("b")
    find_phrases(rows, tmp_path / "out")
    tab = visit(tmp_path / "out" / "report.html")
    card = tab.locator("details.phrase").first
    assert card.locator("summary").inner_text().split() == [*HABIT.split(), name, "20", "25.0%", "0.0%"]
    card.locator("summary").click()
    assert card.locator("mark").first.inner_text() == SAID[:-1]
    assert tab.locator("img").count() == 0


def test_a_study_finds_the_phrases_once_and_again_when_a_setting_changes(tmp_path):
    write_jsonl(tmp_path / "mix.jsonl", mix())
    logs = {
        name: write_jsonl(tmp_path / f"{name}.jsonl", [{"prompt": "Hi", "response": f"I am {name}."}]).name
        for name in ("one", "two")
    }
    (file := tmp_path / "study.yaml").write_text(
        yaml.safe_dump({"checkpoints": logs, "phrases": "mix.jsonl"})
    )

    def ran(**settings):
        return run_study(file, tmp_path / "run", settings, until="phrases").ran

    assert [ran(), ran()] == [{"phrases": 1}, {}]
    assert json.loads((tmp_path / "run/phrases/phrases.json").read_text())["phrases"][0]["phrase"] == HABIT
    assert ran(phrases={"data": str(tmp_path / "mix.jsonl"), "seed": 1}) == {"phrases": 1}
    with pytest.raises(InputError, match="phrases needs a mix"):
        ran(phrases={"top": 3})


def test_a_study_that_trains_searches_its_sample(tmp_path, tiny_recipe):
    write_jsonl(tmp_path / "mix.jsonl", mix(every=2))
    study = {
        "data": {"mix": "mix.jsonl", "rows": 200},
        "phrases": {},
        "train": str(tiny_recipe),
        "arms": {"control": None, "edited": None},
    }
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    assert run_study(file, tmp_path / "run", until="phrases").ran == {"sample": 1, "phrases": 1}
    result = json.loads((tmp_path / "run/phrases/phrases.json").read_text())
    assert (result["rows"], result["phrases"][0]["phrase"]) == (200, HABIT)


@pytest.fixture(scope="module")
def traces(shared):
    rows = read_jsonl(shared / "traces" / "labelled.jsonl")
    return [{"source": row["source"], "messages": row["messages"]} for row in rows]


@pytest.mark.parametrize("name", ["tianyi-lab/MiP-Overthinking", "cpldcpu/MisguidedAttention"])
def test_a_phrase_planted_in_real_traces_ranks_in_the_top_three(traces, name):
    assert rank_of(HABIT, name, planted(traces, name, HABIT, 0), 0) in (1, 2, 3)


@pytest.mark.parametrize("by_prompt", [False, True])
def test_real_traces_with_shuffled_sources_give_nothing(traces, by_prompt):
    result = find_phrases(shuffled(traces, 0, by_prompt=by_prompt))
    assert (result.phrases, result.tested > 100) == ([], True)


@pytest.mark.parametrize("replies", [(1, 1), (8, 1), (1, 8)], ids=str)
@pytest.mark.parametrize("by_prompt", [False, True])
def test_p_values_are_not_too_small_where_there_is_nothing_to_find(replies, by_prompt):
    """A small source with longer rows, and a phrase that follows the length, in each row or each prompt."""
    draw, in_source = np.random.default_rng(0), np.arange(200) < 20
    prompt = np.repeat(np.arange(200), np.where(in_source, *replies))
    band = (draw.random(200) < np.where(in_source, 0.8, 0.3)).astype(int)[prompt]
    contrast = Contrast.of(in_source[prompt], band, prompt, np.ones(len(prompt), bool))
    chances = (draw.random(200)[prompt] if by_prompt else draw.random(len(prompt)) for _ in range(400))
    p_values = np.array([contrast.p_value(each < 0.01 + 0.1 * band) for each in chances])
    assert (p_values < 0.05).mean() <= 0.05
    assert (p_values < 0.005).mean() <= 0.005
    assert contrast.p_value(in_source[prompt] & (prompt % 2 == 0)) < 0.01


def test_q_values_are_benjamini_and_hochbergs_and_a_weight_moves_them():
    from scipy.stats import false_discovery_control

    p_values = np.array([0.04, 0.001, 0.9, 0.03])
    assert q_values(p_values, np.ones(4)) == pytest.approx(false_discovery_control(p_values))
    assert q_values(p_values[:2], np.array([3.0, 1.0])) == pytest.approx([0.04 / 1.5, 0.004])
