"""Describing the machine and its libraries, without importing any of them."""

import os
import platform
import subprocess
from contextlib import suppress
from importlib import metadata

import psutil
from packaging.requirements import Requirement

from toolkit import __version__
from toolkit.machine.results import Machine

_LIBRARIES = (
    *("torch", "transformers", "peft", "trl", "accelerate", "datasets"),
    *("deepspeed", "bitsandbytes", "vllm", "kernels", "flash-attn", "triton"),
)


def describe_machine() -> Machine:
    releases, drivers = {name: _release(name) for name in _LIBRARIES}, _driver_of_each_gpu()
    return Machine(
        system=platform.platform(),
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        memory=psutil.virtual_memory().total,
        driver=drivers[0] if drivers else None,
        listed_gpus=len(drivers),
        releases={"python": platform.python_version(), "vea-toolkit": __version__, **releases},
        unsupported=_unmet(releases),
    )


def _release(library: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(library)
    return None


def _unmet(releases: dict[str, str | None]) -> list[str]:
    unmet = set()
    with suppress(metadata.PackageNotFoundError):  # a clone that was never installed
        for wanted in map(Requirement, metadata.requires("vea-toolkit") or ()):
            found = releases.get(wanted.name)
            if found and not wanted.specifier.contains(found, prereleases=True):
                unmet.add(f"{wanted.name}{wanted.specifier}")
    return sorted(unmet)


def _driver_of_each_gpu() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    return []
