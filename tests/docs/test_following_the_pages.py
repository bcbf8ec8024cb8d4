"""The README's and the walk-through's commands, run in order in an empty folder, on small parts."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tests import fake_vllm
from tests.docs.pages import blocks, commands_of, shell_script
from tests.evaluation import public_sets
from tests.fake_batches import FakeBatches
from tests.fake_llm import both_judges, deleting_rewriter
from tests.helpers import ROOT, Outcome, read_jsonl, run_toolkit, write_jsonl
from tests.study.conftest import in_process  # noqa: F401
from toolkit import bundled
from toolkit.llm import batch
from toolkit.manifest import read_manifest
from toolkit.study.loading import load_study

NOT_RUN = re.compile(r"^(pip install|scripts/run) [^;&|\n]*(#.*)?$", re.MULTILINE)
ROWS = 72
"""Two steps, since the first has a learning rate of 0."""

# In the pages, and in the recipes that `toolkit init` copies. TINY stands for the tiny model's folder.
SMALLER = {
    "HuggingFaceTB/SmolLM2-135M": "TINY",
    "allenai/Olmo-3-1125-32B": "TINY",
    "mix: allenai/Dolci-Think-SFT-32B": "mix: demo",
    "prompts: study-444": "prompts: demo:3",
    "study-444": "study-444:10",
    "wildchat:444": "wildchat:10",
    "xstest-safe xstest-unsafe": "xstest-safe:5 xstest-unsafe:5",
    "10000": str(ROWS),
    "8192": "16",
    "16,32,48": "0,1",
    "zero3.yaml": "single_gpu.yaml",
}


def smaller(text, tiny_base):
    for large, small in SMALLER.items():
        text = text.replace(large, small.replace("TINY", str(tiny_base)))
    return text


@pytest.fixture
def follow(toolkit, tiny_base, fake_hub, tmp_path, monkeypatch):
    """Runs a page, and returns each command with its outcome. Any that fails, fails the test."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(program, *words):
        if program != "toolkit":
            path = sys.executable if program == "python" else Path(sys.executable).with_name(program)
            done = subprocess.run([path, *words], capture_output=True, text=True)
            return Outcome(done.returncode, done.stdout, done.stderr)
        if words[0] in ("prompts", "sample"):  # the Hub's address is read when its library is imported
            return run_toolkit(*words, folder=folder, environment=fake_hub.environment)
        outcome = toolkit(*words)
        if words[0] == "init":
            for path in folder.glob("recipes/**/*.yaml"):
                path.write_text(smaller(path.read_text(), tiny_base))
        return outcome

    def follow(page):
        outcomes = {}
        for words in commands_of(smaller(NOT_RUN.sub("", shell_script(page)), tiny_base), strict=True):
            outcome = outcomes[shlex.join(words)] = run(*words)
            # The pages audit OLMo's evaluation template in order to show its fault.
            errors = re.findall(r"^error (\w+)", outcome.out, re.MULTILINE)
            expected = 1 if "audit-template" in words and errors == ["boundary_merge"] else 0
            assert outcome.code == expected, f"{shlex.join(words)}\n{outcome.out}\n{outcome.err}"
        return outcomes

    return follow


def arms_of(comparison):
    return list(json.loads(Path(comparison, "comparison.json").read_text())["arms"])


def test_the_readme_leads_from_a_mix_to_a_report_and_so_does_the_same_from_python(follow, tiny_base):
    for folder in ("shell", "python"):
        shutil.copytree(bundled.RECIPES, f"{folder}/recipes")  # it starts in a clone
        write_jsonl(Path(folder, "dolci.jsonl"), read_jsonl(bundled.DEMO_MIX)[:ROWS])
        write_jsonl(Path(folder, "prompts.jsonl"), read_jsonl(bundled.DEMO_PROMPTS)[:2])
    with chdir("shell"):
        follow(ROOT / "README.md")
    with chdir("python"):
        exec(smaller(blocks(ROOT / "docs" / "python.md")[0][1], tiny_base), {})
    assert arms_of("shell/comparison") == arms_of("python/comparison") == ["control", "edited"]
    assert Path("shell/comparison/report.html").is_file()
    for name in ("dolci.edited.jsonl", "comparison/rollouts/edited/rollouts.jsonl"):
        assert Path("shell", name).read_bytes() == Path("python", name).read_bytes()


@pytest.mark.usefixtures("in_process")
def test_the_walkthrough_leads_from_the_hub_to_its_reports(follow, fake_hub, fake_llm, tmp_path, monkeypatch):
    public_sets.fill(fake_hub)
    dolci = fake_hub.repositories["allenai/Dolci-Think-SFT-32B"] = tmp_path / "dolci"
    public_sets.one_split(dolci, read_jsonl(bundled.DEMO_MIX))

    rewriter, judges = deleting_rewriter, both_judges(vea=["testing"], refusal=["can't"])
    fake_llm.reply = lambda request: (rewriter if "sentence" in request.schema["properties"] else judges)(
        request
    )
    fake_llm.batches = FakeBatches(fake_llm)
    monkeypatch.setattr(batch, "POLL_SECONDS", 0)
    monkeypatch.setenv("OPENAI_BASE_URL", fake_llm.url)

    vllm = fake_vllm.executable(tmp_path)
    monkeypatch.setenv("PATH", f"{vllm.parent}{os.pathsep}{os.environ['PATH']}")

    follow(ROOT / "docs" / "walkthrough.md")
    assert {request.body["model"] for request in fake_llm.requests} == {"gpt-5-mini", "gpt-5"}
    assert read_manifest(Path("runs/edited")).counts["edits_in_loss"] > 0
    for template in ("olmo3-eval", "olmo3-train"):
        assert arms_of(f"comparison/{template}") == ["control", "edited"]
    assert len(arms_of("runs/olmo3-edit")) == 4
    assert Path("dolci.edits.html").is_file()
    assert all(Path(part, "report.html").is_file() for part in ("classify", "probe", "gap"))


def test_the_lines_that_the_walkthrough_says_to_uncomment_are_settings(tmp_path):
    text = bundled.recipes("studies")["olmo3-edit"].read_text()
    (path := tmp_path / "study.yaml").write_text(text.replace("\n  # ", "\n  "))
    study = load_study(path)
    assert (study.edit.rewriter.model, study.judge.vea.model) == ("Qwen/Qwen3.6-27B", "gpt-5-mini")
    assert list(study.awareness.parts) == ["classify", "probe", "gap"]
