"""The whole of `toolkit demo`, stage by stage, beside the same study with its arms trained one at a time.

The command's own notices mark where each stage starts. Memory is summed over its processes.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from scripts.benchmarks.measuring import SAMPLE_SECONDS, TOOLKIT, BenchmarkError
from scripts.benchmarks.printing import header, row
from scripts.benchmarks.settings import BASE_MODEL, Settings
from toolkit.checkpoints import find_model

STAGES = {
    "Starting, scanning, editing and auditing": "",
    "Training both arms": "Running the train stage.",
    "Rollouts and held-out loss": "Running the rollout stage.",
    "Judging and the report": "Running the judge stage.",
}
SMALL = ("train.settings.max_steps=2", "rollout.prompts=demo:2", "rollout.sampling.max_new_tokens=4")


@dataclass(frozen=True)
class Measured:
    seconds: list[float]
    """For each of `STAGES`."""
    peak_bytes: int
    dtype: str
    vea: str


def run(settings: Settings) -> None:
    model = settings.model or BASE_MODEL
    find_model(model).fetch("model.safetensors")  # so that no download is timed
    shared = [f"train.settings.model_name_or_path={model}", *(SMALL if settings.small else ())]
    runs = [measure(shared), measure([*shared, "train.runs_at_once=1"])]
    print(f"{model} in {runs[0].dtype}.\n")
    header("Stage", "As it runs", "One arm at a time")
    for stage, *seconds in zip(STAGES, *(each.seconds for each in runs), strict=True):
        row(stage, *(f"{each:.0f} s" for each in seconds))
    row("In all", *(f"{sum(each.seconds):.0f} s" for each in runs))
    row("Peak memory", *(f"{each.peak_bytes / 2**30:.1f} GiB" for each in runs))
    row("VEA, control and edited", *(each.vea for each in runs))


def measure(settings: Sequence[str]) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        output, log = Path(folder, "demo"), Path(folder, "log")
        command = [*TOOLKIT, "study", "demo", "-o", str(output), *(f"--set={each}" for each in settings)]
        times, peak = watch(command, log)
        arms = json.loads((output / "comparison.json").read_text())["arms"]
        manifest = json.loads((output / "adapters" / "control" / "seed-0" / "manifest.json").read_text())
    rates = (arms[arm]["vea"]["estimate"] for arm in ("control", "edited"))
    vea = " and ".join("not estimable" if rate is None else f"{rate:.1%}" for rate in rates)
    seconds = [end - start for start, end in pairwise(times)]
    return Measured(seconds, peak, manifest["factors"]["training"]["dtype"], vea)


def watch(command: Sequence[str], log: Path) -> tuple[list[float], int]:
    """When each stage started and the command ended, and its peak memory."""
    times, notices, peak = list[float](), list(STAGES.values()), 0
    with log.open("w") as file, psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT) as process:
        while True:
            is_over, said = process.poll() is not None, log.read_text()
            while len(times) < len(notices) and notices[len(times)] in said:
                times.append(time.perf_counter())
            if is_over:
                break
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            time.sleep(SAMPLE_SECONDS)
    if process.returncode or len(times) < len(notices):
        cause = f"exited with {process.returncode}, after {len(times)} of {len(notices)} stages"
        raise BenchmarkError(f"the demo {cause}:\n{said}")
    return [*times, time.perf_counter()], peak
