"""What a manifest says of the mix that a stage read, and keeping earlier runs' manifests true."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit.data.mix import Mix
from toolkit.errors import InputError
from toolkit.manifest import Input, Stage, file_sha256, fingerprint, read_manifest_file

if TYPE_CHECKING:
    from toolkit.data.edit_log import LoggedShard


def inputs_of(mix: Mix) -> dict[str, Input]:
    """Each local file with its hash. A Hub data set is named by its commit instead, and a pipe not at all."""
    return {shard.name: Input.of(shard.path) for shard in mix.shards if shard.path and not shard.spool}


def input_of(mix: Mix) -> Input:
    """A whole mix as one input. A Hub data set is known by its commit, and is not read for this."""
    if mix.revision:
        return Input(path=mix.name, sha256=fingerprint([shard.location for shard in mix.shards]))
    if not mix.is_sharded:
        return Input.of(mix.files[0])
    return Input(
        path=str(Path(mix.name).absolute()), sha256=fingerprint([file_sha256(path) for path in mix.files])
    )


def hashes_of(
    mix: Mix, output: Path, targets: Sequence[Path], shards: Sequence["LoggedShard"]
) -> tuple[dict[str, Input], dict[str, str]]:
    """A rewritten mix's inputs and outputs, with the log's hashes, which are of the content."""
    inputs, outputs = {}, {}
    for shard, target, logged in zip(mix.shards, targets, shards, strict=True):
        # Absolute, as in other manifests, so that it means the same from any folder.
        place = str(shard.path.resolve()) if shard.path and not shard.spool else shard.location
        inputs[shard.name] = Input(path=place, sha256=logged.original_sha256)
        outputs[target.relative_to(output.parent).as_posix()] = logged.edited_sha256
    return inputs, outputs


def check_manifest_is_free(path: Path, stage: Stage, replaced: Sequence[Path]) -> None:
    """`x.jsonl` and `x.parquet` share a manifest's name. Refuse to take it from another stage's output."""
    if not path.is_file():
        return
    if (earlier := read_manifest_file(path)) is None:
        raise InputError(path, "is another program's file", "Give the output another name, or move the file.")
    if earlier.stage != stage and earlier.outputs:
        owner = path.parent / next(iter(earlier.outputs))
        if owner.exists() and owner not in replaced:
            cause = f"records how the {earlier.stage} stage made {owner}, and would be replaced"
            raise InputError(path, cause, "Give the output another name before its suffix.")
