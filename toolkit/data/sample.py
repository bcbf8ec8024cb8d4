"""Drawing a seeded sample of a mix's rows in one pass."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolkit.data.jsonl import BOM, ArrayBlock, JsonBlock
from toolkit.data.mix import MixLike, open_mix
from toolkit.data.provenance import inputs_of
from toolkit.data.reading import Block, Reader
from toolkit.data.reservoir import Reservoir
from toolkit.data.shards import COMPRESSION_SUFFIXES, Form, manifest_beside, writing_content
from toolkit.data.writing import check_format
from toolkit.errors import InputError
from toolkit.manifest import Manifest, file_sha256
from toolkit.outputs import as_private_as, check_names_a_file, staged
from toolkit.progress import Progress, silent
from toolkit.steps import refuse
from toolkit.store import Store


@dataclass(frozen=True)
class Sample:
    """The result of `sample_mix`."""

    rows: int
    sampled_rows: int
    by_source: dict[str, dict[str, int]]
    """`rows` and `sampled_rows` for each source."""
    bad_lines: int
    revision: str | None
    output: Path
    manifest: Path


def sample_mix(
    mix: MixLike,
    output: str | Path,
    rows: int,
    *,
    per_source: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Sample:
    """Write a random sample of a mix's rows to one file, unchanged and in the mix's order.

    Each row draws a random number, and the lowest win. So a sample does not depend on how the mix is sharded
    or stored, and it contains every smaller sample of the same seed.

    Args:
        mix: The data set to sample. See `open_mix`.
        output: The file to write, in the mix's own format. A manifest is written beside it.
        rows: How many rows to draw. If the mix has fewer, all are taken.
        per_source: Draw that many rows from each source, instead of in all.
        seed: The random seed.
        overwrite: Replace an unrelated file at `output`, or a sample that was changed by hand. An unchanged
            earlier sample is always replaced.
        progress: A function that is called with the task's name, the amount done and the total.

    Returns:
        A `Sample`, with the paths written and the numbers of rows read and drawn, in all and by source.
    """
    if rows < 1:
        raise InputError("--rows", f"is {rows}", "Ask for at least one row.")
    mix = open_mix(mix)
    check_names_a_file(output)
    output = Path(output)
    manifest = manifest_beside(output)
    store = Store("sample", manifest, [output])
    store.check(mix.files)
    refuse(store.foreign() or store.changed(), overwrite)

    reader = Reader(mix, progress, "Sampling")
    with as_private_as(mix.files), staged(output, manifest) as (new_output, new_manifest):
        like, seen, chosen = _draw(reader, output, rows, per_source, seed)
        sampled = Counter(source for source, _ in chosen.values())
        by_source = {source: {"rows": n, "sampled_rows": sampled[source]} for source, n in seen.items()}
        _write(new_output, output, like, [stored for _, stored in chosen.values()])
        Manifest(
            stage="sample",
            settings={"mix": mix.settings(), "rows": rows, "per_source": per_source, "seed": seed},
            inputs=inputs_of(mix, progress),
            outputs={output.name: file_sha256(new_output)},
            counts={"by_source": by_source, "bad_lines": reader.bad_lines, "row_numbers": list(chosen)},
        ).write(new_manifest)
    return Sample(seen.total(), len(chosen), by_source, reader.bad_lines, mix.revision, output, manifest)


def _draw(
    reader: Reader, output: Path, size: int, per_source: bool, seed: int
) -> tuple[Block, Counter[str], dict[int, tuple[str, Any]]]:
    """Returns the first block, each source's row count, and each chosen row's source and content by index."""
    draw = random.Random(seed).random
    reservoirs: dict[str, Reservoir[tuple[str, Any]]] = defaultdict(lambda: Reservoir(size))
    rows: Counter[str] = Counter()
    first = None
    for block, row in reader.walk():
        if first is None:
            first = block
            check_format(output, is_parquet=row.stored is None)
        if block is not first and _format_of(block) != _format_of(first):
            cause = "differs in format or columns from the first shard, so they cannot share one file"
            raise InputError(row.shard.location, cause, "Sample each kind of shard on its own.")
        rows[row.source] += 1
        reservoir, key = reservoirs[row.source if per_source else ""], draw()
        if reservoir.admits(key):
            stored = row.stored if isinstance(block, JsonBlock) else block.record(row.offset)
            reservoir.offer(key, row.index, (row.source, stored))
    assert first is not None  # the reader refuses a mix without rows
    chosen = sorted(entry for each in reservoirs.values() for entry in each.by_position().items())
    return first, rows, dict(chosen)


def _format_of(block: Block) -> object:
    return type(block), None if isinstance(block, JsonBlock) else block.batch.schema


def _write(temporary: Path, output: Path, like: Block, rows: list[Any]) -> None:
    if not isinstance(like, JsonBlock):
        from toolkit.data.parquet_writing import Layout, write_batches

        write_batches(temporary, Layout(like.batch.schema), rows)
        return
    form = Form("lines", COMPRESSION_SUFFIXES.get(output.suffix.lower(), "none"))
    with writing_content(temporary, form) as write:
        for number, stored in enumerate(rows):
            if isinstance(like, ArrayBlock):
                end = b"\n]\n" if number == len(rows) - 1 else b""
                write((b",\n" if number else b"[\n") + stored + end)
            else:
                write(stored.removeprefix(BOM.encode()).removesuffix(b"\n") + b"\n")
