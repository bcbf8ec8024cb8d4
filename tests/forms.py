"""The same rows in each form in which a mix is stored, written and read by other code than ours."""

import gzip
import io
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMS = ["mix.jsonl", "mix.json", "mix.jsonl.gz", "mix.json.gz", "mix.jsonl.zst", "mix.parquet", "shards"]
_SHARDS = ["a.jsonl", "b.parquet", "c/d.jsonl.zst", "e.json"]


def save(rows, path):
    """By the path's suffix; without one, as a folder of shards in several forms."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.suffix:
        for number, name in enumerate(_SHARDS):
            save(rows[len(rows) * number // 4 : len(rows) * (number + 1) // 4], path / name)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=3)
    else:
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        data = (json.dumps(rows, indent=2) + "\n" if ".json" in path.suffixes else lines).encode()
        path.write_bytes({".gz": gzip.compress, ".zst": zstd.compress}.get(path.suffix, bytes)(data))
    return path


def content(path):
    """What must be equal in two copies: the bytes once decompressed, or a table's values and schema."""
    if path.is_dir():
        return {file.relative_to(path): content(file) for file in sorted(path.rglob("*.*"))}
    data = path.read_bytes()
    if path.suffix == ".parquet":
        table = pq.read_table(io.BytesIO(data))
        return table.to_pylist(), table.schema
    return {".gz": gzip.decompress, ".zst": zstd.decompress}.get(path.suffix, bytes)(data)


def load(path):
    if path.is_dir():
        return [row for file in sorted(path.rglob("*.*")) for row in load(file)]
    if path.suffix == ".parquet":
        return content(path)[0]
    data = content(path)
    return json.loads(data) if ".json" in path.suffixes else [json.loads(line) for line in data.splitlines()]
