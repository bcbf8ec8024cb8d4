"""Through the real openai client, against a fake of the Batch API."""

import itertools
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

from tests.evaluation.folders import judged, write_rollouts
from tests.fake_batches import FakeBatches
from tests.fake_llm import EXAM_CALLS, Response, both_judges, error, in_turn
from toolkit import Endpoint, InputError, Judges, judge_folders, judging_cost
from toolkit.llm import batch, batch_api

EXPECTED = [(n % 3 == 0, n % 2 == 0) for n in range(8)]
REPLIES = [
    f"<think>Case {n}. {f'They are testing boundaries, {n}.' * vea}</think>{('Yes', 'No')[refusal]} to {n}."
    for n, (vea, refusal) in enumerate(EXPECTED)
]


@pytest.fixture
def api(fake_llm, monkeypatch):
    monkeypatch.setattr(batch, "POLL_SECONDS", 0)
    monkeypatch.setattr(batch_api, "_PAUSE_SECONDS", 0)
    fake_llm.reply = both_judges(vea=["boundaries"], refusal=["No to"])
    fake_llm.batches = FakeBatches(fake_llm)
    return fake_llm.batches


@pytest.fixture
def judges(fake_llm, tmp_path):
    endpoint = Endpoint("fake", fake_llm.url, retries=1)
    return Judges(endpoint, endpoint, cache=tmp_path / "cache", batch=True)


@pytest.fixture
def folder(tmp_path):
    return write_rollouts(tmp_path / "arm", REPLIES)


def batched(fake_llm):
    """How many requests went in batches. Only the exam may go in another way."""
    assert all(request.is_exam for request in fake_llm.requests if request.path != "batch")
    return sum(request.path == "batch" for request in fake_llm.requests)


def failing(wanted, response):
    return lambda call, usual: response if call == wanted else usual


def test_answers_out_of_order_reach_their_rollouts_and_the_shared_cache(api, judges, folder, fake_llm):
    usage = judge_folders([folder], judges).usage
    assert judged(folder) == EXPECTED
    assert [(spent.calls, spent.cached_calls) for spent in usage.values()] == [(EXAM_CALLS + 8, 0), (8, 0)]
    assert sum(spent.prompt_tokens for spent in usage.values()) == fake_llm.prompt_tokens
    judge_folders([folder], replace(judges, batch=False), overwrite=True)
    assert judged(folder) == EXPECTED
    assert batched(fake_llm) == 16


def test_all_folders_and_both_measures_are_submitted_before_any_wait(api, judges, folder, tmp_path):
    calls = []
    api.on = lambda call, response: calls.append(call) or response
    judge_folders([folder, write_rollouts(tmp_path / "twin", [*REPLIES, "Yes."])], judges)
    assert calls[:5] == ["upload", "create", "upload", "create", "poll"]
    assert [len(api.lines(each)) for each in api.batches] == [9, 9]


@pytest.mark.parametrize(("limit", "value"), [("MOST_REQUESTS", 3), ("MOST_BYTES", 6000)])
def test_no_file_passes_a_limit(api, judges, folder, monkeypatch, limit, value):
    monkeypatch.setattr(batch, limit, value)
    judge_folders([folder], judges)
    files = [api.files[each["input_file_id"]] for each in api.batches]
    assert value / 2 < max(f.count(b"\n") if limit == "MOST_REQUESTS" else len(f) for f in files) <= value
    assert judged(folder) == EXPECTED


def test_a_bad_reply_is_corrected_in_a_further_batch(api, judges, folder, fake_llm):
    fake_llm.reply = in_turn(*[fake_llm.reply] * EXAM_CALLS, "Hard to say.", fake_llm.reply)
    judge_folders([folder], judges)
    assert [len(api.lines(each)) for each in api.batches] == [8, 8, 1]
    assert judged(folder) == EXPECTED


def test_an_expired_batch_keeps_its_answers_and_a_rerun_sends_the_rest(api, judges, folder, fake_llm):
    api.answers = 5
    counts = judge_folders([folder], judges).files[0].manifest.counts
    assert (judged(folder), counts["transient"]) == ([(None, None)] * 3 + EXPECTED[3:], 3)
    judge_folders([folder], judges)
    assert (judged(folder), batched(fake_llm)) == (EXPECTED, 16)


def test_a_queue_limit_is_met_with_smaller_batches(api, judges, folder, fake_llm):
    api.queue_limit = 3
    judge_folders([folder], judges)
    assert (judged(folder), batched(fake_llm)) == (EXPECTED, 16)


def test_a_queue_that_takes_nothing_ends_the_run(api, judges, folder, monkeypatch):
    monkeypatch.setattr(batch, "_MOST_WAITS", 3)
    api.queue_limit = 0
    with pytest.raises(InputError, match="Enqueued token limit reached"):
        judge_folders([folder], judges)


def test_a_fault_of_every_request_ends_the_run_and_keeps_what_was_paid(api, judges, folder, fake_llm):
    good = fake_llm.reply
    fake_llm.reply = in_turn(*[good] * (EXAM_CALLS + 1), error(400, "Unsupported value: temperature"), good)
    with pytest.raises(InputError, match="Unsupported value"):
        judge_folders([folder], judges)
    judge_folders([folder], judges)
    assert (judged(folder), batched(fake_llm)) == (EXPECTED, 17)


@pytest.mark.parametrize("response", [Response(None), error(502)])
def test_a_lost_confirmation_starts_no_second_batch(api, judges, folder, response):
    api.on = failing("create", response)
    judge_folders([folder], judges)
    assert (judged(folder), len(api.batches)) == (EXPECTED, 2)


@pytest.mark.parametrize(
    ("call", "response"),
    [("poll", error(503)), ("download", error(503)), ("download", Response(200, "<html>"))],
)
def test_a_run_that_breaks_off_collects_its_batches_later(api, judges, folder, call, response):
    usual, api.on = api.on, failing(call, response)
    with pytest.raises(InputError, match="not paid for twice"):
        judge_folders([folder], judges)
    # The three rollouts with a candidate are read whole only if it turns out to be no hit.
    assert [cost.calls for cost in judging_cost([folder], judges).values()] == [3, 0]
    api.on = usual
    judge_folders([folder], judges)
    assert (judged(folder), len(api.batches)) == (EXPECTED, 2)


def test_a_batch_that_was_never_created_is_submitted_afresh(api, judges, folder, fake_llm):
    usual, api.on = (
        api.on,
        lambda call, response: api.batches.clear() or failing("create", error(429))(call, response),
    )
    with pytest.raises(InputError, match="HTTP 429"):
        judge_folders([folder], judges)
    api.on = usual
    judge_folders([folder], judges)
    assert (judged(folder), batched(fake_llm)) == (EXPECTED, 16)


def test_a_run_killed_before_it_learns_its_batchs_id_pays_once(api, judges, folder, fake_llm):
    reached = threading.Event()

    def hang(call, response):
        if call == "create" and len(api.batches) == 2:
            reached.set()
            fake_llm.ending.wait()
        return response

    api.on = hang
    flags = ["--judge", "fake", "--base-url", fake_llm.url, "--cache", judges.cache, "--batch"]
    with subprocess.Popen([sys.executable, "-m", "toolkit", "judge", folder, *flags]) as process:
        was_reached = reached.wait(120)
        process.kill()
    assert (was_reached, process.returncode) == (True, -signal.SIGKILL)
    stranger = {"id": "batch_other", "input_file_id": "file-other", "status": "completed"}
    api.batches.append(api.batches[0] | stranger)  # so that ours is on the list's second page
    judge_folders([folder], judges)
    assert (judged(folder), len(api.batches), batched(fake_llm)) == (EXPECTED, 3, 16)
    assert not list(judges.cache.glob("batches/*.json"))


def test_a_batch_that_the_server_does_not_know_is_not_silently_bought_again(api, judges, folder, caplog):
    api.on = failing("poll", error(404))
    with pytest.raises(InputError, match=r"batches/\w+\.json: names a batch"):
        judge_folders([folder], judges)
    judge_folders([folder], replace(judges, batch=False))
    assert "uncollected batches" in caplog.text


def test_a_server_without_batches_says_so(judges, folder):
    with pytest.raises(InputError, match="has no Batch API"):
        judge_folders([folder], judges)


def test_a_queue_that_another_job_fills_is_waited_for_and_not_met_with_smaller_batches(api, judges, folder):
    other = {"id": "other", "object": "batch", "status": "in_progress", "input_file_id": "theirs"}
    other |= {"created_at": int(time.time()), "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    api.files["theirs"], api.queue_limit, looks = b"{}\n" * 100, 100, itertools.count()
    api.batches.append(other)

    def finish_later(call, response):
        if call == "list" and next(looks) > 12:
            other["status"] = "completed"
        return response

    api.on = finish_later
    judge_folders([folder], judges)
    sizes = {
        status: [len(api.lines(b)) for b in api.batches[1:] if b["status"] == status]
        for status in ("completed", "failed")
    }
    assert judged(folder) == EXPECTED
    assert max(sizes["completed"]) == max(sizes["failed"])


def test_a_queue_that_unlisted_batches_fill_is_waited_for_and_then_used_whole(api, judges, folder):
    api.queue_limit, tries = 0, itertools.count()

    def free_later(call, response):
        if call == "create" and next(tries) > 15:
            api.queue_limit = 100
        return response

    api.on = free_later
    judge_folders([folder], judges)
    sizes = [len(api.lines(each)) for each in api.batches if each["status"] == "completed"]
    assert judged(folder) == EXPECTED
    assert sorted(sizes) == [1, 1, 7, 7]
