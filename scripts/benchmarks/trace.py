"""`toolkit trace` with 100 phrases beside `scan-vea`, on the scan benchmark's mix and at ten times its size.

The phrases are the three-word ones that most rows hold. That is a hard case, since the time grows with the
number of matches. Both commands are timed whole, start-up included, and the trace also writes its page.
"""

import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from scripts.benchmarks.measuring import TOOLKIT, time_command, time_in_turn
from scripts.benchmarks.printing import header, row, skipped
from scripts.benchmarks.scan import read_lines, write_mix, write_shards
from scripts.benchmarks.settings import Settings, mix_or_demo
from toolkit.data.reading import read_mix
from toolkit.phrases.words import phrase_of, runs_of

PHRASES, WORDS = 100, 3


def run(settings: Settings) -> None:
    smallest, repeats = (0.2, 1) if settings.small else (500, 3)
    labelled = mix_or_demo(settings.labelled, "--labelled")
    lines = read_lines(labelled)
    named = [word for phrase in commonest_phrases(labelled) for word in ("--phrase", phrase)]
    time_command([*TOOLKIT, "scan-vea", labelled])  # the first run on a machine compiles the prefilter
    header("Mix", "Phrases in a row", "`scan-vea`", "`trace`", "Times as long", "Peak memory of `trace`")
    with tempfile.TemporaryDirectory() as folder:
        mix, output = Path(folder, "mix.jsonl"), Path(folder, "trace")
        for megabytes, times in ((smallest, repeats), (10 * smallest, 1)):
            if shutil.disk_usage(folder).free < 2 * megabytes * 10**6:
                skipped(f"{megabytes:,g} MB", f"it needs {2 * megabytes:,g} MB of disk, in TMPDIR")
                return
            rows = write_mix(lines, mix, megabytes)
            for form, path in {"JSON Lines": mix, "Parquet": write_shards(mix, rows)}.items():
                commands = ["scan-vea", path], ["trace", "--mix", path, *named, "-o", output]
                scan, trace = time_in_turn([[*TOOLKIT, *each, "--json"] for each in commands], times)
                held = sum(each["mixes"][0]["rows"] for each in json.loads(trace.output)["phrases"])
                row(
                    *(f"{megabytes:,g} MB, {form}", f"{held / rows:.1f}"),
                    *(f"{scan.seconds:.3g} s", f"{trace.seconds:.3g} s"),
                    *(f"{trace.seconds / scan.seconds:.1f}", f"{trace.megabytes} MB"),
                )


def commonest_phrases(mix: Path) -> list[str]:
    rows: Counter[str] = Counter()
    for each in read_mix(mix):
        runs = [run for text in each.assistant_texts() for run in runs_of(text.value)]
        rows.update({phrase_of(run[n : n + WORDS]) for run in runs for n in range(len(run) - WORDS + 1)})
    return sorted(rows, key=lambda phrase: (-rows[phrase], phrase))[:PHRASES]
