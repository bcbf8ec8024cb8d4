"""Write to the terminal. Results go to stdout, and progress, notices and errors go to stderr.

Rich is imported only where it draws, which spares a script that asks for JSON the wait.
"""

import io
import json
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit.errors import ToolkitError
from toolkit.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console


_SECONDS_BETWEEN_LINES = 15


def printable(text: object) -> str:
    """Escape control characters, which a terminal would obey. Much of what we print is from users' files."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def percent(share: float | None) -> str:
    """Format a fraction as a percentage. One under 0.1% gets more decimals, so that it does not read as 0."""
    return "not estimable" if share is None else f"{share:.{3 if 0 < share < 0.001 else 1}%}"


def say(text: str = "", style: str = "") -> None:
    say_pieces([(text, style)])


def say_pieces(pieces: Sequence[tuple[str, str]]) -> None:
    """Print one line that is made of texts, each with its Rich style."""
    if not (any(style for _, style in pieces) and (sys.stdout.isatty() or os.environ.get("FORCE_COLOR"))):
        print("".join(printable(text) for text, _ in pieces))
        return
    from rich.text import Text

    _stdout().print(Text.assemble(*((printable(text), style) for text, style in pieces)), soft_wrap=True)


def say_written(*paths: Path | None) -> None:
    for path in filter(None, paths):
        say(f"Wrote {path}")


def say_json(value: object) -> None:
    print(json.dumps(value, default=str, allow_nan=False))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, labels: int = 1) -> None:
    """Print a table. The first `labels` columns are text and align left, and the rest align right."""
    from rich import box
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(
            Text(printable(title)), justify="left" if index < labels else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(cell)) for cell in row))
    _stdout().print(Padding(table, (1, 0), expand=False))


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show progress as the commands do: as bars on a terminal, and as an occasional line in a log.

    Inside the `with` block, anything that is printed goes to stderr, which keeps stdout for results.

    Returns:
        A context manager that yields the function to pass as `progress`.
    """
    with _progress() as progress, redirect_stdout(sys.stderr):
        yield progress


@contextmanager
def _progress() -> Iterator[Progress]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield _ProgressLines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    # Without a thread to refresh it, since a scan forks its workers.
    # Rich's own estimate looks back 30 s, and so has none for a training step that takes longer.
    with bars.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        speed_estimate_period=math.inf,
    ) as display:
        tasks: dict[str, bars.TaskID] = {}
        shown = 0.0

        def update(task: str, done: int, total: int) -> None:
            nonlocal shown
            if task not in tasks:
                tasks[task] = display.add_task(printable(task))
            display.update(tasks[task], completed=done, total=total, visible=done < total)
            if done == total or time.monotonic() - shown > 0.1:
                shown = time.monotonic()
                display.refresh()

        yield update


@contextmanager
def as_program(*, quiet: bool = False) -> Iterator[None]:
    """Show the toolkit's notices, and turn a fixable problem into one message and an exit code."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not cost a finished result
    logger, handler = logging.getLogger("toolkit"), _Notices()
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    logger.addHandler(handler)
    # Leaving by an exception lets every stage remove its temporary files.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except ToolkitError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        if error.strerror is None:
            raise
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror}. Check the path, its permissions and the free disk space.", 2)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, previous)
        logger.removeHandler(handler)


def _fail(message: str, exit_code: int) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(exit_code)


def _stdout() -> "Console":
    from rich.console import Console

    # In a file or a pipe nothing needs folding, and a folded name cannot be searched for.
    return Console(highlight=False, width=None if sys.stdout.isatty() else 400)


class _Notices(logging.Handler):
    """Prints each log message only once, since a study would repeat it for every arm and seed."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        line = ("warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage())
        if line not in self._said:
            self._said.add(line)
            print(line, file=sys.stderr)


class _ProgressLines:
    """Reports progress as plain lines, for a log file that cannot show bars."""

    def __init__(self) -> None:
        self._task = ""
        self._started = self._shown = 0.0
        self._done_at_start = 0  # a resumed run begins part of the way

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        if task != self._task or done < self._done_at_start:
            self._task, self._started, self._shown, self._done_at_start = task, now, now, done
        elapsed, made = now - self._started, done - self._done_at_start
        if done >= total:
            self._task = ""
            if self._shown > self._started or elapsed >= _SECONDS_BETWEEN_LINES:
                self._say(task, f"100%, took {_duration(elapsed)}")
        elif made and now - self._shown >= _SECONDS_BETWEEN_LINES:
            self._shown, share = now, min(done / total, 0.99)
            self._say(task, f"{share:.0%}, about {_duration(elapsed * (total - done) / made)} left")

    @staticmethod
    def _say(task: str, status: str) -> None:
        # In one write, since runs that train side by side share stderr.
        print(f"{printable(task)}: {status}\n", end="", file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
