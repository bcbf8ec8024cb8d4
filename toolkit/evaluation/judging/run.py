"""The judge stage: from folders of rollouts to files of verdicts."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from toolkit.evaluation.judging.files import VERDICTS, Folders, VerdictFile, verdict_files
from toolkit.evaluation.judging.judges import Judges, judge_factor, standing_factor
from toolkit.evaluation.judging.panel import open_panel
from toolkit.evaluation.rollouts.record import ROLLOUTS
from toolkit.llm.client import Usage
from toolkit.manifest import MANIFEST, Manifest, verify_outputs
from toolkit.outputs import check_outputs
from toolkit.progress import Progress, silent

OFFLINE = Judges()


@dataclass(frozen=True)
class Judged:
    folder: Path
    output: Path
    manifest: Manifest
    was_current: bool
    """True if the file was left as it was."""


@dataclass(frozen=True)
class Judging:
    files: list[Judged]
    usage: dict[str, Usage]
    """By measure, for those that an LLM judged."""


def judge_folders(
    folders: Folders,
    judges: Judges = OFFLINE,
    *,
    name: str = VERDICTS,
    outputs: Folders | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Judging:
    """Write each folder's verdicts, unless they are current. Every folder is checked before any is judged.

    A folder without rollouts stands for those under it. Verdicts go in each as `name`, or else to `outputs`.
    """
    files = verdict_files(folders, name, outputs)
    factor = judge_factor(judges) if overwrite else standing_factor(files, judges)
    check_outputs(
        (path for file in files for path in (file.path, file.manifest_path)),
        (file.folder / name for file in files for name in (ROLLOUTS, MANIFEST)),
    )
    kept = [None if overwrite else file.current(factor) for file in files]
    due = [file for file, manifest in zip(files, kept, strict=True) if manifest is None]
    for file in due:
        verify_outputs(file.folder, file.rollout_manifest)
        file.check_replaceable(factor, overwrite)

    with open_panel(judges) as panel:

        def write(file: VerdictFile) -> Manifest:
            def report(task: str, done: int, total: int) -> None:
                progress(f"{task} in {file.folder}", done, total)

            return file.write(panel.verdicts(file.rollouts(), report), factor, {"batch": judges.batch})

        if due:
            panel.prepare(lambda: (file.rollouts() for file in due), progress)
        judged = [
            Judged(file.folder, file.path, manifest or write(file), manifest is not None)
            for file, manifest in zip(files, kept, strict=True)
        ]
        return Judging(judged, panel.usage)


def is_current(folder: Path, judges: Judges = OFFLINE, among: Collection[Path] = ()) -> bool:
    """Whether the folder has these judges' verdicts on its rollouts, and none that a rerun might fill in.

    `among` are the folders that it will be compared with.
    """
    if not (folder / MANIFEST).is_file():
        return False
    file, factor = VerdictFile.of(folder), judge_factor(judges)
    if file.current(factor):
        return True
    if not (file.manifest() and all((each / MANIFEST).is_file() for each in among)):
        return False
    return standing_factor([file, *map(VerdictFile.of, among)], judges) != factor
