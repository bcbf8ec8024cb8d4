"""Writing a copy of a mix, shard for shard, with an edit log's changes made or undone.

No row is parsed and dumped, so nothing but the logged changes can differ from the input.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from toolkit.data.edit_log import Edit, LoggedShard
from toolkit.data.mix import Mix, data_files
from toolkit.data.patches import apply_patches, invert
from toolkit.data.shards import (
    COMPRESSION_SUFFIXES,
    PARQUET_SUFFIXES,
    Compression,
    Content,
    Shard,
    is_data_file,
    on_disk,
    open_content,
    split_name,
    writing_content,
)
from toolkit.errors import InputError
from toolkit.outputs import check_names_a_file, check_outputs
from toolkit.parallel import one_behind
from toolkit.progress import Progress, silent

_CHUNK_BYTES = 2**20


class Misfit(Exception):
    """A logged change does not match the shard: the text or the record that it replaces is not there."""

    def __init__(self, edit: Edit) -> None:
        super().__init__(f"its change to row {edit.row} does not fit")


def sibling(mix: Mix, output: str | Path, suffix: str) -> Path:
    """A file beside the output and named after it: for `out.jsonl.gz` or `out/`, `out.SUFFIX`."""
    path = Path(output)
    path = path.resolve() if path.name in ("", "..") else path
    return path.with_name(f"{path.name if mix.is_sharded else split_name(path.name)[0]}.{suffix}")


def plan_targets(
    mix: Mix, output: str | Path, beside: Sequence[Path], inputs: Sequence[Path] = ()
) -> list[Path]:
    """The path of each shard's copy. Refuses to overwrite an input or to mix the copy with other data.

    `beside` are the run's other outputs, and `inputs` the files that it reads besides the mix.
    """
    if mix.is_sharded:
        folder = Path(output)
        targets = [folder / shard.name for shard in mix.shards]
        if is_data_file(folder.name):
            raise InputError(output, f"names a file, and {mix.name} is a set of shards", "Name a folder.")
        if Path(mix.name).is_dir() and folder.resolve().is_relative_to(Path(mix.name).resolve()):
            cause = f"lies in {mix.name}, and would be read as part of it"
            raise InputError(output, cause, "Name a folder beside it.")
        strangers = set(data_files(folder)) - {*targets, *beside}
        if strangers:
            remedy = "Choose an empty folder, so that the output is not mixed with other rows."
            raise InputError(output, f"already holds {min(strangers)}", remedy)
    else:
        check_names_a_file(output)
        targets = [Path(output)]
        check_suffix(targets[0], mix.shards[0])
    check_outputs([*targets, *beside], inputs=[*mix.files, *inputs])
    return targets


def check_suffix(output: Path, like: Shard) -> None:
    """Refuse an output whose suffix names another format than the input's, which the output keeps."""
    if like.size is None or not _promises_a_format(output):
        return
    with open_content(like) as content:
        check_format(output, is_parquet=content.form.layout == "parquet")


def check_format(output: Path, *, is_parquet: bool) -> None:
    fits = is_data_file(output.name) and is_parquet == output.name.lower().endswith(PARQUET_SUFFIXES)
    if _promises_a_format(output) and not fits:
        kind, suffix = ("Parquet", ".parquet") if is_parquet else ("JSON", ".jsonl or .json")
        raise InputError(output, f"would hold {kind}, as the input does", f"End its name in {suffix}.")


def _promises_a_format(output: Path) -> bool:
    return is_data_file(output.name) or output.suffix.lower() in (".arrow", ".csv", ".tsv", ".xlsx")


def check_plain_name(path: Path) -> None:
    """Refuse a compressed or Parquet suffix for a log or a file of hits, which is plain JSON Lines."""
    if path.suffix.lower() in (*COMPRESSION_SUFFIXES, *PARQUET_SUFFIXES):
        raise InputError(path, "would hold plain JSON Lines", "End its name in .jsonl.")


def _compression_for(output: Path, like: Shard) -> Compression | None:
    """The compression that the output's suffix asks for. None means the same as the input's."""
    if output.suffix == Path(like.name).suffix:
        return None
    return COMPRESSION_SUFFIXES.get(output.suffix.lower(), "none" if is_data_file(output.name) else None)


def write_shards(
    mix: Mix,
    targets: Sequence[Path],
    temporaries: Sequence[Path],
    edits: Iterable[Edit],
    *,
    names: Sequence[str] | None = None,
    reverse: bool = False,
    progress: Progress = silent,
) -> Iterator[LoggedShard]:
    """Write each shard's edited copy to its temporary path, and yield its hashes before and after.

    `names` are the shards' names in `edits`, if they differ from the mix's. Before raising `Misfit`, this
    yields the shard with an empty `edited_sha256`, so that the caller can first check whether it is the right
    file.
    """
    edits = iter(edits)
    pending = next(edits, None)

    def edits_of(name: str) -> Iterator[Edit]:
        nonlocal pending
        while pending and pending.shard == name:
            yield pending
            pending = next(edits, None)

    def on_read(position: int) -> None:
        progress("Writing", min(done + position, total - 1), total)

    names = names or [shard.name for shard in mix.shards]
    done, total = 0, sum(shard.size or 0 for shard in mix.shards) or 1
    for shard, name, target, temporary in zip(mix.shards, names, targets, temporaries, strict=True):
        with on_disk(shard) as local:
            compression = _compression_for(target, shard)
            try:
                before, after = _copy_shard(local, temporary, edits_of(name), reverse, compression, on_read)
            except Misfit:
                yield LoggedShard(name=name, original_sha256=content_sha256(local), edited_sha256="")
                raise
        shard.check_unchanged()
        done += shard.size or 0
        yield LoggedShard(name=name, original_sha256=before, edited_sha256=after)
    if pending:
        raise Misfit(pending)
    progress("Writing", total, total)


def content_sha256(shard: Shard) -> str:
    """Hash a shard's content: decompressed and in UTF-8, or in Parquet its values."""
    with open_content(shard) as content:
        if content.form.layout == "parquet":
            from toolkit.data.parquet import read_batches
            from toolkit.data.parquet_writing import values_sha256

            return values_sha256(read_batches(shard, content))
        digest = hashlib.sha256()
        for chunk in _chunks(content):
            digest.update(chunk)
        return digest.hexdigest()


def _copy_shard(
    shard: Shard,
    target: Path,
    edits: Iterable[Edit],
    reverse: bool,
    compression: Compression | None,
    on_read: Callable[[int], None],
) -> tuple[str, str]:
    """Write `target` in the shard's form, unless `compression` names another. Returns both content hashes.

    `on_read` is told how many of the shard's stored bytes have been read.
    """
    changes = (edit for edit in edits if edit.changes_row)
    with open_content(shard) as content:
        if content.form.layout == "parquet":
            return _copy_parquet(shard, content, target, changes, reverse, on_read)
        form = replace(content.form, compression=compression or content.form.compression)
        before, after = list[str](), hashlib.sha256()
        with one_behind() as start, writing_content(target, form) as write:
            start(lambda: before.append(content_sha256(shard)))
            for chunk in _spliced(content, changes, reverse):
                after.update(chunk)
                write(chunk)
                on_read(content.position())
        return before[0], after.hexdigest()


def _chunks(content: Content, size: float = float("inf")) -> Iterator[bytes]:
    while size and (chunk := content.file.read(int(min(size, _CHUNK_BYTES)))):
        size -= len(chunk)
        yield chunk


def _spliced(content: Content, edits: Iterable[Edit], reverse: bool) -> Iterator[bytes]:
    """A JSON shard's content, with the edits' splices made or undone."""
    position = 0  # in the original, where the log counts, whichever way this goes
    for edit in edits:
        if not edit.splices:
            raise Misfit(edit)
        for splice in edit.splices:
            old, new = (text.encode(errors="surrogatepass") for text in (splice.old, splice.new))
            if splice.start < position:
                raise Misfit(edit)
            yield from _chunks(content, splice.start - position)
            position = splice.start + len(old)
            found, wanted = (new, old) if reverse else (old, new)
            if content.file.read(len(found)) != found:
                raise Misfit(edit)
            yield wanted
    yield from _chunks(content)


def _copy_parquet(
    shard: Shard,
    content: Content,
    target: Path,
    edits: Iterator[Edit],
    reverse: bool,
    on_read: Callable[[int], None],
) -> tuple[str, str]:
    from toolkit.data.parquet import read_batches
    from toolkit.data.parquet_writing import ValuesHash, read_layout, write_batches

    first = next(edits, None)
    if first is None:
        content.stored.seek(0)
        with target.open("wb") as file:
            shutil.copyfileobj(content.stored, file, _CHUNK_BYTES)
        unchanged = content_sha256(Shard.of(target))
        return unchanged, unchanged

    def batches() -> Iterator[Any]:
        for batch in read_batches(shard, content):
            on_read(content.position())
            before.add_all([batch])
            yield batch

    before, layout = ValuesHash(), read_layout(shard, content)
    patched = _patched_batches(batches(), layout.schema, chain([first], edits), reverse)
    after = write_batches(target, layout, patched)
    return before.hexdigest(), after


def _patched_batches(
    batches: Iterator[Any], schema: Any, edits: Iterable[Edit], reverse: bool
) -> Iterator[Any]:
    """A Parquet shard's batches, with the edits made or undone."""
    from toolkit.data.parquet_writing import string_at, unpack_record, with_string

    rest = None

    def take(count: float) -> Iterator[Any]:
        nonlocal rest
        while count > 0 and (batch := rest or next(batches, None)) is not None:
            size = int(min(count, len(batch)))
            count, rest = count - size, batch.slice(size)
            yield batch.slice(0, size)

    line = 0
    for edit in edits:
        yield from take(edit.line - line - 1)
        line = edit.line
        try:
            if edit.record and reverse:
                yield unpack_record(edit.record, schema)
                continue
            (record,) = take(1)
            for path in dict.fromkeys(cell.path for cell in edit.cells):
                cells = [cell for cell in edit.cells if cell.path == path]
                text = apply_patches(string_at(record, path), invert(cells) if reverse else cells)
                record = with_string(record, path, text)
        except (ValueError, LookupError, TypeError):
            raise Misfit(edit) from None
        if not edit.record:
            yield record
    yield from take(float("inf"))
