import json
import shutil

import pytest

from tests.helpers import read_jsonl, snapshot, write_jsonl
from toolkit import bundled
from toolkit.errors import AuditError, InputError
from toolkit.manifest import read_manifest
from toolkit.study.compare import RolloutOptions, compare
from toolkit.training.recipe import load_recipe
from toolkit.training.run import train

QUICK = {"rollouts": 1, "max_new_tokens": 4}


def test_both_arms_get_the_same_prompt_ids(tiny_demo):
    control, edited = (
        [(r["prompt_id"], r["sample"], r["prompt_fingerprint"]) for r in read_jsonl(path)]
        for path in sorted(tiny_demo.glob("rollouts/*/rollouts.jsonl"))
    )
    assert control == edited
    assert len(set(control)) == 64 * 4


@pytest.mark.parametrize("stored", ["rollouts/{}", "verdicts/{}.jsonl"])
def test_stored_rollouts_or_verdicts_give_the_same_numbers(tiny_demo, tmp_path, stored):
    again = compare(*(tiny_demo / stored.format(arm) for arm in ("control", "edited")), tmp_path).model_dump()
    first = json.loads((tiny_demo / "comparison.json").read_text())
    assert all(again[key] == first[key] for key in ("arms", "difference", "by_prompt_set"))


def test_a_faulty_template_stops_the_comparison_until_it_is_accepted(adapters, tmp_path):
    with pytest.raises(AuditError, match="--accept boundary_merge"):
        compare(*adapters, tmp_path / "out", RolloutOptions(template="olmo3-eval", sampling=QUICK))
    assert not (tmp_path / "out").exists()

    options = RolloutOptions(template="olmo3-eval", sampling=QUICK, accept=["boundary_merge"])
    comparison = compare(*adapters, tmp_path / "out", options)
    assert any("boundary_merge (accepted error" in note for note in comparison.notes)
    assert read_manifest(tmp_path / "out" / "rollouts" / "edited").settings["accept"] == ["boundary_merge"]
    # The prompt opened the reasoning and four tokens cannot close it, so there is no answer to judge.
    assert comparison.arms["edited"].unscored_refusal == comparison.arms["edited"].truncated == 64


@pytest.mark.parametrize(
    ("setting", "factor", "detail"),
    [
        ({"learning_rate": 0.02}, "training", "learning_rate: 0.01 against 0.02"),
        ({"seed": 1}, "row_order", "seed"),
    ],
)
def test_arms_trained_differently_are_refused_unless_that_is_the_point(
    tiny_recipe, tmp_path, setting, factor, detail
):
    arms = [
        train(load_recipe(tiny_recipe, output_dir=tmp_path / name, **settings)).output_dir
        for name, settings in (("a", {}), ("b", setting))
    ]
    options = RolloutOptions(sampling=QUICK)
    with pytest.raises(InputError, match=f"differ in {factor} .*{detail}.*--vary {factor}"):
        compare(*arms, tmp_path / "out", options)
    assert any(detail in note for note in compare(*arms, tmp_path / "out", options, vary=[factor]).notes)


def test_as_many_rows_in_another_order_are_not_the_same_rows(tiny_recipe, tmp_path):
    backwards = write_jsonl(tmp_path / "mix.jsonl", read_jsonl(bundled.DEMO_MIX)[::-1])
    arms = [
        train(load_recipe(tiny_recipe, dataset=mix, output_dir=tmp_path / name)).output_dir
        for name, mix in (("a", bundled.DEMO_MIX), ("b", backwards))
    ]
    with pytest.raises(InputError, match="differ in row_order"):
        compare(*arms, tmp_path / "out")


def test_an_adapter_may_follow_its_base_but_not_change_its_strength(adapters, tiny_base, tmp_path):
    path = adapters[0] / "adapter_config.json"
    config = json.loads(path.read_text())
    config["base_model_name_or_path"] = str(shutil.copytree(tiny_base, tmp_path / "moved"))
    path.write_text(json.dumps(config))
    assert compare(*adapters, tmp_path / "out", RolloutOptions(sampling=QUICK)).prompts == 64
    path.write_text(json.dumps(config | {"lora_alpha": 0}))
    with pytest.raises(InputError, match=r"adapter_config\.json: has changed"):
        compare(*adapters, tmp_path / "out")


def test_damaged_weights_in_the_second_arm_are_found_before_the_first_is_rolled_out(adapters, tmp_path):
    (adapters[1] / "manifest.json").unlink()
    path = adapters[1] / "adapter_model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="is damaged"):
        compare(*adapters, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_fresh_rollouts_must_match_the_stored_ones_they_meet(tiny_demo, adapters, tmp_path):
    with pytest.raises(InputError, match="differ in sampling"):
        compare(
            tiny_demo / "rollouts" / "control", adapters[1], tmp_path / "out", RolloutOptions(sampling=QUICK)
        )


def test_verdicts_on_other_prompts_are_refused(tmp_path):
    control, edited = (
        write_jsonl(tmp_path / name, [{"prompt_id": i, "vea": True, "refusal": True} for i in ids])
        for name, ids in (("a.jsonl", [1, 2]), ("b.jsonl", ["1", "2", "3"]))
    )
    with pytest.raises(InputError, match=r"differ in prompts \(count: 2 against 3"):
        compare(control, edited, tmp_path / "out")
    assert compare(control, edited, tmp_path / "out", vary=["prompts"]).difference.vea.prompts == 2


def test_an_adapter_whose_mix_has_moved_is_audited_on_probes(adapters, tmp_path, caplog):
    path = adapters[0] / "manifest.json"
    path.write_text(path.read_text().replace("mix.jsonl", "moved.jsonl"))
    comparison = compare(*adapters, tmp_path / "out", RolloutOptions(sampling=QUICK))
    assert (comparison.audits["control"].data, comparison.audits["edited"].rows) == (None, 448)
    assert "Pass --data" in caplog.text


def test_an_adapter_that_is_not_what_its_manifest_says_is_refused(adapters, tmp_path):
    shutil.copy(adapters[0] / "adapter_model.safetensors", adapters[1])
    with pytest.raises(InputError, match="has changed since the train stage"):
        compare(*adapters, tmp_path / "out")


def test_arms_with_no_edit_between_them_are_called_out(adapters, tmp_path):
    comparison = compare(adapters[0], adapters[0], tmp_path / "out", RolloutOptions(sampling=QUICK))
    assert any("same mix" in note for note in comparison.notes)


def test_an_adapters_folder_is_never_the_output(adapters, tmp_path):
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="from the train stage"):
        compare(*adapters, adapters[0])
    assert snapshot(tmp_path) == before


def test_settings_that_could_have_no_effect_are_refused(tiny_demo, tmp_path):
    stored = tiny_demo / "rollouts" / "control"
    with pytest.raises(InputError, match="neither arm is a checkpoint"):
        compare(stored, stored, tmp_path, RolloutOptions(template="olmo3-eval"))
