"""Real launches: two CPU ranks under each engine, held to one process."""

import json
import os
import runpy
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import yaml

from tests.helpers import FLAGGED, ROOT, chat, manifest_of, same_weights, write_jsonl
from toolkit import filter_mix, load_recipe, train
from toolkit.training.launch import Launch
from toolkit.training.plan import plan_order, plan_run

SCRIPT = ROOT / "recipes" / "lora_sft.py"
CONFIGS = ROOT / "recipes" / "accelerate"
ENGINES = ["ddp", "zero2", "zero3"]


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def start(launcher, settings, script=SCRIPT):
    flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
    command = [sys.executable, "-m", "accelerate.commands.launch", *launcher, script]
    return subprocess.Popen(
        list(map(str, [*command, *flags, "--json"])),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def on_cpus(engine):
    return ["--config_file", CONFIGS / f"cpu_{engine}.yaml", "--main_process_port", free_port()]


def finish(process):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        kill(process)
    assert process.returncode == 0, err[-6000:]
    return (
        json.loads(out[out.index("{") :]) if "{" in out else None
    )  # DeepSpeed's launcher prints a line first


def kill(process):
    if process.poll() is None:
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.communicate()


@pytest.fixture
def settings(tiny_recipe, tmp_path):
    """The last step has three rows, which two ranks cannot share evenly."""
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(FLAGGED, "so " * n) for n in range(1, 20)])
    arm = {"dataset": mix, "edits": filter_mix(mix).edits, "arm": "edited"}
    # Adam would turn rounding in a gradient of almost zero into a whole step.
    steady = {"adam_epsilon": 1e-4, "max_steps": -1}
    return {"config": tiny_recipe, "output_dir": tmp_path / "out", "use_cpu": True, **arm, **steady}


def killed_and_resumed(engine, settings):
    process = start(on_cpus(engine), settings)
    while process.poll() is None and not any(settings["output_dir"].glob("checkpoint-*")):
        time.sleep(0.01)
    assert process.poll() is None, process.communicate()[1][-6000:]
    kill(process)
    return finish(start(on_cpus(engine), settings))


def alone(settings):
    settings = settings | {"output_dir": settings["output_dir"].with_name("alone")}
    return train(load_recipe(settings.pop("config"), **settings))


@pytest.mark.parametrize("engine", ENGINES)
def test_two_ranks_with_packed_rows_match_one_process_with_each_row_alone(
    settings, windowed, tmp_path, engine
):
    """The first step needs more passes than the second, and the last has no row for the second rank."""
    lengths = {False: 3, True: 380}
    order = plan_order(33, seed=42, epochs=1, max_steps=-1, global_batch_size=16)
    rows = [chat(FLAGGED, f"{n} " + "help " * lengths[n in order[:13]]) for n in range(33)]
    mix = write_jsonl(tmp_path / "uneven.jsonl", rows)
    settings |= {"dataset": mix, "edits": filter_mix(mix).edits, "global_batch_size": 16}
    # Without Adam's scaling or clipping, a gradient that is lost or counted twice shows in the adapter.
    settings |= {"model_name_or_path": windowed("olmo3"), "optim": "sgd", "learning_rate": 0.1}
    settings |= {"max_grad_norm": 100, "warmup_steps": 0}
    plan = plan_run(load_recipe(**settings), Launch(2, None))
    assert (len(plan.passes[0]) > len(plan.passes[1]), plan.passes[2][0][1]) == (True, [])
    result = finish(start(on_cpus(engine), settings))
    expected = alone(settings | {"per_device_train_batch_size": 1})
    recorded = manifest_of(settings["output_dir"])
    assert (recorded.settings["world_size"], recorded.settings["engine"], result["steps"]) == (2, engine, 3)
    assert result["losses"] == pytest.approx(expected.losses, rel=1e-4)
    assert same_weights(settings["output_dir"], expected, 1e-4)
    assert recorded.factors == manifest_of(expected.output_dir).factors


@pytest.mark.parametrize("engine", ENGINES)
def test_a_steered_run_that_is_killed_resumes_to_the_result_of_one_unbroken_process(
    settings, tiny_direction, engine
):
    settings |= {
        "steering_direction": tiny_direction,
        "steering_strength": 0.5,
        "activation_checkpointing": True,
    }
    settings |= {"max_steps": 24, "save_steps": 3, "learning_rate": 1e-3}
    result, expected = killed_and_resumed(engine, settings), alone(settings)
    assert result["resumed_from"]
    assert not list(settings["output_dir"].glob(".*"))
    assert result["losses"] == pytest.approx(expected.losses, rel=1e-4)
    assert same_weights(settings["output_dir"], expected, 1e-4)


@pytest.mark.ci
@pytest.mark.parametrize("engine", ["ddp", "zero2"])
def test_in_4_bits_two_ranks_match_one_process(settings, engine):
    settings |= {"load_in_4bit": True}
    result, expected = finish(start(on_cpus(engine), settings)), alone(settings)
    assert result["losses"] == pytest.approx(expected.losses, rel=1e-4)
    assert same_weights(settings["output_dir"], expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["zero2", "zero3"])
def test_in_bfloat16_a_resumed_run_keeps_its_float32_weights(settings, tmp_path, engine):
    settings |= {"dtype": "bfloat16", "max_steps": 16, "save_steps": 3, "lora_dropout": 0.1}
    resumed = killed_and_resumed(engine, settings)
    whole = finish(start(on_cpus(engine), settings | {"output_dir": tmp_path / "whole"}))
    assert resumed["resumed_from"]
    assert (resumed["losses"], same_weights(settings["output_dir"], tmp_path / "whole")) == (
        whole["losses"],
        True,
    )


def test_two_nodes_meet_in_bfloat16_under_the_shipped_config(settings, tiny_models, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    settings |= {"model_name_or_path": tiny_models("olmo3"), "dtype": "bfloat16"}
    launcher = ["--config_file", CONFIGS / "multi_node.yaml", "--num_processes", 2]
    launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    nodes = [start([*launcher, "--machine_rank", rank], settings | {"world_size": 2}) for rank in (0, 1)]
    try:
        result, silent = map(finish, nodes)
    finally:
        kill(nodes[1])
    assert (result["engine"], result["world_size"], silent) == ("zero3", 2, None)
    assert result["losses"] == pytest.approx(alone(settings).losses, rel=1e-2)


def test_zero2_saves_without_a_copy_of_the_frozen_model(settings, tmp_path):
    script = tmp_path / "without_copies.py"
    script.write_text(
        "from accelerate import Accelerator\n"
        "from toolkit.cli.lora_sft import main\n"
        "del Accelerator.get_state_dict\n"
        "main()\n"
    )
    assert finish(start(on_cpus("zero2"), settings | {"save_steps": 2}, script))["engine"] == "zero2"


ABORTING_AT_SHUTDOWN = """
import atexit, os, pathlib
from toolkit.cli.lora_sft import main

class LateThread:
    def __del__(self, abort=os.abort):
        abort()

late = LateThread()
atexit.register(pathlib.Path(__file__).with_name("left-" + os.environ["RANK"]).touch)
main()
"""


def test_cpu_ranks_run_their_exit_handlers_and_skip_the_shutdown_in_which_gloo_can_abort(settings, tmp_path):
    (script := tmp_path / "aborting.py").write_text(ABORTING_AT_SHUTDOWN)
    assert finish(start(on_cpus("ddp"), settings | {"max_steps": 1}, script))["steps"] == 1
    assert len(list(tmp_path.glob("left-*"))) == 2


@pytest.mark.parametrize(
    ("launcher", "lines"), [(["--quiet"], 1), ([], 20), (on_cpus("ddp"), 2)], ids=["quiet", "plain", "ranks"]
)
def test_a_launch_with_bad_input_ends_with_our_message(settings, launcher, lines):
    process = start(launcher, settings | {"learning_rate": -1})
    _, err = process.communicate(timeout=300)
    assert process.returncode == 1
    assert "error: --learning_rate: is -1.0. Give a number above 0." in "".join(err.splitlines()[-lines:])


def test_a_launcher_that_starts_too_few_processes_is_caught(settings):
    _, err = start(["--cpu", "--num_processes", 2], settings).communicate(timeout=200)
    assert "started 1 of 2 processes" in err
    assert not settings["output_dir"].exists()


@pytest.mark.parametrize("engine", ENGINES)
def test_the_gpu_configs_are_the_tested_ones_but_for_the_number_of_devices(engine):
    gpu, cpu = (yaml.safe_load((CONFIGS / f"{kind}{engine}.yaml").read_text()) for kind in ("", "cpu_"))
    assert gpu | {"num_processes": 2, "main_process_ip": "127.0.0.1", "use_cpu": False} == cpu


def test_the_slurm_example_gives_each_node_its_rank_and_the_users_flags(tmp_path):
    fakes = {
        "scontrol": "printf 'n1\\nn2\\n'",
        "srun": 'shift; SLURM_NODEID=1 "$@"',
        "accelerate": "printf '%s|' \"$@\"",
    }
    for name, body in fakes.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "4", "SLURM_JOB_NODELIST": "n[1-2]"}
    environment = os.environ | slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    out = subprocess.check_output(
        [ROOT / "scripts" / "slurm_train.sh", "--dataset", "my mix"], env=environment, text=True
    )
    assert "|--num_processes|8|--machine_rank|1|--main_process_ip|n1|" in out
    assert out.endswith("|--world_size|8|--dataset|my mix|")


def test_a_dry_run_prints_the_plan(toolkit, settings):
    flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
    out = toolkit(*flags, "--dry-run", entry=runpy.run_path(str(SCRIPT))["main"]).out
    assert all(part in out for part in ("3 steps", "19 of the log's 19 edits reach the loss", "zero3"))
    assert not settings["output_dir"].exists()
