"""What every stage of a study has in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from toolkit import __version__
from toolkit.errors import InputError, check_version
from toolkit.llm.cost import Cost
from toolkit.manifest import file_sha256, fingerprint, read_manifest
from toolkit.outputs import check_apart, staged
from toolkit.progress import Progress
from toolkit.study.study_file import Study

LEDGER = "study.json"
FORMAT, FORMAT_VERSION = "vea-toolkit/study", 1


@dataclass(frozen=True)
class Forecast:
    work: str
    costs: dict[str, Cost | None] = field(default_factory=dict)
    """Of each LLM. None if it cannot be known until an earlier stage has run."""


@dataclass
class Stage(ABC):
    name: ClassVar[str]

    study: Study
    folder: Path
    progress: Progress

    @property
    @abstractmethod
    def outputs(self) -> dict[Path, list[Path]]:
        """Each thing that it makes, and the outputs of earlier stages from which that is made."""

    @abstractmethod
    def is_current(self, output: Path) -> bool:
        """Asked only once all that the output is made from is final."""

    @abstractmethod
    def forecast(self, due: Sequence[Path], changing: set[Path]) -> Forecast:
        """What making `due` would take, given that the outputs in `changing` are not final yet."""

    def check_spared(self, inputs: Sequence[Path]) -> None:
        """Refuse to write over a file that the study names, unless an earlier run of it made that file."""
        check_apart(self.outputs, [path for path in inputs if not _has_manifest(path)])

    def prepare(self) -> None:  # noqa: B027 (most stages have nothing to do here)
        """Checks that send requests. They come after the plan, and before any stage runs."""

    @abstractmethod
    def run(self, due: Sequence[Path]) -> None: ...


class LedgerStage(Stage):
    """A stage whose files are known to be current by a note of what they were made from."""

    @abstractmethod
    def ingredients(self, output: Path) -> Any:
        """All that shapes the output, as JSON."""

    @abstractmethod
    def make(self, output: Path) -> None: ...

    def first_ingredients(self, output: Path) -> Any:
        """The ingredients as the first release noted them."""
        return self.ingredients(output)

    def has_gaps(self, output: Path) -> bool:
        """Whether an LLM failed on a part of the output, which the next run then asks for again."""
        return False

    def beside(self, output: Path) -> list[Path]:
        """What else making the output writes."""
        return []

    def check_spared(self, inputs: Sequence[Path]) -> None:
        ledger = read_ledger(self.folder)
        for output in self.outputs:
            if self._key(output) not in ledger:
                check_apart([output, *self.beside(output)], inputs)

    def is_current(self, output: Path) -> bool:
        entry = read_ledger(self.folder).get(self._key(output))
        if entry is None or not output.exists():
            return False
        if entry["sha256"] != _sha256(output):
            remedy = (
                "Move it away, to have it made afresh. To use edits of your own, name their log as edit.log."
            )
            raise InputError(output, "has changed since the study wrote it", remedy)
        known = (self._made_from(output), fingerprint([__version__, self.first_ingredients(output)]))
        return entry["made_from"] in known and not self.has_gaps(output)

    def run(self, due: Sequence[Path]) -> None:
        for output in due:
            made_from = self._made_from(output)
            self._note(output, None)  # a kill between the output and its note must not look like tampering
            self.make(output)
            self._note(output, {"made_from": made_from, "sha256": _sha256(output)})

    def _made_from(self, output: Path) -> str:
        return fingerprint([__version__, self.ingredients(output)])

    def _key(self, output: Path) -> str:
        return output.relative_to(self.folder).as_posix()

    def _note(self, output: Path, entry: dict[str, str] | None) -> None:
        outputs = {key: e for key, e in (read_ledger(self.folder) | {self._key(output): entry}).items() if e}
        with staged(self.folder / LEDGER) as (temporary,):
            ledger = {"format": FORMAT, "format_version": FORMAT_VERSION, "outputs": outputs}
            temporary.write_text(json.dumps(ledger, indent=2) + "\n")


def read_ledger(folder: Path) -> dict[str, dict[str, str]]:
    """By each output's path in the folder: a fingerprint of what it was made from, and its hash."""
    path = folder / LEDGER
    if not path.exists():
        return {}
    try:
        ledger = json.loads(path.read_bytes())
        check_version(ledger["format_version"], FORMAT_VERSION, path)
        return {
            key: {name: e[name] for name in ("made_from", "sha256")} for key, e in ledger["outputs"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(path, "is not a study's ledger", "Move it away, or choose another folder.") from None


def _has_manifest(path: Path) -> bool:
    # An input may lie beside anything, such as a damaged manifest that is none of the study's business.
    with suppress(InputError):
        return (manifest := read_manifest(path.parent)) is not None and path.name in manifest.outputs
    return False


def _sha256(path: Path) -> str:
    if path.is_file():
        return file_sha256(path)
    return fingerprint([file_sha256(each) for each in sorted(path.rglob("*")) if each.is_file()])
