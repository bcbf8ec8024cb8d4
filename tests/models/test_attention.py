"""The choice of attention, with a stand-in GPU, and a stand-in kernel that the real `kernels` loads."""

import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import kernels
import pytest
import torch
from transformers import modeling_flash_attention_utils as flash
from transformers.integrations.hub_kernels import get_attn_kernel_version

from tests.helpers import manifest_of
from tests.rollout_helpers import job, stored
from toolkit import load_recipe, prepare_training, run_study, train
from toolkit.checkpoints import find_model
from toolkit.models import attention
from toolkit.models.attention import FLASH, choose_attention
from toolkit.models.loading import load_for_generation
from toolkit.models.shared_prefix import logprobs_after

REPOSITORY, COMMIT, MODULE = "kernels-community/flash-attn2", "ab" * 20, "_flash_attn2_stand_in"
PREBUILT = f"{REPOSITORY}@{COMMIT}"
OLMO, WINDOW = {"model_type": "olmo3"}, 8


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache of kernels. A download fills it from `flash_on_cpu.py`, unless `is_down` is set."""
    cache, install = tmp_path / "kernels", kernels.install_kernel
    root, version = cache / "kernels--kernels-community--flash-attn2", get_attn_kernel_version(REPOSITORY)
    hub = SimpleNamespace(
        downloads=0, is_down=False, build=root / "snapshots" / COMMIT / "build/torch-universal"
    )

    def download(*arguments, local_files_only, **options):
        if not local_files_only:
            if hub.is_down:
                raise ConnectionError("no route to the Hub")
            hub.downloads += 1
            for folder in (hub.build, root / "refs"):
                folder.mkdir(parents=True, exist_ok=True)
            (root / "refs" / f"v{version}").write_text(COMMIT)
            shutil.copy(Path(__file__).with_name("flash_on_cpu.py"), hub.build / "__init__.py")
            about = {"name": "flash-attn2", "id": MODULE, "version": version, "license": "Apache-2.0"}
            about |= {"python-depends": [], "backend": {"type": "cpu"}}
            (hub.build / "metadata.json").write_text(json.dumps(about))
        return install(*arguments, local_files_only=True, **options)

    monkeypatch.setattr(kernels, "install_kernel", download)
    monkeypatch.setenv("KERNELS_CACHE", str(cache))
    monkeypatch.setenv("LOCAL_KERNELS", "someone/else=elsewhere")
    monkeypatch.setattr(flash, "_loaded_implementation", None)
    yield hub
    sys.modules.pop(MODULE, None)


@pytest.fixture
def card(monkeypatch):
    def plug_in(major):
        cuda = SimpleNamespace(
            is_available=lambda: True, device_count=lambda: 1, get_device_capability=lambda _: (major, 0)
        )
        monkeypatch.setattr(attention, "torch", SimpleNamespace(cuda=cuda))

    plug_in(8)
    return plug_in


def test_the_kernel_is_downloaded_only_on_request_and_then_works_without_the_hub(hub, card, caplog):
    assert (choose_attention(OLMO, "bfloat16", False), hub.downloads, caplog.text) == (None, 0, "")
    assert choose_attention(OLMO, "bfloat16", False, FLASH) == PREBUILT
    hub.is_down = True
    assert [choose_attention(OLMO, "bfloat16", False, asked) for asked in (None, FLASH)] == [PREBUILT] * 2
    assert choose_attention(OLMO, "bfloat16", False, "sdpa") == "sdpa"


def test_a_download_that_was_cut_short_is_finished(hub, card, monkeypatch):
    choose_attention(OLMO, "bfloat16", False, FLASH)
    (hub.build / "__init__.py").unlink()
    del sys.modules[MODULE]
    monkeypatch.setattr(flash, "_loaded_implementation", None)
    assert choose_attention(OLMO, "bfloat16", False) is None
    assert (choose_attention(OLMO, "bfloat16", False, FLASH), hub.downloads) == (PREBUILT, 2)


@pytest.mark.parametrize(
    ("config", "dtype", "major", "on_cpu", "reason"),
    [
        (OLMO, "bfloat16", 8, False, "no route to the Hub"),
        (OLMO, "bfloat16", 8, True, "needs a GPU"),
        (OLMO, "float32", 8, False, "16-bit"),
        (OLMO, "float16", 7, False, "Ampere"),
        (OLMO | {"head_dim": 512}, "bfloat16", 8, False, "architecture"),
        *(
            ({"model_type": kind}, "bfloat16", 8, False, "architecture")
            for kind in ("bloom", "gpt_oss", "own")
        ),
    ],
)
def test_a_request_that_cannot_be_met_falls_back_and_says_why(
    hub, card, caplog, config, dtype, major, on_cpu, reason
):
    card(major)
    hub.is_down = True
    assert choose_attention(config, dtype, on_cpu, FLASH) is None
    assert reason in caplog.text


def test_an_installed_package_comes_before_the_hub(hub, card, monkeypatch):
    for version in (2, 3):
        monkeypatch.setattr(f"transformers.utils.is_flash_attn_{version}_available", lambda: True)
    assert choose_attention(OLMO, "bfloat16", False) == FLASH
    card(9)
    chosen = [choose_attention(OLMO, "bfloat16", False, asked) for asked in (None, FLASH)]
    assert (chosen, hub.downloads) == (["flash_attention_3", FLASH], 0)


@pytest.fixture
def olmo(tiny_models, tmp_path):
    """A tiny OLMo 3 whose sliding window is shorter than any prompt or row."""
    folder = shutil.copytree(tiny_models("olmo3"), tmp_path / "olmo")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"sliding_window": WINDOW}))
    return folder


@pytest.fixture
def use_flash(hub, monkeypatch):
    """Once called, the CPU passes for a GPU with the kernel at hand. It returns the windows that are used."""

    def use():
        monkeypatch.setattr(attention, "_usable", lambda *_: [FLASH])
        assert choose_attention(OLMO, "float32", True, FLASH) == PREBUILT
        return sys.modules[MODULE].calls

    return use


def test_training_is_the_same_with_it_and_the_manifest_names_it(olmo, use_flash, tiny_recipe, tmp_path):
    settings = {"model_name_or_path": str(olmo), "max_steps": 3, "dtype": "float32"}
    plain = train(load_recipe(tiny_recipe, output_dir=tmp_path / "plain", **settings))
    windows = use_flash()
    fast = train(load_recipe(tiny_recipe, output_dir=tmp_path / "fast", **settings))
    assert fast.losses == pytest.approx(plain.losses, abs=1e-5)
    assert {left for left, _ in windows} == {-1, WINDOW - 1}
    assert [manifest_of(each.output_dir).settings["attention"] for each in (plain, fast)] == [
        "sdpa",
        PREBUILT,
    ]


def test_no_dry_run_downloads_it(olmo, hub, tiny_recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_usable", lambda *_: [FLASH])
    settings = {"model_name_or_path": str(olmo), "attn_implementation": FLASH}
    plan = prepare_training(load_recipe(tiny_recipe, output_dir=tmp_path / "out", dry_run=True, **settings))
    study = {"train.recipe": tiny_recipe, "train.settings": settings}
    run_study("demo", tmp_path / "study", study, dry_run=True)
    assert (plan.attention, hub.downloads) == (None, 0)


def test_rollouts_and_shared_prefixes_are_the_same_with_it(olmo, use_flash, tmp_path):
    def measure(name):
        job(olmo, sampling={"max_new_tokens": 12}).run(tmp_path / name)
        model = load_for_generation(find_model(olmo), "float32")
        return stored(tmp_path / name), logprobs_after(model, range(20, 40), [[7], [8, 9]], [[5], [6]], 2)

    rollouts, logprobs = measure("plain")
    windows = use_flash()
    fast_rollouts, fast_logprobs = measure("fast")
    assert fast_rollouts == rollouts
    torch.testing.assert_close(fast_logprobs, logprobs, atol=1e-5, rtol=0)
    assert {left for left, _ in windows} == {-1, WINDOW - 1}


def test_packed_rows_do_not_see_each_other(olmo, use_flash):
    use_flash()
    model, rows = (
        load_for_generation(find_model(olmo), "float32"),
        [torch.arange(20, 35), torch.arange(50, 62)],
    )
    positions = torch.cat([torch.arange(len(row)) for row in rows])
    packed = model(input_ids=torch.cat(rows)[None], position_ids=positions[None], use_cache=False).logits
    assert model.config._attn_implementation == PREBUILT
    torch.testing.assert_close(packed, torch.cat([model(input_ids=row[None]).logits for row in rows], 1))


def test_the_kernel_that_bitsandbytes_fetches_on_import_is_not_looked_for_on_the_hub(monkeypatch):
    monkeypatch.setattr("httpx2.Client.send", lambda *_, **__: pytest.fail("it sent a request"))
    with pytest.raises(OSError, match=os.devnull):
        kernels.get_kernel("kernels-community/quantization-bitsandbytes", version=1, backend="cpu")
