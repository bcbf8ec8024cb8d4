import pytest

from toolkit import InputError, bundled, load_recipe


def test_with_no_arguments_it_is_the_demos_recipe_and_says_so(caplog):
    caplog.set_level("INFO")
    recipe = load_recipe()
    assert (recipe.model.model_name_or_path, recipe.dataset) == (
        "HuggingFaceTB/SmolLM2-135M",
        str(bundled.DEMO_MIX),
    )
    assert "demo's small recipe" in caplog.text


def test_naming_a_model_gives_the_studys_settings_and_none_of_the_demos():
    recipe = load_recipe(argv=["--model_name_or_path", "m", "--dataset", "d", "--output_dir", "o"])
    assert (recipe.model.lora_r, recipe.model.lora_alpha, recipe.run.global_batch_size) == (64, 128, 64)
    assert (recipe.trainer["learning_rate"], recipe.trainer["warmup_steps"]) == (1e-4, 0.03)
    assert recipe.run.chat_template is None


def test_flags_override_a_config_saved_on_windows(tmp_path):
    config = tmp_path / "r.yaml"
    text = "model_name_or_path: m\ndataset: d\noutput_dir: o\n"
    text += "learning_rate: 3e-4\nlora_r: 4\naccept: boundary_merge\n"
    config.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    recipe = load_recipe(argv=["--config", str(config), "--lora_r", "8"])
    assert (recipe.trainer["learning_rate"], recipe.model.lora_r) == (3e-4, 8)
    assert recipe.run.accept == ["boundary_merge"]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--learning_rat", "1"], "unrecognized arguments: --learning_rat"),
        (["--packing"], "--packing: is not supported"),
        (["--assistant_only_loss"], "always on the assistant's tokens"),
        (["--gradient_accumulation_steps", "4"], "Use --global_batch_size"),
        (["--global_batch_size", "0"], "above 0"),
        (["--num_train_epochs", "inf"], "above 0"),
        (["--lora_alpha", "0"], "above 0"),
        (["--arm", "edited"], "--arm: needs --edits"),
        (["--arm", "drop", "--edits", "log"], "Use one of: control, edited, placebo, mask"),
        (["--steering_strength", "1"], "needs --steering_direction"),
        (["--deepspeed", "ds.json"], "accelerate launch --config_file"),
        (["--accept", "merge"], "'merge' is no audit code"),
        (["--model_name_or_path", "m"], "--dataset: is missing"),
        (["--config", "absent.yaml"], "absent.yaml: does not exist"),
    ],
)
def test_a_bad_flag_is_refused(argv, message):
    with pytest.raises(InputError, match=message):
        load_recipe(argv=argv)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("warmup_ratio: 0.03", "'warmup_ratio' in .* is no setting"),
        ("seed:", "'seed' has no value"),
        ("config: other.yaml", "'config' in .* is no setting"),
        ("lora_r: yes", "r.yaml: lora_r cannot be True"),
        ("chat_template: no", "chat_template cannot be False"),
        ("seed: [1, 2]", r"seed cannot be \[1, 2\]"),
        ("dataset: {mix: a}", "dataset cannot be"),
        ("lora_r: 1.5", "invalid int value"),
        ("a: 1\n\tb: 2", "line 2: is not valid YAML"),
        ("lora_r: 4\nlora_r: 8", "line 2: .*'lora_r' is set twice"),
        ("", "holds no settings"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.yaml")


def test_a_config_means_what_it_says_where_yaml_would_read_it_otherwise(tmp_path):
    lines = ["model_name_or_path: m", "model_revision: 0123456", "dataset: d", "output_dir: 2025-01-01"]
    lines += ["seed: 010", "save_strategy: no", "lr_scheduler_kwargs: {min_lr: 1e-6}", "use_rslora: yes"]
    lines += ["steering_direction: d", "steering_strength: 0.1", "steering_layers: 1:5"]
    (tmp_path / "r.yaml").write_text("\n".join(lines))
    recipe = load_recipe(tmp_path / "r.yaml")
    assert (recipe.model.model_revision, recipe.model.use_rslora) == ("0123456", True)
    assert (recipe.output_dir.name, recipe.run.steering_layers) == ("2025-01-01", "1:5")
    wanted = {"seed": 10, "save_strategy": "no", "lr_scheduler_kwargs": {"min_lr": 1e-6}}
    assert {name: recipe.trainer[name] for name in wanted} == wanted


def test_accept_may_be_repeated_as_the_audits_message_spells_it(tmp_path):
    flags = ["--output_dir", str(tmp_path), "--accept", "boundary_merge", "--accept", "double_bos"]
    assert load_recipe(argv=flags).run.accept == ["boundary_merge", "double_bos"]


def test_float16_weights_are_never_trained_without_a_loss_scale(monkeypatch):
    monkeypatch.setattr("toolkit.training.recipe.has_gpu", lambda: True)
    assert load_recipe(dtype="float16").trainer["fp16"]
    assert "fp16" not in load_recipe(dtype="bfloat16").trainer
    for setting in ("use_cpu", "bf16"):
        with pytest.raises(InputError, match="float16 has no loss scale"):
            load_recipe(dtype="float16", **{setting: True})
    assert load_recipe(dtype="float16", use_cpu=True, dry_run=True).trainer["fp16"]
