"""The settings of a rollout run, and of the report that compares arms."""

from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from toolkit.models.settings import Engine, Sampling
from toolkit.records import Record
from toolkit.settings import ACCEPT, LAYER_SYNTAX, REQUIRED, Layers, Name, Names, setting

Unit = Literal["residual", "direction"]

EQUIVALENCE_MARGIN = 0.02
CALIBRATION_SIZE = 200
"""How many rollouts of each folder are sampled to check a judge."""

PROMPTS = setting(
    (),
    "Prompts to sample replies to: a file, or a set that `toolkit prompts` lists. "
    "Default: the demo's held-out prompts.",
    "SOURCE",
)
TEMPLATE = setting(
    None, "Chat template: a bundled template's name or a .jinja file. Default: the model's own.", "NAME"
)
SYSTEM = setting(
    None,
    "System message for every prompt, put before any of the prompt's own. "
    "Default: the chat template's, if any.",
    "TEXT",
)
PREFILL = setting(None, "Text that starts every reply. It is appended to the generation prompt.", "TEXT")
AUDIT_DATA = setting(
    None,
    "Training data, used to audit the chat template and to find prompts that the model was trained on. "
    "Default: the mix that an adapter was trained on.",
    "MIX",
)
STEERED_LAYERS = setting(None, f"Layers to steer, {LAYER_SYNTAX}. Default: the middle third.", "LAYERS")


class SteeringOptions(Record):
    """Activation steering: a vector is added to the residual stream at every position, the prompt's too."""

    direction: Name = setting(REQUIRED, "Steering vector: a file that `toolkit direction` wrote.", "FILE")
    strength: float = setting(
        REQUIRED, "Steering strength, as a multiple of each layer's mean residual norm.", allow_inf_nan=False
    )
    layers: Layers | None = STEERED_LAYERS
    unit: Unit = setting(
        "residual", "What the strength multiplies: the layer's mean residual norm, or the vector's length."
    )
    random_seed: int | None = setting(
        None, "Seed of a random vector of the same norm, which is added instead as a control.", ge=0
    )


class RolloutOptions(Record):
    """How to sample rollouts, which are a model's replies to a set of prompts."""

    prompts: Names = PROMPTS
    template: Name | None = TEMPLATE
    system: str | None = SYSTEM
    prefill: str | None = PREFILL
    data: Name | None = AUDIT_DATA
    overlong_prompts: Literal["error", "drop"] = setting(
        "error",
        "What to do with a prompt that fills a model's context: error, or drop it from every arm.",
        "POLICY",
    )
    sampling: Sampling = Sampling()
    accept: Names = ACCEPT
    engine: Engine = Engine()
    steering: SteeringOptions | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.engine.backend == "chat":
            for name in ("template", "prefill", "data", "accept"):
                if getattr(self, name):
                    raise ValueError(f"{name} does nothing with a chat API, which applies its own template")
            if self.overlong_prompts == "drop":
                raise ValueError(
                    "overlong_prompts cannot be drop with a chat API, whose tokens are not known"
                )
        return self


class ReportOptions(Record):
    """What the report of a comparison shows."""

    title: str | None = setting(None, "Title of the report.", "TEXT")
    notes: tuple[str, ...] = setting((), "Note of your own, shown before the report's caveats.", "TEXT")
    measures: Names = setting(
        (),
        "Further measure to report: a column of your verdicts, a bundled pack, or one of accuracy, "
        "truncated, no_reasoning, no_answer, tokens, answer_words and reasoning_words.",
        "NAME",
        "--measure",
    )
    by: Names = setting((), "Column of the prompts to split the results by, such as harm.", "COLUMN")
    headline: str = setting(
        "vea",
        "Measure that the report leads with: vea for the main behaviour's rate, within_prompt_gap, or "
        "anything that --measure takes.",
        "NAME",
    )
    margin: float = setting(
        EQUIVALENCE_MARGIN,
        "Equivalence margin: the largest difference in refusal rate that counts as no change. It is a "
        "fraction, so 0.02 is 2 points. Choose it before you see the results.",
        "FRACTION",
        gt=0,
        lt=0.5,
    )
    show_harmful: bool = setting(
        False,
        "Include replies to harmful prompts and to prompts without a harm level in the report, and the text "
        "of the sample edits.",
    )
    edits: Path | None = setting(
        None, "Edit log to show sample edits from. Default: the one that the arms were trained with.", "LOG"
    )
