import json
import shutil
from itertools import pairwise

import pytest

from toolkit import InputError
from toolkit.checkpoints import find_checkpoint, find_model
from toolkit.models.settings import Engine
from toolkit.models.vllm_process import serve_arguments


def test_a_hub_id_is_pinned_to_a_commit(smol):
    assert len(smol.commit) == 40
    assert find_checkpoint(f"{smol.name}@main") == smol


def test_pickled_weights_do_not_count(tiny_base, tmp_path):
    shutil.copy(tiny_base / "config.json", tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="pickled weights are never loaded"):
        find_model(tmp_path)


def test_an_adapter_whose_base_has_moved_says_where_to_fix_that(tmp_path):
    (tmp_path / "adapter_config.json").write_text(
        json.dumps({"base_model_name_or_path": str(tmp_path / "gone")})
    )
    with pytest.raises(InputError, match=r"adapter_config.json: its base model .*gone does not exist"):
        find_model(tmp_path)


def test_a_relative_base_is_found_as_peft_would_and_else_near_the_adapter(tmp_path, monkeypatch, caplog):
    near, here = (configured(tmp_path / place / "base", {}) for place in ("project", "elsewhere"))
    adapter = tmp_path / "project" / "runs" / "first"
    adapter.mkdir(parents=True)
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "./base"}))
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert (find_checkpoint(adapter).base().name, caplog.text) == (here.name, "")
    monkeypatch.chdir(tmp_path)
    assert find_checkpoint(adapter).base().name == near.name
    assert f"is taken to be {near.name}" in caplog.text


def configured(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return find_checkpoint(folder)


def rope(kind, factor, original=None, key="rope_type"):
    return {key: kind, "factor": factor} | (
        {"original_max_position_embeddings": original} if original else {}
    )


@pytest.mark.parametrize("name", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("model_type", "stated", "scaling", "length"),
    [
        ("qwen2", 32768, rope("yarn", 4.0, 32768, key="type"), 131072),
        ("qwen3", 40960, rope("yarn", 4.0, 32768), 131072),
        ("qwen3", 1000, rope("yarn", 2.5), 2500),
        ("gpt_oss", 131072, rope("yarn", 32.0, 4096), 131072),
        ("olmo3", 65536, rope("yarn", 8.0, 8192), 65536),
        ("olmo3", 8192, {"full_attention": rope("yarn", 8.0, 8192), "sliding_attention": None}, 65536),
        ("llama", 4096, rope("linear", 4, key="type"), 16384),
        ("llama", 4096, rope("dynamic", 2.0), 8192),
        ("llama", 131072, rope("llama3", 32.0, 8192), 131072),
        ("phi3", 131072, rope("longrope", 32.0), 131072),
        ("gemma3_text", 131072, rope("linear", 8.0), 131072),
        ("llama", 4096, rope("default", 2.0), 4096),
        ("llama", 4096, rope("yarn", None, 1024), 4096),
        ("llama", 4096, None, 4096),
        ("llama", -1, rope("linear", 4.0), None),
    ],
)
def test_the_context_is_scaled_once(tmp_path, name, is_nested, model_type, stated, scaling, length):
    config = {"model_type": model_type, "max_position_embeddings": stated, name: scaling}
    assert configured(tmp_path, {"text_config": config} if is_nested else config).context_length() == length


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("kind", "context", "is_raised"), [("yarn", 1001, True), ("yarn", 1000, False), ("dynamic", 1001, False)]
)
def test_vllm_is_told_of_a_context_that_only_yarn_gives(tmp_path, is_nested, kind, context, is_raised):
    def placed(settings):
        return {"text_config": settings} if is_nested else settings

    base = configured(tmp_path, placed({"max_position_embeddings": 1000, "rope_scaling": rope(kind, 4.0)}))
    words = serve_arguments(Engine(backend="vllm"), base, "base", {}, context, 8123)
    overrides = [json.loads(value) for flag, value in pairwise(words) if flag == "--hf-overrides"]
    assert overrides == ([placed({"max_position_embeddings": 4000})] if is_raised else [])


@pytest.mark.parametrize(
    ("config", "length"),
    [
        ({"model_type": "gpt2", "n_positions": 300}, 300),
        ({"model_type": "mpt", "max_seq_len": 300}, 300),
        ({"model_type": "its_own_code", "seq_length": 300}, 300),
        ({"model_type": "its_own_code"}, None),
        ({"model_type": "gemma3", "text_config": {"rope_scaling": rope("linear", 8.0)}}, 131072),
    ],
)
def test_the_context_may_have_another_name_or_be_left_out(tmp_path, config, length):
    assert configured(tmp_path, config).context_length() == length


COMPUTED_DEPTH = ("dory", "hrm_text", "longcat_flash", "nemotron_h", "prophetnet", "reformer")
"""Their classes work the number of blocks out from other settings."""


def test_sizes_are_those_of_transformers_for_every_language_model(tmp_path):
    """Both from a file that leaves everything to the class's defaults, and from a complete one."""
    from transformers import AutoConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    checked, wrong = 0, []
    for model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            config = AutoConfig.for_model(model_type)
            text = config.get_text_config()
        except Exception:  # a few have no usable defaults
            continue
        bare = [{"model_type": config.model_type}] if text is config else []
        for stored in (json.loads(config.to_json_string()), *bare):
            checkpoint = configured(tmp_path, stored)
            for name in ("max_position_embeddings", "num_hidden_layers", "hidden_size", "vocab_size"):
                theirs = getattr(text, name, None)
                if name == "num_hidden_layers" and model_type in COMPUTED_DEPTH:
                    continue
                if isinstance(theirs, int) and theirs > 0:
                    checked += 1
                    if checkpoint.model_size(name) != theirs:
                        wrong.append((model_type, name, theirs, checkpoint.model_size(name)))
    assert (checked > 1000, wrong) == (True, [])
