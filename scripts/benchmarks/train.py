"""The recipe beside TRL's `SFTTrainer`, on one model, LoRA, attention kernel and set of rows.

Each runs in a process of its own, on the same ids and labels. Only the steps are timed, and tokens are
counted without padding. On a GPU an untimed epoch comes first, in which kernels are compiled, and the model
by default has random weights, so that no network is needed. Memory is the peak of the GPU, or else of the
process.
"""

import json
import math
import os
import resource
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import PreTrainedTokenizerFast, TrainerCallback
from trl import SFTConfig, SFTTrainer, get_peft_config, pack_dataset

from scripts.benchmarks.device import device
from scripts.benchmarks.measuring import BenchmarkError, in_own_process
from scripts.benchmarks.packing import LONGEST, draw_lengths
from scripts.benchmarks.printing import header, row
from scripts.benchmarks.settings import BASE_MODEL, RANDOM_MODEL, Settings, mix_or_demo, read_conversations
from toolkit import TrainingRun, load_recipe, prepare_training
from toolkit.machine import specimen
from toolkit.models.hardware import keep_freed_memory
from toolkit.templates.encoder import IGNORE
from toolkit.training.architectures import KNOWN_CONFIGS
from toolkit.training.plan import Plan, plan_order

STOCK = "Stock `SFTTrainer`: one padded batch"
ONE_ROW = "TRL with its best flags and one row a pass"
PACKED = "TRL with its best flags and packing"
RECIPE = "The recipe"

SIZES_BY_GIB = {70: (32, LONGEST), 39: (16, LONGEST), 21: (8, 8000), 0: (2, 8000)}
"""By a card's memory: how many of OLMo 3 7B's 32 layers the random model has, and its longest row."""


@dataclass(frozen=True)
class Job:
    model: str
    mix: Path
    steps: int
    batch: int
    epochs: int
    """Only the last is timed."""
    checkpointing: bool = False
    """TRL's. The recipe decides for itself."""


@dataclass(frozen=True)
class Measured:
    tokens: int
    dtype: str
    attention: str
    tokens_a_second: float
    peak_bytes: int
    losses: list[float]


def run(settings: Settings) -> None:
    # TRL refuses a process that sees several GPUs.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    has_gpu = torch.cuda.is_available()
    model = settings.model or (RANDOM_MODEL if has_gpu else BASE_MODEL)
    steps, batch = (1, 2) if settings.small else (2, 16 if has_gpu else 8)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if model == RANDOM_MODEL:
            os.environ["HF_HUB_OFFLINE"] = "1"
            what = in_own_process(save_random_model, folder, steps * batch, settings.small)
            model, mix = name, settings.mix or folder / "rows.jsonl"
        else:
            what, mix = model, mix_or_demo(settings.mix, "--mix")
        print(f"{what} on {device()}, for {steps} × {batch} rows of {mix.name}.\n")
        chosen = save_some_rows(mix, folder / "chosen.jsonl", steps, batch)
        job = Job(model, chosen, steps, batch, epochs=2 if has_gpu or settings.small else 1)
        header("Trainer", "Checkpointing", "Tokens a second", "Peak memory")
        runs = {trainer: report(trainer, job) for trainer in (STOCK, ONE_ROW, PACKED, RECIPE)}
    conclude({trainer: each for trainer, each in runs.items() if each})


def report(trainer: str, job: Job) -> Measured | None:
    """Measure a trainer and print its line. TRL's best flags recompute activations only if they must."""
    for checkpointing in (False, True) if trainer in (ONE_ROW, PACKED) else (True,):
        if measured := in_own_process(measure, trainer, replace(job, checkpointing=checkpointing)):
            recomputes = "as needed" if trainer == RECIPE else "on" if checkpointing else "off"
            row(
                trainer,
                recomputes,
                f"{measured.tokens_a_second:.0f}",
                f"{measured.peak_bytes / 2**30:.1f} GiB",
            )
            return measured
    row(trainer, "on", "out of memory", "")
    return None


def conclude(runs: dict[str, Measured]) -> None:
    if RECIPE not in runs or PACKED not in runs:
        raise BenchmarkError("the recipe or its peer did not fit. Free the GPU, or give shorter rows.")
    ours, speed = runs[RECIPE], runs[RECIPE].tokens_a_second
    fastest = max(each.tokens_a_second for name, each in runs.items() if name != RECIPE)
    # TRL's packing moves rows to other steps, so its losses are of other batches.
    losses = [each.losses for name, each in runs.items() if name != PACKED]
    apart = max(max(step) - min(step) for step in zip(*losses, strict=True))
    print(
        f"\nThe recipe runs at {speed / runs[PACKED].tokens_a_second:.2f} times the speed of TRL with "
        f"packing, and {speed / fastest:.2f} times that of TRL's fastest line.\n"
        f"{ours.tokens:,} tokens an epoch, in {ours.dtype}, with {ours.attention} attention."
    )
    if losses[1:]:
        print(f"Without TRL's packing, a step's losses differ by at most {apart:.1e}.")


def save_random_model(folder: Path, rows: int, is_small: bool) -> str:
    """Save OLMo 3's architecture at a size that suits the card, and rows of Dolci's range of lengths."""
    sizes, lengths = specimen.SMALL, specimen.ROW_WORDS[:rows]
    if not is_small:
        gib = torch.cuda.get_device_properties().total_memory / 2**30 if torch.cuda.is_available() else 0
        layers, longest = next(each for least, each in SIZES_BY_GIB.items() if gib >= least)
        config = KNOWN_CONFIGS["allenai/Olmo-3-1025-7B"]
        sizes = {name: config[name] for name in (*specimen.SMALL, "vocab_size") if name in config}
        sizes["num_hidden_layers"] = layers
        lengths = (draw_lengths("log-normal, median 8,000", rows) * longest // LONGEST).tolist()
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        specimen.save_model(folder, sizes)
    specimen.save_rows(folder, lengths)
    return f"OLMo 3 with random weights ({sizes['num_hidden_layers']} layers of width {sizes['hidden_size']})"


def save_some_rows(mix: Path, path: Path, steps: int, batch: int) -> Path:
    """A mix of exactly one epoch, so that every trainer times the same tokens however it orders them."""
    rows = read_conversations(mix)
    order = plan_order(len(rows), seed=42, epochs=1, max_steps=steps, global_batch_size=batch)
    path.write_text("".join(json.dumps({"messages": rows[n]["messages"]}) + "\n" for n in order))
    return path


class Clock(TrainerCallback):  # type: ignore[misc]
    """The time at which training begins and each step ends, once the GPU has caught up."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    on_step_end = on_train_begin


def measure(name: str, job: Job) -> Measured | None:
    """None if the GPU has no room."""
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):  # where TRL prints its logs
        plan = prepare_training(
            load_recipe(
                model_name_or_path=job.model,
                dataset=job.mix,
                chat_template="olmo3-train",
                output_dir=Path(folder, "out"),
                encoded_cache=Path(folder, "encoded"),
                num_train_epochs=job.epochs,
                global_batch_size=job.batch,
                warmup_steps=0,
                save_strategy="no",
            )
        )
        try:
            trainer = (
                train_with_recipe(plan, clock) if name == RECIPE else train_with_trl(name, plan, job, clock)
            )
        except Exception as error:  # the recipe turns it into a message of its own
            if any(isinstance(each, torch.OutOfMemoryError) for each in (error, error.__context__)):
                return None
            raise
    steps = (len(clock.times) - 1) // job.epochs
    tokens, seconds = plan.counts.tokens // job.epochs, clock.times[-1] - clock.times[-1 - steps]
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry][: job.steps]
    attention = trainer.model.config._attn_implementation
    return Measured(tokens, plan.recipe.model.dtype, attention, tokens / seconds, peak_bytes(), losses)


def peak_bytes() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def train_with_recipe(plan: Plan, clock: Clock) -> Any:
    keep_freed_memory()  # as the script does
    with TrainingRun(plan) as run:
        trainer = run.build_trainer(run.load_model())
        trainer.add_callback(clock)
        trainer.train()
        run.save(trainer)
    return trainer


def train_with_trl(name: str, plan: Plan, job: Job, clock: Clock) -> Any:
    """Stock sets only what makes it the same experiment. The best flags avoid padding and float32."""
    recipe, rows = plan.recipe, [plan.rows[number] for number in plan.order[: job.steps * job.batch]]
    labels = [torch.tensor(each.ids).masked_fill(~torch.tensor(each.loss), IGNORE).tolist() for each in rows]
    dataset = Dataset.from_dict({"input_ids": [each.ids.tolist() for each in rows], "labels": labels})
    settings: dict[str, Any] = {"per_device_train_batch_size": job.batch, "max_length": None}
    if name != STOCK:
        settings |= {
            "per_device_train_batch_size": 1,
            "gradient_accumulation_steps": job.batch,
            "activation_checkpointing": job.checkpointing,
            "model_init_kwargs": {"dtype": recipe.model.dtype, "attn_implementation": plan.attention},
        }
    if name == PACKED:  # packs as long as the recipe's, which cuts no row, in as many steps
        length = plan.batching.tokens_per_pass
        passes = math.ceil(len(pack_dataset(dataset, length)) / job.steps)
        settings |= {"packing": True, "max_length": length, "gradient_accumulation_steps": passes}
    shared = ("output_dir", "num_train_epochs", "learning_rate", "warmup_steps", "logging_steps")
    config = SFTConfig(
        **{name: recipe.trainer[name] for name in (*shared, "save_strategy")},
        use_cpu=plan.on_cpu,
        bf16=recipe.trainer["bf16"],  # its default, except where emulation would make it many times slower
        train_sampling_strategy="sequential",
        disable_tqdm=True,
        **settings,
    )
    chat_format = plan.source.encoder.format
    trainer = SFTTrainer(
        plan.base.name,
        config,
        train_dataset=dataset,
        processing_class=PreTrainedTokenizerFast(
            tokenizer_object=chat_format.tokenizer, **chat_format.special_tokens
        ),
        peft_config=get_peft_config(recipe.model),
        callbacks=[clock],
    )
    trainer.train()
    return trainer
