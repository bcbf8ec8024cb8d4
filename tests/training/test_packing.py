"""Packing rows within each step changes speed and memory, and nothing that the adapter learns."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import modeling_flash_attention_utils as flash

from scripts.benchmarks import packing as simulation
from tests.helpers import CLEAN, FLAGGED, chat, manifest_of, same_weights, write_jsonl
from tests.training.test_resuming import at_step, interrupt
from toolkit import InputError, TrainingRun, extract_direction, filter_mix, load_recipe
from toolkit.models.residuals import decoder_blocks
from toolkit.training import memory
from toolkit.training.architectures import KNOWN_CONFIGS
from toolkit.training.launch import Launch
from toolkit.training.passes import PACKED_ARCHITECTURES, Work, plan_batching, plan_passes
from toolkit.training.plan import plan_run
from toolkit.training.trainer import Trainer

# Without Adam's scaling or clipping, the adapter is a sum of the gradients.
GRADIENTS = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "warmup_steps": 0, "max_steps": 2}


@pytest.fixture
def uneven(tmp_path):
    """A mix whose steps need different numbers of passes."""
    lengths = [300, 2, 350, 40, 7, 320, 330, 1, 280, 90, 310, 5] * 2
    rows = [chat(FLAGGED, f"{n} " + "help " * length) for n, length in enumerate(lengths)]
    return write_jsonl(tmp_path / "uneven.jsonl", rows)


def assert_alike(packed, alone):
    sizes = [manifest_of(each.output_dir).settings["per_device_train_batch_size"] for each in (packed, alone)]
    assert sizes == [None, 1]
    assert packed.losses == pytest.approx(alone.losses, rel=1e-5)
    assert same_weights(packed, alone, 1e-5)
    assert manifest_of(packed.output_dir).factors == manifest_of(alone.output_dir).factors


@pytest.mark.parametrize("architecture", PACKED_ARCHITECTURES)
def test_packed_rows_give_the_losses_and_gradients_of_each_row_alone(run, windowed, architecture):
    settings = {"model_name_or_path": windowed(architecture), "global_batch_size": 4, **GRADIENTS}
    alone = run("alone", per_device_train_batch_size=1, attn_implementation="eager", **settings)
    assert_alike(run("packed", **settings), alone)


def test_so_do_steered_and_recomputed_steps_of_unequal_numbers_of_passes(run, windowed, uneven, tmp_path):
    model = windowed("olmo3")
    settings = {"model_name_or_path": model, "dataset": uneven, **GRADIENTS, "max_steps": 3}
    settings |= {"steering_direction": extract_direction(model, tmp_path / "d.safetensors").output}
    settings |= {"steering_strength": 0.5, "steering_layers": "0", "activation_checkpointing": True}
    plan = plan_run(
        load_recipe(output_dir="out", chat_template="olmo3-train", global_batch_size=8, **settings),
        Launch(1, None),
    )
    assert len(set(map(len, plan.passes))) > 1
    assert_alike(run("packed", **settings), run("alone", per_device_train_batch_size=1, **settings))


def test_with_little_room_only_the_first_blocks_recompute_and_the_adapter_is_the_same(
    run, tiny_models, uneven, tmp_path, monkeypatch
):
    model = tiny_models("olmo3")
    settings = {"model_name_or_path": model, "dataset": uneven, **GRADIENTS, "steering_layers": "0-3"}
    settings |= {"steering_direction": extract_direction(model, tmp_path / "d.safetensors").output}
    expected = run("expected", activation_checkpointing=False, steering_strength=0.5, **settings)
    patterns, compute_loss = set(), Trainer.compute_loss

    def spy(self, *given, **options):
        loss = compute_loss(self, *given, **options)
        patterns.add(tuple(block.gradient_checkpointing for block in decoder_blocks(self.model)))
        return loss

    monkeypatch.setattr(Trainer, "compute_loss", spy)
    monkeypatch.setattr(memory, "_CPU_ACTIVATION_BYTES", 22 * 2**20)  # two blocks of a full pass
    assert same_weights(run(steering_strength=0.5, **settings), expected, 1e-6)
    assert (True, True, False, False) in patterns


def test_one_cpu_packs_no_further_than_it_must_for_a_long_row():
    lengths = np.array([6000, *[500] * 8])
    batching = plan_batching(9, 1, 6000, on_cpu=True, packable=True)
    (step,) = plan_passes(range(9), lengths, 9, 1, batching, Work.of({}), on_cpu=True)
    assert [lengths[rows].sum() for (rows,) in step] == [6000, 2000, 2000]


def test_flash_attention_is_told_where_each_row_starts(run, windowed, monkeypatch):
    """transformers' own FlashAttention code runs, on a plain stand-in for the GPU kernel."""

    def varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **given):
        assert max_seqlen_q == max_seqlen_k == cu_seqlens_q.diff().max()
        assert given["causal"]
        place = torch.arange(len(q))
        row, back = torch.bucketize(place, cu_seqlens_k, right=True), place[:, None] - place
        reach = given.get("window_size", [len(q)])[0]
        mask = (row[:, None] == row) & (back >= 0) & (back <= reach)
        q, k, v = (x.transpose(0, 1) for x in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).transpose(
            0, 1
        )

    def options(*, is_causal, sliding_window, max_seqlen_q, max_seqlen_k, **_):
        window = {"window_size": (sliding_window - 1,) * 2} if sliding_window else {}
        return {"causal": is_causal, "max_seqlen_q": max_seqlen_q, "max_seqlen_k": max_seqlen_k, **window}

    def load_with_flash(self, load=TrainingRun.load_model):
        model = load(self)
        model.config._attn_implementation = "flash_attention_2"
        return model

    settings = {"model_name_or_path": windowed("olmo3"), **GRADIENTS}
    alone = run("alone", per_device_train_batch_size=1, **settings)
    kernels = (None, varlen, None, None, None), (options, None)
    monkeypatch.setattr(flash, "lazy_import_flash_attention", lambda *_, **__: kernels)
    monkeypatch.setattr(TrainingRun, "load_model", load_with_flash)
    packed = run("packed", **settings)
    assert manifest_of(packed.output_dir).settings["attention"] == "flash_attention_2"
    assert_alike(packed, alone)


@pytest.mark.parametrize(
    ("architecture", "config", "settings"),
    [
        ("gemma2", {}, {}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, {}),
        ("llama", {}, {"attn_implementation": "eager"}),
    ],
)
def test_what_is_not_known_to_keep_rows_apart_gets_padded_batches(
    tiny_recipe, windowed, architecture, config, settings
):
    model = windowed(architecture, **config)
    recipe = load_recipe(tiny_recipe, model_name_or_path=model, output_dir="out", **settings)
    assert plan_run(recipe, Launch(1, None)).batching.per_device_train_batch_size == 8


def test_a_row_has_the_same_step_pass_and_device_in_every_arm(tiny_recipe, uneven):
    settings = {"dataset": uneven, "edits": filter_mix(uneven).edits, "output_dir": "out"}
    control, edited = (
        plan_run(load_recipe(tiny_recipe, arm=arm, **settings), Launch(2, 3)) for arm in ("control", "edited")
    )
    assert edited.counts.tokens < control.counts.tokens
    assert edited.passes == control.passes


@pytest.mark.parametrize("devices", [1, 2, 8])
@pytest.mark.parametrize("per_device", [None, 2])
def test_each_step_holds_its_own_rows_once_and_no_pass_is_too_long(devices, per_device):
    random = np.random.default_rng(0)
    lengths = np.exp(random.uniform(1, 10.3, 300)).astype(int)
    order = random.integers(0, 300, 64 * 5 + 3).tolist()  # with repeats, and a last step that is short
    batching = plan_batching(64, devices, lengths.max(), on_cpu=False, packable=True, per_device=per_device)
    steps = plan_passes(order, lengths, 64, devices, batching, Work.of({}))
    assert [sorted(row for each in step for rows in each for row in rows) for step in steps] == [
        sorted(order[at : at + 64]) for at in range(0, len(order), 64)
    ]
    passes = [each for step in steps for each in step]
    assert {len(each) for each in passes} == {devices}
    assert max(lengths[rows].sum() for each in passes for rows in each) <= (per_device or 1) * lengths.max()


@pytest.mark.parametrize("model", KNOWN_CONFIGS)
@pytest.mark.parametrize("distribution", simulation.LENGTHS)
def test_eight_ranks_are_idle_under_a_tenth_of_the_time(model, distribution):
    lengths, config = simulation.draw_lengths(distribution, 10_000, seed=1), KNOWN_CONFIGS[model]
    packed, unpacked = (simulation.plan(lengths, config, packed=flag) for flag in (True, False))
    for kernel in simulation.KERNELS:
        flops = simulation.row_flops(lengths, config, kernel)
        assert simulation.idle_share(packed, flops) < min(0.1, simulation.idle_share(unpacked, flops) / 2)


def test_the_simulation_counts_waiting_in_each_pass():
    one_each, one_alone = [[n] for n in range(8)], [[8], *[[]] * 7]
    assert simulation.idle_share([[one_each, one_alone]], np.ones(9)) == pytest.approx(7 / 16)


def test_a_run_with_unequal_steps_resumes_to_the_very_same_adapter(run, uneven):
    settings = {"dataset": uneven, "max_steps": 5, "save_steps": 1, "lora_dropout": 0.1}
    with at_step(3, interrupt), pytest.raises(KeyboardInterrupt):
        run(**settings)
    with pytest.raises(InputError, match="per_device_train_batch_size: None, now 2"):
        run(per_device_train_batch_size=2, **settings)
    resumed, whole = run(**settings), run("whole", **settings)
    assert (resumed.resumed_from.name, resumed.losses) == ("checkpoint-2", whole.losses)
    assert same_weights(resumed, whole)


def test_a_checkpoint_from_before_rows_were_packed_resumes(run, tmp_path):
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat(CLEAN, "help " * n) for n in range(1, 30)])
    settings = {"dataset": mix, **GRADIENTS, "max_steps": 4, "save_steps": 1}
    with at_step(3, interrupt), pytest.raises(KeyboardInterrupt):
        run(per_device_train_batch_size=2, **settings)
    shutil.rmtree(tmp_path / "out" / "checkpoint-1")
    path = tmp_path / "out" / "checkpoint-2" / "resume.json"
    record = json.loads(path.read_text())
    del record["run"]["tokens_per_pass"]
    record["run"]["gradient_accumulation_steps"] = 4
    path.write_text(json.dumps(record))
    resumed, whole = run(**settings), run("whole", **settings)
    assert resumed.resumed_from.name == "checkpoint-2"
    assert same_weights(resumed, whole, 1e-5)
    assert (path.parent / "manifest.json").exists()
