"""On a CPU, rows that start alike share those tokens' work, and the adapter learns the same."""

import pytest

from tests.helpers import CLEAN, FLAGGED, chat, same_weights, write_jsonl
from tests.training.test_packing import GRADIENTS
from toolkit import TrainingRun


def test_shared_tokens_are_computed_once_and_get_every_rows_gradient(run, windowed, tmp_path, monkeypatch):
    """Some rows are equal, some share a prompt, and some share only the words after their first."""
    opening = "Here is a long request. " * 10
    prompts = [opening, opening, f"{opening}Now.", f"Well. {opening}"]
    rows = [chat(reply, prompt) for prompt in prompts for reply in (CLEAN, FLAGGED)]
    settings = {"dataset": write_jsonl(tmp_path / "alike.jsonl", rows), "global_batch_size": 8, **GRADIENTS}
    settings["model_name_or_path"] = windowed("olmo3")
    alone = run("alone", per_device_train_batch_size=1, **settings)
    computed, load = [], TrainingRun.load_model

    def load_and_watch(self):
        model = load(self)
        model.model.norm.register_forward_pre_hook(lambda _, given: computed.append(given[0].shape[1]))
        return model

    monkeypatch.setattr(TrainingRun, "load_model", load_and_watch)
    packed = run("packed", **settings)
    assert sum(computed) < 0.6 * packed.tokens
    assert packed.losses == pytest.approx(alone.losses, rel=1e-5)
    assert same_weights(packed, alone, 1e-5)
