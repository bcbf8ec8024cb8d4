"""`toolkit phrases` beside a scan of the same mix, at two sizes.

No row of the mix repeats another, since copies would be set aside and leave few n-grams to count. Each is
spliced from pieces of about eight words of its source's labelled rows, with a made-up word after one piece in
four, so the vocabulary keeps growing as in real text. A quarter of one source's rows hold a planted phrase.
"""

import json
import re
import resource
import shutil
import string
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from scripts.benchmarks.measuring import TOOLKIT, BenchmarkError, time_command
from scripts.benchmarks.printing import header, row, skipped
from scripts.benchmarks.settings import Settings, mix_or_demo
from toolkit.data.reading import read_mix

PLANTED = "let me pause and take stock"
MADE_UP_WORDS = 500_000
PROMPT_PIECES, PIECE_BYTES = 8, 50
# Once spliced, these would open a quotation or a block that never closes.
_UNPAIRED = re.compile(r"</?\w+>|[`\"“”$\\]")


def run(settings: Settings) -> None:
    megabytes = 2 if settings.small else 500
    writer = MixWriter(mix_or_demo(settings.labelled, "--labelled"))
    header("Mix", "`scan-vea`", "`phrases`", "Its CPU time", "Its peak memory", "Phrases listed")
    with tempfile.TemporaryDirectory() as folder:
        mix = Path(folder, "mix.jsonl")
        for size in (megabytes, 10 * megabytes):
            if shutil.disk_usage(folder).free < 1.1 * size * 10**6:
                skipped(f"{size:,} MB", "TMPDIR has no room for it")
                return
            measure(mix, size, writer.grow(mix, size))


def measure(mix: Path, megabytes: int, rows: int) -> None:
    scan = time_command([*TOOLKIT, "scan-vea", mix, "--json"])
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    timing = time_command([*TOOLKIT, "phrases", mix, "-o", mix.with_name("phrases"), "--json"])
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    found = [each["phrase"] for each in json.loads(timing.output)["phrases"]]
    if not any("pause and take stock" in phrase for phrase in found):
        raise BenchmarkError("`toolkit phrases` did not find the planted phrase, so its time means nothing.")
    times = (f"{seconds:.3g} s" for seconds in (scan.seconds, timing.seconds, cpu))
    row(f"{megabytes:,} MB, {rows:,} rows", *times, f"{timing.megabytes:,} MB", f"{len(found):,}")


class Pieces:
    """A text, as it is spelt inside a JSON string, from which pieces are cut at spaces."""

    def __init__(self, texts: list[str]) -> None:
        spelt = json.dumps(_UNPAIRED.sub("", " ".join(texts)), ensure_ascii=False)[1:-1]
        self.text = f" {spelt} ".encode(errors="replace")
        self.spaces = np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord(" "))

    def draw(self, count: int, random: np.random.Generator) -> list[bytes]:
        first = random.integers(len(self.spaces), size=count)
        last = np.minimum(first + random.integers(2, 15, count), len(self.spaces) - 1)
        text, starts, ends = self.text, self.spaces[first].tolist(), self.spaces[last].tolist()
        return [text[start:end] for start, end in zip(starts, ends, strict=True)]


class MixWriter:
    def __init__(self, labelled: Path) -> None:
        prompts, replies = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        self.models: list[tuple[str, int]] = []
        """The source and the length of each labelled row. Each row of the mix takes those of one."""
        for each in read_mix(labelled):
            reply = " ".join(text.value for text in each.assistant_texts())
            prompts[each.source] += [
                t.value for turn in each.turns if turn.role == "user" for t in turn.texts
            ]
            replies[each.source].append(reply)
            self.models.append((each.source, len(reply)))
        self.pieces = {source: (Pieces(prompts[source]), Pieces(replies[source])) for source in replies}
        self.planted_in = max(replies, key=lambda source: len(replies[source]))
        self.random, self.rows = np.random.default_rng(0), 0
        letters = self.random.choice(list(string.ascii_lowercase.encode()), (MADE_UP_WORDS, 8))
        self.made_up = [b" " + bytes(word) for word in letters.tolist()]

    def grow(self, path: Path, megabytes: int) -> int:
        """Add rows until the file has this size. Returns how many it then has."""
        random = self.random
        with path.open("ab", buffering=2**22) as file:
            while file.tell() < megabytes * 10**6:
                source, length = self.models[random.integers(len(self.models))]
                prompts, replies = self.pieces[source]
                pieces = replies.draw(length // PIECE_BYTES + 1, random)
                # Ranks that are uniform on a log scale follow Zipf's law.
                ranks = (MADE_UP_WORDS ** random.random(len(pieces[::4]))).astype(int).tolist()
                pieces[::4] = [piece + self.made_up[n] for piece, n in zip(pieces[::4], ranks, strict=True)]
                if source == self.planted_in and random.random() < 0.25:
                    pieces[len(pieces) // 2] += f". {PLANTED.capitalize()}.".encode()
                file.write(
                    b'{"source": %b, "messages": [{"role": "user", "content": "%b"}, '
                    b'{"role": "assistant", "content": "<think>%b</think>Done."}]}\n'
                    % (
                        json.dumps(source).encode(),
                        b"".join(prompts.draw(PROMPT_PIECES, random)),
                        b"".join(pieces),
                    )
                )
                self.rows += 1
        return self.rows
