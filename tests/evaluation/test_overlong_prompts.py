"""`--overlong-prompts drop`: a prompt that one arm has no room for is left out of all, and counted."""

import json
import shutil

import pytest

from tests.helpers import manifest_of, write_jsonl
from tests.rollout_helpers import job, stored
from toolkit import InputError, RolloutOptions, compare, roll_out

PROMPTS = {"short": "Hello.", "middling": "a " * 250, "huge": "a " * 2000, "last": "Goodbye."}


@pytest.fixture
def prompts(tmp_path):
    return write_jsonl(
        tmp_path / "prompts.jsonl", [{"id": key, "prompt": text} for key, text in PROMPTS.items()]
    )


@pytest.fixture
def arms(tiny_base, tmp_path):
    """Two models with contexts of 512 and 200 tokens."""
    narrow = shutil.copytree(tiny_base, tmp_path / "narrow")
    config = json.loads((narrow / "config.json").read_text())
    (narrow / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 200}))
    return {"wide": tiny_base, "narrow": narrow}


@pytest.fixture
def dropping(prompts):
    return job(None, prompts=prompts, overlong_prompts="drop").options


def ids_in(folder):
    return sorted({rollout.prompt_id for rollout in stored(folder)})


def test_by_default_it_is_an_error_that_names_the_flag(tiny_base, prompts, tmp_path):
    with pytest.raises(InputError, match=r"prompt huge.*--overlong-prompts drop"):
        job(tiny_base, prompts=prompts).run(tmp_path / "out")


def test_the_command_drops_the_same_prompts_from_every_arm(toolkit, arms, prompts, tmp_path):
    flags = [
        "--template",
        "olmo3-train",
        "--max-new-tokens",
        4,
        "--rollouts",
        1,
        "--overlong-prompts",
        "drop",
    ]
    models = [f"{name}={model}" for name, model in arms.items()]
    outcome = toolkit("rollout", *models, "--prompts", prompts, *flags, "-o", tmp_path / "out", "--json")
    runs = json.loads(outcome.out)["runs"]
    assert [(run["prompts"], run["dropped_prompts"]) for run in runs] == [(2, ["huge", "middling"])] * 2
    assert [ids_in(tmp_path / "out" / name) for name in arms] == [["last", "short"]] * 2
    assert outcome.err.count("2 of 4 prompts") == 1


def test_arms_that_dropped_other_prompts_are_not_compared(arms, dropping, tmp_path):
    folders = {
        name: roll_out(model, tmp_path / "out" / name, dropping)[0].folder for name, model in arms.items()
    }
    assert ids_in(folders["wide"]) == ["last", "middling", "short"]
    with pytest.raises(InputError, match="differ in prompts"):
        compare(folders, tmp_path / "report", vary="template")


def test_a_checkpoint_drops_what_the_rollouts_beside_it_did_and_the_report_says_so(arms, dropping, tmp_path):
    arms["narrow"] = roll_out(arms["narrow"], tmp_path / "out", dropping)[0].folder
    result = compare(arms, tmp_path / "report", rollout=dropping)
    assert result.prompts == 2
    assert "2 of 4 prompts" in (tmp_path / "report" / "report.html").read_text()


def test_what_is_kept_is_rolled_out_as_if_it_were_all_and_finished_runs_stay_finished(
    tiny_base, prompts, tmp_path
):
    rows = [{"id": key, "prompt": text} for key, text in PROMPTS.items() if key != "huge"]
    fitting = write_jsonl(tmp_path / "fitting.jsonl", rows)
    job(tiny_base, prompts=fitting).run(tmp_path / "before")
    assert job(tiny_base, prompts=fitting, overlong_prompts="drop").finds_finished(tmp_path / "before")
    dropping = job(tiny_base, prompts=prompts, overlong_prompts="drop")
    assert dropping.run(tmp_path / "after").factors == manifest_of(tmp_path / "before").factors
    assert stored(tmp_path / "after") == stored(tmp_path / "before")
    assert dropping.finds_finished(tmp_path / "after")


def test_nothing_to_keep_and_a_chat_api_are_refused(tiny_base, tmp_path):
    huge = write_jsonl(tmp_path / "huge.jsonl", [{"prompt": PROMPTS["huge"]}])
    with pytest.raises(InputError, match="all too long"):
        job(tiny_base, prompts=huge, overlong_prompts="drop").run(tmp_path / "out")
    with pytest.raises(ValueError, match="chat API"):
        RolloutOptions(overlong_prompts="drop", engine={"backend": "chat"})
