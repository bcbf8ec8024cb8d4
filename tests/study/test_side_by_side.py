"""On a CPU, a study trains several adapters at once if the cores and the memory allow."""

import pytest
import torch
from safetensors.torch import load_file

from toolkit import InputError, load_recipe, run_study, train
from toolkit.study import side_by_side, training_stages


@pytest.fixture
def launched(monkeypatch):
    """How many runs each launch had. None of them trains."""
    sizes = []
    monkeypatch.setattr(training_stages, "launch_training", lambda *_: sizes.append(1))
    monkeypatch.setattr(training_stages, "train_side_by_side", lambda recipes, _: sizes.append(len(recipes)))
    return sizes


@pytest.mark.parametrize(
    ("cores", "gib", "settings", "sizes"),
    [
        (8, 64, {}, [4]),
        (3, 64, {}, [3, 1]),
        (1, 64, {}, [1] * 4),
        (8, 5, {}, [2, 2]),
        (8, 1, {}, [1] * 4),
        (8, 64, {"train.runs_at_once": 2}, [2, 2]),
        (8, 64, {"train.launch": "cpu_ddp"}, [1] * 4),
    ],
)
def test_cores_memory_and_the_setting_each_limit_the_runs(
    study, launched, monkeypatch, cores, gib, settings, sizes
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    monkeypatch.setattr(side_by_side, "free_memory", lambda: gib * 2**30)
    run_study(study, "out", {"seeds": [0, 1], **settings}, until="train")
    assert launched == sizes


def test_a_containers_limit_counts_as_the_memory(tmp_path, monkeypatch):
    limits = [tmp_path / name for name in ("absent", "unlimited", "limited")]
    limits[1].write_text("max\n")
    limits[2].write_text("1000\n")
    monkeypatch.setattr(side_by_side, "_CGROUP_LIMITS", limits)
    assert side_by_side.free_memory() < 1000


@pytest.mark.ci
def test_a_run_that_fails_is_named_and_the_one_beside_it_is_as_if_trained_alone(study, tmp_path, monkeypatch):
    def spoil_the_first(recipes, config):
        recipes[0].write_text("no_such_setting: 1")
        side_by_side.train_side_by_side(recipes, config)

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(training_stages, "runs_at_once", lambda *_: 2)
    monkeypatch.setattr(training_stages, "train_side_by_side", spoil_the_first)
    with pytest.raises(InputError, match=r"control/seed-0\.yaml: did not finish"):
        run_study(study, "out", until="train")
    monkeypatch.undo()
    recipe = tmp_path / "out" / "recipes" / "edited" / "seed-0.yaml"
    alone = train(load_recipe(recipe, output_dir=tmp_path / "alone")).output_dir
    beside = tmp_path / "out" / "adapters" / "edited" / "seed-0"
    torch.testing.assert_close(*(load_file(each / "adapter_model.safetensors") for each in (beside, alone)))
