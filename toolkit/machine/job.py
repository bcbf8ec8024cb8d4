"""What a worker process is told, and the files in which it answers."""

from pathlib import Path

from toolkit.machine.results import Machine
from toolkit.models.settings import Engine
from toolkit.records import Record

START = "libraries"
"""The first worker's first task: to load torch, and describe the hardware."""

KEY_VALUE_HEADS = 2
"""Those of the small model, which limit how many GPUs vLLM can split it over."""


class Job(Record):
    folder: Path
    logs: Path
    machine: Machine
    attention: str | None
    vllm: Engine
    names: list[str]
    """The checks to run, in order."""

    @property
    def hardware_file(self) -> Path:
        return self.folder / "hardware.json"

    def result_of(self, name: str) -> Path:
        return self.folder / f"{name}.result.json"

    def log_of(self, name: str) -> Path:
        return self.logs / f"{name}.log"
