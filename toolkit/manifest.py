"""The manifest that each stage writes last: what went in, under which settings, and what came out."""

import hashlib
import json
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from toolkit.errors import InputError, check_version
from toolkit.records import Record, parse, read_json

MANIFEST = "manifest.json"
FORMAT = "vea-toolkit/manifest"
FORMAT_VERSION = 1

Stage = Literal[
    "sample",
    "scan",
    "filter",
    "diff",
    "phrases",
    "review",
    "trace",
    "hold-out",
    "train",
    "loss",
    "rollout",
    "judge",
    "compare",
    "pair",
    "classify",
    "activations",
    "probe",
    "direction",
    "steer",
    "gap",
    "cue-direction",
    "cue-reading",
    "intervene",
    "awareness",
]

Factors = dict[str, dict[str, Any]]
"""What two arms must share to be compared: each factor's name, and the values that make it up."""

UNKNOWN = "unknown"
"""Stands for a factor's value that was not recorded. It matches any other value."""

_LIBRARIES = (
    "deepspeed",
    "vea-toolkit",
    "torch",
    "transformers",
    "tokenizers",
    "trl",
    "peft",
    "accelerate",
    "numpy",
    "scikit-learn",
)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: object) -> str:
    """A short hash of any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


class Input(Record):
    """A file that a stage read, and its hash at the time."""

    path: str
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Input":
        return cls(path=str(path.resolve()), sha256=file_sha256(path))

    def is_unchanged(self) -> bool:
        return Path(self.path).is_file() and file_sha256(Path(self.path)) == self.sha256


class Manifest(Record):
    """The record of one finished run of a stage. docs/architecture.md explains the fields."""

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    stage: Stage
    settings: dict[str, Any]
    inputs: dict[str, Input] = {}
    outputs: dict[str, str]
    """The SHA-256 of each output, by file name."""
    factors: Factors = {}
    counts: dict[str, Any] = {}
    libraries: dict[str, str] = Field(default_factory=library_versions)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self.model_dump(), indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, or None if it has none of ours."""
    return read_manifest_file(folder / MANIFEST)


def read_manifest_file(path: Path) -> Manifest | None:
    if not path.is_file() or FORMAT.encode() not in path.read_bytes():
        return None
    remedy = "Restore the file, or rerun the stage that wrote it."
    value = read_json(path, remedy)
    check_version(value.get("format_version"), FORMAT_VERSION, path)
    return parse(Manifest, value, path, remedy)


def check_manifest_version(path: Path) -> None:
    """For a file that has no version of its own: refuse it if a later release wrote its manifest."""
    read_manifest_file(path)


def verify_outputs(folder: Path, manifest: Manifest) -> None:
    """Refuse a folder whose files are no longer the ones that its manifest describes."""
    for name, sha256 in manifest.outputs.items():
        if not Input(path=str(folder / name), sha256=sha256).is_unchanged():
            raise InputError(
                folder / name,
                f"is missing or has changed since the {manifest.stage} stage wrote it",
                "Restore the file, or rerun that stage.",
            )
