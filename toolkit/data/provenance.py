"""What a manifest says of the mix that a stage read."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit.data.mix import Mix
from toolkit.manifest import Input

if TYPE_CHECKING:
    from toolkit.data.edit_log import LoggedShard


def inputs_of(mix: Mix) -> dict[str, Input]:
    """Each local file with its hash. A Hub data set is named by its commit instead, and a pipe not at all."""
    return {shard.name: Input.of(shard.path) for shard in mix.shards if shard.path and not shard.spool}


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
