"""Running vLLM: checking that it can serve a model as asked, then starting and stopping `vllm serve`.

The checks come first because vLLM rejects most of what it cannot run only after minutes of loading, and
silently skips the rest. The server listens on loopback, and ends with this process so that it frees its GPUs.
"""

import json
import logging
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from toolkit.checkpoints import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Checkpoint
from toolkit.errors import InputError
from toolkit.models.settings import Engine, Sampling
from toolkit.parallel import tethered
from toolkit.templates.vocabulary import read_vocabulary

logger = logging.getLogger(__name__)

RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""The values that --max-lora-rank accepts. Its default of 16 is below the training recipe's rank."""
COLDEST, HOTTEST = 0.01, 2
"""vLLM's range of temperatures besides 0. It silently raises a lower one, and rejects a higher one."""
FIXED_ORDER = ("--lora-split-k-reduction", "kernel")
"""Makes vLLM's LoRA kernel add in a fixed order. By default, one request gets other logits each time."""

_UNSERVED = (
    *("modules_to_save", "trainable_token_indices", "lora_bias", "layer_replication"),
    *("use_dora", "use_bdlora", "use_qalora", "alora_invocation_tokens"),
)
_PLAIN_INITS = ("gaussian", "eva", "orthogonal", "mica", "lora_ga")
"""LoRA initialisations that leave the base's weights alone. Others, such as PiSSA, change them."""


def check_temperature(sampling: Sampling) -> None:
    if sampling.temperature and not COLDEST <= sampling.temperature <= HOTTEST:
        remedy = f"Give 0, or from {COLDEST} to {HOTTEST}, or use the transformers back end."
        raise InputError("--temperature", f"is {sampling.temperature:g}, at which vLLM cannot sample", remedy)


def check_adapter(adapter: Checkpoint, dtype: str | None) -> None:
    """Refuse an adapter that vLLM cannot serve. Hub weights are not fetched: check again once they are."""
    if dtype == "float32":
        cause = "is an adapter, which vLLM cannot serve in float32"
        raise InputError(adapter.name, cause, "Use --dtype bfloat16, or the transformers back end.")
    fault = next(_faults(adapter), None)
    if fault:
        remedy = "Merge it into its base, or use the transformers back end."
        raise InputError(adapter.name, f"{fault}, so vLLM cannot serve it", remedy)


def rank_of(adapter: Checkpoint) -> int:
    config = adapter.read_json(ADAPTER_CONFIG)
    return int(max([config.get("r") or 1, *(config.get("rank_pattern") or {}).values()]))


def warn_of_misread_adapter(adapter: Checkpoint, name: str) -> None:
    """Warn of weights that a user's own vLLM may get wrong while the adapter still shows an effect."""
    if adapter.read_json(ADAPTER_CONFIG).get("target_parameters"):
        logger.warning(
            "%s adapts fused experts. vLLM may misread their layout without an error, unless it was "
            "started with --enable-mixed-moe-lora-format and the adapter has is_3d_lora_weight.",
            name,
        )
    if read_vocabulary(adapter).changes_embeddings:
        logger.warning(
            "%s has weights for the embeddings or the output head. vLLM skips those, unless it was "
            "started with --enable-lora-embedding-modules.",
            name,
        )


def _faults(adapter: Checkpoint) -> Iterator[str]:
    config = adapter.read_json(ADAPTER_CONFIG)
    yield from (f"uses {name}" for name in _UNSERVED if config.get(name))
    if config.get("peft_type") != "LORA":
        yield "is no LoRA"
    if config.get("bias", "none") != "none":
        yield "trains biases"
    init = config.get("init_lora_weights")
    if isinstance(init, str) and init.lower() not in _PLAIN_INITS:
        yield f"was initialised by {init}"
    if rank_of(adapter) > RANKS[-1]:
        yield f"has a rank over {RANKS[-1]}"
    if config.get("target_parameters"):  # vLLM has two layouts for these, and does not check which a file has
        yield "adapts fused experts (target_parameters)"
    vocabulary = read_vocabulary(adapter)
    if vocabulary.changes_embeddings:
        yield "has weights for the embeddings or the output head"
    if vocabulary.tokens and vocabulary.tokens > (adapter.model_size("vocab_size") or vocabulary.tokens):
        yield "adds tokens for which its base has no embeddings"


HOST = "127.0.0.1"
START_SECONDS = 3600.0
"""How long to wait for the server, which may have to download 64 GB first."""

_NOT_INHERITED = ("VLLM_API_KEY", "VLLM_ALLOW_RUNTIME_LORA_UPDATING")
"""Variables meant for another server. One would lock us out, and the other breaks data parallelism."""


def find_vllm(engine: Engine) -> str:
    name = str(Path(engine.vllm_executable or "vllm").expanduser())
    # scripts/run does not put its environment on the path.
    beside = None if engine.vllm_executable else shutil.which(name, path=Path(sys.executable).parent)
    found = beside or shutil.which(name)
    if found is None:
        remedy = "Install the vllm extra, or point --vllm-executable at vllm in an environment of its own."
        raise InputError(name, "is no program that can be run here", remedy)
    return str(Path(found).absolute())


@contextmanager
def running_vllm(
    engine: Engine, base: Checkpoint, name: str, adapters: Mapping[str, Checkpoint], context: int, log: Path
) -> Iterator[str]:
    """Start vLLM, yield its base URL once it is ready, and stop it afterwards."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [find_vllm(engine), *serve_arguments(engine, base, name, adapters, context, port)]
    logger.info("Starting vLLM on %s. Its log is %s.", base.name, log)
    log.write_text(shlex.join(command) + "\n", encoding="utf-8")
    with (
        log.open("ab") as output,
        tethered(command, stdout=output, stderr=output, env=_environment(command[0])) as process,
    ):
        deadline = time.monotonic() + START_SECONDS
        while not is_ready(port):
            if process.poll() is not None:
                raise _stopped(process, log, "before it was ready")
            if time.monotonic() > deadline:
                raise InputError("vLLM", f"was not ready after {START_SECONDS:.0f} s", f"Read {log}.")
            time.sleep(0.1)
        try:
            yield f"http://{HOST}:{port}/v1"
        except InputError:
            if process.poll() is None:
                raise
            raise _stopped(process, log, "during the run, whose finished rollouts are kept") from None


def serve_arguments(
    engine: Engine, base: Checkpoint, name: str, adapters: Mapping[str, Checkpoint], context: int, port: int
) -> list[str]:
    """The arguments that make vLLM serve `base` as `name`, and each adapter under its key."""
    flags = {
        "--revision": base.commit,
        "--served-model-name": name,
        "--host": HOST,
        "--port": port,
        "--dtype": engine.dtype,
        "--max-model-len": context,
        "--load-format": "safetensors",
        "--generation-config": "vllm",  # and not the model's, which may set top_k or a token limit
        "--tensor-parallel-size": engine.tensor_parallel,
        "--data-parallel-size": engine.data_parallel,
    }
    words = [str(word) for pair in flags.items() if pair[1] is not None for word in pair]
    defaults: tuple[str, ...] = ()  # they come first, so that the user's arguments override them
    if adapters:
        for adapter in adapters.values():
            if adapter.fetch(ADAPTER_WEIGHTS) is None:
                remedy = "Save the adapter as safetensors."
                raise InputError(adapter.name, f"has no {ADAPTER_WEIGHTS}", remedy)
            check_adapter(adapter, engine.dtype)
        rank = next(rank for rank in RANKS if rank >= max(map(rank_of, adapters.values())))
        words += ["--enable-lora", "--max-lora-rank", str(rank), "--max-cpu-loras", str(len(adapters))]
        defaults = FIXED_ORDER
        if (engine.data_parallel or 1) > 1 and _has_experts(base):
            # Replicas share the experts, so vLLM insists that every adapter stays on the GPUs.
            words += ["--max-loras", str(len(adapters))]
        # As JSON, since the NAME=PATH form breaks on a path with a comma.
        modules = [{"name": key, "path": str(each.folder.absolute())} for key, each in adapters.items()]
        words += ["--lora-modules", *map(json.dumps, modules)]
    return ["serve", base.name, *defaults, *engine.vllm_arguments, *words]


def _has_experts(base: Checkpoint) -> bool:
    sizes = base.model_config().items()
    return any("experts" in name and isinstance(size, int) and size > 0 for name, size in sizes)


def _environment(executable: str) -> dict[str, str]:
    environment = {
        "VLLM_HOST_IP": HOST,
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_ENGINE_READY_TIMEOUT_S": f"{START_SECONDS:.0f}",  # by itself it gives up after ten minutes
        **{name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
    }
    # vLLM compiles kernels with tools from its own environment, such as ninja.
    environment["PATH"] = os.pathsep.join([str(Path(executable).parent), os.environ.get("PATH", os.defpath)])
    return environment


def is_ready(port: int) -> bool:
    with closing(HTTPConnection(HOST, port, timeout=5)) as connection, suppress(OSError, HTTPException):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _stopped(process: "subprocess.Popen[bytes]", log: Path, when: str) -> InputError:
    """The error for a vLLM that exited. It quotes the log's first exception, which is the real cause."""
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[1:] or ["no output"]
    said = next((line for line in lines if "Error: " in line or ": error: " in line), lines[-1])
    cause = f"exited with status {process.returncode} {when} ({said.strip()[-300:]})"
    return InputError("vLLM", cause, f"Read {log}, and run the same command again.")
