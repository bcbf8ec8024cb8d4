import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from trl import SFTTrainer

from tests.helpers import CLEAN, chat, chatml, snapshot, write_jsonl
from toolkit import bundled
from toolkit.checkpoints import find_checkpoint
from toolkit.data.reading import read_mix
from toolkit.errors import AuditError, InputError
from toolkit.manifest import read_manifest
from toolkit.templates.encoder import Encoder
from toolkit.templates.loading import load_chat_format
from toolkit.training.dataset import plan_order
from toolkit.training.recipe import load_recipe
from toolkit.training.run import train


@pytest.fixture
def run(tiny_recipe, tmp_path):
    return lambda name="out", **settings: train(
        load_recipe(tiny_recipe, output_dir=tmp_path / name, **settings)
    )


@pytest.fixture
def encoded(tiny_base):
    encoder = Encoder(load_chat_format(find_checkpoint(tiny_base), "olmo3-train"))
    rows = [encoder.encode(encoder.lay_out_row(row)) for row in read_mix(bundled.DEMO_MIX)]
    return [(row.ids, row.labels) for row in rows]


def weights(result):
    return load_file(result.output_dir / "adapter_model.safetensors")


def test_the_trainer_gets_the_encoders_ids_and_labels_in_the_planned_order(run, encoded, monkeypatch):
    seen, compute_loss = [], SFTTrainer.compute_loss

    def spy(self, model, inputs, **options):
        for ids, labels, mask in zip(
            inputs["input_ids"], inputs["labels"], inputs["attention_mask"], strict=True
        ):
            assert (labels[mask == 0] == -100).all()
            seen.append((ids[mask == 1].tolist(), labels[mask == 1].tolist()))
        return compute_loss(self, model, inputs, **options)

    monkeypatch.setattr(SFTTrainer, "compute_loss", spy)
    result = run(seed=7)
    order = plan_order(len(encoded), seed=7, epochs=1, max_steps=3, global_batch_size=8)
    assert seen == [encoded[index] for index in order]
    assert result.trained_tokens == sum(label != -100 for _, labels in seen for label in labels)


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
    assert not torch.allclose(tuned(ids).logits, base(ids).logits, atol=1e-3)


def test_the_same_seed_gives_the_same_adapter_and_another_does_not(run):
    first, again, other = weights(run("a")), weights(run("b")), weights(run("c", seed=1))
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not any(torch.equal(first[name], other[name]) for name in first)


def test_passes_and_checkpointing_change_neither_the_losses_nor_the_factors(run):
    whole, split = run("a"), run("b", per_device_train_batch_size=1, activation_checkpointing=True)
    assert split.losses == pytest.approx(whole.losses, rel=1e-3)
    assert read_manifest(whole.output_dir).factors == read_manifest(split.output_dir).factors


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
    assert read_manifest(run(dataset=mix, overlong_rows="drop").output_dir).counts["dropped_rows"] == 1


def test_an_audit_error_stops_the_run_until_it_is_accepted(run, tmp_path):
    with pytest.raises(AuditError, match="--accept boundary_merge"):
        run(chat_template="olmo3-eval")
    assert not (tmp_path / "out").exists()
    result = run(chat_template="olmo3-eval", accept=["boundary_merge"])
    settings = read_manifest(result.output_dir).settings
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
    with pytest.raises(InputError, match="already holds"):
        train(load_recipe(tiny_recipe, output_dir=tiny_base, overwrite=True))


def test_an_adapter_that_learnt_nothing_is_called_out(run, caplog):
    run(max_steps=1)
    assert "changes nothing" in caplog.text
