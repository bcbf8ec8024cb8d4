"""Open the arms of a comparison.

An arm is one condition of an experiment, such as the model trained on edited data. For each training seed it
has a checkpoint, a folder of rollouts, another tool's log or a file of verdicts.
"""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from toolkit.audit.findings import Audit
from toolkit.checkpoints import Checkpoint, find_model
from toolkit.data.shards import manifest_beside
from toolkit.errors import InputError
from toolkit.evaluation.comparison.matching import Origin, prompts_factor
from toolkit.evaluation.importing.files import holds_logs
from toolkit.evaluation.importing.run import rollout_folder
from toolkit.evaluation.judging.packs import Carried, trained_with
from toolkit.evaluation.judging.verdicts import LABELS, VERDICTS, Verdict, read_verdicts
from toolkit.evaluation.rollouts.record import ROLLOUTS, finished_rollouts, holds_rollouts
from toolkit.manifest import MANIFEST, Manifest, read_manifest, read_manifest_file, verify_outputs

ArmLike = str | Path | Sequence[str | Path]
"""An arm as a user gives it: a path or Hub id, a list of them, a glob, or a folder of `seed-*` entries."""

NAME = re.compile(r"\w[\w.+-]*")
"""What an arm may be called, since it also names a folder."""


@dataclass(frozen=True)
class RolledOut:
    """A finished folder of rollouts."""

    folder: Path
    manifest: Manifest

    @cached_property
    def audit(self) -> Audit | None:
        """The template audit. None for a chat API, which hides what the model received."""
        found = self.manifest.settings["audit"]
        return Audit.model_validate(found) if found else None

    @property
    def dropped(self) -> list[str]:
        """The ids of the prompts that were left out as too long."""
        return list(self.manifest.settings.get("dropped_prompts", ()))

    @property
    def logs(self) -> str:
        """The files that the rollouts were imported from, for a message."""
        return ", ".join(each.path for each in self.manifest.inputs.values())

    @property
    def logged_columns(self) -> list[str]:
        """The names of the other columns in the logs that were imported, such as another tool's scores."""
        return list(self.manifest.settings.get("imported", {}).get("columns", ()))

    @property
    def is_from_tables(self) -> bool:
        """Whether all the logs are in the plain form, in which a column may describe a reply."""
        return all("plain" in kind for kind in self.manifest.settings["imported"]["formats"])

    @property
    def trained_with(self) -> list[Carried]:
        """The pack of the edit log that the model was trained with, if any."""
        return trained_with(self.folder, self.manifest)

    @property
    def origin(self) -> Origin:
        settings = self.manifest.settings
        return Origin(
            str(self.folder), settings["identity"]["model"], self.manifest.factors, settings["treatment"]
        )


@dataclass(frozen=True)
class Run:
    """One model's verdicts, with whatever is known of how they were made."""

    path: Path
    verdicts: list[Verdict]
    judged: Manifest | None
    """The judge's manifest. None for a file from another program."""
    rolled_out: RolledOut | None

    @cached_property
    def origin(self) -> Origin:
        factors = {"prompts": prompts_factor(verdict.prompt_id for verdict in self.verdicts)}
        factors |= self.judged.factors if self.judged else {}
        if self.rolled_out is None:
            return Origin(str(self.path), str(self.path.resolve()), factors)
        origin = self.rolled_out.origin
        return replace(origin, factors=factors | origin.factors)

    @cached_property
    def _columns(self) -> set[str]:
        return set().union(*(verdict.model_fields_set for verdict in self.verdicts))

    def has_column(self, name: str) -> bool:
        return name in self._columns

    @property
    def trained_with(self) -> list[Carried]:
        return self.rolled_out.trained_with if self.rolled_out else []

    @property
    def treatment(self) -> dict[str, Any]:
        """What sets its training apart, such as the `arm`, `dose` and `step`. Empty if unknown."""
        return self.origin.treatment or {}

    def is_base_of(self, other: "Run") -> bool:
        """Whether this is the untrained model on which the other's adapter was trained."""
        if self.treatment or not (self.rolled_out and other.rolled_out and other.treatment):
            return False
        own, commit = self.rolled_out.manifest.settings, other.origin.factors["base"]["weights"]
        is_named_so = own["checkpoint"] == other.rolled_out.manifest.settings["base"]
        return is_named_so and own.get("commit") in (None, commit)

    @property
    def trained_on_edits(self) -> bool:
        """Whether the model was trained with an edit log's behaviour removed or masked."""
        return self.treatment.get("arm") in ("edited", "mask")


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise InputError(repr(name), "is no name for an arm", "Use letters, digits and _ . + - only.")


def open_arm(arm: ArmLike) -> list[Checkpoint | RolledOut | Run]:
    return [_open(source) for source in sources_of(arm)]


def is_rolled_out(source: str | Path) -> bool:
    """Whether a source holds a model's replies, as a log or a rollout folder does, and is not a model."""
    return holds_logs(Path(source)) or holds_rollouts(Path(source))


def open_rollouts(source: str | Path) -> RolledOut:
    """The rollouts in a folder, or in a log, which is imported into the cache."""
    folder = rollout_folder(source)
    return RolledOut(folder, finished_rollouts(folder))


def sources_of(arm: ArmLike) -> list[str | Path]:
    """The path or Hub id of each of an arm's seeds, with globs and folders of seeds expanded."""
    given = [arm] if isinstance(arm, str | Path) else arm
    sources = [found for source in given for found in _expand(source)]
    if not sources:
        raise InputError("compare", "was given an empty arm", "Name a checkpoint, rollouts or verdicts.")
    return sources


def read_run(path: Path) -> Run:
    """Read a file of verdicts, and find the rollouts that it judged."""
    manifest = read_manifest_file(manifest_beside(path))  # first, for it has the verdicts' version
    verdicts = read_verdicts(path)
    if manifest is None or manifest.stage != "judge" or path.name not in manifest.outputs:
        return Run(path, verdicts, None, None)
    if any(each.get(column) is not None for each in verdicts for column in LABELS.values()):
        remedy = "Move it out of the folder, judge again, and give it to `toolkit calibrate FOLDER --labels`."
        raise InputError(path, "has had labels added since it was judged", remedy)
    verify_outputs(path.parent, manifest)
    judged = manifest.inputs["rollouts"]
    for folder in (path.parent, Path(judged.path).parent):
        found = read_manifest(folder)
        if found and found.outputs.get(ROLLOUTS) == judged.sha256:
            return Run(path, verdicts, manifest, RolledOut(folder, found))
    return Run(path, verdicts, manifest, None)


def _expand(source: str | Path) -> list[str | Path]:
    path = Path(source)
    if not path.exists() and glob.has_magic(str(source)):
        found = [Path(name) for name in glob.glob(str(source))]  # noqa: PTH207 (Path's takes no absolute pattern)
        if not found:
            raise InputError(source, "matches nothing", "Check the pattern.")
    elif path.is_dir() and not (path / MANIFEST).exists():
        found = list(path.glob("seed-*"))
    else:
        found = []
    return [*sorted(each for each in found if not each.name.endswith(MANIFEST))] or [source]


def _open(source: str | Path) -> Checkpoint | RolledOut | Run:
    path = Path(source)
    if holds_logs(path):
        path = rollout_folder(path)
    if path.is_file() or (not path.is_dir() and path.suffix in (".jsonl", ".json")):
        return read_run(path)
    manifest = read_manifest(path) or (finished_rollouts(path) if holds_rollouts(path) else None)
    if manifest is None or manifest.stage == "train":
        return find_model(source)
    if manifest.stage != "rollout":
        remedy = "Name an adapter, a model, or a folder under its rollouts/."
        raise InputError(path, f"is no checkpoint: it is the output of the {manifest.stage} stage", remedy)
    if not (path / VERDICTS).exists():
        return RolledOut(path, manifest)
    run = read_run(path / VERDICTS)
    if run.rolled_out is None or run.rolled_out.folder != path:
        remedy = "Run `toolkit judge` on the folder, or name the file itself."
        raise InputError(path / VERDICTS, "is not known to be of the rollouts beside it", remedy)
    return run
