"""Planning a training run: its rows, their order and their batches, all checked before weights are loaded."""

import logging
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.audit.findings import Audit
from toolkit.checkpoints import Checkpoint, find_model
from toolkit.data.edit_log import read_edit_log
from toolkit.data.jsonl import check_is_file
from toolkit.data.mix import open_mix
from toolkit.errors import InputError, counted
from toolkit.manifest import UNKNOWN, Factors, Input, fingerprint
from toolkit.models.attention import FLASH, choose_attention
from toolkit.models.directions import Direction, load_direction, parse_layers
from toolkit.outputs import user_cache
from toolkit.progress import Progress, silent
from toolkit.templates.encoder import Encoder
from toolkit.templates.loading import load_chat_format
from toolkit.templates.vocabulary import no_embedding
from toolkit.training.encoding import ArmRows, EncodedRows, Placebo, Source, encode_arm, encode_mix
from toolkit.training.experts import plan_experts
from toolkit.training.launch import Launch
from toolkit.training.passes import Batching, Pass, Work, check_divides, plan_passes
from toolkit.training.quantisation import check_quantisable
from toolkit.training.recipe import Recipe
from toolkit.training.selection import held_out_rows, take_dose

logger = logging.getLogger(__name__)

# Settings with these prefixes change where, how fast or how loudly a run goes, but not what it learns.
_INCIDENTAL = (
    *("output_dir", "save_", "resume_"),
    *("run_name", "project", "report_to", "trackio_", "log", "disable_tqdm"),
    *("per_device_", "activation_", "gradient_checkpointing", "dataloader_", "ddp_", "local_rank", "use_cpu"),
    *("attn_implementation", "deepspeed"),
    *("model_name_or_path", "model_revision", "max_length", "seed"),  # each is covered by another factor
)


@dataclass(frozen=True)
class Counts:
    """How much a run trains on."""

    rows: int
    dropped_rows: int
    held_out_rows: int
    """The rows that are left out because they share a prompt with a held-out row."""
    steps: int
    tokens: int
    trained_tokens: int
    """The tokens that carry loss."""
    longest_row: int
    edits: int | None
    """The number of edited rows in the edit log, if there is a log."""
    edits_in_loss: int | None
    """How many of those change trained tokens. For the control, how many would."""
    masked_rows: int | None
    """The number of unresolved rows, whose flagged sentences carry no loss in a treated arm."""


@dataclass(frozen=True)
class SteeringPlan:
    """The vector that preventative steering adds during training, and where."""

    direction: Direction
    layers: tuple[int, ...]
    strength: float
    random_seed: int | None = None
    """If set, a random vector of the same norm is added in the direction's place."""

    def offsets(self, training_seed: int) -> dict[int, np.ndarray]:
        direction = self.direction
        if self.random_seed is not None:  # one vector for all seeds would be a sample of one
            direction = direction.at_random(int(fingerprint([self.random_seed, training_seed]), 16))
        return {layer: direction.offset(layer, self.strength) for layer in self.layers}

    def settings(self) -> dict[str, Any]:
        return {
            "direction": self.direction.fingerprint,
            "layers": list(self.layers),
            "strength": self.strength,
            **({} if self.random_seed is None else {"random_seed": self.random_seed}),
        }


@dataclass(frozen=True)
class Plan:
    """Everything about a run that is known before weights are loaded."""

    recipe: Recipe
    launch: Launch
    base: Checkpoint
    source: Source
    rows: ArmRows
    order: list[int]
    """Row numbers. Each `global_batch_size` of them make a step."""
    steering: SteeringPlan | None
    audit: Audit
    counts: Counts
    experts: tuple[str, ...]
    """The fused experts that are adapted beyond what PEFT does by itself."""

    @property
    def on_cpu(self) -> bool:
        return bool(self.recipe.trainer.get("use_cpu"))

    @cached_property
    def batching(self) -> Batching:
        longest = int(self.rows.originals.index["length"][self.order].max())
        config, devices = self.base.read_json("config.json"), self.launch.world_size
        return self.recipe.batching(config, self.attention, devices, longest, on_cpu=self.on_cpu)

    @cached_property
    def passes(self) -> list[list[Pass]]:
        """For each step and each of its passes, the rows of each device. They are the same in every arm."""
        lengths, size = self.rows.originals.index["length"], self.recipe.run.global_batch_size
        devices, work = self.launch.world_size, Work.of(self.base.model_config())
        return plan_passes(self.order, lengths, size, devices, self.batching, work, on_cpu=self.on_cpu)

    @cached_property
    def most_passes(self) -> int:
        return max(map(len, self.passes))

    @cached_property
    def _tokens_so_far(self) -> tuple[np.ndarray, np.ndarray]:
        """The running totals of tokens by pass, and of passes by step."""
        lengths = self.rows.column("length")
        tokens = [sum(lengths[rows].sum() for rows in each) for step in self.passes for each in step]
        return np.cumsum([0, *tokens]), np.cumsum([0, *map(len, self.passes)])

    def tokens_in(self, steps: int, passes: int = 0) -> int:
        """The number of tokens in the first `steps` steps and the next `passes` passes, without padding."""
        tokens, first_pass = self._tokens_so_far
        return int(tokens[first_pass[steps] + passes])

    @cached_property
    def attention(self) -> str | None:
        """The attention kernel. Reading this may download one, except in a dry run."""
        model, config = self.recipe.model, self.base.read_json("config.json")
        is_put_off = self.recipe.run.dry_run and model.attn_implementation == FLASH
        asked = None if is_put_off else model.attn_implementation
        return choose_attention(config, model.dtype, self.on_cpu, asked)

    @cached_property
    def behaviour(self) -> dict[str, Any] | None:
        """The name and the stored copy of the edit log's pack, by which the model's rollouts are judged."""
        if not self.recipe.run.edits:
            return None
        header, _ = read_edit_log(self.recipe.run.edits)
        return {"name": header.behaviour, "pack": header.pack}

    @cached_property
    def inputs(self) -> dict[str, Input]:
        run = self.recipe.run
        files = {"edits": run.edits, "direction": run.steering_direction, "held_out": run.held_out}
        return {"dataset": self.source.input} | {
            name: Input.of(Path(path)) for name, path in files.items() if path
        }

    @cached_property
    def treatment(self) -> dict[str, Any]:
        """What is meant to differ between arms. The control's log and a strength of 0 change nothing."""
        is_treated = self.recipe.run.arm not in (None, "control")
        # The first release drew another placebo, and trained on unresolved rows whole.
        is_revised = is_treated and (self.recipe.run.arm == "placebo" or self.counts.masked_rows)
        return {
            "dataset": self.source.input.sha256,
            "arm": self.recipe.run.arm if is_treated else None,
            "edits": self.inputs["edits"].sha256 if is_treated else None,
            "steering": self.steering.settings() if self.steering and self.steering.strength else None,
            **({"method": 2} if is_revised else {}),
            **({} if self.recipe.run.dose in (None, 1) else {"dose": self.recipe.run.dose}),
        }

    @cached_property
    def factors(self) -> Factors:
        """What must be equal between arms. The manifest records it, and `compare` checks it."""
        run, settings = self.recipe.run, asdict(self.recipe.model) | self.recipe.trainer
        is_half = bool(settings.get("bf16") or settings.get("fp16"))
        return {
            "base": {
                "weights": self.base.weights_id(),
                "config": fingerprint(self.base.read_json("config.json")),
            },
            "training": {
                "chat_format": self.source.encoder.format.fingerprint,
                "reasoning_opening": run.reasoning_opening,
                "global_batch_size": run.global_batch_size,
                # In half precision, DeepSpeed keeps the adapter and its gradients so too. Others do not.
                "adapter_in_half_precision": is_half and self.launch.zero_stage is not None,
                **{name: value for name, value in settings.items() if not name.startswith(_INCIDENTAL)},
                **({"adapted_experts": list(self.experts)} if self.experts else {}),
            },
            "row_order": {
                "seed": self.recipe.trainer["seed"],
                "rows": fingerprint(self.rows.originals.index["identity"][self.order].tolist()),
                "original": self.source.input.sha256 if run.edits else UNKNOWN,
            },
        }


def plan_run(
    recipe: Recipe, launch: Launch, progress: Progress = silent, placebo: Placebo | None = None
) -> Plan:
    """Encode and audit a recipe's mix, and fix the rows of each step. `placebo` makes the placebo arm."""
    run, settings = recipe.run, recipe.trainer
    if not run.dataset:
        raise InputError("--dataset", "is missing", "Give it as a flag or in the --config file.")
    check_divides(run.global_batch_size, launch.world_size, settings["per_device_train_batch_size"])
    mix = open_mix(recipe.dataset, subset=run.dataset_subset, split=run.dataset_split)
    if any(shard.size is None for shard in mix.shards):
        raise InputError(mix.name, "is a pipe, which cannot be read again", "Save it to a file.")
    base = find_model(recipe.model.model_name_or_path, recipe.model.model_revision)
    if base.is_adapter:
        raise InputError(base.name, "is an adapter", "Name its base model, or merge it into that first.")
    check_quantisable(recipe, launch, base)
    steering, experts = _plan_steering(recipe, base), plan_experts(base, recipe)
    encoder = Encoder(
        load_chat_format(base, run.chat_template, flag="--chat_template"), run.reasoning_opening
    )

    source = Source(mix, encoder, Path(run.encoded_cache or user_cache() / "encoded"), progress)
    originals, audit = encode_mix(source, base.name)
    audit.enforce(run.accept)
    changed = None
    if run.edits and run.arm:
        changed = encode_arm(source, Path(run.edits), run.arm, placebo, settings["seed"])
        changed = take_dose(changed, run.dose, settings["seed"]) if run.dose else changed
    limit = settings["max_length"] or base.context_length()
    fitting = _rows_that_fit(source, originals, limit, drop=run.overlong_rows == "drop")
    kept = _without_held_out(source, fitting, Path(run.held_out)) if run.held_out else fitting
    positions = plan_order(
        len(kept),
        seed=settings["seed"],
        epochs=settings["num_train_epochs"],
        max_steps=settings["max_steps"],
        global_batch_size=run.global_batch_size,
    )
    order = kept[positions].tolist()
    rows = ArmRows(originals, None if run.arm == "control" else changed)
    _check_embedded(base, encoder, rows, order)
    lengths = rows.column("length")[order]
    counts = Counts(
        rows=len(kept),
        dropped_rows=len(originals.index) - len(fitting),
        held_out_rows=len(fitting) - len(kept),
        steps=math.ceil(len(order) / run.global_batch_size),
        tokens=int(lengths.sum()),
        trained_tokens=int(rows.column("trained")[order].sum()),
        longest_row=int(lengths.max()),
        edits=changed.notes["edits"] if changed else None,
        edits_in_loss=_edits_in_loss(ArmRows(originals, changed), order, recipe) if changed else None,
        masked_rows=len(changed.notes["masked"]) if changed else None,
    )
    if run.keep_steps and run.keep_steps[-1] >= counts.steps:
        cause = f"has step {run.keep_steps[-1]:,}, and the run has {counted(counts.steps, 'step')}"
        raise InputError("--keep_steps", cause, "Name steps before the last, which is the adapter itself.")
    if 1 in run.keep_steps and settings["warmup_steps"]:
        cause = "has step 1, which changes nothing, since a warm-up starts at a learning rate of 0"
        raise InputError("--keep_steps", cause, "Name a later step.")
    if counts.steps == 1:
        logger.warning(
            "This run has one step, and with a warm-up that step has a learning rate of 0. "
            "Lower --global_batch_size, or raise --num_train_epochs or --max_steps."
        )
    if limit and counts.longest_row > limit:
        logger.warning(
            "An edit makes a row %d tokens long. It is kept, whole, as in the control.", counts.longest_row
        )
    return Plan(recipe, launch, base, source, rows, order, steering, audit, counts, experts)


def plan_order(rows: int, *, seed: int, epochs: float, max_steps: int, global_batch_size: int) -> list[int]:
    """The order of the rows: one shuffle for each epoch.

    It depends on the number of rows and on nothing in them, so an edit cannot move a row to another step.
    """
    total = max_steps * global_batch_size if max_steps > 0 else math.ceil(rows * epochs)
    random = np.random.default_rng(seed)
    shuffles = [random.permutation(rows) for _ in range(math.ceil(total / rows))]
    return [int(position) for position in np.concatenate(shuffles)[:total]]


def _rows_that_fit(source: Source, originals: EncodedRows, limit: int | None, *, drop: bool) -> np.ndarray:
    """The rows within the limit before any edit. None is ever cut, which would lose its stop token."""
    lengths = originals.index["length"]
    fits = lengths <= (limit or math.inf)
    overlong = np.flatnonzero(~fits).tolist()
    if overlong:
        if not (drop and fits.any()):
            first = next(islice(source.rows("Reading"), overlong[0], None))
            others = f" ({counted(len(overlong) - 1, 'more row')} too)" if len(overlong) > 1 else ""
            raise InputError(
                first.place,
                f"has {lengths[overlong[0]]:,} tokens, which passes the limit of {limit:,}{others}",
                ("Pass --overlong_rows drop to leave such rows out, or set" if fits.any() else "Set")
                + f" --max_length {lengths.max()} (the default is the model's context).",
            )
        logger.warning("Rows dropped for passing the maximum length: %d.", len(overlong))
    return np.flatnonzero(fits)


def _without_held_out(source: Source, rows: np.ndarray, held_out: Path) -> np.ndarray:
    check_is_file(held_out)
    kept = np.setdiff1d(rows, np.array(held_out_rows(source, held_out), rows.dtype))
    if not len(kept):
        remedy = "Name rows that are not in the training data."
        raise InputError(held_out, f"has every prompt of {source.mix.name}, so no row is left", remedy)
    return kept


def _check_embedded(base: Checkpoint, encoder: Encoder, rows: ArmRows, order: list[int]) -> None:
    """Refuse rows with a token that the model has no embedding for. A tokenizer may have unused ones."""
    size, tokenizer = base.model_size("vocab_size"), encoder.format.tokenizer
    if size is None or max(tokenizer.get_vocab().values()) < size:
        return
    for row in map(rows.__getitem__, sorted(set(order))):
        token = int(row.ids.max())
        if token >= size:
            raise no_embedding(base, f"{tokenizer.id_to_token(token)!r} ({token}), in row {row.row}", size)


def _edits_in_loss(rows: ArmRows, order: list[int], recipe: Recipe) -> int:
    """Count the edits that change trained tokens, and refuse a treated arm in which none does."""
    drawn = rows.positions.keys() & set(order)
    changed = set(filter(rows.changes_the_loss, drawn))
    if not changed:
        if drawn and recipe.run.arm == "placebo":
            why, remedy = "no edited row has another sentence to remove", "Use more rows, or another arm."
        elif drawn:
            why = "they lie in text that is not trained on"
            remedy = "See `toolkit audit-template --show ROW`."
        else:
            more = "--dose" if recipe.run.dose else "--max_length"
            why, remedy = "no step has an edited row", f"Check the log, or raise --max_steps or {more}."
        error = InputError(str(recipe.run.edits), f"has no edit that reaches the loss: {why}", remedy)
        if recipe.run.arm != "control":
            raise error
        logger.warning("%s The other arms will be refused.", error)
    return len(changed.difference(rows.changed.notes["masked"] if rows.changed else ()))


def _plan_steering(recipe: Recipe, base: Checkpoint) -> SteeringPlan | None:
    run = recipe.run
    if run.steering_direction is None or run.steering_strength is None:
        return None
    direction = load_direction(run.steering_direction)
    direction.check_fits(base, run.steering_direction)
    if direction.source.get("weights") != base.weights_id():
        logger.warning("The direction is from other weights: %s.", direction.source.get("model"))
    layers = parse_layers(run.steering_layers, len(direction.vectors), "--steering_layers")
    return SteeringPlan(direction, layers, run.steering_strength, run.steering_random_seed)
