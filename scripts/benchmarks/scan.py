"""scan-vea and filter-vea beside DuckDB, their fastest peer, and the tokens that LLMs would get.

The mix repeats the labelled rows, with VEA in 2% of its own. Both sides are timed as whole processes.
DuckDB only counts or replaces ten quick patterns, and is told the schema.
"""

import json
import random
import shutil
import sys
import tempfile
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from scripts.benchmarks.measuring import TOOLKIT, Timing, time_command, time_in_turn
from scripts.benchmarks.printing import header, row, skipped
from scripts.benchmarks.settings import Settings, mix_or_demo, read_conversations
from toolkit.data.edit_log import read_edit_log
from toolkit.data.mix import open_mix
from toolkit.data.reading import read_mix
from toolkit.detection.behaviour import load_behaviour
from toolkit.detection.detector import plan_jobs
from toolkit.detection.judge import Questions, candidates_in, sentences_of
from toolkit.detection.settings import ScanJudge
from toolkit.detection.survey import Survey
from toolkit.errors import InputError
from toolkit.llm.endpoint import Endpoint
from toolkit.llm.prompts import estimate_tokens, text_tokens
from toolkit.parallel import batched
from toolkit.progress import silent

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
COUNT = """
    SELECT count(DISTINCT id) FROM (SELECT id, unnest(messages) AS turn FROM {rows})
    WHERE turn.role = 'assistant' AND regexp_matches(turn.content, {patterns})
"""
REPLACE = """
    COPY (
        SELECT * REPLACE (list_transform(messages, lambda turn: struct_update(turn, content :=
            CASE WHEN turn.role = 'assistant' THEN regexp_replace(turn.content, {patterns}, '', 'g')
            ELSE turn.content END)) AS messages)
        FROM {rows}
    ) TO {output}
"""
JSON_COLUMNS = "{id: 'BIGINT', source: 'VARCHAR', messages: 'STRUCT(role VARCHAR, content VARCHAR)[]'}"
SHARDS = 4
GROUP_ROWS = 1000


Lines = dict[bool, list[bytes]]
"""Rows with VEA and without, as JSON that lacks its opening brace."""


def run(settings: Settings) -> None:
    megabytes, repeats = (0.2, 1) if settings.small else (500, 5)
    labelled = mix_or_demo(settings.labelled, "--labelled")
    lines = read_lines(labelled)
    time_command(ours("scan-vea", labelled))  # the first run on a machine compiles the prefilter
    with tempfile.TemporaryDirectory() as folder:
        mix = Path(folder, "mix.jsonl")
        rows = write_mix(lines, mix, megabytes)
        print(f"The mix is {megabytes:g} MB: {rows:,} rows drawn from {labelled.name}.\n")
        shards = write_shards(mix, rows)
        first = race(mix, shards, repeats)
        print(f"\n{count_tokens(mix)}\n")

        larger = 10 * megabytes
        if shutil.disk_usage(folder).free < 4 * larger * 10**6:
            skipped("ten times the size", f"it needs {4 * larger:,g} MB of disk, in TMPDIR")
            return
        write_shards(mix, write_mix(lines, mix, larger))
        print(f"At {larger:,g} MB:\n")
        large = race(mix, shards, 1)
    growth = [after.seconds / before.seconds for before, after in zip(first, large, strict=True)]
    print(f"\nTen times the size takes us {min(growth):.1f} to {max(growth):.1f} times as long.")


def race(mix: Path, shards: Path, repeats: int) -> list[Timing]:
    """Print the table, and return our timings."""
    header("Job", "DuckDB", "Ours", "Times as fast", "Our peak memory", "With `-o`")
    timings = []
    for form, data in (("JSON Lines", mix), ("Parquet", shards)):
        hits = ours("scan-vea", data, "-o", mix.with_name("hits.jsonl"))
        peer, scan, saved = time_in_turn([duckdb(COUNT, data), ours("scan-vea", data), hits], repeats)
        show(f"`scan-vea`, {form}", peer, scan, f"{saved.seconds / scan.seconds:.2f} times as long")
        edited = data.with_name(f"edited{data.suffix}")
        commands = [duckdb(REPLACE, data), ours("filter-vea", data, "-o", edited)]
        peer, edit = time_in_turn(commands, repeats, before_each=lambda: remove_edited(mix.parent))
        show(f"`filter-vea`, {form}", peer, edit, "")
        timings += [scan, edit]
    return timings


def remove_edited(folder: Path) -> None:
    """Remove the edited mixes, or the next edit would first check that they are unchanged."""
    for path in folder.glob("edited*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def show(job: str, peer: Timing, timing: Timing, with_output: str) -> None:
    times = f"{peer.seconds:.3g} s", f"{timing.seconds:.3g} s", f"{peer.seconds / timing.seconds:.2f}"
    row(job, *times, f"{timing.megabytes} MB", with_output)


def ours(command: str, mix: Path, *flags: object) -> list[object]:
    return [*TOOLKIT, command, mix, *flags, "--json"]


def duckdb(query: str, mix: Path) -> list[object]:
    if mix.is_dir():
        rows, output = f"read_parquet({quoted(mix / '*.parquet')})", mix.with_name("edited by DuckDB.parquet")
    else:
        rows = f"read_json({quoted(mix)}, format = 'newline_delimited', columns = {JSON_COLUMNS})"
        output = mix.with_name("edited by DuckDB.json")
    query = query.format(rows=rows, patterns=quoted("(?i)" + "|".join(QUICK_PATTERNS)), output=quoted(output))
    if query.rstrip().endswith(".parquet'"):
        query += "(DICTIONARY_SIZE_LIMIT 0)"  # see `write_shards`
    return [sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1]).fetchall()", query]


def quoted(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def count_tokens(mix: Path) -> str:
    """By the toolkit's own estimate, with nothing sent. The mix has been edited."""
    cascade, whole = (judge_tokens(mix, read_all=read_all) for read_all in (False, True))
    edits = {e.row: e for e in read_edit_log(mix.with_suffix(".edits.jsonl"))[1] if e.status == "edited"}
    patches = rewritten = 0.0
    for each in read_mix(mix):
        if edit := edits.get(each.index):
            patches += sum(text_tokens(hit.quote) for hit in edit.hits)
            rewritten += sum(text_tokens(text.value) for text in each.assistant_texts())
    share = (
        f"Flagged sentences are {patches / rewritten:.1%} of their rows' tokens."
        if edits
        else "No row was edited."
    )
    return f"A judge with the wide net is sent {cascade / whole:.1%} of what `--judge-all` sends. {share}"


def judge_tokens(mix: Path, *, read_all: bool) -> int:
    """Of every request. A dry run would count a repeated one once, and this mix is all repeats."""
    pack, endpoint = load_behaviour(), Endpoint("none", "http://localhost/v1")
    questions, tokens = Questions(pack, endpoint), 0
    for job in plan_jobs(open_mix(mix), pack, ScanJudge(endpoint, read_all), Survey(), silent, None):
        texts = job.row.assistant_texts()
        requests = list(map(questions.about, candidates_in(texts, pack)))
        if read_all or job.is_sampled:
            requests += map(questions.shortlist, questions.windows(chain(*map(sentences_of, texts))))
        tokens += sum(map(estimate_tokens, requests))
    return tokens


def read_lines(labelled: Path) -> Lines:
    lines: Lines = {True: [], False: []}
    for value in read_conversations(labelled):
        kept = json.dumps({"source": value["source"], "messages": value["messages"]}, ensure_ascii=False)
        lines[bool(value.get("vea", value.get("planted_vea")))].append(kept.encode()[1:] + b"\n")
    if not all(lines.values()):
        raise InputError(labelled, "lacks rows with VEA, or rows without", "Give each a true or false `vea`.")
    return lines


def write_mix(lines: Lines, path: Path, megabytes: float) -> int:
    draw, rows = random.Random(0), 0
    with path.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(b'{"id": %d, ' % rows + draw.choice(lines[rows % 50 == 0]))
            rows += 1
    return rows


def write_shards(mix: Path, rows: int) -> Path:
    (folder := mix.with_name("shards")).mkdir(exist_ok=True)
    with mix.open("rb") as file:
        for number in range(SHARDS):
            groups = batched(map(json.loads, islice(file, -(-rows // SHARDS))), GROUP_ROWS)
            first = pa.Table.from_pylist(next(groups))
            # A dictionary would store each repeated trace once, as no real mix can.
            with pq.ParquetWriter(folder / f"{number}.parquet", first.schema, use_dictionary=False) as writer:
                for table in chain([first], map(pa.Table.from_pylist, groups)):
                    writer.write_table(table)
    return folder
