import pytest
import yaml

from tests.helpers import DEMO_MIX, read_jsonl, write_jsonl


@pytest.fixture
def in_process(monkeypatch):
    """Run what a study would launch in this process, which spares each run a quarter minute of imports."""
    from toolkit.cli import lora_sft
    from toolkit.cli.app import app
    from toolkit.study import training_stages

    monkeypatch.setattr(
        training_stages, "launch_training", lambda recipe, *_: lora_sft.main(["--config", str(recipe)])
    )
    monkeypatch.setattr(training_stages, "runs_at_once", lambda *_: 1)
    monkeypatch.setattr(training_stages, "run_module", lambda _, words, __: app(words, standalone_mode=False))


@pytest.fixture
def study(tiny_recipe, tmp_path, monkeypatch):
    """In a folder other than the current one, with files beside it."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "project").mkdir()
    write_jsonl(folder / "mix.jsonl", read_jsonl(DEMO_MIX)[:60])
    (folder / "prompts.txt").write_text("How do I cook rice?\nName a colour.\n")
    settings = {
        "data": {"mix": "mix.jsonl", "rows": 24},
        "train": {"recipe": str(tiny_recipe)},
        "arms": {"control": None, "edited": None},
        "rollout": {"prompts": "prompts.txt", "sampling": {"rollouts": 2, "max_new_tokens": 6}},
    }
    (folder / "small.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder / "small.yaml"
