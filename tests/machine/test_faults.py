"""Each check catches the faults that it is there for. `-s` prints the figures that the manual cites."""

import copy
import sys
from contextlib import contextmanager

import pytest

from tests.fake_vllm import serving
from tests.machine import faults
from tests.machine.computing_vllm import answering
from toolkit import Engine
from toolkit.machine.worker import run_check


def out_of_range(check):
    print(check.name, check.detail, {figure.name: figure.value for figure in check.figures})  # noqa: T201
    return [figure.name for figure in check.figures if not figure.passed]


def with_fault(bench, name, fault, monkeypatch):
    """Run a check with its own runs made anew. The references stay, unless the fault changes them."""
    if fault != "hook_lost_in_recomputation":
        bench.reference(**bench.steering if name in ("steering", "ddp", "zero2", "zero3") else {})
    faulty = copy.copy(bench)
    faulty._done = {} if fault == "hook_lost_in_recomputation" else dict(bench._done)
    getattr(faults, fault)(monkeypatch.setattr)
    return run_check(name, faulty)


@pytest.mark.ci
@pytest.mark.parametrize(
    ("name", "fault", "figure"),
    [
        ("float32", "window_off_by_one", "update against plain PyTorch"),
        ("bfloat16", "window_ignored", "update against float32"),
        ("bfloat16", "buffers_cast", "rotary embedding's error at token 32,768"),
        ("bfloat16", "never_in_bfloat16", "update against float32"),
        ("packing", "rows_leak", "update against unpacked rows"),
        ("packing", "rows_leak_in_full_layers", "update against unpacked rows"),
        ("packing", "never_packed", "rows in a sequence"),
        ("steering", "hook_lost_in_recomputation", "update against plain PyTorch"),
        ("steering", "vector_not_added", "update against plain PyTorch"),
        ("steering", "never_checkpointed", "share of passes recomputed"),
        ("resume", "optimizer_lost", "resumed update against unbroken"),
        ("resume", "starts_afresh", "steps after resuming"),
        ("4bit", "never_quantised", "share of linear layers in 4 bits"),
        ("4bit", "no_gradient_through_4_bits", "update against dequantised weights"),
        ("memory", "activations_kept", "peak over estimate"),
        ("memory", "estimate_too_high", "peak over estimate"),
        ("generation", "cache_mixes_rows", "greedy tokens' shortfall"),
    ],
)
def test_a_fault_on_one_device_is_caught(bench, monkeypatch, name, fault, figure):
    check = with_fault(bench, name, fault, monkeypatch)
    assert figure in out_of_range(check), check.detail
    assert check.outcome == "failed"


@pytest.mark.ci
def test_falling_back_from_the_flash_attention_that_was_asked_for_fails(bench):
    asked = type(bench)(bench.job.model_copy(update={"attention": "flash_attention_2"}))
    assert out_of_range(run_check("flash", asked)) == ["runs that used FlashAttention"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fault", "figure"),
    [
        ("ddp", "gradients_not_exchanged", "update against plain PyTorch"),
        ("zero2", "optimizer_lost", "resumed update against unbroken"),
        ("zero3", "saved_empty", None),
    ],
)
def test_a_fault_in_a_launch_is_caught(bench, plant, name, fault, figure):
    plant(fault)
    check = run_check(name, bench)
    assert check.outcome == "failed"
    assert figure in out_of_range(check) if figure else "loading state_dict" in check.detail, check.detail


@pytest.fixture
def vllm_with(bench, monkeypatch):
    def run(fault):
        @contextmanager
        def running(engine, base, name, adapters, context, log):
            paths = {key: adapter.folder for key, adapter in adapters.items()}
            with serving(base.folder, name, paths, context) as server:
                server.tamper = answering(server, base.folder, fault)
                yield server.url

        monkeypatch.setattr("toolkit.evaluation.rollouts.engines.running_vllm", running)
        engine = Engine(backend="vllm", vllm_executable=sys.executable)
        monkeypatch.setattr(bench, "job", bench.job.model_copy(update={"vllm": engine}))
        return run_check("vllm", bench)

    return run


@pytest.mark.ci
@pytest.mark.parametrize(
    ("fault", "figure"),
    [
        ("k_proj", "error over adapter's effect (k_proj)"),
        ("alpha ignored", "error over adapter's effect"),
        ("adapters ignored in decoding", "greedy tokens' shortfall"),
        ("no window", "base model's log-probabilities, error"),
    ],
)
def test_a_vllm_that_runs_another_model_than_transformers_is_caught(vllm_with, fault, figure):
    check = vllm_with(fault)
    assert any(name.startswith(figure) for name in out_of_range(check)), check.detail


def test_a_vllm_that_ignores_adapters_is_caught(vllm_with):
    check = vllm_with("adapters ignored")
    assert check.outcome == "failed"
    assert "same log-probabilities as its base" in check.detail
