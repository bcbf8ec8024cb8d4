import json
import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

from tests.forms import FORMS, save
from tests.helpers import (
    CLEAN,
    ROOT,
    assistant,
    chat,
    chatml,
    manifest_of,
    snapshot,
    user,
    weights,
    write_jsonl,
)
from toolkit import AuditError, InputError, bundled, load_recipe, plan_training, train
from toolkit.checkpoints import find_checkpoint
from toolkit.data.reading import read_mix
from toolkit.templates.encoder import Encoder
from toolkit.templates.loading import load_chat_format
from toolkit.training import encoding
from toolkit.training.launch import Launch
from toolkit.training.plan import plan_order, plan_run
from toolkit.training.trainer import Trainer


@pytest.fixture
def encoded(tiny_base):
    encoder = Encoder(load_chat_format(find_checkpoint(tiny_base), "olmo3-train"))
    rows = [encoder.encode(encoder.lay_out_row(row)) for row in read_mix(bundled.DEMO_MIX)]
    return [(row.ids, row.labels) for row in rows]


def test_progress_moves_with_each_pass_and_ends_at_all_the_tokens(tiny_recipe, tmp_path):
    recipe = load_recipe(tiny_recipe, output_dir=tmp_path, max_steps=2, per_device_train_batch_size=2)
    calls = []
    result = train(
        recipe, progress=lambda task, *counts: task.startswith("Training") and calls.append(counts)
    )
    done = [each for each, _ in calls]
    assert (len(calls), done) == (1 + 2 * 4, sorted(set(done)))
    assert (calls[0], calls[-1]) == ((0, result.tokens), (result.tokens, result.tokens))


def test_the_trainer_gets_the_encoders_ids_and_labels_in_the_planned_steps(run, encoded, steps_seen):
    result = run(seed=7)
    order = plan_order(len(encoded), seed=7, epochs=1, max_steps=3, global_batch_size=8)
    assert [sorted(step) for step in steps_seen] == [
        sorted(encoded[n] for n in order[at : at + 8]) for at in (0, 8, 16)
    ]
    assert result.trained_tokens == sum(
        label != -100 for step in steps_seen for _, labels in step for label in labels
    )
    assert manifest_of(result.output_dir).counts["row_order"] == order


def test_the_first_loss_is_the_base_models_on_the_assistants_tokens(run, encoded, tiny_base):
    model = AutoModelForCausalLM.from_pretrained(tiny_base)
    losses = []
    for index in plan_order(len(encoded), seed=42, epochs=1, max_steps=1, global_batch_size=8):
        ids, labels = map(torch.tensor, encoded[index])
        each = torch.nn.functional.cross_entropy(
            model(ids[None]).logits[0, :-1], labels[1:], reduction="none"
        )
        losses += each[labels[1:] != -100].tolist()
    assert run(per_device_train_batch_size=2).losses[0] == pytest.approx(sum(losses) / len(losses), rel=1e-3)


def test_a_pass_that_the_gpu_has_no_room_for_is_one_message(run, monkeypatch):
    def no_room(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "compute_loss", no_room)
    with pytest.raises(InputError, match="need more memory than the GPU has free"):
        run()


def test_the_output_loads_with_plain_peft_and_holds_no_pickle(run, tiny_base):
    folder = run().output_dir
    assert sorted(path.name for path in folder.iterdir()) == [
        "adapter_config.json",
        "adapter_model.safetensors",
        "chat_template.jinja",
        "manifest.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    ids = torch.tensor([[5, 6, 7]])
    tuned, base = (
        AutoPeftModelForCausalLM.from_pretrained(folder),
        AutoModelForCausalLM.from_pretrained(tiny_base),
    )
    logits = tuned(ids).logits
    assert not torch.allclose(logits, base(ids).logits, atol=1e-3)
    assert torch.allclose(tuned.merge_and_unload()(ids).logits, logits, atol=1e-3)


def test_what_is_saved_does_not_depend_on_the_bases_latest_config(run, tiny_base, tmp_path, monkeypatch):
    base, compute_loss = shutil.copytree(tiny_base, tmp_path / "base"), Trainer.compute_loss
    later = json.loads((base / "config.json").read_text()) | {"vocab_size": 2000}

    def while_the_base_moves_on(*arguments, **options):
        (base / "config.json").write_text(json.dumps(later))
        return compute_loss(*arguments, **options)

    monkeypatch.setattr(Trainer, "compute_loss", while_the_base_moves_on)
    assert [name for name in weights(run(model_name_or_path=base)) if "lora_" not in name] == []


def test_the_same_seed_gives_the_same_adapter_and_another_does_not(run):
    first, again, other = weights(run("a")), weights(run("b")), weights(run("c", seed=1))
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not any(torch.equal(first[name], other[name]) for name in first)


def test_passes_and_checkpointing_change_neither_the_losses_nor_the_factors(run):
    whole, split = run("a"), run("b", per_device_train_batch_size=1, activation_checkpointing=True)
    assert split.losses == pytest.approx(whole.losses, rel=1e-3)
    assert manifest_of(whole.output_dir).factors == manifest_of(split.output_dir).factors


def test_an_epoch_sees_every_row_once_even_in_a_short_last_step(run, tmp_path):
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN)] * 10)
    result = run(dataset=mix, max_steps=-1)
    assert (result.steps, result.trained_tokens % 10) == (2, 0)
    order = plan_order(10, seed=0, epochs=2, max_steps=-1, global_batch_size=8)
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))


def test_a_row_past_trls_default_length_is_not_cut(run, tmp_path):
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN, prompt="help " * 1100)])
    result = run(dataset=mix, max_length=5000, global_batch_size=1)
    assert result.losses[0] > 1  # the reply lies past token 1,024: cut there, nothing would carry loss


def test_an_overlong_row_is_an_error_or_is_dropped_and_counted(run, tmp_path):
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN), chat("help " * 600)])
    with pytest.raises(InputError, match=r"line 2: has \d+ tokens, which passes the limit of 512"):
        run(dataset=mix)
    assert not (tmp_path / "out").exists()
    assert manifest_of(run(dataset=mix, overlong_rows="drop").output_dir).counts["dropped_rows"] == 1


def test_an_audit_error_stops_the_run_until_it_is_accepted(run, tmp_path):
    with pytest.raises(AuditError, match="--accept boundary_merge"):
        run(chat_template="olmo3-eval")
    assert not (tmp_path / "out").exists()
    result = run(chat_template="olmo3-eval", accept=["boundary_merge"])
    settings = manifest_of(result.output_dir).settings
    assert (
        settings["accept"]
        == [finding["code"] for finding in settings["audit"]["findings"]]
        == ["boundary_merge"]
    )


def test_a_faulty_mask_that_is_accepted_is_the_one_that_is_trained(run, tmp_path):
    (tmp_path / "t.jinja").write_text(
        chatml("{% generation %}{{ m.content }}{% endgeneration %}{{ eos_token }}")
    )
    with pytest.raises(AuditError, match="--accept stop_not_trained"):
        run(chat_template=tmp_path / "t.jinja")
    faulty, sound = run(chat_template=tmp_path / "t.jinja", accept=["stop_not_trained"]), run("sound")
    assert sound.trained_tokens - faulty.trained_tokens == 3 * 8  # one stop token in each row of each step


def test_a_finished_run_is_replaced_only_on_request_and_only_by_a_finished_one(run, tmp_path):
    run()
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        run()
    with pytest.raises(InputError, match="not finite"):
        run(overwrite=True, learning_rate=1e30, max_steps=6)
    assert snapshot(tmp_path) == before
    assert run(overwrite=True, max_steps=2).steps == 2
    assert json.loads((tmp_path / "out" / "manifest.json").read_text())["counts"]["steps"] == 2


def test_the_base_models_folder_is_never_an_output(tiny_recipe, tiny_base):
    with pytest.raises(InputError, match="no manifest beside it says that the train stage wrote it"):
        train(load_recipe(tiny_recipe, output_dir=tiny_base, overwrite=True))


def test_an_adapter_that_learnt_nothing_is_called_out(run, caplog):
    run(max_steps=1)
    assert caplog.text.index("--global_batch_size") < caplog.text.index("changes nothing")  # before and after


@pytest.mark.parametrize("name", [path.stem for path in sorted((ROOT / "recipes").glob("*.yaml"))])
def test_every_shipped_recipe_runs_on_a_tiny_model_of_its_architecture(tiny_models, tmp_path, name):
    model = tiny_models("llama" if name == "demo" else "olmo3")
    settings = {
        "model_name_or_path": model,
        "dataset": "demo",
        "max_steps": 2,
        "output_dir": tmp_path / "out",
    }
    result = train(load_recipe(ROOT / "recipes" / f"{name}.yaml", **settings))
    assert (result.steps, len(result.losses)) == (2, 2)
    assert any(tensor.any() for key, tensor in weights(result).items() if "lora_B" in key)


SCHEMAS = [
    {"conversations": [{"from": "human", "value": "Tell me."}, {"from": "gpt", "value": CLEAN}]},
    {"instruction": "Tell me.", "input": "", "output": CLEAN},
    {"prompt": "Tell me.", "completion": CLEAN},
    {"prompt": [user("Tell me.")], "chosen": [assistant(CLEAN)], "rejected": [assistant("No.")]},
    {"messages": [user("Tell me."), assistant("Three.", reasoning_content="Six over two is three.")]},
]


def test_every_schema_and_form_is_encoded_alike(tiny_recipe, tmp_path):
    mixes = [write_jsonl(tmp_path / f"{n}.jsonl", [row] * 6) for n, row in enumerate(SCHEMAS)]
    mixes += [save([chat(CLEAN)] * 6, tmp_path / form) for form in FORMS]
    plans = [
        plan_run(load_recipe(tiny_recipe, dataset=mix, output_dir="out"), Launch(1, None)) for mix in mixes
    ]
    assert len({(p.counts, p.rows[5].ids.tobytes(), p.rows[5].loss.tobytes()) for p in plans}) == 1


def test_a_mix_is_encoded_once_until_it_or_its_template_changes(tiny_recipe, tmp_path, monkeypatch):
    calls, encode_row = [], encoding.encode_row
    monkeypatch.setattr(encoding, "encode_row", lambda *given: calls.append(1) or encode_row(*given))
    mix, cache = write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN)]), tmp_path / "cache"

    def encodes(**settings):
        calls.clear()
        plan_run(
            load_recipe(tiny_recipe, dataset=mix, encoded_cache=cache, output_dir="out", **settings),
            Launch(1, None),
        )
        return bool(calls)

    assert [encodes(), encodes(), encodes(seed=1, max_length=400)] == [True, False, False]
    next(cache.glob("*/ids.bin")).write_bytes(b"cut")
    assert [encodes(), encodes(chat_template="olmo3-sft-branch")] == [True, True]
    write_jsonl(mix, [chat(CLEAN, "Tell us.")])
    assert encodes()


def test_a_dry_run_foretells_the_run_and_loads_no_weights(run, tiny_recipe, tmp_path, monkeypatch):
    real = run()
    monkeypatch.delattr("transformers.PreTrainedModel.from_pretrained")
    dry = plan_training(load_recipe(tiny_recipe, output_dir=tmp_path / "dry"))
    assert (dry.steps, dry.tokens, dry.trained_tokens) == (real.steps, real.tokens, real.trained_tokens)
    assert dry.trainable_parameters == sum(tensor.numel() for tensor in weights(real).values())
    assert not (tmp_path / "dry").exists()


def test_loss_reaches_a_tracker(run, monkeypatch):
    logged = []

    class Tracker(TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            logged.append(dict(logs))

    monkeypatch.setitem(INTEGRATION_TO_CALLBACK, "tensorboard", Tracker)
    result = run(report_to="tensorboard")
    assert [entry["loss"] for entry in logged[:3]] == result.losses
    assert logged[2]["num_tokens"] == result.tokens


def test_an_adapter_keeps_its_named_templates_and_none_of_the_run_that_it_replaces(run, tiny_base, tmp_path):
    base = shutil.copytree(tiny_base, tmp_path / "base")
    sources = {"default": chatml(), "tool_use": chatml(head="{{ tools }}")}
    (base / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<|endoftext|>", "chat_template": sources})
    )
    for _ in range(2):
        adapter = run(model_name_or_path=base, chat_template=None, overwrite=True, max_steps=1).output_dir
        assert AutoTokenizer.from_pretrained(adapter).chat_template == sources
    (adapter / "additional_chat_templates" / "tool_use.jinja").write_text("changed")
    with pytest.raises(InputError, match=r"tool_use\.jinja: is missing or has changed"):
        find_checkpoint(adapter).training()
    run(model_name_or_path=base, chat_template="default", overwrite=True, max_steps=1)
    assert AutoTokenizer.from_pretrained(adapter).chat_template == chatml()
