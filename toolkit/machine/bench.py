"""What the checks share: the small model, its rows, and the training runs that several of them compare with.

Libraries are imported where they are first needed, so that a missing one costs only the checks that use it.
"""

import json
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from toolkit.machine.job import Job
from toolkit.machine.results import Hardware, Run

STEPS = 4
RESUME_STEP = 2


class Bench:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._done: dict[str, Run] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.job.folder))

    @cached_property
    def hardware(self) -> Hardware:
        from toolkit.machine.devices import describe_hardware

        return describe_hardware(self.job.attention)

    @property
    def dtype(self) -> str:
        """bfloat16, as in the OLMo recipes, except on a GPU that lacks it. Any CPU can emulate it."""
        return "bfloat16" if self.hardware.device == "cpu" else self.hardware.dtype

    @cached_property
    def model(self) -> Path:
        from toolkit.machine import specimen

        return specimen.save_model(self.new_folder(), specimen.SMALL)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The recipe that every run starts from."""
        from toolkit.machine import specimen

        return {
            "model_name_or_path": str(self.model),
            "chat_template": specimen.TEMPLATE,
            "dataset": str(specimen.save_rows(self.new_folder(), specimen.ROW_WORDS)),
            "encoded_cache": str(self.new_folder()),
            "dtype": self.dtype,
            "attn_implementation": self.job.attention,
            "global_batch_size": 8,
            "max_steps": STEPS,
            "warmup_steps": 0,
            "learning_rate": 1e-3,
            # Near the size of a gradient. With the usual 1e-8, Adam would turn rounding in a gradient of
            # almost zero into a whole step, and would hide a gradient that is wrongly scaled.
            "adam_epsilon": 1e-3,
            "max_grad_norm": 100.0,
            "save_strategy": "no",
        }

    @cached_property
    def steering(self) -> dict[str, Any]:
        """The settings that add a steering vector."""
        from toolkit.machine import specimen

        direction = specimen.save_direction(self.new_folder(), self.model)
        return {"steering_direction": str(direction), "steering_strength": 0.5, "steering_layers": "0-2"}

    def trained(self, **changes: Any) -> Run:
        """A run of the toolkit's trainer in this process."""
        from toolkit.machine.runs import train

        settings = self.settings | changes
        return self._once("trained", settings, lambda: train(settings, self.new_folder()))

    def reference(self, **changes: Any) -> Run:
        """The same run in plain PyTorch, in float32 on the CPU."""
        from toolkit.machine.reference import train_plainly

        settings = self.settings | changes
        return self._once("reference", settings, lambda: train_plainly(settings, self.new_folder()))

    def _once(self, kind: str, settings: dict[str, Any], make: Callable[[], Run]) -> Run:
        key = json.dumps([kind, settings], sort_keys=True)
        if key not in self._done:
            self._done[key] = make()
        return self._done[key]
