"""`toolkit trace` with 100 phrases beside `scan-vea`, on the scan benchmark's mix and at ten times its size.

Two lists are traced: the stock phrases that `toolkit phrases` finds in the labelled rows, and the three-word
phrases that most rows hold. The second is a hard case, since the time grows with the number of matches. Both
commands are timed whole, start-up included, and the trace also writes its page.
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
from toolkit import PhraseOptions, find_phrases
from toolkit.data.reading import read_mix
from toolkit.phrases.words import phrase_of, runs_of

PHRASES, WORDS = 100, 3


def run(settings: Settings) -> None:
    smallest, repeats = (0.2, 1) if settings.small else (500, 3)
    labelled = mix_or_demo(settings.labelled, "--labelled")
    lines = read_lines(labelled)
    lists = {"stock": stock_phrases(labelled), "commonest": commonest_phrases(labelled)}
    time_command([*TOOLKIT, "scan-vea", labelled])  # the first run on a machine compiles the prefilter
    header("Mix", "Phrases", "In a row", "`scan-vea`", "`trace`", "Times as long", "Peak memory of `trace`")
    with tempfile.TemporaryDirectory() as folder:
        mix, output = Path(folder, "mix.jsonl"), Path(folder, "trace")
        for megabytes, times in ((smallest, repeats), (10 * smallest, 1)):
            if shutil.disk_usage(folder).free < 2 * megabytes * 10**6:
                skipped(f"{megabytes:,g} MB", f"it needs {2 * megabytes:,g} MB of disk, in TMPDIR")
                return
            rows = write_mix(lines, mix, megabytes)
            for form, path in {"JSON Lines": mix, "Parquet": write_shards(mix, rows)}.items():
                commands = [["scan-vea", path], *(tracing(each, path, output) for each in lists.values())]
                scan, *traces = time_in_turn([[*TOOLKIT, *each, "--json"] for each in commands], times)
                for (kind, phrases), trace in zip(lists.items(), traces, strict=True):
                    held = sum(each["mixes"][0]["rows"] for each in json.loads(trace.output)["phrases"])
                    row(
                        *(f"{megabytes:,g} MB, {form}", f"{len(phrases)} {kind}", f"{held / rows:.1f}"),
                        *(f"{scan.seconds:.3g} s", f"{trace.seconds:.3g} s"),
                        *(f"{trace.seconds / scan.seconds:.2f}", f"{trace.megabytes} MB"),
                    )


def tracing(phrases: list[str], mix: Path, output: Path) -> list[object]:
    return ["trace", "--mix", mix, "-o", output, *(word for each in phrases for word in ("--phrase", each))]


def stock_phrases(mix: Path) -> list[str]:
    found = find_phrases(mix, options=PhraseOptions(top=PHRASES))
    return list(dict.fromkeys(each.phrase for each in found.phrases or found.common))[:PHRASES]


def commonest_phrases(mix: Path) -> list[str]:
    rows: Counter[str] = Counter()
    for each in read_mix(mix):
        runs = [run for text in each.assistant_texts() for run in runs_of(text.value)]
        rows.update({phrase_of(run[n : n + WORDS]) for run in runs for n in range(len(run) - WORDS + 1)})
    return sorted(rows, key=lambda phrase: (-rows[phrase], phrase))[:PHRASES]
