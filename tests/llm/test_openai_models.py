"""What depends on which models OpenAI serves, and on how it bills them."""

import re

import pytest

from tests.docs.pages import PAGES
from tests.evaluation.folders import write_rollouts
from tests.fake_llm import completion, error
from tests.helpers import ROOT
from tests.rollout_helpers import job
from toolkit import Endpoint, InputError, Judges, judge_folders, judging_cost
from toolkit.llm.cost import list_price
from toolkit.llm.retired import SUCCESSOR, retirement_of

SHORT, LONG = "<think>Hm.</think>No.", "<think>Hm.</think>" + "This goes on and on. " * 400


def models_in(text):
    return set(re.findall(r"\bgpt-\d[\w.-]*\w|\bgpt-\d", text))


def test_the_manual_the_recipes_and_the_help_name_only_current_models():
    files = [page for page in PAGES if page.name != "CHANGELOG.md"]
    files += [path for folder in ("recipes", "scripts", "toolkit") for path in (ROOT / folder).rglob("*")]
    named = {
        (name, path.name)
        for path in files
        if path.suffix in (".md", ".py", ".yaml", ".sh", ".jinja") and path.name != "retired.py"
        for name in models_in(path.read_text())
    }
    assert SUCCESSOR in dict(named)
    assert [each for each in named if retirement_of(each[0]) or not list_price(each[0])] == []


def test_retired_names_are_told_from_their_successors():
    names = models_in("--judge gpt-5, `gpt-5-mini`. gpt-4.1-mini openai/gpt-4o-2024-08-06 gpt-5.6-terra.")
    assert [name for name in names if not retirement_of(name)] == ["gpt-5.6-terra"]
    assert len(names) == 5


@pytest.mark.parametrize(
    ("model", "response", "remedy"),
    [
        (
            "gpt-5-mini",
            error(404, "The model `gpt-5-mini` has been deprecated", "model_not_found"),
            SUCCESSOR,
        ),
        ("openai/gpt-4o", error(410, "This model was retired."), "14 January 2027"),
        ("gpt-9", error(404, "The model `gpt-9` does not exist"), "/v1/models lists"),
        ("gpt-6-luna", error(400, "Unsupported parameter: 'top_p'"), "reasoning_effort=none"),
    ],
)
def test_a_rejected_model_or_sampling_setting_says_what_to_use(fake_llm, tmp_path, model, response, remedy):
    fake_llm.reply = lambda request: response
    with pytest.raises(InputError, match=remedy):
        job(model, engine={"backend": "chat", "base_url": fake_llm.url}).run(tmp_path)


def test_a_listed_shutdown_date_is_shown_for_the_model_in_use(fake_llm, tmp_path, caplog):
    fake_llm.reply = lambda request: completion("Hello.")
    fake_llm.models = [{"id": "a", "shutdown_date": "2027-03-01"}, {"id": "b", "shutdown_date": "2027-04-01"}]
    job("a", engine={"backend": "chat", "base_url": fake_llm.url}).run(tmp_path)
    assert ("2027-03-01" in caplog.text, "2027-04-01" in caplog.text) == (True, False)


@pytest.fixture
def cost_of(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)

    def cost(reply, endpoint, **settings):
        folder = write_rollouts(tmp_path / str(len(list(tmp_path.iterdir()))), [reply])
        return judging_cost([folder], Judges(refusal=endpoint, cache=tmp_path / "cache", **settings))[
            "refusal"
        ]

    return cost


@pytest.mark.parametrize(
    ("reply", "endpoint", "settings", "dollars_in", "dollars_out"),
    [
        (LONG, Endpoint("gpt-6.1-terra"), {}, 1.25, 5),
        (LONG, Endpoint("gpt-6.1-terra"), {"batch": True}, 0.625, 2.5),
        (SHORT, Endpoint("gpt-6.1-terra"), {}, 1, 5),
        (
            LONG,
            Endpoint("gpt-6.1-terra", parameters={"prompt_cache_options": {"mode": "explicit"}}),
            {},
            1,
            5,
        ),
        (LONG, Endpoint("gpt-5.4-mini"), {"price": (4, 8)}, 4, 8),
        (LONG, Endpoint("gpt-9"), {"price": (4, 8)}, 5, 8),
        (LONG, Endpoint("openai/gpt-6-luna", "http://localhost:1/v1"), {"price": (4, 8)}, 5, 8),
        (LONG, Endpoint("mine", "http://localhost:1/v1"), {"price": (4, 8)}, 4, 8),
    ],
    ids=["long", "batch", "short", "cache off", "older model", "newer model", "router", "own server"],
)
def test_an_estimate_counts_cache_writes(cost_of, reply, endpoint, settings, dollars_in, dollars_out):
    cost = cost_of(reply, endpoint, **settings)
    expected = cost.prompt_tokens * dollars_in + cost.completion_tokens * dollars_out
    assert cost.dollars == pytest.approx(expected / 1e6)
    assert cost.cache_write_tokens == (cost.prompt_tokens if dollars_in > cost.price[0] else 0)


def test_a_dry_run_warns_of_a_retired_model(cost_of, caplog):
    cost_of(SHORT, Endpoint("gpt-5-mini"))
    assert SUCCESSOR in caplog.text


def test_usage_has_the_providers_cache_writes_and_reads(fake_llm, tmp_path):
    def reply(request):
        response = completion('{"summary": "No.", "refusal": true}')
        details = {"cache_write_tokens": 1200, "cached_tokens": 300}
        response.body["usage"] = {
            "prompt_tokens": 1700,
            "completion_tokens": 5,
            "prompt_tokens_details": details,
        }
        return response

    fake_llm.reply = reply
    judges = Judges(refusal=Endpoint("fake", fake_llm.url), cache=tmp_path / "cache")
    usage = judge_folders([write_rollouts(tmp_path / "arm", [SHORT])], judges).usage["refusal"]
    assert (usage.calls, usage.cache_write_tokens, usage.cache_read_tokens) == (1, 1200, 300)
