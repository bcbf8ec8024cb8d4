"""Hashes of a mix for manifests, and the checks that compare a mix with an earlier run's record of it."""

import hashlib
import json
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from toolkit.data.edit_log import LoggedShard, LogHeader
from toolkit.data.mix import Mix
from toolkit.data.shards import Shard
from toolkit.data.writing import content_sha256
from toolkit.errors import InputError, counted
from toolkit.manifest import Input, Manifest, Stage, file_sha256, fingerprint
from toolkit.progress import Progress
from toolkit.steps import Loss
from toolkit.store import Store

_CHUNK_BYTES = 2**18


def inputs_of(mix: Mix, progress: Progress) -> dict[str, Input]:
    """Each local file of a mix with its hash. Hub shards, known by their commit, and pipes are left out."""
    with InputHasher(mix) as hasher:
        return hasher.finish(progress)


class InputHasher(ExitStack):
    """Makes `inputs_of` in step with a pass over the mix, so that a large one is read from disk once."""

    def __init__(self, mix: Mix) -> None:
        super().__init__()
        files = {shard.name: shard.path for shard in mix.shards if shard.path and not shard.spool}
        self._inputs: dict[str, Input] = {}
        self._done, self._total = 0, sum(path.stat().st_size for path in files.values())
        self._steps = self.enter_context(closing(self._hash(files)))

    def following(self, progress: Progress) -> Progress:
        """A `progress` that also hashes as large a share of the files as it is told has been read."""

        def follow(task: str, done: int, total: int) -> None:
            progress(task, done, total)
            while self._done * total < done * self._total and next(self._steps, False):
                pass

        return follow

    def finish(self, progress: Progress) -> dict[str, Input]:
        for _ in self._steps:
            progress("Hashing the input", self._done, self._total)
        return self._inputs

    def _hash(self, files: Mapping[str, Path]) -> Generator[bool, None, None]:
        for name, path in files.items():
            digest = hashlib.sha256()
            with path.open("rb", buffering=0) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    self._done += len(chunk)
                    yield True
            self._inputs[name] = Input(path=str(path.resolve()), sha256=digest.hexdigest())


def input_of(mix: Mix) -> Input:
    """One hash for a whole mix. That of a Hub data set comes from its commit, so nothing is downloaded."""
    if mix.revision:
        return Input(path=mix.name, sha256=fingerprint([shard.location for shard in mix.shards]))
    files = [shard.path for shard in mix.shards if shard.path]
    if not mix.is_sharded:
        return Input.of(files[0])
    return Input(path=str(Path(mix.name).absolute()), sha256=fingerprint(list(map(file_sha256, files))))


def hashes_of(
    mix: Mix, output: Path, targets: Sequence[Path], shards: Sequence[LoggedShard]
) -> tuple[dict[str, Input], dict[str, str]]:
    """The `inputs` and `outputs` of a rewritten mix's manifest, with the content hashes from its log."""
    inputs, outputs = {}, {}
    for shard, target, logged in zip(mix.shards, targets, shards, strict=True):
        # Absolute, as in other manifests, so that it means the same from any folder.
        place = str(shard.path.resolve()) if shard.path and not shard.spool else shard.location
        inputs[shard.name] = Input(path=place, sha256=logged.original_sha256)
        outputs[target.relative_to(output.parent).as_posix()] = logged.edited_sha256
    return inputs, outputs


def check_is_original(mix: Mix, log: Path, header: LogHeader) -> None:
    """Refuse a mix that is not, shard for shard, the one from which the log was made."""
    if mix.passed_over:
        check_shard_count(mix, log, header)
    hashes = [content_sha256(shard) for shard in mix.shards]
    if hashes != [shard.original_sha256 for shard in header.shards]:
        is_edited = hashes == [shard.edited_sha256 for shard in header.shards]
        cause = "is the edited mix" if is_edited else f"is not the mix that {log} was made for"
        raise InputError(mix.name, cause, "Name the original mix.")


def check_shard_count(mix: Mix, log: Path, header: LogHeader) -> None:
    if len(mix.shards) != len(header.shards):
        cause = f"has {counted(len(mix.shards), 'shard')}, and {log} was made for {len(header.shards)}"
        remedy = "Name the mix that the log was made for."
        if mix.passed_over:
            remedy += f" If that is another split, pass --split; if it is all of them, name '{mix.name}/**'."
        raise InputError(mix.name, cause, remedy)


def mix_store(stage: Stage, manifest: Path, shards: Sequence[Path], *others: Path) -> Store:
    """The `Store` of a rewritten mix, whose manifest hashes `shards` by content and `others` by bytes."""

    def digest(path: Path) -> str:
        return content_sha256(Shard.of(path)) if path in shards else file_sha256(path)

    return Store(stage, manifest, [*shards, *others], digest)


def is_llm_made(manifest: Manifest) -> bool:
    """Whether an LLM judged or rewrote in this scan or edit."""
    return bool(manifest.settings.get("judge") or manifest.settings.get("rewriter"))


def paid_run(
    store: Store, settings: Mapping[str, Any], same_input: Callable[[Manifest], bool]
) -> Loss | None:
    """The `Loss` of replacing a scan or edit that an LLM made. None if this run repeats it from the cache."""
    earlier = store.manifest()
    if earlier is None or not is_llm_made(earlier):
        return None
    if not any(path.exists() for path in store.files):
        return None
    how = how_it_differs(earlier, settings, same_input)
    return Loss(store.files[0], f"was made with an LLM, and with {how}") if how else None


def how_it_differs(
    earlier: Manifest, settings: Mapping[str, Any], same_input: Callable[[Manifest], bool]
) -> str:
    """How this run differs from the earlier one, such as "another mix". Empty if it would repeat it."""
    now = json.loads(json.dumps(settings))
    names = [name for name in now if name != "mix" and earlier.settings.get(name) != now[name]]
    if earlier.settings.get("mix", {}).get("text_fields", []) != now["mix"]["text_fields"]:
        names.append("text fields")
    if names:
        return f"other settings ({', '.join(names)})"
    return "" if same_input(earlier) else "another mix"
