"""Writing outputs so that no input is harmed and no half-written file looks whole."""

import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import combinations, product
from pathlib import Path

from toolkit.errors import InputError


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse output files that would replace an input, each other, or something that is no file."""
    outputs = list(outputs)
    for output, source in product(outputs, inputs):
        if _same(output, source):
            raise InputError(output, f"would overwrite the input {source}", "Choose another output path.")
    for one, other in combinations(outputs, 2):
        if _same(one, other):
            raise InputError(one, "is named for two outputs", "Give each output its own path.")
    for output in outputs:
        if output.exists() and not output.is_file():
            raise InputError(output, "exists and is not a regular file", "Name a file to write.")
        nearest = next(folder for folder in output.absolute().parents if folder.exists())
        if not nearest.is_dir():
            raise InputError(nearest, "is a file, where a folder is needed", "Choose another output path.")


@contextmanager
def staged(*paths: Path) -> Iterator[list[Path]]:
    """Yield a temporary name for each path, and rename them all, in order, if the block succeeds.

    Put the manifest last. Its old copy goes first, so it never vouches for a mixture of two runs.
    """
    temporaries = [_temporary(path) for path in paths]
    with _folders(path.parent for path in paths):
        try:
            yield temporaries
            if len(paths) > 1:
                paths[-1].unlink(missing_ok=True)
            for temporary, path in zip(temporaries, paths, strict=True):
                temporary.replace(path)
        finally:
            for temporary in temporaries:
                temporary.unlink(missing_ok=True)


@contextmanager
def staged_folder(folder: Path, *, last: str) -> Iterator[Path]:
    """Like `staged`, for a library that chooses its own file names: yield an empty folder to fill."""
    scratch = _temporary(folder / "files")
    with _folders([folder]):
        scratch.mkdir()
        try:
            yield scratch
            (folder / last).unlink(missing_ok=True)
            for path in sorted(scratch.iterdir(), key=lambda path: path.name == last):
                path.replace(folder / path.name)
        finally:
            shutil.rmtree(scratch)


@contextmanager
def _folders(wanted: Iterable[Path]) -> Iterator[None]:
    """Create folders, and remove the new ones again if the block fails and they are still empty."""
    lineage = {parent for folder in wanted for parent in (folder, *folder.parents)}
    new = sorted(folder for folder in lineage if not folder.exists())
    try:
        for folder in new:
            folder.mkdir(exist_ok=True)
        yield
    except BaseException:
        for folder in reversed(new):
            with suppress(OSError):
                folder.rmdir()
        raise


def _temporary(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def _same(one: Path, other: Path) -> bool:
    return one.resolve() == other.resolve() or (one.exists() and other.exists() and one.samefile(other))
