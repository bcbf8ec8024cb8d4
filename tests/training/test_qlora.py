"""Training on 4-bit weights, with the real bitsandbytes, and what later stages make of such an adapter."""

import json
import shutil

import bitsandbytes
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import toolkit
from tests.helpers import manifest_of, same_weights, weights
from tests.report.test_paper import methods_of
from tests.training.test_resuming import at_step, interrupt
from toolkit import InputError, RolloutOptions, compare, load_recipe
from toolkit.checkpoints import find_model
from toolkit.models import four_bit
from toolkit.models.loading import load_for_generation
from toolkit.training.launch import Launch
from toolkit.training.plan import plan_run


def in_4_bits(folder, dtype):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, quantization_config=config).train()


def rollouts(**engine):
    return RolloutOptions(prompts="demo:2", sampling={"rollouts": 1, "max_new_tokens": 2}, engine=engine)


def test_it_learns_what_plain_lora_learns_on_the_same_rounded_weights(run, tiny_base, tmp_path):
    rounded = AutoModelForCausalLM.from_pretrained(tiny_base)
    for layer in rounded.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            packed = bitsandbytes.functional.quantize_4bit(layer.weight.data, quant_type="nf4")
            layer.weight.data = bitsandbytes.functional.dequantize_4bit(*packed)
    rounded.save_pretrained(shutil.copytree(tiny_base, tmp_path / "rounded"))
    settings = {"optim": "sgd", "learning_rate": 0.1, "warmup_steps": 0, "activation_checkpointing": True}
    qlora, plain = run("qlora", load_in_4bit=True, **settings), run("plain", **settings)
    expected = run("expected", model_name_or_path=tmp_path / "rounded", **settings)
    assert qlora.losses == pytest.approx(expected.losses, rel=1e-5)
    assert same_weights(qlora, expected, 1e-5)
    assert not same_weights(qlora, plain, 1e-4)


def test_in_bfloat16_the_adapter_stays_in_float32_and_a_steered_run_resumes_exactly(run, tiny_direction):
    settings = {"load_in_4bit": True, "use_bnb_nested_quant": True, "dtype": "bfloat16", "save_steps": 1}
    settings |= {"steering_direction": tiny_direction, "steering_strength": 0.1}
    with at_step(3, interrupt), pytest.raises(KeyboardInterrupt):
        run(**settings)
    resumed, whole = run(**settings), run("whole", **settings)
    assert (resumed.resumed_from.name, same_weights(resumed, whole)) == ("checkpoint-2", True)
    tensors = weights(whole).values()
    assert all(each.dtype == torch.float32 and not each.equal(each.bfloat16().float()) for each in tensors)


def test_arms_must_agree_in_quantisation(run, tmp_path):
    arms = {"control": run("a").output_dir, "edited": run("b", load_in_4bit=True).output_dir}
    with pytest.raises(InputError, match=r"differ in training \(load_in_4bit: False against True\)"):
        compare(arms, tmp_path / "report", rollout=rollouts())


@pytest.mark.parametrize(("dtype", "words"), [("float32", "unquantised base"), ("nf4", "quantised to 4-bit")])
def test_the_base_that_it_is_evaluated_on_is_said_and_recorded(run, tmp_path, caplog, dtype, words):
    mix = shutil.copy(toolkit.bundled.DEMO_MIX, tmp_path)
    settings = {"load_in_4bit": True, "dataset": mix, "edits": toolkit.filter_mix(mix).edits}
    arms = {arm: run(arm, arm=arm, **settings).output_dir for arm in ("control", "edited")}
    compare(arms, tmp_path / "report", rollout=rollouts(dtype=dtype))
    methods = methods_of(tmp_path / "report" / "report.html")
    assert "QLoRA" in methods
    assert words in methods.partition("Adapters were evaluated on")[2].partition(".")[0]
    assert ("--dtype nf4" in caplog.text) == (dtype != "nf4")
    folders = [path.parent for path in (tmp_path / "report").rglob("rollouts.jsonl")]
    assert [manifest_of(folder).factors["backend"]["dtype"] for folder in folders] == [dtype] * 2


def test_the_dtype_nf4_runs_the_model_that_was_trained(run, tiny_base):
    adapter, ids = run(load_in_4bit=True).output_dir, torch.tensor([[5, 6, 7]])
    trained = PeftModel.from_pretrained(in_4_bits(tiny_base, torch.bfloat16), adapter).train()(ids).logits
    with torch.inference_mode():
        nf4, whole = (
            load_for_generation(find_model(adapter), each)(ids).logits for each in ("nf4", "bfloat16")
        )
    assert torch.equal(nf4, trained)
    assert not torch.allclose(whole, trained, atol=0.1)


def test_a_probe_and_its_untrained_control_run_in_nf4(run, toolkit, tmp_path):
    adapter = run(load_in_4bit=True).output_dir
    assert toolkit("probe", adapter, "--dtype", "nf4", "--shuffles", 1, "-o", "probed").code == 0
    dtypes = [
        json.loads(path.read_text())["settings"].get("identity", {}).get("dtype")
        for path in tmp_path.glob("probed/**/manifest.json")
    ]
    assert set(filter(None, dtypes)) == {"nf4"}


def test_vllm_is_not_asked_for_a_dtype_that_it_lacks():
    with pytest.raises((InputError, ValueError), match="only with the transformers back end"):
        rollouts(backend="vllm", dtype="nf4")


def test_what_cannot_work_is_refused_before_any_row_is_encoded(tiny_recipe, tiny_base, tmp_path, monkeypatch):
    def recipe(**settings):
        places = {"output_dir": tmp_path / "out", "encoded_cache": tmp_path / "cache"}
        return load_recipe(tiny_recipe, load_in_4bit=True, **places, **settings)

    with pytest.raises(InputError, match="ZeRO-3"):
        plan_run(recipe(), Launch(2, 3))
    config = shutil.copytree(tiny_base, tmp_path / "quantised") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"bits": 4}}))
    with pytest.raises(InputError, match="is already quantised"):
        toolkit.train(recipe(model_name_or_path=config.parent))
    with pytest.raises(InputError, match="is already quantised"):
        load_for_generation(find_model(config.parent), "nf4")
    monkeypatch.setattr(four_bit, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs bitsandbytes.*\[bitsandbytes\]"):
        toolkit.train(recipe())
    assert not (tmp_path / "cache").exists()
    assert toolkit.plan_training(recipe()).memory[0].load_in_4bit  # a dry run needs no bitsandbytes


@pytest.mark.slow
def test_a_real_model_learns_the_demo_mix(tmp_path):
    result = toolkit.train(load_recipe(load_in_4bit=True, max_steps=6, output_dir=tmp_path))
    assert result.losses[-1] < 0.8 * result.losses[0]
