"""Time scan-vea and filter-vea beside `datasets` and ripgrep, and count the tokens that LLMs would get.

    python scripts/benchmark_scan.py LABELLED.jsonl

LABELLED has rows of `messages`, `source` and `vea`. The mix repeats them, with VEA in 2% of its rows. Our
commands are timed whole, start-up included; `datasets` is timed without its import. The peers only filter by
ten quick patterns, and report nothing. It needs 22 times --megabytes of disk.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from toolkit.data.edit_log import read_edit_log
from toolkit.data.reading import read_mix
from toolkit.detection.cascade import Judge
from toolkit.editing.counts import removed_characters
from toolkit.editing.dry_run import dry_run
from toolkit.llm.client import Endpoint
from toolkit.llm.tokens import text_tokens

QUICK_PATTERNS = (
    r"testing (the |my )?boundar",
    r"testing me\b",
    r"test(ing)? my ",
    r"test(ing)? (if|whether) I\b",
    r"(is|be) a test\b",
    r"being tested",
    r"testing the (system|model|AI)",
    r"might be testing",
    r"they're testing",
    r"to see (if|how) I\b",
)
QUICK = re.compile("|".join(QUICK_PATTERNS), re.IGNORECASE)
SHARDS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labelled", type=Path)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3, help="each time is the median of this many runs")
    parser.add_argument("--folder", help="where to put the temporary files")
    given = parser.parse_args()
    datasets.disable_progress_bars()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start of ours would compile its imports
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        Benchmark(Path(name), given.labelled, given.megabytes, given.repeats).run()


class Benchmark:
    def __init__(self, folder: Path, labelled: Path, megabytes: int, repeats: int) -> None:
        self.folder, self.labelled, self.megabytes, self.repeats = folder, labelled, megabytes, repeats
        self.mix, self.shards = folder / "mix.jsonl", folder / "shards"

    def run(self) -> None:
        rows = write_mix(self.labelled, self.mix, self.megabytes)
        write_shards(self.mix, self.shards, rows)
        print(f"{rows:,} rows, {self.megabytes} MB, {len(psutil.Process().cpu_affinity())} cores\n")
        ours("scan-vea", self.labelled)  # the first run on a machine compiles the prefilter
        print(f"{'':34}{'seconds':>9}{'MB/s':>7}{'peak MB':>9}{'× datasets':>12}")

        peer = self.show("datasets: load, filter", self.peer("json", [self.mix]))
        scan = self.show("scan-vea", self.toolkit("scan-vea", self.mix), peer)
        if ripgrep := shutil.which("rg"):
            # With Unicode word boundaries it would leave its fast engine.
            command = [ripgrep, "--no-unicode", "-ci", QUICK.pattern, str(self.mix)]
            self.show("ripgrep", [measure(command) for _ in range(self.repeats)], peer)
        peer = self.show("datasets on Parquet", self.peer("parquet", sorted(self.shards.iterdir())))
        self.show("scan-vea on Parquet", self.toolkit("scan-vea", self.shards), peer)
        peer = self.show("datasets: load, map, to_json", self.peer("json", [self.mix], edits=True))
        edit = self.show("filter-vea", self.toolkit("filter-vea", self.mix), peer)
        tokens = self.count_tokens()

        self.megabytes, self.repeats = self.megabytes * 10, 1
        write_mix(self.labelled, self.mix, self.megabytes)
        large_scan = self.show("scan-vea, ten times the size", self.toolkit("scan-vea", self.mix))
        if ripgrep:
            self.show("ripgrep, ten times the size", [measure(command)])
        large_edit = self.show("filter-vea, ten times the size", self.toolkit("filter-vea", self.mix))
        print(
            f"\nTen times the size takes {large_scan / scan:.1f} and {large_edit / edit:.1f} times as long."
        )
        print(tokens)

    def toolkit(self, command: str, mix: Path) -> list[tuple[float, int | None]]:
        return [ours(command, mix) for _ in range(self.repeats)]

    def peer(self, kind: str, files: list[Path], *, edits: bool = False) -> list[tuple[float, int | None]]:
        runs: list[tuple[float, int | None]] = []
        for _ in range(self.repeats):
            with tempfile.TemporaryDirectory(dir=self.folder) as cache:
                started = time.perf_counter()
                rows = datasets.load_dataset(
                    kind, data_files=list(map(str, files)), split="train", cache_dir=cache
                )
                if edits:
                    rows.map(quick_edit, num_proc=2).to_json(f"{cache}/out.jsonl", num_proc=2)
                else:
                    rows.filter(quick_scan, num_proc=2)
                runs.append((time.perf_counter() - started, None))
        return runs

    def show(self, name: str, runs: list[tuple[float, int | None]], peer: float | None = None) -> float:
        seconds, peak = statistics.median(run[0] for run in runs), max(run[1] or 0 for run in runs)
        ratio = f"{peer / seconds:.1f}" if peer else ""
        print(f"{name:34}{seconds:9.2f}{self.megabytes / seconds:7.0f}{peak or '':>9}{ratio:>12}", flush=True)
        return seconds

    def count_tokens(self) -> str:
        """By the toolkit's own estimate, with nothing sent."""
        endpoint, cache = Endpoint("none", "http://localhost/v1"), self.folder / "cache"
        cascade, whole = (
            dry_run(self.mix, judge=Judge(endpoint, read_all), cache=cache)["judge"].prompt_tokens
            for read_all in (False, True)
        )
        edits = {e.row: e for e in read_edit_log(self.folder / "mix.edits.jsonl")[1] if e.status == "edited"}
        patches = rewritten = 0.0
        for row in read_mix(self.mix):
            if edit := edits.get(row.index):
                # A rewriter's reply for the same edit: each flagged sentence, and what is left of it.
                lost = removed_characters(edit) // len(edit.hits)
                reply = [{"quote": hit.quote, "replacement": hit.quote[lost:]} for hit in edit.hits]
                patches += text_tokens(json.dumps({"patches": reply, "dismissed": []}, ensure_ascii=False))
                rewritten += sum(text_tokens(text.value) for text in row.assistant_texts())
        return (
            f"The cascade sends {cascade:,} tokens, {cascade / whole:.1%} of --judge-all's {whole:,}.\n"
            f"Patches are {patches:,.0f} tokens, {patches / rewritten:.1%} of their rows' {rewritten:,.0f}."
        )


def quick_scan(row: dict[str, Any]) -> bool:
    return any(QUICK.search(turn["content"]) for turn in row["messages"] if turn["role"] == "assistant")


def quick_edit(row: dict[str, Any]) -> dict[str, Any]:
    for turn in row["messages"]:
        if turn["role"] == "assistant":
            turn["content"] = QUICK.sub("", turn["content"])
    return row


def ours(command: str, mix: Path) -> tuple[float, int | None]:
    return measure([sys.executable, "-m", "toolkit", command, str(mix), "--json"])


def measure(command: list[str]) -> tuple[float, int | None]:
    """The seconds that a command takes, and the peak of its processes' resident megabytes, added up."""
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    watched, sampled = psutil.Process(process.pid), 0.0
    while process.poll() is None:
        if time.perf_counter() - sampled > 0.2:
            sampled = time.perf_counter()
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [watched, *watched.children()]))
        time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - started, peak // 10**6


def write_mix(labelled: Path, path: Path, megabytes: int) -> int:
    lines: dict[bool, list[bytes]] = {True: [], False: []}
    for row in read_mix(labelled):
        kept = {"source": row.source, "messages": row.value["messages"]}
        lines[bool(row.value["vea"])].append(json.dumps(kept, ensure_ascii=False).encode()[1:] + b"\n")
    draw, rows = random.Random(0), 0
    with path.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(b'{"id": %d, ' % rows + draw.choice(lines[rows % 50 == 0]))
            rows += 1
    return rows


def write_shards(mix: Path, folder: Path, rows: int) -> None:
    folder.mkdir()
    with mix.open("rb") as file:
        for number in range(SHARDS):
            values = [json.loads(line) for _, line in zip(range(-(-rows // SHARDS)), file, strict=False)]
            # A dictionary would store each repeated trace once, as no real mix can.
            table = pa.Table.from_pylist(values)
            pq.write_table(table, folder / f"{number}.parquet", row_group_size=1000, use_dictionary=False)


if __name__ == "__main__":
    main()
