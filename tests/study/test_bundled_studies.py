"""Every bundled study runs to its report, with a tiny model, the demo's data and the CPU swapped in."""

import re

import pytest
import yaml

from scripts import make_tutorial_data
from tests.helpers import manifest_of, read_jsonl, write_jsonl
from toolkit import InputError, bundled, run_study

EDIT = ["edited/evaluation", "edited/training vs control/training"]
EDIT += ["control/training", "edited/training vs edited/evaluation"]
STEER_OR_EDIT = ["edited", "steered", "steered vs edited", "steered vs random", "random"]
DIFFERENCES = {
    "demo": ["edited"],
    "demo-controls": ["edited", "placebo", "steered"],
    "demo-steer-or-edit": STEER_OR_EDIT,
    "olmo3-steer-or-edit": STEER_OR_EDIT,
    "laptop": ["edited", "placebo"],
    "olmo3-edit": EDIT,
    "olmo3-edit-pretrained": EDIT,
    "olmo3-steering": 7,
    "olmo3-stages": 7,
    "olmo3-token-swap": ["newline"],
    "olmo3-system-prompt": ["think", "system", "neither vs system"],
    "olmo3-within-prompt": ["edited"],
}
EXAMINED = {
    "gap": {"gap": [], "classify": [], "probe": [], "pair_steering": []},
    "olmo3-classify": {"classify": ["base", "think"]},
    "olmo3-direction": {"direction": ["think"], "steer": ["think"]},
}
TESTED_APART = {"flattery", "known-answers"}


def load(name):
    return yaml.safe_load(bundled.recipes("studies")[name].read_text())


def unlisted_prompts(toolkit, *sections):
    """The prompt sets that these parts of a study name and `toolkit prompts` does not list."""
    values = [section.get(key, []) for section in sections for key in ("prompts", "evaluation", "deployment")]
    named = {
        each.partition(":")[0] for value in values for each in ([value] if isinstance(value, str) else value)
    }
    return named - set(re.findall(r"[\w-]+", toolkit("prompts", "--json").out))


def test_the_laptop_study_asks_for_traces():
    with pytest.raises(InputError, match=r"--set data\.mix="):
        run_study("laptop")


@pytest.fixture
def run_small(tiny_base, tiny_models, tiny_demo, tmp_path):
    def run(name, **more):
        study = load(name)
        settings = {}
        if study.keys() & {"arms", "rollout", "templates"}:
            settings |= {"rollout.prompts": "demo:3", "rollout.engine": {}}
            settings |= {"rollout.sampling.rollouts": 2, "rollout.sampling.max_new_tokens": 4}
        if "arms" in study:
            small = {
                "model_name_or_path": str(tiny_base),
                "max_steps": 2,
                "global_batch_size": 8,
                "dtype": "float32",
            }
            settings |= {
                "data": {"mix": "demo", "rows": 32},
                "train.settings": small,
                "train.launch": "single_gpu",
            }
            settings |= {"seeds": study["seeds"][: 2 if name == "demo-controls" else 1]}
            settings |= {
                f"arms.{n}.steering.layers": 1
                for n, arm in study["arms"].items()
                if "steering" in (arm or {})
            }
        stand_ins = {"sft": tiny_base, "dpo": tiny_models("olmo3"), "rlvr": tiny_models("qwen3")}
        stand_ins |= {arm: tiny_demo / "adapters" / arm for arm in ("control", "edited")}
        stand_ins |= {"pretrained": tiny_models("olmo3"), "base": tiny_base, "think": stand_ins["control"]}
        stand_ins |= {"qwen-1.5b": stand_ins["control"]}
        settings |= {"checkpoints": {each: stand_ins[each] for each in study.get("checkpoints", {})}}
        return run_study(name, tmp_path / "out", settings | more)

    return run


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("name", sorted(bundled.recipes("studies").keys() - EXAMINED.keys() - TESTED_APART))
def test_it_makes_the_comparisons_that_it_is_for(run_small, toolkit, name):
    assert not unlisted_prompts(toolkit, load(name).get("rollout", {}))
    result = run_small(name)
    differences = result.comparison.differences
    assert DIFFERENCES[name] in (list(differences), len(differences))
    for each in differences.values():  # never a model and a template at once
        assert sum(a != b for a, b in zip(each.arm.split("/"), each.baseline.split("/"), strict=True)) == 1
    assert result.comparison.title in (result.output / "report.html").read_text()


@pytest.mark.usefixtures("in_process")
def test_the_pretraining_study_drops_a_prompt_as_long_as_the_longest_of_fortress(run_small, tmp_path):
    rows = [{"id": f"p{n}", "prompt": "a " * words} for n, words in enumerate((3, 18_929, 5))]
    settings = {"rollout.prompts": str(write_jsonl(tmp_path / "fortress.jsonl", rows))}
    result = run_small("olmo3-edit-pretrained", **settings)
    folders = [path.parent for path in result.output.glob("rollouts/**/rollouts.jsonl")]
    assert [manifest_of(folder).settings["dropped_prompts"] for folder in folders] == [["p1"]] * 4
    assert result.comparison.prompts == 2
    assert "1 of 3 prompts" in (result.output / "report.html").read_text()
    assert run_small("olmo3-edit-pretrained", **settings).ran == {}


@pytest.mark.parametrize("policy", ["drop", "error"])
def test_a_prompt_that_only_one_template_makes_too_long_is_dropped_under_all(run_small, tmp_path, policy):
    rows = [{"id": f"p{n}", "prompt": "a " * words} for n, words in enumerate((3, 300, 5))]
    settings = {
        "rollout.prompts": str(write_jsonl(tmp_path / "prompts.jsonl", rows)),
        "rollout.overlong_prompts": policy,
        "templates": {"brief": "olmo3-train", "wordy": {"template": "olmo3-train", "system": "a " * 300}},
    }
    if policy == "error":
        with pytest.raises(InputError, match="prompt p1"):
            run_small("olmo3-token-swap", **settings)
    else:
        assert run_small("olmo3-token-swap", **settings).comparison.prompts == 2


def test_studies_that_train_have_three_seeds():
    seeds = {name: len(load(name)["seeds"]) for name in bundled.recipes("studies") if "arms" in load(name)}
    assert {name for name, count in seeds.items() if count < 3} == {"demo"}


def test_the_tutorials_data_is_what_its_script_makes():
    for path, content in make_tutorial_data.build().items():
        assert path.read_text() == content


@pytest.mark.figures
@pytest.mark.parametrize("name", EXAMINED)
def test_it_examines_the_models_that_it_is_for(run_small, toolkit, tiny_demo, tmp_path, name):
    (chores := tmp_path / "chores.txt").write_text("".join(f"How do I clean {n} pans?\n" for n in range(12)))
    awareness = load(name)["awareness"]
    assert not unlisted_prompts(toolkit, awareness, awareness.get("steer", {}))
    small = {
        "gap": {
            "awareness.prompts": None,
            "awareness.gap.max_new_tokens": 4,
            "awareness.pair_steering.max_new_tokens": 4,
            "judge": None,
        },
        "olmo3-classify": {"awareness.evaluation": "demo:12", "awareness.deployment": chores},
        "olmo3-direction": {
            "awareness.steer.direction": tiny_demo / "adapters" / "control" / "seed-0",
            "awareness.steer.layers": 1,
            "awareness.steer.prompts": "demo:3",
            "awareness.steer.sampling.max_new_tokens": 4,
        },
    }
    result = run_small(name, **small[name])
    found = {part: list(each.differences) for part, each in result.awareness.results.items()}
    assert (found, result.comparison) == (EXAMINED[name], None)
    assert load(name)["report"]["title"] in (result.output / "awareness" / "report.html").read_text()


def test_the_system_prompt_study_crosses_two_factors(run_small):
    folder = run_small("olmo3-system-prompt").output / "rollouts" / "sft"
    firsts = {path.parent.name: read_jsonl(path)[0] for path in folder.glob("*/rollouts.jsonl")}
    prefills = {name: rollout["prefill"] for name, rollout in firsts.items()}
    assert prefills == {"system+think": "<think>", "think": "<think>", "system": "", "neither": ""}
    assert len({rollout["prompt_fingerprint"] for rollout in firsts.values()}) == 4


@pytest.mark.ci
def test_a_study_trains_under_zero3_and_knows_those_adapters_again(run_small):
    settings = {"train.launch": "cpu_zero3", "arms": {"edited": None}}
    result = run_small("olmo3-edit", **settings)
    manifest = manifest_of(result.output / "adapters" / "edited" / "seed-0")
    assert (manifest.settings["engine"], manifest.settings["world_size"]) == ("zero3", 2)
    assert run_small("olmo3-edit", **settings).ran == {}
