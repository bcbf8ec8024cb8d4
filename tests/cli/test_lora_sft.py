import json
import os
import socket
import subprocess
import sys

import pytest

from tests.helpers import ROOT
from toolkit.manifest import read_manifest


def launch(tiny_recipe, output, *options):
    command = [sys.executable, "-m", "accelerate.commands.launch", *options, ROOT / "recipes" / "lora_sft.py"]
    done = subprocess.run(
        [*command, "--config", tiny_recipe, "--output_dir", output, "--use_cpu", "--json"],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]},
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_accelerate_launches_the_recipe_and_two_ranks_match_one(tiny_recipe, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = "--main_process_ip", "127.0.0.1", "--main_process_port", str(free.getsockname()[1])
    one = launch(tiny_recipe, tmp_path / "one", "--num_processes", "1")
    two = launch(tiny_recipe, tmp_path / "two", "--multi_gpu", "--num_processes", "2", *address)
    assert one["steps"] == 3
    assert two["losses"] == pytest.approx(one["losses"], rel=1e-3)
    assert read_manifest(tmp_path / "two").settings["world_size"] == 2
