import base64
import json
import logging
import resource
import socket
import subprocess
import sys
import threading
import time
from dataclasses import asdict, astuple

import httpx2
import psutil
import pytest
from pydantic import BaseModel

from tests.fake_llm import FakeLLM, Response, completion, error, in_turn
from tests.helpers import ROOT
from toolkit import InputError

# The reasons that logs and counts give.
REFUSED = "the model refused"
CUT_OFF = "the reply was cut off"
EMPTY = "the reply was empty"
MALFORMED = "the reply was malformed"
TOO_LONG = "the request exceeded the model's context"
REJECTED = "the endpoint rejected the request"
TIMED_OUT = "the request timed out"
RATE_LIMITED = "the endpoint's rate limit held"
SERVER_ERROR = "the endpoint failed"


class Echo(BaseModel, extra="forbid"):
    title: str


GOOD = '{"title": "a"}'


def say(text):
    return [{"role": "user", "content": str(text)}]


def echo(request):
    return {"title": request.messages[0]["content"]}


def ask_all(client, count):
    return list(client.map(lambda number: client.ask(say(number), Echo), range(count)))


def test_a_request_holds_a_strict_schema_and_is_greedy(fake_llm, fake_client):
    fake_llm.reply = echo
    answer = fake_client(parameters={"top_k": 3}).ask(say("Hi."), Echo)
    assert (answer.value, answer.failure, answer.text) == (Echo(title="Hi."), None, '{"title": "Hi."}')
    (request,) = fake_llm.requests
    assert request.path == "/v1/chat/completions"
    assert request.body.keys() == {"model", "messages", "response_format", "top_k", "temperature"}
    assert request.body["temperature"] == 0
    assert request.schema == {
        "type": "object",
        "properties": {"title": {"type": "string"}},
        "required": ["title"],
        "additionalProperties": False,
    }


def test_usage_counts_what_this_run_paid_for(fake_llm, fake_client):
    fake_llm.reply = echo
    client = fake_client()
    ask_all(client, 3)
    ask_all(client, 5)
    assert astuple(client.usage) == (5, 3, fake_llm.prompt_tokens, fake_llm.completion_tokens, 0, 0, 0)


def test_a_reply_without_token_counts_is_counted_as_unmetered(fake_llm, fake_client):
    fake_llm.reply = in_turn(Response(200, completion(GOOD).body | {"usage": None}))
    client = fake_client()
    assert client.ask(say(1), Echo).value == Echo(title="a")
    assert {name: count for name, count in asdict(client.usage).items() if count} == {
        "calls": 1,
        "unmetered_calls": 1,
    }


@pytest.mark.parametrize(
    "content",
    [
        f'<think>Perhaps {{"title": "b"}}.</think>\n{GOOD}',
        f"Only the closing tag.</think>{GOOD}",
        f"```json\n{GOOD}\n```",
        f'<think>\n```json\n{{"title": "b"}}\n```\n</think>Here it is:\n```\n{GOOD}\n```\n',
        f"Here is my {{considered}} verdict: {GOOD} I hope that helps.",
        [{"type": "thinking", "text": "Hm."}, {"type": "text", "text": GOOD}],
    ],
)
def test_json_is_read_past_reasoning_and_code_fences(fake_llm, fake_client, content):
    fake_llm.reply = in_turn(completion(content))
    assert fake_client().ask(say(1), Echo).value == Echo(title="a")


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (completion(None, refusal="No."), REFUSED),
        (completion("", "content_filter"), REFUSED),
        (error(400, "Against the usage policy.", "invalid_prompt"), REFUSED),
        (error(400, "Not allowed.", "cyber_policy"), REFUSED),
        (error(400, "Not allowed.", "bio_policy"), REFUSED),
        (error(400, "Content Exists Risk"), REFUSED),
        (completion("", "content_filter: PROHIBITED_CONTENT"), REFUSED),
        (completion("", "sensitive"), REFUSED),
        (completion([{"type": "refusal", "refusal": "No."}]), REFUSED),
        (
            error(400, "Could not finish because max_tokens or model output limit was reached."),
            CUT_OFF,
        ),
        (completion(GOOD, "length"), CUT_OFF),
        (completion(None), EMPTY),
        ("<think>Hm.</think> ", EMPTY),
        (Response(200, {"choices": [], "usage": {"completion_tokens": 9}}), EMPTY),
        ("Sure!", MALFORMED),
        ({"title": 3}, MALFORMED),
        ("[" * 5000, MALFORMED),
        (f"<think>\n```json\n{GOOD}\n```", MALFORMED),
        (f'```json\n{GOOD}\n```\nOr:\n```json\n{{"title": "b"}}\n```', MALFORMED),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_reply_is_named_and_never_cached(fake_llm, fake_client, reply, failure):
    fake_llm.reply = in_turn(reply)
    answer = fake_client().ask(say(1), Echo)
    assert (answer.value, answer.failure) == (None, failure)
    assert len(fake_llm.requests) == (1 if failure == REFUSED else 2)
    fake_llm.reply = echo
    assert fake_client().ask(say(1), Echo).value == Echo(title="1")


def test_a_corrected_reply_is_found_by_a_rerun_at_once(fake_llm, fake_client):
    fake_llm.reply = in_turn("Sure!", GOOD, error(500))
    assert [fake_client().ask(say(1), Echo).value for _ in range(2)] == [Echo(title="a")] * 2
    assert len(fake_llm.requests) == 2


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("response_format", "This response_format type is unavailable now"),
        ("response_format", "json_schema is not supported with this model"),
        ("temperature", "Unsupported value: 'temperature' does not support 0 with this model."),
    ],
)
def test_a_field_of_our_own_that_the_server_rejects_is_left_out(fake_llm, fake_client, field, message):
    fake_llm.reply = lambda request: error(400, message) if field in request.body else echo(request)
    assert [answer.value.title for answer in ask_all(fake_client(concurrency=1), 3)] == ["0", "1", "2"]
    assert len(fake_llm.requests) == 4
    assert len({"response_format", "temperature"} & fake_llm.requests[-1].body.keys()) == 1


def test_once_the_settings_were_accepted_a_rejection_costs_only_its_own_request(fake_llm, fake_client):
    fake_llm.reply = in_turn(echo, error(400, "Invalid parameter: the input is out of range."), echo)
    answers = ask_all(fake_client(concurrency=1), 3)
    assert [answer.failure for answer in answers] == [None, REJECTED, None]


def test_a_temperature_that_the_user_set_is_never_dropped_unseen(fake_llm, fake_client):
    fake_llm.reply = in_turn(error(400, "Unsupported value: 'temperature'."), echo)
    with pytest.raises(InputError, match="temperature"):
        fake_client(parameters={"temperature": 0.3}).ask(say(1), Echo)
    fake_client(parameters={"temperature": None}).ask(say(1), Echo)
    assert "temperature" not in fake_llm.requests[-1].body


@pytest.mark.parametrize("passing", [Response(200, {"error": {"message": "Busy.", "code": 502}}), error(402)])
def test_an_error_inside_a_200_and_a_402_that_asks_for_it_are_retried(fake_llm, fake_client, passing):
    fake_llm.reply = in_turn(Response(passing.status, passing.body, {"retry-after": "0.01"}), echo)
    assert fake_client().ask(say(1), Echo).value == Echo(title="1")


def test_the_servers_own_words_for_a_failure_are_shown(fake_llm, fake_client, caplog):
    fake_llm.reply = in_turn(Response(200, {"error": {"message": "The upstream is busy."}}))
    assert fake_client(retries=0).ask(say(1), Echo).failure == SERVER_ERROR
    assert "The upstream is busy." in caplog.text


def test_a_reply_that_trickles_times_out(fake_llm, fake_client):
    fake_llm.reply = in_turn(Response(200, completion(GOOD).body, trickles=True))
    assert fake_client(timeout=0.5, retries=0).ask(say(1), Echo).failure == TIMED_OUT


def test_a_login_in_the_address_is_not_printed_as_a_basic_header(fake_llm, fake_client):
    fake_llm.reply = lambda request: error(403, f"Denied for {request.headers['authorization']}")
    with pytest.raises(InputError, match="Denied for Basic") as caught:
        fake_client(base_url=fake_llm.url.replace("//", "//ann:s%40fe@")).ask(say(1), Echo)
    assert base64.b64encode(b"ann:s@fe").decode().rstrip("=") not in str(caught.value)


@pytest.mark.parametrize(("limit", "words"), [(4096, 3300), (4096, 20000), (3000, 5000)])
def test_a_prompt_that_the_server_cut_gives_no_value_and_is_not_cached(fake_llm, fake_client, limit, words):
    fake_llm.reply, fake_llm.context = echo, limit
    client = fake_client()
    assert client.ask(say("word " * words), Echo).failure == TOO_LONG
    assert client.ask(say("word " * 2000), Echo).value is not None
    fake_llm.context = None
    assert fake_client().ask(say("word " * words), Echo).value is not None


def test_a_whole_prompt_whose_count_only_looks_cut_is_answered(fake_llm, fake_client):
    fake_llm.reply = echo
    assert fake_client().ask(say("abc " * 1020), Echo).value is not None
    assert (fake_llm.prompt_tokens > 2048, len(fake_llm.requests)) == (True, 2)


@pytest.mark.parametrize(
    ("reply", "failure", "tries"),
    [
        (error(429), RATE_LIMITED, 2),
        (error(503), SERVER_ERROR, 2),
        (Response(None), SERVER_ERROR, 2),
        (Response(200, "<html>Gateway</html>"), SERVER_ERROR, 1),
        (Response(200, {"choices": []}), SERVER_ERROR, 1),
        (Response(200, "[1]"), SERVER_ERROR, 1),
        (completion("{", "abort"), SERVER_ERROR, 1),
        (error(400, "We will not take this one."), REJECTED, 1),
        (error(400, code="context_length_exceeded"), TOO_LONG, 1),
        (error(400, "This model's maximum context length is 4096 tokens."), TOO_LONG, 1),
        (error(429, "Request too large for this model."), TOO_LONG, 1),
    ],
)
def test_an_unpaid_failure_is_retried_by_one_layer_and_not_cached(
    fake_llm, fake_client, reply, failure, tries
):
    fake_llm.reply = in_turn(reply)
    client = fake_client(retries=1)
    assert (client.ask(say(1), Echo).failure, len(fake_llm.requests)) == (failure, tries)
    fake_llm.reply = echo
    assert client.ask(say(1), Echo).value == Echo(title="1")


def test_passing_faults_are_survived(fake_llm, fake_client):
    fake_llm.reply = in_turn(error(429), error(500), error(408), echo)
    client = fake_client()
    assert (client.ask(say(1), Echo).value, client.usage.calls) == (Echo(title="1"), 1)


def test_a_timeout_fails_only_its_own_request(fake_llm, fake_client):
    fake_llm.reply = in_turn(lambda _: str(fake_llm.ending.wait()), echo)
    answers = ask_all(fake_client(timeout=1, retries=0, concurrency=1), 2)
    assert [answer.failure for answer in answers] == [TIMED_OUT, None]


def test_an_overflow_warns_once_and_never_ends_the_run(fake_llm, fake_client, caplog):
    fake_llm.reply = in_turn(error(400, code="context_length_exceeded"))
    with caplog.at_level(logging.WARNING):
        assert {answer.failure for answer in ask_all(fake_client(), 20)} == {TOO_LONG}
    assert caplog.text.count("found a request too long") == 1


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(401), "wants a key"),
        (error(403), "denied access"),
        (error(404, "The model `fake` does not exist."), "does not serve the model 'fake'"),
        (Response(404, "Not Found"), "most end in /v1"),
        (Response(307, "", {"location": "/elsewhere"}), "most end in /v1"),
        (error(429, code="insufficient_quota"), "quota is used up"),
        (error(400, "Unsupported parameter: 'max_tokens'."), "Unsupported parameter: 'max_tokens'"),
    ],
)
def test_a_fault_that_every_request_would_meet_ends_the_run_at_once(fake_llm, fake_client, reply, words):
    fake_llm.reply = in_turn(reply)
    client = fake_client(concurrency=2)
    with pytest.raises(InputError, match=words):
        ask_all(client, 100)
    with pytest.raises(InputError, match=words) as caught:
        client.ask(say("another"), Echo)
    assert caught.value.place == fake_llm.url
    assert len(fake_llm.requests) <= 2


def test_an_address_where_nothing_listens_ends_the_run_without_retries(fake_client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = fake_client(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", retries=1000)
        with pytest.raises(InputError, match="cannot be reached"):
            client.ask(say(1), Echo)


def test_a_server_that_goes_away_ends_the_run(fake_llm, fake_client):
    fake_llm.reply = echo
    client = fake_client(retries=1)
    client.ask(say(1), Echo)
    fake_llm.shutdown()
    fake_llm.socket.shutdown(socket.SHUT_RDWR)
    with pytest.raises(InputError, match="cannot be reached"):
        client.ask(say(2), Echo)


def test_an_endpoint_that_has_failed_for_good_ends_the_run(fake_llm, fake_client):
    fake_llm.reply = in_turn(echo, error(500))
    with pytest.raises(InputError, match="requests in a row"):
        ask_all(fake_client(retries=0, concurrency=2), 1000)
    assert len(fake_llm.requests) < 12


def test_scattered_faults_do_not_end_a_run_or_its_rerun(fake_llm, fake_client):
    fake_llm.reply = lambda request: error(500) if echo(request)["title"].endswith("0") else echo(request)
    runs = [ask_all(fake_client(retries=0, concurrency=2), 100) for _ in range(2)]
    assert [sum(answer.value is None for answer in run) for run in runs] == [10, 10]


def test_concurrency_is_used_and_bounded_whoever_calls(fake_llm, fake_client):
    together = threading.Barrier(3, timeout=20)

    def reply(request):
        together.wait()
        time.sleep(0.02)
        return echo(request)

    fake_llm.reply = reply
    client = fake_client(concurrency=3)
    threads = [threading.Thread(target=client.ask, args=(say(number), Echo)) for number in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (fake_llm.peak_concurrency, client.usage.calls) == (3, 12)


def test_identical_requests_in_flight_are_sent_once(fake_llm, fake_client):
    fake_llm.reply = lambda request: time.sleep(0.2) or echo(request)
    client = fake_client()
    answers = list(client.map(lambda _: client.ask(say(1), Echo).value, range(8)))
    assert (answers, len(fake_llm.requests), client.usage.cached_calls) == ([Echo(title="1")] * 8, 1, 7)


def test_the_workers_of_a_closed_map_send_nothing_more(fake_llm, fake_client):
    fake_llm.reply = echo
    client, closed, ended = fake_client(concurrency=2), threading.Event(), threading.Event()
    started = threading.Barrier(2, timeout=20)

    def work(number):
        started.wait()
        if number:
            closed.wait()
            try:
                client.ask(say(number), Echo)
            finally:
                ended.set()

    results = client.map(work, range(2))
    next(results)
    results.close()
    closed.set()
    assert ended.wait(20)
    assert fake_llm.requests == []


def test_lone_surrogates_do_no_harm(fake_llm, fake_client):
    fake_llm.reply = in_turn(completion(json.dumps({"title": "b\udc00"}, ensure_ascii=False)))
    first, second = (fake_client().ask(say("a\ud800"), Echo) for _ in range(2))
    assert (first.value, second) == (Echo(title="b\ufffd"), first)
    assert [request.messages for request in fake_llm.requests] == [say("a\ufffd")]


def test_a_dry_run_needs_no_key_imports_no_sdk_and_creates_no_file(tmp_path):
    script = """
import pathlib, sys
import toolkit.detection.judge
from toolkit.editing.rewriter import Rewording
from toolkit import Endpoint
from toolkit.llm.asking import CachedClient
with CachedClient(Endpoint("any", api_key_env="NOT_SET_ANYWHERE"), pathlib.Path(sys.argv[1])) as client:
    print(client.cached([{"role": "user", "content": "Hi."}], Rewording), "openai" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "cache"], cwd=ROOT, text=True)
    assert (output, list(tmp_path.iterdir())) == ("None False\n", [])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_server_on_this_machine_is_not_reached_through_a_proxy(fake_llm, fake_client, monkeypatch, host):
    fake_llm.reply = echo
    with FakeLLM().running() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "example.org")
        ask_all(fake_client(base_url=fake_llm.url.replace("127.0.0.1", host), retries=0), 1)
    assert (len(fake_llm.requests), proxy.requests) == (1, [])


def test_the_sdks_limit_on_connections_does_not_cap_the_concurrency(fake_llm, fake_client, monkeypatch):
    monkeypatch.setattr("openai._base_client.DEFAULT_CONNECTION_LIMITS", httpx2.Limits(max_connections=2))
    together = threading.Barrier(3, timeout=60)
    fake_llm.reply = lambda request: {"title": str(together.wait())}
    assert {answer.value.title for answer in ask_all(fake_client(concurrency=3), 3)} == {"0", "1", "2"}


def test_the_limit_on_open_files_is_raised_to_the_concurrency_or_named(fake_llm, fake_client):
    fake_llm.reply = echo
    before, low = resource.getrlimit(resource.RLIMIT_NOFILE), psutil.Process().num_fds() + 300
    resource.setrlimit(resource.RLIMIT_NOFILE, (low, before[1]))
    try:
        fake_client(concurrency=low).ask(say("a"), Echo)
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > low
        with pytest.raises(InputError, match="needs more open files"):
            fake_client(concurrency=2**40).ask(say("b"), Echo)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
