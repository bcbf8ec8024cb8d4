"""Our command line and requests, read by vLLM's own parser and request classes. No GPU is needed.

VEA_VLLM_PYTHON=/path/to/vllm-env/bin/python scripts/run test -m vllm
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.fake_vllm import serving
from tests.rollout_helpers import job, random_adapter
from toolkit import Engine, InputError
from toolkit.checkpoints import Checkpoint, find_model
from toolkit.experiments.classify.experiment import LISTED
from toolkit.models import settings as engine_module
from toolkit.models import vllm_process
from toolkit.models.vllm_process import _environment

pytestmark = pytest.mark.vllm

FEATURES = [
    {},
    *({name: True} for name in ("use_rslora", "use_dora", "use_qalora", "lora_bias")),
    *({"init_lora_weights": name} for name in (*vllm_process._PLAIN_INITS, "pissa", "olora", "loftq")),
    {"rank_pattern": {"q_proj": 8}, "alpha_pattern": {"q_proj": 4}},
    {"rank_pattern": {"q_proj": 513}},
    {"bias": "all"},
    {"modules_to_save": ["lm_head"]},
    {"layer_replication": [[0, 1]]},
    {"alora_invocation_tokens": [1]},
    {"use_bdlora": {"nblocks": 2}},
]


def is_accepted(config, folder):
    (folder / "adapter_config.json").write_text(json.dumps(config))
    try:
        vllm_process.check_adapter(Checkpoint("adapter", None, folder), "bfloat16")
    except InputError:
        return False
    return True


def test_vllm_reads_our_command_line_and_requests_as_we_mean_them(tiny_base, tmp_path):
    if not (python := os.environ.get("VEA_VLLM_PYTHON")):
        pytest.fail("set VEA_VLLM_PYTHON to the Python of an environment with vLLM")
    adapter, replies = random_adapter(tiny_base, tmp_path / "rank=48, seed 0", r=48), []
    with serving(tiny_base, adapters={"arm": adapter}) as server:
        server.tamper = lambda request, reply: replies.append(reply)
        job(adapter, engine={"backend": "server", "base_url": server.url}).run(tmp_path / "out")
    settings = {
        "dtype": "bfloat16",
        "tensor_parallel": 2,
        "data_parallel": 4,
        "vllm_arguments": "--enforce-eager",
    }
    base, adapters = Checkpoint("org/base", "abc123", tiny_base), dict.fromkeys("xy", find_model(adapter))
    (tmp_path / "config.json").write_text('{"model_type": "qwen3_moe", "num_experts": 8}')
    unordered = Engine(backend="vllm", data_parallel=2, vllm_arguments=["--lora-split-k-reduction", "atomic"])
    experts = Checkpoint("org/experts", "abc123", tmp_path)
    given = {
        "for_experts": vllm_process.serve_arguments(unordered, experts, "b", adapters, 900, 8123),
        "arguments": vllm_process.serve_arguments(
            Engine(backend="vllm", **settings), base, "b", adapters, 900, 8123
        ),
        "requests": server.requests,
        "replies": replies,
        "cards": server.cards,
        "adapters": [json.loads((adapter / "adapter_config.json").read_text()) | each for each in FEATURES],
        "temperatures": [0.001, vllm_process.COLDEST, vllm_process.HOTTEST, 2.5],
    }
    environment = os.environ | {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
    reader, result = Path(__file__).with_name("read_with_vllm.py"), tmp_path / "read.json"
    subprocess.run([python, reader, result], input=json.dumps(given).encode(), env=environment, check=True)
    read = json.loads(result.read_text())

    wanted = {
        "model_tag": "org/base",
        "revision": "abc123",
        "served_model_name": ["b"],
        "host": "127.0.0.1",
        "port": 8123,
        "dtype": "bfloat16",
        "max_model_len": 900,
        "load_format": "safetensors",
        "generation_config": "vllm",
        "tensor_parallel_size": 2,
        "data_parallel_size": 4,
        "enforce_eager": True,
        "enable_lora": True,
        "max_lora_rank": 64,
        "max_cpu_loras": 2,
        "max_loras": 1,
        "lora_split_k_reduction": "kernel",
        "enable_lora_embedding_modules": False,
        "logprobs_mode": "raw_logprobs",
        "max_logprobs": LISTED,
    }
    assert {name: read["arguments"][name] for name in wanted} == wanted
    assert (read["suits_experts"], read["overridden"]) == ([False, True], "atomic")
    assert read["adapters"] == {"x": str(adapter), "y": str(adapter)}
    assert tuple(read["ranks"]) == vllm_process.RANKS
    assert (engine_module._OUR_VLLM_FLAGS | engine_module._VLLM_TUNING) - set(read["flags"]) == set()
    ours = engine_module._OUR_VLLM_FLAGS
    assert [flag for flag in set(read["flags"]) - ours if engine_module._among([flag], ours)] == []
    assert read["served"] == [is_accepted(config, tmp_path) for config in given["adapters"]]
    assert read["temperatures"] == [vllm_process.COLDEST, vllm_process.COLDEST, vllm_process.HOTTEST, None]
    assert set(read["variables"]) >= {name for name in _environment("vllm") if name.startswith("VLLM_")}
    assert read["unknown_fields"] == []
    for request, used in zip(server.requests, read["sampling"], strict=True):
        assert (used["temperature"], used["top_p"]) == ((0.6, 0.95) if request["temperature"] else (0, 1))
        assert used["top_k"] <= 0
        assert (used["min_p"], used["repetition_penalty"], used["presence_penalty"]) == (0, 1, 0)
        assert (used["eos_token_id"], used["stop_token_ids"]) == (None, request["stop_token_ids"])
        assert (used["seed"], used["max_tokens"]) == (request["seed"], request["max_tokens"])
