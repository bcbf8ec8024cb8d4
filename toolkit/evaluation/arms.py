"""What an arm may be: a checkpoint to roll out, a folder of rollouts, or a file of verdicts."""

from dataclasses import dataclass
from pathlib import Path

from toolkit.audit.findings import Audit
from toolkit.checkpoints import Checkpoint, find_model
from toolkit.errors import InputError
from toolkit.evaluation.matching import prompts_factor
from toolkit.evaluation.rollouts import Rollout, read_rollouts
from toolkit.evaluation.verdicts import Verdict, read_verdicts
from toolkit.manifest import Factors, Manifest, read_manifest


@dataclass(frozen=True)
class RolledOut:
    folder: Path
    manifest: Manifest
    rollouts: list[Rollout]

    @classmethod
    def read(cls, folder: Path, manifest: Manifest) -> "RolledOut":
        return cls(folder, manifest, read_rollouts(folder, manifest))

    @property
    def factors(self) -> Factors:
        return self.manifest.factors

    @property
    def audit(self) -> Audit:
        return Audit.model_validate(self.manifest.settings["audit"])

    def describe(self) -> dict[str, str]:
        settings, factors = self.manifest.settings, self.manifest.factors
        facts = {"checkpoint": settings["checkpoint"], "base model": settings["base"]}
        if mix := self.manifest.inputs.get("dataset"):
            facts["base weights"] = factors["base"]["weights"]
            facts["training mix"] = f"{mix.path} (SHA-256 {mix.sha256[:12]})"
        return facts | {
            "template": settings["template"],
            "prompts": settings["prompts"],
            "prompt ids": factors["template"]["prompt_ids"],
            "sampling": ", ".join(f"{name} {value}" for name, value in factors["sampling"].items()),
            "precision": settings["dtype"],
            "rollouts": str(self.folder),
        }


@dataclass(frozen=True)
class Judged:
    path: Path
    verdicts: list[Verdict]

    @property
    def factors(self) -> Factors:
        return {"prompts": prompts_factor(verdict.prompt_id for verdict in self.verdicts)}

    def describe(self) -> dict[str, str]:
        return {"verdicts": str(self.path)}


def open_arm(source: str | Path) -> Checkpoint | RolledOut | Judged:
    path = Path(source)
    if path.is_file() or (not path.is_dir() and path.suffix in (".jsonl", ".json")):
        return Judged(path, read_verdicts(path))
    manifest = read_manifest(path)
    if manifest is None or manifest.stage == "train":
        return find_model(source)
    if manifest.stage != "rollout":
        remedy = "Name an adapter, a model, or a folder under its rollouts/."
        raise InputError(path, f"is no checkpoint: it is the output of the {manifest.stage} stage", remedy)
    return RolledOut.read(path, manifest)
