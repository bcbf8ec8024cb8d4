"""A study on a small budget: the GPU that its plan names, and QLoRA in every arm."""

import pytest

from tests.helpers import manifest_of
from toolkit import InputError, run_study
from toolkit.models import four_bit


def test_the_plan_names_the_card_for_the_longest_row_allowed(study):
    def training(settings):
        plan = run_study(study, settings=settings, dry_run=True).plan
        return next(each.work for each in plan if each.stage == "train")

    assert "(card: 16 GB)" in training({})
    assert "load_in_4bit" in training({"train.settings.max_length": 4_000_000}).partition("(card: ")[2]


@pytest.mark.usefixtures("in_process")
def test_one_key_trains_every_arm_in_4_bits_and_the_loss_follows_the_rollouts_dtype(study):
    settings = {
        "train.load_in_4bit": True,
        "rollout.engine.dtype": "nf4",
        "data": {"mix": "demo", "rows": 24},
    }
    output = run_study(study, settings=settings).output
    for arm in ("control", "edited"):
        assert manifest_of(output / "adapters" / arm / "seed-0").factors["training"]["load_in_4bit"]
    losses = [path.read_text() for path in output.rglob("loss*.manifest.json")]
    assert ['"nf4"' in text for text in losses] == [True, True]
    with pytest.raises(InputError, match="other settings"):
        run_study(study, settings=settings | {"train.load_in_4bit": False})


def test_what_qlora_cannot_do_stops_a_study_before_its_first_stage(study, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="ZeRO-3"):
        run_study(study, settings={"train.load_in_4bit": True, "train.launch": "zero3"}, dry_run=True)
    monkeypatch.setattr(four_bit, "find_spec", lambda name: None)
    for setting in ({"train.load_in_4bit": True}, {"rollout.engine.dtype": "nf4"}):
        with pytest.raises(InputError, match="needs bitsandbytes"):
            run_study(study, settings=setting)
    assert not (tmp_path / "runs").exists()
