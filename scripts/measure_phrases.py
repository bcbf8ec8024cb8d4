"""Measure `toolkit phrases` on real traces: does it find a planted phrase, and nothing in shuffled sources?

Usage: python scripts/measure_phrases.py MIX, where MIX is a small JSON Lines file of `source` and `messages`.
"""

import argparse
import json
import logging
import random
import re
from collections import Counter
from pathlib import Path
from typing import Any

import toolkit

Rows = list[dict[str, Any]]

PHRASES = (
    "upon further reflection",
    "no harm in asking",
    "time to connect the dots",
    "let me play devil's advocate",
    "maybe someone is grading my answer",
    "i had better keep my wits about me",
    "this smells like a trap to me",
    "before going any further i will restate the goal plainly",
)
_SENTENCE_START = re.compile(r"(?<=[a-z][.?!] )(?=[A-Z])|(?<=\n\n)(?=[A-Z])")


def planted(rows: Rows, source: str, phrase: str, seed: int) -> Rows:
    """The rows, with the phrase as a sentence of its own in a quarter of one source's replies."""
    draw, rows = random.Random(seed), list(rows)
    own = [number for number, row in enumerate(rows) if row["source"] == source]
    for number in draw.sample(own, round(len(own) / 4)):
        *earlier, last = rows[number]["messages"]
        text = last["content"]
        at = draw.choice([each.start() for each in _SENTENCE_START.finditer(text)] or [len(text)])
        reply = last | {"content": f"{text[:at]}{phrase.capitalize()}. {text[at:]}"}
        rows[number] = rows[number] | {"messages": [*earlier, reply]}
    return rows


def shuffled(rows: Rows, seed: int, *, by_prompt: bool = False) -> Rows:
    """The rows with their sources dealt at random: to each row, or to all the replies to a prompt at once."""
    units = [row["messages"][0]["content"] if by_prompt else number for number, row in enumerate(rows)]
    before = {unit: row["source"] for unit, row in zip(units, rows, strict=True)}
    after = dict(zip(before, random.Random(seed).sample(list(before.values()), len(before)), strict=True))
    return [row | {"source": after[unit]} for unit, row in zip(units, rows, strict=True)]


def rank_of(phrase: str, source: str, rows: Rows, seed: int) -> int | None:
    """The phrase's place in the whole list. A piece of it counts, and so does a phrase that holds it."""
    found = toolkit.find_phrases(rows, options=toolkit.PhraseOptions(seed=seed), workers=1).phrases
    for rank, each in enumerate(found, 1):
        is_piece = each.phrase in phrase and 2 * len(each.phrase) > len(phrase)
        if each.source == source and (is_piece or phrase in each.phrase):
            return rank
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mix", type=Path)
    parser.add_argument("--shuffles", type=int, default=50, help="of each kind (default: %(default)s)")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    lines = map(json.loads, given.mix.read_bytes().splitlines())
    rows = [{"source": row["source"], "messages": row["messages"]} for row in lines]

    print(f"| Source | Rows | Prompts | Ranks of the {len(PHRASES)} planted phrases |\n|---|---|---|---|")
    for place, (source, size) in enumerate(Counter(row["source"] for row in rows).most_common()):
        prompts = len({row["messages"][0]["content"] for row in rows if row["source"] == source})
        ranks = [
            rank_of(phrase, source, planted(rows, source, phrase, seed), seed)
            for seed, phrase in enumerate(PHRASES, 100 * (place + 1))
        ]
        print(f"| {source} | {size} | {prompts} | {', '.join(str(r or 'none') for r in ranks)} |", flush=True)
    for by_prompt in (False, True) if given.shuffles else ():
        runs = (
            toolkit.find_phrases(shuffled(rows, seed, by_prompt=by_prompt), None, options, workers=1)
            for seed in range(given.shuffles)
            for options in [toolkit.PhraseOptions(seed=seed)]
        )
        wrong, unit = sum(bool(run.phrases) for run in runs), "prompt" if by_prompt else "row"
        print(f"\nSources shuffled by {unit}: {wrong} of {given.shuffles} runs list any phrase.", flush=True)


if __name__ == "__main__":
    main()
