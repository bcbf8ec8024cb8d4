"""Running the benchmarks in turn, under a description of the machine."""

import os
import platform
import re
import traceback
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil

from scripts.benchmarks.measuring import BenchmarkError, in_own_process, usable_cores
from scripts.benchmarks.settings import Settings
from toolkit import __version__
from toolkit.errors import ToolkitError

TITLES = {
    "scan": "Scanning and editing",
    "phrases": "Finding phrases",
    "trace": "Tracing phrases",
    "audit": "Auditing",
    "train": "Training",
    "packing": "Packing on eight ranks",
    "rollout": "Rollouts",
    "importing": "Importing",
    "compare": "Comparing",
    "classify": "Classifying",
    "demo": "The demo",
}
LIBRARIES = ("torch", "transformers", "trl", "peft", "duckdb", "tokenizers", "hyperscan", "scipy")


def run_suite(names: Sequence[str], settings: Settings) -> list[str]:
    """Returns the names of those that failed. One failure does not stop the rest."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start of ours would compile its imports
    os.environ["PYTHONUNBUFFERED"] = "1"
    print(f"# Benchmarks\n\n{machine()}")
    if settings.small:
        print("\n**These sizes only check that the benchmarks work. The figures measure nothing of use.**")
    failed = []
    for name in names:
        print(f"\n## {TITLES[name]}\n", flush=True)
        try:
            failure = in_own_process(_run, name, settings)
        except BrokenProcessPool:
            failure = "its process was killed, perhaps for want of memory."
        if failure:
            print(f"\nFailed: {failure}")
            failed.append(name)
    return failed


def _run(name: str, settings: Settings) -> str | None:
    try:
        import_module(f"scripts.benchmarks.{name}").run(settings)
    except (BenchmarkError, ToolkitError) as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return repr(error)
    return None


def machine() -> str:
    """Each benchmark that loads a model names its own device and precision."""
    cpus = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", cpus.read_text(), re.MULTILINE) if cpus.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    releases = ", ".join(f"{library} {version(library)}" for library in LIBRARIES)
    return (
        f"{usable_cores()} cores of {named[1] if named else platform.machine()}, {memory:.0f} GiB, "
        f"{platform.system()}. The load average at the start is {psutil.getloadavg()[0]:.1f}.\n"
        f"Python {platform.python_version()}, vea-toolkit {__version__}, {releases}."
    )
