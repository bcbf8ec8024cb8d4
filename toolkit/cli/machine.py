"""The command that checks a machine."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import toolkit
from toolkit.cli import options as o
from toolkit.cli.console import say, say_json, say_pieces
from toolkit.cli.flags import Given, Select
from toolkit.errors import counted
from toolkit.machine.catalogue import CHECKS, DEFAULT_TIMEOUT
from toolkit.machine.results import Check, Figure, Machine
from toolkit.models.settings import Engine
from toolkit.settings import setting

_VLLM = Select(only=("tensor_parallel", "data_parallel", "vllm_executable", "vllm_arguments"))
_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}
_INDENT = " " * 21


def check_machine(
    *,
    only: Sequence[str] = setting((), f"Checks to run, of {', '.join(CHECKS)}. Default: all.", "A,B,..."),
    skip: Sequence[str] = setting((), "Checks to leave out.", "A,B,..."),
    attention: str | None = setting(
        None,
        "Attention kernel to train with. flash_attention_2 downloads a prebuilt one, as the OLMo recipes do. "
        "Default: FlashAttention if it is installed or cached, else sdpa.",
        "NAME",
    ),
    vllm: Annotated[Given[Engine], _VLLM],
    timeout: float = setting(
        DEFAULT_TIMEOUT, "Time limit for each check. vLLM gets three times as long.", "SECONDS"
    ),
    as_json: bool = o.JSON,
) -> None:
    """It trains and samples a small model of OLMo 3's architecture with random weights, and compares the
    results with plain PyTorch's. It takes a few minutes and no network, and exits with 1 if a check fails.

    Example: toolkit check-machine --skip vllm
    """
    report = toolkit.check_machine(
        only=only, skip=skip, attention=attention, vllm=vllm.build(backend="vllm"), timeout=timeout
    )
    if as_json:
        say_json(report.model_dump(mode="json"))
    else:
        _show_machine(report.machine)
        for check in report.checks:
            _show_check(check)
        counts = Counter[str](check.outcome for check in report.checks)
        say()
        say(", ".join(f"{counts[outcome]} {outcome}" for outcome in _STYLES) + ".", "bold")
        if not (counts["passed"] or counts["failed"]):
            say("No check ran, so nothing is known of this machine.", _STYLES["failed"])
    if not report.passed:
        sys.exit(1)


def _show_machine(machine: Machine) -> None:
    say(f"Machine:   {machine.system}, {counted(machine.cores, 'core')}, {machine.memory / 2**30:.0f} GB")
    hardware = machine.hardware
    if hardware:
        kinds = Counter(f"{gpu.name} ({gpu.memory / 2**30:.0f} GB)" for gpu in hardware.gpus)
        devices = ", ".join(f"{count} × {kind}" for kind, count in kinds.items()) or hardware.device
        driver = f"; driver {machine.driver}, torch for CUDA {hardware.cuda}" if machine.driver else ""
        say(f"Devices:   {devices}{driver}")
        say(f"Training:  in {hardware.dtype} by default, with {hardware.attention} attention")
    releases = machine.releases.items()
    say(f"Releases:  {', '.join(f'{name} {release}' for name, release in releases if release)}")
    say(f"Absent:    {', '.join(name for name, release in releases if not release) or 'none'}")
    if machine.unsupported:
        say(f"The toolkit needs {', '.join(machine.unsupported)}.", "yellow")
    say()


def _show_check(check: Check) -> None:
    took = f" ({check.seconds:.0f} s)" if check.figures else ""
    outcome = (f"{check.outcome:<9}", _STYLES[check.outcome])
    say_pieces([outcome, (f"{check.name:<12}", "bold"), (check.detail + took, "")])
    for figure in check.figures:
        value = "not finite" if figure.value is None else f"{figure.value:.3g}"
        line = f"{_INDENT}{figure.name:<42}{value:>10}   {_allowed(figure)}"
        say(line if figure.passed else f"{line}  <- out of range", "" if figure.passed else _STYLES["failed"])
    if check.remedy:
        say(f"{_INDENT}{check.remedy}")
        say(f"{_INDENT}Its log is {check.log}")


def _allowed(figure: Figure) -> str:
    low, high = figure.at_least, figure.at_most
    if low is None or high is None:
        return f"at most {high:.3g}" if low is None else f"at least {low:.3g}"
    return f"exactly {low:.3g}" if low == high else f"from {low:.3g} to {high:.3g}"
