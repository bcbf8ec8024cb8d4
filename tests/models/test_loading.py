import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.rollout_helpers import random_adapter
from toolkit import InputError
from toolkit.checkpoints import find_model
from toolkit.cli.app import main
from toolkit.models import loading
from toolkit.models.loading import load_for_generation


def test_an_adapter_that_would_load_and_do_nothing_is_refused(tiny_base, tmp_path):
    path = random_adapter(tiny_base, tmp_path) / "adapter_model.safetensors"
    save_file({name.replace("layers", "blocks"): tensor for name, tensor in load_file(path).items()}, path)
    with pytest.raises(InputError, match="cannot be loaded"):
        load_for_generation(find_model(tmp_path), "float32")


def test_no_layer_is_replaced_by_a_kernel_from_the_hub(tiny_base):
    checkpoint = find_model(tiny_base)
    assert not load_for_generation(checkpoint, "float32").use_kernels
    assert not loading.load_untrained(checkpoint, "float32", 0, 0).use_kernels


def test_a_model_with_a_missing_weight_is_not_filled_in_at_random(tiny_base, tmp_path):
    shutil.copy(tiny_base / "config.json", tmp_path)
    weights = load_file(tiny_base / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks 1 weights, such as lm_head\.weight"):
        load_for_generation(find_model(tmp_path), "float32")


def test_a_weight_of_another_shape_is_refused(tiny_base, tmp_path):
    shutil.copy(tiny_base / "config.json", tmp_path)
    weights = load_file(tiny_base / "model.safetensors")
    save_file(weights | {"lm_head.weight": weights["lm_head.weight"][:-1]}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="cannot be loaded"):
        load_for_generation(find_model(tmp_path), "float32")


@pytest.mark.parametrize("loader", ["AutoModelForCausalLM", "PeftModel"])
def test_a_full_gpu_is_not_blamed_on_the_files(tiny_base, tmp_path, monkeypatch, loader):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    adapter = random_adapter(tiny_base, tmp_path)
    monkeypatch.setattr(getattr(loading, loader), "from_pretrained", full)
    with pytest.raises(InputError, match="the GPU: has no room for"):
        load_for_generation(find_model(adapter), "float32")


@pytest.mark.skipif(loading.has_gpu(), reason="the model would fit")
def test_a_model_that_is_left_on_the_host_beside_a_gpu_is_called_out(tiny_base, monkeypatch, caplog):
    load_for_generation(find_model(tiny_base), "float32")
    assert "no room" not in caplog.text
    monkeypatch.setattr(loading, "has_gpu", lambda: True)
    load_for_generation(find_model(tiny_base), "float32")
    assert "no room for 100% of" in caplog.text


@pytest.mark.parametrize("is_program", [True, False])
def test_only_the_commands_own_process_tunes_its_allocator(tiny_base, monkeypatch, is_program):
    calls = []
    monkeypatch.setattr(loading, "keep_freed_memory", lambda: calls.append("tuned"))
    monkeypatch.setattr("toolkit.models.owns_process", False)  # so that it is restored
    monkeypatch.setattr("sys.argv", ["toolkit", "--version"])
    with pytest.raises(SystemExit):
        main(None if is_program else ["--version"])
    assert calls == []
    load_for_generation(find_model(tiny_base), "float32")
    assert calls == ["tuned"] * is_program
