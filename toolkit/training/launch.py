"""Reading how `accelerate launch` started this process, and checking that the run really uses that.

A launcher can silently fall back to fewer processes or another engine.
"""

import atexit
import logging
import os
import socket
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from toolkit.errors import InputError


@dataclass(frozen=True)
class Launch:
    """The number of processes, and the stage of DeepSpeed's ZeRO."""

    world_size: int
    zero_stage: int | None
    """None without DeepSpeed."""

    @property
    def engine(self) -> str:
        if self.zero_stage is not None:
            return f"zero{self.zero_stage}"
        return "ddp" if self.world_size > 1 else "single"


def read_launch(expected_world_size: int | None) -> Launch:
    """Read the launch from the environment, and refuse one with an unexpected number of processes."""
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    expected = expected_world_size or _asked_of_launcher()
    if expected and expected != world_size:
        remedy = "Launch with one of the files in recipes/accelerate. `--cpu` always starts one process."
        raise InputError("accelerate launch", f"started {world_size} of {expected} processes", remedy)
    if os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true":
        raise InputError("accelerate launch", "asks for FSDP", "Use recipes/accelerate/zero3.yaml.")
    if os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() != "true":
        return Launch(world_size, None)
    from accelerate.utils import DeepSpeedPlugin

    return Launch(world_size, DeepSpeedPlugin().zero_stage)


def prepare_process(launch: Launch, *, on_cpu: bool) -> None:
    """Set up the environment and DeepSpeed, before the process group starts."""
    if on_cpu and os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    if on_cpu:  # accelerate imports an installed DeepSpeed in any run, and it would warn of the missing GPU
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    if launch.zero_stage is None:
        return
    import deepspeed

    # DeepSpeed would cause this warning at every pass.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)

    if on_cpu:  # an optional extension that takes minutes to compile
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    for handler in logging.getLogger("DeepSpeed").handlers:
        if isinstance(handler, logging.StreamHandler):
            handler.setStream(sys.stderr)


def leave_launch() -> None:
    """Leave the process group, once a rank's work is done and reported. A CPU rank exits here.

    Gloo's threads may still hold the last exchange's tensors. One that frees them while Python shuts down
    aborts the process, and the launcher then kills the rank that is writing the adapter. Destroying the group
    does not end those threads, since the engines keep hold of it.
    """
    if not torch.distributed.is_initialized():
        return
    if torch.distributed.get_backend() != "gloo":
        torch.distributed.destroy_process_group()
        return
    atexit._run_exitfuncs()  # in which trackers send what they have left
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def check_engine(launch: Launch, model: Any, args: Any) -> None:
    """Refuse a wrapped model whose engine differs from the launch or from the trainer's arguments.

    DeepSpeed has its own copy of some settings, and follows that.
    """
    found: dict[str, object] = {
        "processes": torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    }
    wanted: dict[str, object] = {"processes": launch.world_size, "engine": launch.engine}
    if hasattr(model, "zero_optimization_stage"):
        found |= {
            "engine": f"zero{int(model.zero_optimization_stage())}",
            "passes in a step": model.train_batch_size(),
            "max_grad_norm": model.gradient_clipping(),
            "bf16": model.bfloat16_enabled(),
        }
        passes = args.per_device_train_batch_size * args.gradient_accumulation_steps * launch.world_size
        wanted |= {"passes in a step": passes, "max_grad_norm": args.max_grad_norm, "bf16": args.bf16}
    else:
        found["engine"] = "ddp" if isinstance(model, torch.nn.parallel.DistributedDataParallel) else "single"
    for name, value in wanted.items():
        if found.get(name) != value:
            cause = f"trains with {name} = {found.get(name)}, where {value} is wanted"
            raise InputError("accelerate launch", cause, "Leave that setting out of the accelerate config.")


def _asked_of_launcher() -> int | None:
    """The `--num_processes` on the command line of the parent `accelerate launch`, if any."""
    with suppress(psutil.Error, ValueError, IndexError):
        words = [part for word in psutil.Process(os.getppid()).cmdline() for part in word.split("=")]
        if any("accelerate" in word for word in words[:3]):
            return int(words[[word.replace("num-", "num_") for word in words].index("--num_processes") + 1])
    return None
