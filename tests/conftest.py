"""Real tokenizers, and tiny random models for tests in which the weights do not matter."""

import gc
import json
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.helpers import ROOT, TINY_RECIPE, Outcome, checkpoint_like
from toolkit import bundled, load_behaviour
from toolkit.checkpoints import find_checkpoint
from toolkit.cli.app import main
from toolkit.data import jsonl

pytest_plugins = ["tests.fake_hub", "tests.fake_llm", "tests.llama_server"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def quick_collections():
    """Keep the libraries' objects out of garbage collection.

    The toolkit collects whenever it drops a model, and walking torch and transformers takes longer than
    anything that a tiny model does.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def unrendered_figures(request, monkeypatch):
    """Build each figure but save a blank, unless the test is marked `figures`: rendering is slow."""
    if not request.node.get_closest_marker("figures"):
        blank = b'<svg xmlns="http://www.w3.org/2000/svg"/>'
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **options: file.write(blank))


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Returns a folder that `build` has filled, once for all the workers. No test may change it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder_of(name, build):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads or fills the user's cache of LLM replies."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VEA_TOOLKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def small_blocks(monkeypatch):
    """A block for every row or two, so that a small file crosses the same seams as a large one."""
    monkeypatch.setattr(jsonl, "BLOCK_BYTES", 200)


@pytest.fixture(scope="session")
def shared():
    """Real traces and the OLMo tokenizer, which are not ours to ship."""
    folder = ROOT.parent / "shared"
    if not (folder / "traces").is_dir():
        (pytest.fail if os.environ.get("VEA_TESTS_MUST_RUN") else pytest.skip)("needs ../shared")
    return folder


@pytest.fixture(scope="session")
def olmo(shared):
    return find_checkpoint(shared / "tokenizers" / "olmo")


@pytest.fixture(scope="session")
def smol():
    """SmolLM2's tokenizer and config, without weights."""
    return find_checkpoint("HuggingFaceTB/SmolLM2-135M")


@pytest.fixture(scope="session")
def vea():
    return load_behaviour()


@pytest.fixture(scope="session")
def tiny_base(built_once):
    """A two-layer Llama. Like OLMo's, its tokenizer has one token for ">" and a newline together."""
    return built_once("tiny-base", _save_tiny_base)


def _save_tiny_base(folder):
    import torch
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r" ?\w+| ?[^\s\w]+\n*|\s+"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    rows = map(json.loads, bundled.DEMO_MIX.read_text().splitlines())
    tokenizer.train_from_iterator(
        (turn["content"] for row in rows for turn in row["messages"]),
        trainers.BpeTrainer(
            vocab_size=1000,
            special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        ),
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|endoftext|>"}))

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=512,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=0,
    )
    LlamaForCausalLM(config).save_pretrained(folder)


@pytest.fixture(scope="session")
def tiny_models(tiny_base, tmp_path_factory):
    """The same sizes and tokenizer in any architecture."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    @cache
    def build(model_type, hidden_size=64):
        folder = checkpoint_like(tmp_path_factory.mktemp("tiny") / model_type, tiny_base)
        sizes = {"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
        sizes |= {"vocab_size": 1000, "hidden_size": hidden_size, "intermediate_size": 128}
        torch.manual_seed(0)
        config = AutoConfig.for_model(model_type, bos_token_id=0, eos_token_id=0, pad_token_id=None, **sizes)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        return folder

    return build


@pytest.fixture
def windowed(tiny_base, tmp_path):
    """A tiny model with sharp attention, and a sliding window in some layers where it can have one."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    def build(model_type, **more):
        sizes = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
        sizes |= {"vocab_size": 1000, "hidden_size": 32, "intermediate_size": 48, "initializer_range": 0.2}
        if model_type in ("olmo3", "qwen2", "qwen3", "smollm3"):
            sizes |= {"layer_types": ["sliding_attention", "full_attention"], "use_sliding_window": True}
        if "layer_types" in sizes or model_type == "mistral":
            sizes["sliding_window"] = 11
        config = AutoConfig.for_model(
            model_type, bos_token_id=0, eos_token_id=0, pad_token_id=None, **sizes, **more
        )
        folder = checkpoint_like(tmp_path / model_type, tiny_base)
        torch.manual_seed(0)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        return folder

    return build


@pytest.fixture(scope="session")
def tiny_direction(tiny_base, tmp_path_factory):
    from toolkit import extract_direction

    return extract_direction(tiny_base, tmp_path_factory.mktemp("direction") / "d.safetensors").output


@pytest.fixture(scope="session")
def tiny_recipe(tiny_base, tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.yaml"
    path.write_text(json.dumps({"model_name_or_path": str(tiny_base), **TINY_RECIPE}))
    return path


@pytest.fixture(scope="session")
def tiny_demo(tiny_recipe, built_once):
    """The demo's output folder, with the tiny model trained long enough to imitate the mix."""
    from toolkit import run_study

    settings = {"train.recipe": tiny_recipe, "train.settings.max_steps": 200}
    return built_once("demo", lambda folder: run_study("demo", folder, settings))


@pytest.fixture
def adapters(tiny_demo, tmp_path):
    """The test's own copies of the control and edited adapters."""
    return {
        arm: Path(shutil.copytree(tiny_demo / "adapters" / arm / "seed-0", tmp_path / arm))
        for arm in ("control", "edited")
    }


@pytest.fixture
def toolkit(capsys, tmp_path, monkeypatch):
    """Run a command in the test's folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, entry=main):
        capsys.readouterr()
        try:
            entry([str(argument) for argument in arguments])
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
        return Outcome(code, *capsys.readouterr())

    return run
