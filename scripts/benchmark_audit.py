"""Time audit-template beside a loop over `apply_chat_template`.

    python scripts/benchmark_audit.py MIX TOKENIZER

The rows are MIX's, repeated. A second mix joins their reasoning to about 10,000 tokens a row, the average in
Dolci. Our command is timed whole, start-up included. The loop is timed without its imports and reading; it
only tests whether each prompt's ids are a prefix of its row's.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from toolkit.data.reading import read_mix
from toolkit.data.reasoning import opening, split_reply
from toolkit.templates.loading import load_template

LONG_CHARACTERS = 45_000
MAX_LENGTH = 32_768


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mix", type=Path)
    parser.add_argument("tokenizer")
    parser.add_argument("--rows", type=int, default=10_000)
    given = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start of ours would compile its imports
    command = ["--tokenizer", given.tokenizer, "--template", "olmo3-eval", "--train-template", "olmo3-train"]
    audit(command)
    print(f"Without data: {statistics.median(audit(command)[0] for _ in range(5)):.2f} s\n")

    originals = [row.value for row in read_mix(given.mix)]
    print(f"{'tokens a row':>12}{'options':>20}{'loop, s':>9}{'audit, s':>10}{'× loop':>8}{'shut out':>10}")
    for characters in (0, LONG_CHARACTERS):
        rows = make_rows(originals, given.rows, characters)
        peer, tokens, shut_out = loop(rows, given.tokenizer)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "mix.jsonl")
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
            for options in ([], ["--max-length", str(MAX_LENGTH)]):
                seconds, result = audit([*command, "--data", str(path), "--rows", str(given.rows), *options])
                if (ours := sum(each["shut_out"] for each in result["openings"])) != shut_out:
                    raise SystemExit(f"the audit shuts out {ours} rows, and the loop {shut_out}")
                figures = f"{peer:9.1f}{seconds:10.1f}{peer / seconds:8.1f}{shut_out:10,}"
                print(f"{tokens // len(rows):12,}{' '.join(options):>20}{figures}", flush=True)


def make_rows(originals: list[dict[str, Any]], count: int, characters: int) -> list[dict[str, Any]]:
    """Each prompt is numbered, and lengths vary as in real traces, so that no cache can serve a whole row."""
    draw, rows = random.Random(0), []
    traces = [split_reply(row["messages"][-1]["content"]).reasoning or "So." for row in originals]
    for number in range(count):
        row = draw.choice(originals)
        *context, question, reply = row["messages"]
        start, wanted = opening(reply["content"]), characters * draw.expovariate(1)
        words = draw.choice(traces).split(" ")
        added = [" ".join(words[draw.randrange(len(words)) :][:8])]
        while sum(map(len, added)) < wanted:
            added.append(draw.choice(traces))
        content = start + "\n\n".join([*added, reply["content"][len(start) :]]).lstrip()
        turns = [question | {"content": f"{number}. {question['content']}"}, reply | {"content": content}]
        rows.append(row | {"messages": [*context, *turns]})
    return rows


def loop(rows: list[dict[str, Any]], name: str) -> tuple[float, int, int]:
    """The seconds, the tokens, and the rows that are shut out."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    evaluation, training = (load_template(template).source for template in ("olmo3-eval", "olmo3-train"))
    started, tokens, shut_out = time.perf_counter(), 0, 0
    for row in rows:
        prompt = tokenizer.apply_chat_template(
            row["messages"][:-1], chat_template=evaluation, add_generation_prompt=True, tokenize=True
        )["input_ids"]
        ids = tokenizer.apply_chat_template(row["messages"], chat_template=training, tokenize=True)[
            "input_ids"
        ]
        tokens, shut_out = tokens + len(ids), shut_out + (ids[: len(prompt)] != prompt)
    return time.perf_counter() - started, tokens, shut_out


def audit(arguments: list[str]) -> tuple[float, dict[str, Any]]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "toolkit", "audit-template", *arguments, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    if done.returncode > 1:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - started, json.loads(done.stdout)


if __name__ == "__main__":
    main()
