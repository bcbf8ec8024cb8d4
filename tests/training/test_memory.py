"""The dry run's estimate of memory, and the card that it names."""

import json
import re

import pytest

import toolkit
from tests.helpers import ROOT
from toolkit import InputError, estimate_memory, load_recipe
from toolkit.cli import lora_sft
from toolkit.training.memory import card_name


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("the Hub was asked")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)


def estimate(name, **settings):
    return estimate_memory(load_recipe(ROOT / "recipes" / f"{name}.yaml", dry_run=True, **settings))


def test_the_manuals_table_is_what_the_dry_run_says_offline(offline):
    page = (ROOT / "docs" / "training.md").read_text().partition("## Which GPU a recipe needs")[2]
    rows = re.findall(
        r"^\| `(olmo3-[\w-]+)` \| ([\d,]+) \| (.*) \|$", page.partition("\n## ")[0], re.MULTILINE
    )
    assert {name for name, *_ in rows} == {path.stem for path in (ROOT / "recipes").glob("olmo3-*.yaml")}
    columns = [(1, "single", False), (1, "single", True), (8, "zero2", False), (8, "zero2", True)]
    columns += [(4, "zero3", False), (8, "zero3", False)]
    for name, length, cells in rows:
        found = estimate(name, max_length=int(length.replace(",", "")))
        by_launch = {(each.devices, each.engine, each.load_in_4bit): each for each in found.memory}
        said = [f"{by_launch[c].total / 2**30:.0f} ({card_name(by_launch[c].card_gb)})" for c in columns]
        assert cells.split(" | ") == said
        assert round(found.parameters / 1e9, 1) == (7.3 if "7b" in name else 32.2)


@pytest.mark.parametrize("load_in_4bit", [False, True])
def test_the_weights_are_the_bytes_that_the_loaded_model_holds(
    tiny_recipe, tiny_models, tmp_path, load_in_4bit
):
    settings = {"model_name_or_path": tiny_models("olmo3"), "load_in_4bit": load_in_4bit, "save_steps": 1}
    plan = toolkit.prepare_training(load_recipe(tiny_recipe, output_dir=tmp_path, **settings))
    with toolkit.TrainingRun(plan) as run:
        model = run.load_model()
        scales = [each.quant_state.absmax for each in model.parameters() if hasattr(each, "quant_state")]
        held = sum(each.nbytes for each in (*model.parameters(), *scales))
        trainer = run.build_trainer(model)
        trainer.train()
        run.save(trainer)
    expanded = 4 * (64 * 3 * 128 + 64 * 3 * 64) // 2  # half a block, in float32
    assert toolkit.estimate_training(plan).memory[0].weights == held + expanded * load_in_4bit


def test_masks_are_counted_unless_flash_attention_does_without(offline):
    def masks(**settings):
        return estimate("olmo3-7b", **settings).memory[0].masks

    dense = masks(attn_implementation="sdpa", per_device_train_batch_size=1)
    assert dense == 32768**2 * 3  # a byte for each pair of tokens, and a copy in bfloat16
    assert masks(attn_implementation="kernels-community/flash-attn2") == 0
    assert 0 < masks(attn_implementation="sdpa") < dense / 4


def test_without_a_dataset_the_script_prints_the_cards_and_only_a_dry_run_may(toolkit, offline):
    flags = ["--config", ROOT / "recipes" / "olmo3-7b.yaml", "--max_length", 8192, "--load_in_4bit"]
    first = json.loads(toolkit(*flags, "--dry_run", "--json", entry=lora_sft.main).out)["memory"][0]
    assert (first["load_in_4bit"], first["card_gb"]) == (True, 24)
    assert re.search(r"1 × single +4-bit .* 24 GB", toolkit(*flags, "--dry_run", entry=lora_sft.main).out)
    with pytest.raises(InputError, match="--dataset: is missing"):
        load_recipe(argv=list(map(str, flags)))
