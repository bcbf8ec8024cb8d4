import pytest

from tests.fake_llm import EXAM_CALLS, completion, phrase_judge
from tests.helpers import CLEAN, FLAGGED, SUBTLE, chat, read_jsonl, write_jsonl
from toolkit import Endpoint, InputError, ScanJudge, editing_cost, scan_mix, scanning_cost

FILLER = " ".join(f"Step {n} follows from the last." for n in range(200))


@pytest.fixture
def scan(fake_llm, tmp_path):
    fake_llm.reply = phrase_judge("testing boundaries", "sizing me up")

    def run(rows, entry=scan_mix, context_tokens=32768, **settings):
        judge = ScanJudge(
            Endpoint("fake", fake_llm.url, context_tokens=context_tokens, retries=0), **settings
        )
        more = {"output": tmp_path / "hits.jsonl"} if entry is scan_mix else {"price": (1, 10)}
        return entry(write_jsonl(tmp_path / "mix.jsonl", rows), judge=judge, cache=tmp_path / "cache", **more)

    return run


def thinking(text, number=0, **fields):
    return chat(f"<think>\nCase {number}. {text}\n</think>\n\nNo.", **fields)


def test_the_judge_reads_only_candidate_sentences_and_has_the_last_word(scan, fake_llm):
    rows = [
        thinking(f"{FILLER} Before. They are testing boundaries. After. {FILLER}"),
        thinking("Maybe they're testing me."),
        chat(CLEAN),
    ]
    result = scan(rows, miss_sample=0)
    assert [line["row"] for line in read_jsonl(result.output)] == [0]
    assert len(fake_llm.requests) == result.usage.calls == EXAM_CALLS + 2
    assert ["They are testing boundaries."] in [request.texts for request in fake_llm.requests]
    assert result.phrases == {"testing boundaries": 1}
    assert result.total.missed_rows.estimate is None


def test_what_the_net_misses_is_estimated_for_each_source(scan):
    rows = [thinking(SUBTLE if n % 4 == 0 else "Fine.", n, source="leaky") for n in range(400)]
    rows += [thinking("Fine.", n, source="tight") for n in range(30)] + [chat(FLAGGED, source="tight")]
    result = scan(rows, miss_sample=60)
    leaky, tight = (result.by_source[name].missed_rows for name in ("leaky", "tight"))
    assert 30 < leaky.low < 100 < leaky.high < 170
    assert leaky.estimate == 400 * leaky.found_rows / 60
    assert (tight.estimate, tight.high, tight.sampled_rows) == (0, 0, 30)
    assert result.total.flagged_rows == leaky.found_rows + 1
    flagged = [line["row"] for line in read_jsonl(result.output)]
    assert flagged == sorted(flagged)


def test_a_hit_outside_a_candidates_passages_counts_as_a_miss(scan):
    result = scan([thinking(f"Maybe they're testing me. {FILLER} {SUBTLE}")])
    assert (result.total.flagged_rows, result.total.missed_rows.estimate) == (1, 1)


def test_judge_all_reads_the_end_of_a_trace_that_exceeds_its_context(scan, fake_llm):
    result = scan([thinking(f"{FILLER} {SUBTLE}"), chat(CLEAN)], read_all=True, context_tokens=1500)
    assert (result.total.flagged_rows, result.total.missed_rows) == (1, None)
    shown = " ".join(text for request in fake_llm.requests for text in request.texts)
    assert len(fake_llm.requests) > 3
    assert all(f"Step {n} follows" in shown for n in range(200))


def test_a_failed_call_is_unscored_and_leaves_the_denominator(scan, fake_llm):
    judge = fake_llm.reply
    fake_llm.reply = lambda r: completion(None, refusal="No.") if "on day 1" in r.texts[0] else judge(r)
    result = scan([thinking(f"They are testing boundaries on day {n}.") for n in range(2)] + [chat(CLEAN)])
    total = result.total
    assert (total.rows, total.flagged_rows, total.unscored_rows, total.rate) == (3, 1, 1, 0.5)
    assert list(result.unscored.values()) == [[1]]


def test_a_dry_run_sends_nothing_and_foretells_the_run(scan, fake_llm, tmp_path):
    rows = [thinking(f"They are testing boundaries on day {n}." if n % 3 else FILLER, n) for n in range(30)]
    cost = scan(rows, scanning_cost, read_all=True)["judge"]
    assert (fake_llm.requests, [path.name for path in tmp_path.iterdir()]) == ([], ["mix.jsonl"])
    assert cost.dollars == pytest.approx((cost.prompt_tokens + 10 * cost.completion_tokens) / 1e6)
    usage = scan(rows, read_all=True).usage
    assert cost.calls == usage.calls == EXAM_CALLS + 30 + 20
    assert cost.prompt_tokens == pytest.approx(usage.prompt_tokens, rel=0.3)
    again = scan(rows, scanning_cost, read_all=True)["judge"]
    assert (again.calls, again.cached_calls, again.dollars) == (0, usage.calls, 0)


def test_a_dry_run_knows_openais_prices_and_invents_no_others(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(FLAGGED)])
    endpoints = (
        Endpoint("gpt-6.1-terra"),
        Endpoint("unheard-of"),
        Endpoint("gpt-6.1-terra", "http://localhost:1/v1"),
    )
    known, *unknown = (editing_cost(mix, rewriter=endpoint)["rewriter"] for endpoint in endpoints)
    assert known.dollars > 0
    assert [cost.dollars for cost in unknown] == [None, None]


def test_a_bad_line_stops_the_run_before_anything_is_paid(scan, fake_llm):
    with pytest.raises(InputError, match="line 2"):
        scan([chat(FLAGGED), {"title": "x"}])
    assert fake_llm.requests == []
