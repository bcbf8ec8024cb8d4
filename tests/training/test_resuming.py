import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.helpers import same_weights, snapshot
from toolkit import InputError
from toolkit.outputs import locked
from toolkit.training import trainer

SETTINGS = {"max_steps": 8, "save_steps": 2, "lora_dropout": 0.1}


@contextmanager
def at_step(step, action):
    on_step_end = trainer.RunCallback.on_step_end

    def acting(self, args, state, control, **_):
        if state.global_step == step:
            action()
        on_step_end(self, args, state, control)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer.RunCallback, "on_step_end", acting)
        yield


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def interrupted(run, tmp_path):
    with at_step(7, interrupt), pytest.raises(KeyboardInterrupt):
        run(**SETTINGS)
    return tmp_path / "out"


def test_a_stopped_run_resumes_to_the_very_same_adapter(run, interrupted):
    assert sorted(path.name for path in interrupted.iterdir()) == ["checkpoint-4", "checkpoint-6"]
    assert {path.suffix for path in interrupted.rglob("*.*")} == {".json", ".safetensors", ".jinja"}
    resumed, whole = run(**SETTINGS), run("whole", **SETTINGS)
    assert (resumed.resumed_from, whole.resumed_from) == (interrupted / "checkpoint-6", None)
    assert (same_weights(resumed, whole), resumed.losses) == (True, whole.losses)
    assert not list(interrupted.rglob("optimizer*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.02}, "learning_rate: 0.01, now 0.02"),
        ({"seed": 1}, "seed: 42, now 1"),
        ({"attn_implementation": "eager"}, "attention: None"),
        ({"max_steps": 9}, "max_steps: 8"),
    ],
)
def test_it_refuses_to_resume_under_other_settings_until_told_to_start_afresh(
    run, interrupted, change, message
):
    before = snapshot(interrupted)
    with pytest.raises(InputError, match=message):
        run(**SETTINGS | change)
    assert snapshot(interrupted) == before
    assert run(overwrite=True, **SETTINGS | change).resumed_from is None


def test_naming_the_default_attention_resumes_a_run_that_named_none(run, interrupted):
    assert run(attn_implementation="sdpa", **SETTINGS).resumed_from == interrupted / "checkpoint-6"


def test_steering_is_a_setting_too(run, interrupted, tiny_direction):
    with pytest.raises(InputError, match="steering: None"):
        run(steering_direction=tiny_direction, steering_strength=1, **SETTINGS)


def test_a_damaged_checkpoint_is_named_and_an_earlier_one_serves(run, interrupted):
    (interrupted / "checkpoint-6" / "optimizer-0.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged optimizer-0"):
        run(**SETTINGS)
    assert same_weights(
        run(resume_from_checkpoint=interrupted / "checkpoint-4", **SETTINGS), run("whole", **SETTINGS)
    )


def test_a_later_releases_checkpoint_is_refused_even_if_it_is_not_the_last(run, interrupted):
    record = interrupted / "checkpoint-4" / "resume.json"
    record.write_text(record.read_text().replace('"format_version": 1', '"format_version": 2'))
    before = snapshot(interrupted)
    with pytest.raises(InputError, match=r"checkpoint-4/resume\.json: has format version 2"):
        run(overwrite=True, **SETTINGS)
    assert snapshot(interrupted) == before


@pytest.mark.parametrize(("step", "largest"), [(4, 2_000), (4, 200_000), (8, 2_000)])
def test_a_full_disk_is_a_clear_error_and_leaves_the_last_checkpoint(run, tmp_path, step, largest):
    """A limit on the size of files makes the writes fail for real: the adapter's, or the optimizer's."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        with (
            at_step(step, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest, limits[1]))),
            pytest.raises(InputError, match=r"cannot be written.*Free some space"),
        ):
            run(**SETTINGS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list((tmp_path / "out").glob(".*"))
    assert run(**SETTINGS).resumed_from.name == f"checkpoint-{step - 2}"


def test_a_run_without_checkpoints_that_is_killed_among_its_last_renames_runs_again(run, tmp_path):
    replace = Path.replace

    def copying(source, target):
        if target == tmp_path / "out" / "manifest.json":  # what a kill would leave
            shutil.copytree(target.parent, tmp_path / "killed")
        return replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        whole = run()
    assert (tmp_path / "killed" / "adapter_model.safetensors").exists()
    assert same_weights(run("killed"), whole)
    assert not list((tmp_path / "killed").glob(".*"))


def test_a_loss_that_is_not_finite_leaves_the_earlier_checkpoint(run, tmp_path, monkeypatch):
    compute_loss = trainer.Trainer.compute_loss

    def diverging(self, *given, **options):
        return compute_loss(self, *given, **options) * (float("nan") if self.state.global_step == 3 else 1)

    monkeypatch.setattr(trainer.Trainer, "compute_loss", diverging)
    with pytest.raises(InputError, match="step 4: has a loss that is not finite"):
        run(**SETTINGS)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["checkpoint-2"]


def test_by_default_it_saves_by_the_clock_and_tidies_up(run, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with at_step(3, interrupt), pytest.raises(KeyboardInterrupt):
        run()
    assert run().resumed_from.name == "checkpoint-2"
    assert not list((tmp_path / "out").glob("checkpoint*"))


def test_a_run_holds_its_folder_and_keeps_out_of_one_that_is_held(run, interrupted):
    busy = pytest.raises(InputError, match="is being written by another run")
    before = snapshot(interrupted)
    with locked(interrupted), busy:
        run(**SETTINGS)
    assert snapshot(interrupted) == before
    with at_step(7, lambda: locked(interrupted).__enter__()), busy:
        run(**SETTINGS)


def test_another_trainers_checkpoint_is_left_alone(run, tmp_path):
    (tmp_path / "out" / "checkpoint-500").mkdir(parents=True)
    with pytest.raises(InputError, match="is not a checkpoint of this recipe"):
        run(overwrite=True)
    assert (tmp_path / "out" / "checkpoint-500").exists()


def test_a_replaced_runs_checkpoints_last_until_the_end_and_no_longer(run, tmp_path):
    def kept():
        return {path.name for path in (tmp_path / "out").glob("checkpoint-*")}

    run(**SETTINGS)
    other = SETTINGS | {"save_steps": 5, "seed": 1, "overwrite": True}
    with at_step(7, interrupt), pytest.raises(KeyboardInterrupt):
        run(**other)
    assert kept() == {"checkpoint-4", "checkpoint-5", "checkpoint-6"}
    assert (run(**other).resumed_from.name, kept()) == ("checkpoint-5", {"checkpoint-5"})
