"""What a check of a machine reports."""

import math
from pathlib import Path
from typing import Literal

from pydantic import field_validator

from toolkit.records import Record


class Figure(Record):
    """One measured number, and the range in which it must lie."""

    name: str
    value: float | None
    """None if it was not a finite number, which fails."""
    at_least: float | None = None
    at_most: float | None = None

    @field_validator("value")
    @classmethod
    def _finite(cls, value: float | None) -> float | None:
        return value if value is not None and math.isfinite(value) else None

    @property
    def passed(self) -> bool:
        return (
            self.value is not None
            and (self.at_least is None or self.value >= self.at_least)
            and (self.at_most is None or self.value <= self.at_most)
        )


class Check(Record):
    """The outcome of one check."""

    name: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str
    """What it ran on, or else why it was skipped or the error that stopped it."""
    figures: list[Figure] = []
    remedy: str | None = None
    """What to try, if it failed."""
    log: Path | None = None
    """All that the libraries printed, if it failed."""
    seconds: float = 0.0


class Gpu(Record):
    name: str
    memory: int
    free_memory: int
    """Both are in bytes."""


class Hardware(Record):
    """The devices as torch sees them, and what the toolkit chooses for OLMo 3 on them."""

    device: str
    """torch's name for the type of device that models run on, such as cuda or cpu."""
    gpus: list[Gpu]
    cuda: str | None
    """The release of CUDA that torch was built for."""
    dtype: str
    attention: str


class Machine(Record):
    """The machine and its libraries."""

    system: str
    cores: int
    memory: int
    """In bytes."""
    driver: str | None
    """The release of NVIDIA's driver."""
    listed_gpus: int
    """The number of GPUs that the driver lists, which torch may fail to use."""
    releases: dict[str, str | None]
    """By library. None for one that is not installed."""
    unsupported: list[str]
    """The toolkit's requirements that those releases do not meet."""
    hardware: Hardware | None = None
    """None if torch could not be loaded."""


class MachineReport(Record):
    """The result of `check_machine`."""

    passed: bool
    """Whether no check failed and at least one ran."""
    machine: Machine
    checks: list[Check]


class Run(Record):
    """A finished run. The counts are of the first rank."""

    adapter: Path
    losses: list[float]
    steps: int = 0
    """Those that it took itself, so not those before a checkpoint that it resumed."""
    sequences: int = 0
    """The sequences that went through the model. Packed rows make one."""
    recomputed: float = 0.0
    """The share of the forward passes that were made again for the backward pass."""
    rotary_error: float = 0.0
    """The largest error in a rotary embedding at the end of a long row."""
    ran_on: str = ""


class Measured(Record):
    """What a check's function returns."""

    detail: str
    figures: list[Figure]


class Skipped(Exception):
    """Raised by a check that cannot run on this machine. Its message says why."""
