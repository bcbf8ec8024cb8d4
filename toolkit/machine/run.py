"""Running the checks in a worker process, and starting another when one crashes or hangs.

This process never imports torch, so it can report on a machine whose driver or libraries are broken.
"""

import logging
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from toolkit.errors import InputError, clip
from toolkit.machine.catalogue import CHECKS, DEFAULT_TIMEOUT, VLLM_PATIENCE, remedy_for
from toolkit.machine.job import KEY_VALUE_HEADS, START, Job
from toolkit.machine.results import Check, Hardware, MachineReport
from toolkit.machine.system import describe_machine
from toolkit.models.settings import Engine
from toolkit.models.vllm_process import find_vllm
from toolkit.parallel import tethered
from toolkit.progress import Progress, silent

logger = logging.getLogger(__name__)


def check_machine(
    *,
    only: Collection[str] = (),
    skip: Collection[str] = (),
    attention: str | None = None,
    vllm: Engine | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = silent,
) -> MachineReport:
    """Check that training and generation give the right numbers on this machine.

    A check that fails, crashes or hangs is reported, and the others still run. Nothing is downloaded,
    unless `attention` asks for a kernel from the Hub.

    Args:
        only: The names of the checks to run, such as `["zero3", "vllm"]`. By default all are run.
        skip: The names of checks to leave out.
        attention: The attention kernel to train with, as in a recipe's `attn_implementation`.
        vllm: How to start vLLM, as in `Engine(backend="vllm", vllm_executable=...)`.
        timeout: The seconds after which one check counts as hung. vLLM gets three times as long.
        progress: Called with a task's name, the checks done and their number.

    Returns:
        `passed`, the `machine` with its releases, and the `checks`: each with its outcome and figures.
    """
    engine = vllm or Engine(backend="vllm")
    _check_options(only, skip, engine, timeout)
    machine, checks = describe_machine(), dict[str, Check]()
    for name, entry in CHECKS.items():
        missing = [library for library in entry.needs if not machine.releases[library]]
        if name in skip or (only and name not in only):
            checks[name] = Check(name=name, outcome="skipped", detail="It was not asked for.")
        elif missing:
            checks[name] = Check(name=name, outcome="skipped", detail=f"Not installed: {', '.join(missing)}.")

    wanted = [name for name in CHECKS if name not in checks]
    with _folders() as (folder, logs):
        names = [START, *wanted]
        job = Job(folder=folder, logs=logs, machine=machine, attention=attention, vllm=engine, names=names)
        for check in _run(job, timeout) if wanted else ():
            checks[check.name] = check
            progress("Checking the machine", len(checks.keys() & set(wanted)), len(wanted))
        if job.hardware_file.exists():
            hardware = Hardware.model_validate_json(job.hardware_file.read_bytes())
            machine = machine.model_copy(update={"hardware": hardware})
        ordered = [_with_remedy(checks[name], job) for name in (START, *CHECKS) if name in checks]
    ordered = [check for check in ordered if check.name != START or check.outcome == "failed"]
    outcomes = {check.outcome for check in ordered}
    return MachineReport(passed=outcomes - {"skipped"} == {"passed"}, machine=machine, checks=ordered)


def _check_options(only: Collection[str], skip: Collection[str], engine: Engine, timeout: float) -> None:
    for flag, names in (("--only", only), ("--skip", skip)):
        unknown = [name for name in names if name not in CHECKS]
        if unknown:
            raise InputError(flag, f"{unknown[0]!r} is no check", f"List some of: {', '.join(CHECKS)}.")
    if not 0 < timeout < math.inf:
        raise InputError("--timeout", f"is {timeout}", "Give a number of seconds above 0.")
    if engine.backend != "vllm":
        raise InputError("vllm", f"is for the {engine.backend} back end", 'Give it backend="vllm".')
    if (engine.tensor_parallel or 1) > KEY_VALUE_HEADS:
        cause = f"is {engine.tensor_parallel}, and the small model has {KEY_VALUE_HEADS} key-value heads"
        raise InputError("--tensor-parallel", cause, f"Give at most {KEY_VALUE_HEADS}.")
    if engine.vllm_executable:
        find_vllm(engine)


@contextmanager
def _folders() -> Iterator[tuple[Path, Path]]:
    """A folder for weights, which is removed, and one for logs, which stays if any are left in it."""
    logs = Path(tempfile.mkdtemp(prefix="vea-check-machine-"))
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            yield Path(folder), logs
    except BaseException:
        shutil.rmtree(logs, ignore_errors=True)
        raise
    with suppress(OSError):
        logs.rmdir()


def _run(job: Job, timeout: float) -> Iterator[Check]:
    """Yield each check's outcome. After an error the worker is replaced, since CUDA may not recover."""
    waiting = list(job.names)
    while waiting:
        with _worker(job.model_copy(update={"names": waiting})) as process:
            while waiting:
                name = waiting.pop(0)
                logger.info("Loading the libraries." if name == START else f"Checking {name}.")
                check = _wait_for(name, job, process, timeout * (VLLM_PATIENCE if name == "vllm" else 1))
                yield check
                if check.outcome == "failed" and not check.figures:
                    break
        if name == START:  # every other check would fail in the same way
            detail = "The libraries cannot be loaded."
            yield from (Check(name=each, outcome="skipped", detail=detail) for each in waiting)
            return


@contextmanager
def _worker(job: Job) -> Iterator["subprocess.Popen[bytes]"]:
    path = job.folder / "job.json"
    path.write_text(job.model_dump_json())
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    if job.attention is None:
        environment["HF_HUB_OFFLINE"] = "1"
    command = [sys.executable, "-m", "toolkit.machine.worker", str(path)]
    with (
        job.log_of(job.names[0]).open("ab") as log,
        tethered(command, stdout=log, stderr=log, env=environment) as process,
    ):
        yield process


def _wait_for(name: str, job: Job, process: "subprocess.Popen[bytes]", timeout: float) -> Check:
    started, result = time.monotonic(), job.result_of(name)
    while not result.exists() and process.poll() is None and time.monotonic() - started < timeout:
        time.sleep(0.05)
    if result.exists():
        check = Check.model_validate_json(result.read_bytes())
    elif process.poll() is None:
        process.send_signal(signal.SIGUSR1)  # on which it writes where it is to the log
        check = Check(name=name, outcome="failed", detail=f"It did not end within {timeout:g} s (--timeout).")
    else:
        detail = f"Its process ended with status {process.returncode}. {_last_error(job.log_of(name))}"
        check = Check(name=name, outcome="failed", detail=detail.strip())
    return check.model_copy(update={"seconds": round(time.monotonic() - started, 1)})


def _last_error(log: Path) -> str:
    errors = re.findall(r"^(?:\S*Error|Fatal Python error)\b.*", _read(log), re.MULTILINE)
    return clip(errors[-1], 400) if errors else ""


def _read(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""


def _with_remedy(check: Check, job: Job) -> Check:
    """Give a failed check its remedy and its log. Any other check's log is removed."""
    log = job.log_of(check.name)
    if check.outcome != "failed":
        log.unlink(missing_ok=True)
        return check
    printed = [line for line in _read(log).splitlines() if re.search(r"(Error|error|Exception):", line)]
    errors = "" if check.figures else "\n".join([check.detail, *printed])
    first = f"First install {', '.join(job.machine.unsupported)}. " if job.machine.unsupported else ""
    return check.model_copy(update={"remedy": first + remedy_for(check.name, errors), "log": log})
