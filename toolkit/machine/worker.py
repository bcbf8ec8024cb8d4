"""The process that runs the checks, one after another, until one of them raises an error."""

import faulthandler
import os
import pkgutil
import signal
import sys
import traceback
from pathlib import Path

from toolkit.errors import InputError, clip, first_line
from toolkit.machine.bench import Bench
from toolkit.machine.catalogue import CHECKS
from toolkit.machine.job import START, Job
from toolkit.machine.results import Check, Skipped
from toolkit.outputs import staged


def run_check(name: str, bench: Bench) -> Check:
    try:
        if name == START:
            bench.job.hardware_file.write_text(bench.hardware.model_dump_json())
            return Check(name=name, outcome="passed", detail="")
        measured = pkgutil.resolve_name(f"toolkit.machine.{CHECKS[name].function}")(bench)
    except Skipped as why:
        return Check(name=name, outcome="skipped", detail=str(why))
    except Exception as error:
        # The toolkit's own errors hide the library's, which is what a user must see here.
        for each in filter(None, (error.__context__ if error.__suppress_context__ else None, error)):
            traceback.print_exception(each)
        return Check(name=name, outcome="failed", detail=cause_of(error))
    passed = all(figure.passed for figure in measured.figures)
    return Check(name=name, outcome="passed" if passed else "failed", **dict(measured))


def cause_of(error: BaseException) -> str:
    """An error in one line. The remedy of an `InputError` is left out, since it is for a user's own run."""
    if isinstance(error, InputError):
        return clip(f"{error.place}: {error.cause}", 400)
    return clip(f"{type(error).__name__}: {first_line(error)}", 400)


def main(job: Job) -> None:
    faulthandler.register(signal.SIGUSR1)
    bench = Bench(job)
    for name in job.names:
        with job.log_of(name).open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        check = run_check(name, bench)
        with staged(job.result_of(name)) as (path,):
            path.write_text(check.model_dump_json())
        if check.outcome == "failed" and not check.figures:
            return


if __name__ == "__main__":
    main(Job.model_validate_json(Path(sys.argv[1]).read_bytes()))
