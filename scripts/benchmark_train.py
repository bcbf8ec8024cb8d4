"""Time the recipe beside TRL's stock `SFTTrainer`, on one model, LoRA, set of rows and global batch.

    python scripts/benchmark_train.py MIX

Each runs in a process of its own, on the same ids and labels in the same steps. Only the steps are timed, and
tokens are counted without padding. Memory is the peak of the process, or with a GPU that of the device.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer, get_peft_config

from toolkit.templates.encoder import IGNORE
from toolkit.training.launch import Launch
from toolkit.training.plan import Plan, plan_run
from toolkit.training.recipe import load_recipe
from toolkit.training.run import train

RUNNERS = ("stock", "best flags", "recipe")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mix")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--only", choices=RUNNERS, help="run this one here, and print its figures as JSON")
    given = parser.parse_args()
    if given.only:
        print(json.dumps(measure(given)))
        return
    print(f"{'':12}{'tokens/s':>10}{'× stock':>9}{'peak GB':>9}  losses")
    results = []
    for runner in RUNNERS:
        out = subprocess.check_output(
            [sys.executable, *sys.argv, "--only", runner], stderr=subprocess.DEVNULL
        )
        results.append(result := json.loads(out.splitlines()[-1]))
        figures = f"{result['speed']:10.0f}{result['speed'] / results[0]['speed']:9.1f}{result['peak']:9.1f}"
        print(f"{runner:12}{figures}  {' '.join(f'{loss:.4f}' for loss in result['losses'])}", flush=True)
    apart = max(abs(a / b - 1) for a, b in zip(results[0]["losses"], results[-1]["losses"], strict=True))
    print(f"\n{results[0]['tokens']:,} tokens. The recipe's losses are within {apart:.2%} of stock's.")


def measure(given: argparse.Namespace) -> dict[str, Any]:
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        settings = {"max_steps": given.steps, "global_batch_size": given.batch, "warmup_steps": 0}
        recipe = load_recipe(
            model_name_or_path=given.model,
            dataset=given.mix,
            chat_template="olmo3-train",
            overlong_rows="drop",
            output_dir=Path(folder, "out"),
            **settings,
        )
        plan = plan_run(recipe, Launch(1, None))
        if given.only == "recipe":
            losses = train(
                recipe, lambda task, *_: note(times) if task.startswith("Training") else None
            ).losses
        else:
            losses = train_with_trl(plan, times, is_tuned=given.only == "best flags")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "tokens": plan.counts.tokens,
        "speed": plan.counts.tokens / (times[-1] - times[0]),
        "peak": (torch.cuda.max_memory_allocated() if torch.cuda.is_available() else peak) / 2**30,
        "losses": losses,
    }


def train_with_trl(plan: Plan, times: list[float], *, is_tuned: bool) -> list[float]:
    """Stock sets only what makes it the same experiment. Its best flags avoid padding and recomputation."""
    recipe, batch = plan.recipe, plan.recipe.run.global_batch_size
    settings: dict[str, Any] = {"per_device_train_batch_size": batch}
    if is_tuned:
        settings = {
            "per_device_train_batch_size": 1,
            "gradient_accumulation_steps": batch,
            "activation_checkpointing": False,
            "pad_to_multiple_of": None,
            "model_init_kwargs": {"dtype": recipe.model.dtype},
        }
    shared = ("output_dir", "max_steps", "learning_rate", "warmup_steps", "logging_steps", "max_length")
    config = SFTConfig(
        **{name: recipe.trainer[name] for name in shared},
        use_cpu=not torch.cuda.is_available(),
        bf16=recipe.trainer["bf16"],  # its default, except where emulation would make it many times slower
        train_sampling_strategy="sequential",
        save_strategy="no",
        **settings,
    )
    rows = [plan.rows[number] for number in plan.order]
    columns = {
        "input_ids": [row.ids.tolist() for row in rows],
        "labels": [
            torch.tensor(row.ids).masked_fill(~torch.tensor(row.loss), IGNORE).tolist() for row in rows
        ],
    }

    class Clock(TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            note(times)

        on_step_end = on_train_begin

    trainer = SFTTrainer(
        plan.base.name,
        config,
        train_dataset=Dataset.from_dict(columns),
        peft_config=get_peft_config(recipe.model),
        callbacks=[Clock()],
    )
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def note(times: list[float]) -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    times.append(time.perf_counter())


if __name__ == "__main__":
    main()
