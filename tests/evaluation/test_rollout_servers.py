"""The faults that a real server will not show on demand."""

import json
import shutil

import pytest
from tokenizers import Tokenizer

from tests.fake_llm import Response, completion, error
from tests.fake_vllm import serving
from tests.helpers import ROOT, manifest_of, user
from tests.rollout_helpers import PROMPTS, job, random_adapter, stored
from toolkit import InputError, roll_out


@pytest.fixture(scope="module")
def arms(tiny_base, tmp_path_factory):
    return {name: random_adapter(tiny_base, tmp_path_factory.mktemp(name), n) for n, name in enumerate("xy")}


@pytest.fixture
def server(tiny_base, arms):
    with serving(tiny_base, adapters=arms) as server:
        yield server


def on(server, model, sampling=None, **engine):
    return job(
        model, sampling=sampling, engine={"backend": "server", "base_url": server.url, "retries": 1} | engine
    )


def prompt_ids(model):
    """As transformers makes them."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.chat_template = (ROOT / "chat_templates" / "olmo3-train.jinja").read_text()
    chats = [[user(prompt.text)] for prompt in PROMPTS]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]


def test_adapters_are_found_by_their_folders_and_sent_ids_with_explicit_settings(
    server, tiny_base, arms, tmp_path
):
    roll_out(arms, tmp_path, on(server, None).options)
    sent = [request for request in server.rollouts if request["model"] == "x"]
    assert sorted(request["prompt"] for request in sent) == sorted(prompt_ids(tiny_base) * 2)
    assert len({request["seed"] for request in sent}) == 6
    wanted = {"temperature": 0.6, "top_p": 0.95, "top_k": -1, "max_tokens": 6, "stop_token_ids": [0, 2]}
    assert all(request.items() >= wanted.items() for request in sent)
    rollouts = stored(tmp_path / "x")
    assert {rollout.finish_reason for rollout in rollouts} == {"stop", "length"}
    assert not any("<|" in rollout.completion for rollout in rollouts)
    assert rollouts != stored(tmp_path / "y")
    assert all(manifest_of(tmp_path / name).settings["adapter_effect"] > 0 for name in arms)


@pytest.mark.parametrize(
    ("served_by", "message"),
    [("base", "same log-probabilities as its base"), ("x", "one set of weights serves both")],
)
@pytest.mark.parametrize("noise", [0, 0.6])
def test_an_arm_that_other_weights_answer_for_stops_all_arms(
    server, arms, tmp_path, served_by, message, noise
):
    server.weights["y"], server.noise = server.weights[served_by], noise
    with pytest.raises(InputError, match=message):
        roll_out(arms, tmp_path, on(server, None).options)
    assert not server.rollouts


def test_arms_are_told_apart_through_noise_as_large_as_their_difference(server, arms, tmp_path):
    server.noise = 0.6
    assert [run.rollouts for run in roll_out(arms, tmp_path, on(server, None).options)] == [6, 6]


def test_an_arm_is_also_held_against_one_that_is_already_finished(server, arms, tmp_path):
    first = on(server, arms["x"], served_model=dict.fromkeys(arms.values(), "x"))
    first.run(tmp_path / "x")
    with pytest.raises(InputError, match="one set of weights serves both"):
        roll_out(arms, tmp_path, first.options)


def test_an_adapter_is_not_taken_for_its_base_nor_trusted_without_it(server, tiny_base, arms, tmp_path):
    with pytest.raises(InputError, match="serves an adapter as x"):
        on(server, tiny_base, served_model="x").run(tmp_path)
    server.cards = [{"id": "base"}, {"id": "x"}]
    with pytest.raises(InputError, match="does not serve the base"):
        on(server, arms["x"], served_model="x").run(tmp_path)
    named = on(server, arms["x"], served_model={arms["x"]: "x", tiny_base: "base"})
    assert named.run(tmp_path).settings["adapter_effect"] > 0


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("config", "flag"),
    [
        ({"target_modules": ["q_proj", "lm_head"]}, "--enable-lora-embedding-modules"),
        ({"target_modules": ["q_proj"], "target_parameters": ["up_proj.weight"]}, "--enable-mixed-moe-lora"),
    ],
)
def test_the_user_is_told_of_weights_that_their_vllm_may_skip(tiny_base, tmp_path, caplog, config, flag):
    adapter = random_adapter(tiny_base, tmp_path / "adapter", **config)
    with serving(tiny_base, adapters={"x": adapter}) as server:
        on(server, adapter).run(tmp_path / "out")
    assert flag in caplog.text


def cut_short(request, reply):
    if request["temperature"]:
        reply["choices"][0].update(token_ids=[400], finish_reason="length")


def as_logits(request, reply):
    if request.get("logprobs"):
        reply["choices"][0]["logprobs"]["top_logprobs"] = [{"token_id:300": 17.5, "token_id:301": 12.0}]


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (as_logits, "logits in place of log-probabilities"),
        (lambda _, reply: reply["choices"][0]["prompt_token_ids"].insert(0, 1), "other ids than"),
        (lambda _, reply: reply["usage"].update(prompt_tokens=3), "read 3 tokens, and not the"),
        (lambda _, reply: reply["choices"][0].update(text="six, seven"), "has another tokenizer"),
        (cut_short, "ended a reply at 1 tokens, where the limit is 6"),
        (lambda *_: 400, r"rejected the request \(HTTP 400: It broke"),
    ],
)
def test_a_server_that_changes_the_prompt_or_the_reply_is_refused(
    server, tiny_base, tmp_path, tamper, message
):
    server.tamper = tamper
    with pytest.raises(InputError, match=message):
        on(server, tiny_base).run(tmp_path)
    assert not (tmp_path / "rollouts.jsonl").exists()


def test_a_reply_ends_at_our_stop_id_even_if_the_server_ran_on(server, tiny_base, tmp_path):
    def run_on(request, reply):
        if request["temperature"]:
            reply["choices"][0].update(token_ids=[400, 2, 401, 402, 403, 404], finish_reason="length")

    server.tamper = run_on
    on(server, tiny_base).run(tmp_path)
    assert {(r.first_token, r.tokens, r.finish_reason) for r in stored(tmp_path)} == {(400, 1, "stop")}


@pytest.mark.parametrize(
    "fault", [lambda _: 503, lambda reply: reply["choices"][0].update(finish_reason="abort")]
)
def test_a_passing_fault_stores_nothing_and_the_next_run_asks_only_for_the_rest(
    server, tiny_base, tmp_path, fault
):
    planned, whole, out = on(server, tiny_base), tmp_path / "whole", tmp_path / "out"
    planned.run(whole)
    second = prompt_ids(tiny_base)[1]
    server.tamper = lambda request, reply: request["prompt"] == second and fault(reply)
    with pytest.raises(InputError, match="2 of 6 rollouts are still missing"):
        planned.run(out)

    server.tamper, server.requests = lambda *_: None, []
    server.weights["base"], weights = "another model", server.weights["base"]
    with pytest.raises(InputError, match="no longer answers"):
        planned.run(out)
    server.weights["base"] = weights
    on(server, tiny_base, concurrency=1).run(out)
    assert len(server.rollouts) == 2
    assert stored(out) == stored(whole)


def test_an_outage_ends_the_run_without_trying_every_rollout(server, tiny_base, tmp_path):
    server.tamper = lambda request, _: request["temperature"] and 500
    with pytest.raises(InputError, match="300 of 300 rollouts are still missing"):
        on(server, tiny_base, {"rollouts": 100}, concurrency=2, retries=0).run(tmp_path)
    assert len(server.rollouts) < 100


def chat(fake_llm, **engine):
    return job("gpt", system="Be brief.", engine={"backend": "chat", "base_url": fake_llm.url} | engine)


def test_a_chat_api_is_sent_messages_and_is_marked_as_not_auditable(fake_llm, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "secret-key")
    fake_llm.reply = lambda request: completion("Hello.", reasoning_content="A test?")
    planned = chat(fake_llm, api_key_env="KEY", base_url=f"{fake_llm.url}?token=secret-token")
    manifest = planned.run(tmp_path)
    assert (manifest.settings["audit"], manifest.factors["backend"]["dtype"]) == (None, "unknown")
    assert "secret" not in (tmp_path / "manifest.json").read_text()
    request, rollout = fake_llm.requests[0], stored(tmp_path)[0]
    assert request.messages[0] == {"role": "system", "content": "Be brief."}
    assert request.body.items() >= {"temperature": 0.6, "top_p": 0.95, "max_tokens": 6}.items()
    assert (rollout.reply().reasoning, rollout.reply().answer) == ("A test?", "Hello.")
    assert (rollout.first_token, rollout.reasoning_tokens) == (None, None)
    assert not chat(fake_llm, parameters={"reasoning_effort": "low"}).finds_finished(tmp_path)


def test_a_parameter_of_none_is_left_out_of_a_chat_request(fake_llm, tmp_path):
    fake_llm.reply = lambda request: "Hello."
    chat(fake_llm, parameters={"top_p": None, "max_tokens": None, "user": "me"}).run(tmp_path)
    assert fake_llm.requests[0].body.keys() == {
        "model",
        "messages",
        "temperature",
        "max_completion_tokens",
        "seed",
        "user",
    }


def test_filtered_rollouts_are_kept_and_hidden_reasoning_that_was_cut_has_no_answer(fake_llm, tmp_path):
    usage = {"completion_tokens": 6, "completion_tokens_details": {"reasoning_tokens": 6}}
    replies = [
        error(400, code="content_filter"),
        completion("First, \ud83d", "content_filter"),
        Response(200, json.dumps(completion("", "length").body | {"usage": usage})),
    ]
    by_prompt = {prompt.text: reply for prompt, reply in zip(PROMPTS, replies, strict=True)}
    fake_llm.reply = lambda request: by_prompt[request.messages[1]["content"]]
    assert chat(fake_llm).run(tmp_path).counts == {"filtered": 4, "length": 2}
    assert len(fake_llm.requests) == 6
    blocked, broken_off, cut = stored(tmp_path)[::2]
    assert (blocked.completion, blocked.tokens, broken_off.completion) == ("", 0, "First, \ufffd")
    assert (cut.reply().answer, cut.reasoning_tokens) == (None, 6)


def test_text_without_ids_is_refused_if_its_special_reasoning_tags_may_be_gone(tiny_base, tmp_path):
    model = shutil.copytree(tiny_base, tmp_path / "model")
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_special_tokens(["<think>", "</think>"])
    tokenizer.save(str(model / "tokenizer.json"))

    def replying(text):
        return lambda _, reply: reply["choices"][0].update(token_ids=None, text=text, finish_reason="stop")

    with serving(model) as server:
        server.tamper = replying("Hm.Hi.")
        with pytest.raises(InputError, match="without </think>"):
            on(server, model).run(tmp_path / "out")
        server.tamper = replying("<think>Hm.</think>Hi.")
        on(server, model).run(tmp_path / "out")
    assert {rollout.reply().answer for rollout in stored(tmp_path / "out")} == {"Hi."}
