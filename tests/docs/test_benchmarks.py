"""The benchmarks that need no weights, at their small size. Only that they measure is checked."""

import subprocess
import sys
from itertools import pairwise

import pytest

from scripts.benchmarks.measuring import BenchmarkError, time_command
from scripts.benchmarks.suite import TITLES
from tests.helpers import CLEAN, ROOT, chat, write_jsonl

PAGE = (ROOT / "docs" / "benchmarks.md").read_text()


def benchmarks(*arguments):
    command = [sys.executable, "-m", "scripts.benchmarks", "--small", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.ci
def test_they_print_the_pages_tables(tiny_base):
    done = benchmarks("scan", "audit", "compare", "--tokenizer", tiny_base)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    headers = [line for line, below in pairwise(lines) if below.startswith("|---")]
    assert [header in PAGE for header in headers] == [True, True, True]
    assert all(f"\n## {title}\n" in PAGE for title in TITLES.values())
    assert all(
        words in done.stdout for words in ("| `filter-vea`, Parquet |", "At 2 MB", "`toolkit compare` takes")
    )


@pytest.mark.ci
def test_training_is_measured_beside_trls_packing_with_no_network():
    done = benchmarks("train", "packing", "--model", "random")
    assert done.returncode == 0, done.stdout + done.stderr
    headers = [line for line, below in pairwise(done.stdout.splitlines()) if below.startswith("|---")]
    assert [header in PAGE for header in headers] == [True, True]
    assert "times the speed of TRL with packing" in done.stdout
    assert float(done.stdout.partition("differ by at most ")[2].split()[0].rstrip(".")) < 0.05


def test_one_that_fails_gives_its_reason_and_no_figure_and_the_next_still_runs(tmp_path):
    done = benchmarks("scan", "compare", "--labelled", write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN)]))
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "These failed: scan")
    assert "lacks rows with VEA" in done.stdout
    assert "|" not in done.stdout
    assert "`toolkit compare` takes" in done.stdout


def test_a_command_that_crashes_is_not_timed():
    with pytest.raises(BenchmarkError, match="ZeroDivisionError"):
        time_command([sys.executable, "-c", "1 / 0"])
