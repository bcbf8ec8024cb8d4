"""The README's and the walk-through's commands, run in order in an empty folder, on small parts."""

import json
import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from tests import fake_vllm
from tests.docs.following import ROWS, smaller
from tests.docs.pages import blocks, shell_script
from tests.evaluation import public_sets
from tests.fake_batches import FakeBatches
from tests.fake_llm import both_judges, deleting_rewriter
from tests.helpers import DEMO_MIX, DEMO_PROMPTS, ROOT, manifest_of, read_jsonl, write_jsonl
from tests.study.conftest import in_process  # noqa: F401
from toolkit import bundled
from toolkit.llm import batch
from toolkit.study.study_file import load_study


def arms_of(comparison):
    return list(json.loads(Path(comparison, "comparison.json").read_text())["arms"])


@pytest.mark.figures
def test_the_readme_leads_from_a_mix_to_a_report_and_so_does_the_same_from_python(follow, tiny_base):
    for folder in ("shell", "python"):
        shutil.copytree(bundled.RECIPES, f"{folder}/recipes")  # it starts in a clone
        write_jsonl(Path(folder, "dolci.jsonl"), read_jsonl(DEMO_MIX)[:ROWS])
        write_jsonl(Path(folder, "prompts.jsonl"), read_jsonl(DEMO_PROMPTS)[:2])
    with chdir("shell"):
        follow(shell_script(ROOT / "README.md"))
    with chdir("python"):
        exec(smaller(blocks(ROOT / "docs" / "python.md")[0][1], tiny_base), {})
    assert arms_of("shell/comparison") == arms_of("python/comparison") == ["control", "edited"]
    assert Path("shell/comparison/report.html").is_file()
    for name in ("dolci.edited.jsonl", "comparison/rollouts/edited/rollouts.jsonl"):
        assert Path("shell", name).read_bytes() == Path("python", name).read_bytes()


def test_the_four_task_pages_lead_from_a_mix_to_a_report(follow):
    shutil.copytree(bundled.RECIPES, "recipes")
    write_jsonl(Path("dolci.jsonl"), read_jsonl(DEMO_MIX)[:ROWS])
    write_jsonl(Path("prompts.jsonl"), read_jsonl(DEMO_PROMPTS)[:2])
    for page in ("clean-a-mix", "audit-a-template", "train-two-arms", "read-the-report"):
        follow(shell_script(ROOT / "docs" / f"{page}.md"), launch=False)
    assert arms_of("comparison")[:2] == ["control", "edited"]


@pytest.mark.usefixtures("in_process")
def test_the_tutorial_measures_flattery_at_each_dose(follow):
    """Its data is in a folder that is named like its pack, and must not be taken for it."""
    smaller_study = "--set seeds=[0] --set train.settings.max_steps=2 --set rollout.sampling.max_new_tokens=2"
    script = shell_script(ROOT / "docs" / "tutorial.md")
    follow(script.replace("flattery.yaml", f"flattery.yaml {smaller_study}"))
    results = json.loads(Path("runs/flattery/comparison.json").read_text())
    assert results["behaviour"] == "flattery"
    assert list(results["curves"]["doses"]["lines"].values()) == [{"control": 0, "half": 0.5, "edited": 1}]
    assert {"accuracy", "held_out_loss"} <= results["arms"]["base"]["measures"].keys()
    assert results["by_column"]["turn"].keys() == {"first", "second"}
    assert Path("mix.edits.html").is_file()


@pytest.mark.ci
@pytest.mark.figures
@pytest.mark.usefixtures("in_process")
def test_the_walkthrough_leads_from_the_hub_to_its_reports(follow, fake_hub, fake_llm, tmp_path, monkeypatch):
    public_sets.fill(fake_hub)
    dolci = fake_hub.repositories["allenai/Dolci-Think-SFT-32B"] = tmp_path / "dolci"
    public_sets.one_split(dolci, read_jsonl(DEMO_MIX))

    rewriter, judges = deleting_rewriter, both_judges(vea=["testing"], refusal=["can't"])
    fake_llm.reply = lambda request: (rewriter if "sentence" in request.schema["properties"] else judges)(
        request
    )
    fake_llm.batches = FakeBatches(fake_llm)
    monkeypatch.setattr(batch, "POLL_SECONDS", 0)
    monkeypatch.setenv("OPENAI_BASE_URL", fake_llm.url)

    vllm = fake_vllm.executable(tmp_path)
    monkeypatch.setenv("PATH", f"{vllm.parent}{os.pathsep}{os.environ['PATH']}")

    follow(shell_script(ROOT / "docs" / "walkthrough.md"))
    assert {request.body["model"] for request in fake_llm.requests} == {"gpt-6.1-terra", "gpt-6.2-sol"}
    assert manifest_of(Path("runs/edited")).counts["edits_in_loss"] > 0
    for template in ("olmo3-eval", "olmo3-train"):
        assert arms_of(f"comparison/{template}") == ["control", "edited"]
    assert len(arms_of("runs/olmo3-edit")) == 4
    assert Path("dolci.edits.html").is_file()
    assert all(Path(part, "report.html").is_file() for part in ("classify", "probe", "gap"))


def test_the_lines_that_the_walkthrough_says_to_uncomment_are_settings(tmp_path):
    text = bundled.recipes("studies")["olmo3-edit"].read_text()
    (path := tmp_path / "study.yaml").write_text(text.replace("\n  # ", "\n  "))
    study = load_study(path)
    assert (study.edit.rewriter.model, study.judge.vea.model) == ("Qwen/Qwen3.6-27B", "gpt-6.1-terra")
    assert list(study.awareness.parts) == ["classify", "probe", "gap"]
