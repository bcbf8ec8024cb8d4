"""The command as a user meets it."""

import json
import os
import subprocess
from importlib import metadata
from pathlib import Path

import psutil
import pytest

from tests import fake_vllm
from tests.machine import computing_vllm
from toolkit import Engine, check_machine
from toolkit.machine.results import Gpu


def by_name(report):
    return {check.name: check for check in report.checks}


def pretend_installed(monkeypatch, **releases):
    def version(name):
        if releases.get(name, "") is None:
            raise metadata.PackageNotFoundError(name)
        return releases.get(name) or real(name)

    real = metadata.version
    monkeypatch.setattr(metadata, "version", version)


@pytest.mark.ci
def test_a_cpu_passes_every_check_that_it_can_run(toolkit, tmp_path, monkeypatch, own_temporary_folder):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))  # so that no cached file can stand in for the Hub
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    vllm = computing_vllm.executable(tmp_path)
    done = toolkit("check-machine", "--json", "--skip", "ddp", "--vllm-executable", vllm)
    checks = json.loads(done.out)["checks"]
    print(*checks, sep="\n")  # noqa: T201
    assert done.code == 0
    assert [check["name"] for check in checks if check["outcome"] != "passed"] == ["gpu", "flash", "ddp"]
    assert all(check["figures"] for check in checks if check["outcome"] == "passed")
    assert list(own_temporary_folder.iterdir()) == []


def test_checks_that_hang_crash_or_raise_fail_with_a_remedy_and_the_rest_still_run(
    plant, tmp_path, monkeypatch
):
    plant("checks_that_die")
    monkeypatch.setenv("RANK_PID_FILE", str(tmp_path / "pid"))
    report = check_machine(timeout=6)
    failed = {check.name: check for check in report.checks if check.outcome == "failed"}
    assert not report.passed
    assert list(failed) == ["float32", "bfloat16", "packing", "flash"]
    assert by_name(report)["vllm"].outcome == "passed"
    assert all(check.remedy and check.log.is_file() for check in failed.values())
    assert "6 s" in failed["float32"].detail
    assert " in hang" in failed["float32"].log.read_text()
    assert "Aborted" in failed["bfloat16"].detail
    assert "gcc" in failed["packing"].remedy
    assert "Traceback" in failed["packing"].log.read_text()
    assert json.loads(report.model_dump_json())["checks"][4]["figures"][0]["value"] is None
    rank = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(rank) or psutil.Process(rank).status() == psutil.STATUS_ZOMBIE


def test_a_torch_that_cannot_be_imported_is_one_failure(toolkit, plant):
    plant("torch_is_broken")
    done = toolkit("check-machine")
    assert done.code == 1
    assert "ModuleNotFoundError" in done.out
    assert "0 passed, 1 failed, 14 skipped" in done.out


def test_a_gpu_that_the_driver_lists_and_torch_cannot_use_fails(toolkit, tmp_path, monkeypatch):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch can use a GPU here")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 535.1; echo 535.1\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    done = toolkit("check-machine", "--only", "gpu")
    assert done.code == 1
    assert "GPUs that torch can use 0 at least 2" in " ".join(done.out.split())
    assert "driver 535.1" in done.out


def test_a_missing_library_is_a_skip_and_an_old_one_is_named(plant, monkeypatch):
    plant("checks_that_die")
    pretend_installed(monkeypatch, deepspeed=None, bitsandbytes=None, transformers="5.17.0")
    report = check_machine(only=["zero2", "4bit", "generation"])
    checks = by_name(report)
    assert report.passed
    assert [checks[name].outcome for name in ("zero2", "4bit", "generation")] == ["skipped"] * 2 + ["passed"]
    assert "deepspeed" in checks["zero2"].detail
    assert any(each.startswith("transformers") for each in report.machine.unsupported)


def test_a_machine_on_which_nothing_ran_has_not_passed(toolkit, monkeypatch):
    pretend_installed(monkeypatch, torch=None)
    assert toolkit("check-machine").code == 1


@pytest.mark.parametrize(
    "flags",
    [["--only", "zero4"], ["--timeout", "0"], ["--tensor-parallel", "4"], ["--vllm-executable", "gone"]],
)
def test_bad_flags_are_refused_before_any_work(toolkit, flags):
    done = toolkit("check-machine", *flags)
    assert (done.code, done.out) == (2, "")


@pytest.mark.ci
def test_a_vllm_that_dies_as_it_starts_is_quoted(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_VLLM_FAULT", "no memory")
    engine = Engine(backend="vllm", vllm_executable=fake_vllm.executable(tmp_path))
    check = by_name(check_machine(only=["vllm"], vllm=engine))["vllm"]
    assert "CUDA out of memory" in check.detail
    assert "other job" in check.remedy
    assert "Engine core initialization failed" in check.log.read_text()


@pytest.mark.vllm
def test_vllm_accepts_the_checks_model_adapters_and_command_line_for_eight_gpus(bench, tmp_path, monkeypatch):
    from toolkit.machine.worker import run_check

    if not (python := os.environ.get("VEA_VLLM_PYTHON")):
        pytest.fail("set VEA_VLLM_PYTHON to the Python of an environment with vLLM")
    monkeypatch.setenv("FAKE_VLLM_FAULT", "no memory")
    engine = Engine(backend="vllm", vllm_executable=fake_vllm.executable(tmp_path))
    gpus = [Gpu(name="H100", memory=1, free_memory=1)] * 8
    monkeypatch.setattr(bench, "job", bench.job.model_copy(update={"vllm": engine}))
    monkeypatch.setattr(bench, "hardware", bench.hardware.model_copy(update={"gpus": gpus}))
    run_check("vllm", bench)
    arguments = json.loads((tmp_path / "starts.jsonl").read_text())["arguments"]

    environment = os.environ | {
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    reader, result = Path(__file__).with_name("load_with_vllm.py"), tmp_path / "read.json"
    subprocess.run([python, reader, result, *arguments], env=environment, check=True)
    assert json.loads(result.read_text()) == {
        "parallel": [2, 4],
        "memory": 0.3,
        "model": ["torch.bfloat16", 128, 32],
        "layers_by_adapter": [28, *[4] * 7],
    }
