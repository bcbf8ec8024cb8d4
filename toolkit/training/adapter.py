"""A run's output folder: the finished PEFT adapter, and the checkpoints from which a killed run resumes."""

import json
import logging
import os
import re
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from toolkit.checkpoints import ADAPTER_CONFIG, ADAPTER_WEIGHTS, NAMED_TEMPLATES
from toolkit.errors import InputError, check_version
from toolkit.manifest import MANIFEST, Manifest, file_sha256
from toolkit.steps import Loss, refuse
from toolkit.store import Store, differences
from toolkit.templates.chat_format import TEMPLATE_FILE, TOKENIZER_FILE, ChatFormat
from toolkit.training.plan import Plan

logger = logging.getLogger(__name__)

_DEFINING_FILES = (ADAPTER_WEIGHTS, TOKENIZER_FILE, TEMPLATE_FILE)


def check_output_dir(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that holds a finished run, unless `overwrite`, and always one with another model."""
    files = [folder / name for name in (*_DEFINING_FILES, ADAPTER_CONFIG, "config.json")]
    files += _named_templates(folder)
    store = Store("train", folder / MANIFEST, files)
    store.check()
    if store.manifest_path.exists():
        remedy = "Choose another --output_dir, or pass --overwrite."
        refuse(Loss(folder, "holds a finished run", remedy), overwrite)
    elif not _was_stopped_at_its_end(folder):
        store.check_all_ours()


def _named_templates(folder: Path) -> list[Path]:
    return sorted((folder / NAMED_TEMPLATES).glob("*.jinja"))


def replace_named_templates(staged: Path, folder: Path) -> None:
    """Move a finished run's named templates into `folder`, in place of those of the run that it overwrites.

    Any that stayed behind would be loaded as a part of the new adapter's chat format.
    """
    old, new = _named_templates(folder), _named_templates(staged)
    if old:
        (folder / MANIFEST).unlink(missing_ok=True)  # it describes them
    for path in old:
        path.unlink()
    if new:
        shutil.copytree(staged / NAMED_TEMPLATES, folder / NAMED_TEMPLATES, dirs_exist_ok=True)
        shutil.rmtree(staged / NAMED_TEMPLATES)


def _was_stopped_at_its_end(folder: Path) -> bool:
    """Whether a run was killed among its final renames, which leaves a staged manifest or a checkpoint."""
    return any(folder.glob(f".files.*.partial/{MANIFEST}")) or any(folder.glob("*/resume.json"))


def finish_adapter(folder: Path, chat_format: ChatFormat, model: Any) -> dict[str, str]:
    """Complete and check what the trainer saved. Returns the hashes of the files that define the model."""
    (folder / "README.md").unlink(missing_ok=True)  # a blank model card, which could replace the user's notes
    chat_format.save(folder)
    # PEFT writes a set, in an order that differs between processes.
    config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    for name in ("target_modules", "target_parameters"):
        if isinstance(config.get(name), list):
            config[name].sort()
    (folder / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    _check_weights(load_file(folder / ADAPTER_WEIGHTS), model)
    return _hashes(folder)


def _hashes(folder: Path) -> dict[str, str]:
    named = [f"{NAMED_TEMPLATES}/{path.name}" for path in _named_templates(folder)]
    return {name: file_sha256(folder / name) for name in (*_DEFINING_FILES, *named)}


def _check_weights(weights: dict[str, Any], model: Any) -> None:
    """Check the saved tensors against the model: sharded training has saved empty ones after good runs."""
    wanted = Counter(tuple(getattr(p, "ds_shape", p.shape)) for p in model.parameters() if p.requires_grad)
    missing = wanted - Counter(tuple(tensor.shape) for tensor in weights.values())
    if missing:
        cause = f"saved an adapter that lacks {missing.total()} of its {wanted.total()} tensors"
        raise InputError("training", cause, "Check that sharded weights are gathered on save.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError("training", "ended with weights that are not finite", "Lower --learning_rate.")
    if not any(tensor.any() for name, tensor in weights.items() if "lora_B" in name):
        logger.warning("The adapter changes nothing: the first warm-up step has a learning rate of 0.")


# Checkpoints of an unfinished run.

FORMAT_VERSION = 1
STATE_FILE = "trainer_state.json"

_RECORD = "resume.json"


def optimizer_file(folder: Path, rank: int) -> Path:
    return folder / f"optimizer-{rank}.safetensors"


def find_checkpoint_to_resume(plan: Plan) -> Path | None:
    """The latest checkpoint, or the one that the recipe names. None if the run starts afresh.

    A checkpoint that is damaged or has other settings raises `InputError`.
    """
    folder, named = plan.recipe.output_dir, plan.recipe.trainer.get("resume_from_checkpoint")
    found = _resumable(folder)
    # A run removes checkpoints as it goes, so there may be none here but its own and a finished run's.
    foreign = set(_checkpoints(folder)) - set(found)
    if foreign and not (folder / MANIFEST).exists():
        raise InputError(min(foreign), "is not a checkpoint of this recipe", "Choose another --output_dir.")
    for each in found:  # any of them may be removed
        with suppress(OSError, ValueError):  # damage matters only in the one that is resumed
            read_record(each)
    if named and str(named).lower() not in ("true", "latest"):
        found = [Path(named)] if (Path(named) / _RECORD).is_file() else []
    if named and not found:
        raise InputError(
            "--resume_from_checkpoint", "finds no checkpoint to resume", "Leave it out to start."
        )
    if not found:
        return None
    go_back = "Remove it to go back to the one before."
    try:
        record = read_record(found[-1])
        earlier, now = _recorded_identity(record, plan), _identity(plan)
    except (ValueError, KeyError):
        raise InputError(found[-1], f"has a damaged {_RECORD}", go_back) from None
    changes = differences(earlier, now)
    if changes:
        remedy = "Restore the settings to resume it, or pass --overwrite to start afresh."
        loss = Loss(found[-1], f"is from a run with other settings ({changes})", remedy)
        refuse(loss, overwrite=plan.recipe.run.overwrite and not named)
        return None
    for name, sha256 in record["files"].items():
        if not (found[-1] / name).is_file() or file_sha256(found[-1] / name) != sha256:
            raise InputError(found[-1], f"has a missing or damaged {name}", go_back)
    logger.info("Resuming from %s.", found[-1])
    return found[-1]


def read_record(checkpoint: Path) -> dict[str, Any]:
    """A checkpoint's `resume.json`: the run's settings and file hashes. Raises ValueError if damaged."""
    record = json.loads((checkpoint / _RECORD).read_bytes())
    if not isinstance(record, dict):
        raise ValueError("not an object")
    check_version(record.get("format_version"), FORMAT_VERSION, checkpoint / _RECORD)
    if isinstance(record.get("run"), dict) and record["run"].get("attention") == "sdpa":
        record["run"]["attention"] = None  # as `_identity` has it
    return record


def scratch_folder(plan: Plan) -> Path:
    """Where all ranks write a checkpoint until it is whole."""
    return plan.recipe.output_dir / ".checkpoint.partial"


def publish_checkpoint(plan: Plan, step: int, keep: int) -> None:
    """Rename the scratch folder to `checkpoint-STEP`, and only then remove all but the last `keep`."""
    scratch, target = scratch_folder(plan), checkpoint_at(plan.recipe.output_dir, step)
    names = [ADAPTER_WEIGHTS, STATE_FILE, *(path.name for path in scratch.glob("optimizer-*"))]
    files = {name: file_sha256(scratch / name) for name in names}
    record = {"format_version": FORMAT_VERSION, "run": _identity(plan), "files": files}
    (scratch / _RECORD).write_text(json.dumps(record, indent=2) + "\n")
    _remove_checkpoint(target)
    scratch.rename(target)
    found = _resumable(plan.recipe.output_dir)  # a finished run's stay until this one has finished
    own = [folder for folder in found[: found.index(target) + 1] if _belongs_to_run(folder, plan)]
    asked_for = [folder for folder in own if _step_of(folder) in plan.recipe.run.keep_steps]
    for folder in set(found) - {*own[-keep:], *asked_for}:
        _remove_checkpoint(folder)


def tidy_checkpoints(plan: Plan, final: Manifest) -> None:
    """After a finished run, keep the checkpoints that were asked for as adapters, and remove the rest.

    Each gets the `final` adapter's manifest with its own step, so that it is matched like any other arm.
    """
    for folder in _checkpoints(plan.recipe.output_dir):
        step = _step_of(folder)
        if (plan.recipe.save_steps or step in plan.recipe.run.keep_steps) and _belongs_to_run(folder, plan):
            settings = final.settings | {"treatment": plan.treatment | {"step": step}}
            final.model_copy(update={"settings": settings, "outputs": _hashes(folder)}).write(
                folder / MANIFEST
            )
            for path in (folder / _RECORD, folder / STATE_FILE, *folder.glob("optimizer-*")):
                path.unlink(missing_ok=True)
        else:
            _remove_checkpoint(folder)
    for pattern in (".checkpoint*.partial", ".files.*.partial"):  # what killed runs were writing
        for leftover in plan.recipe.output_dir.glob(pattern):
            shutil.rmtree(leftover, ignore_errors=True)


def _identity(plan: Plan) -> dict[str, Any]:
    """All that must be equal to resume. That includes the launch, for which the optimizer is sharded."""
    settings = {key: value for factor in plan.factors.values() for key, value in factor.items()}
    identity = settings | plan.treatment | asdict(plan.batching)
    identity |= {"world_size": plan.launch.world_size, "engine": plan.launch.engine}
    # SDPA is transformers' default, so naming it resumes a run that began before FlashAttention was at hand.
    identity |= {"attention": None if plan.attention == "sdpa" else plan.attention, "use_cpu": plan.on_cpu}
    identity["tokens"] = [plan.counts.tokens, plan.counts.trained_tokens]
    if plan.recipe.run.keep_steps:  # a resumed run could not go back for one
        identity["keep_steps"] = plan.recipe.run.keep_steps
    return dict(json.loads(json.dumps(identity)))


def _recorded_identity(record: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """A checkpoint's identity. One from before rows were packed goes on in today's passes.

    Its steps hold the same rows, so only rounding and the draws of any dropout differ from an unbroken run.
    """
    identity = dict(record["run"])
    if "tokens_per_pass" not in identity:
        identity.pop("gradient_accumulation_steps", None)
        identity |= asdict(plan.batching)
    return identity


def _belongs_to_run(checkpoint: Path, plan: Plan) -> bool:
    try:
        return _recorded_identity(read_record(checkpoint), plan) == _identity(plan)
    except (OSError, ValueError, KeyError):
        return False


def _resumable(folder: Path) -> list[Path]:
    return [each for each in _checkpoints(folder) if (each / _RECORD).is_file()]


def _checkpoints(folder: Path) -> list[Path]:
    paths = [path for path in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(paths, key=_step_of)


def _step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def checkpoint_at(adapter: Path, step: int) -> Path:
    return adapter / f"checkpoint-{step}"


def _remove_checkpoint(folder: Path) -> None:
    """Rename a checkpoint before deleting it, so that a half-deleted one is never resumed."""
    if folder.exists():
        folder = folder.rename(folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.partial"))
    shutil.rmtree(folder, ignore_errors=True)


# The optimizer's state, as safetensors: the trainer's and DeepSpeed's own checkpoints are pickles. Under
# ZeRO, a plain optimizer steps each rank's flat float32 share of the adapter, so each rank has a file.


def save_optimizer(optimizer: Any, path: Path) -> None:
    inner, masters = _unwrapped(optimizer)
    tensors, scalars = {}, {}
    for number, master in enumerate(masters):
        for name, value in {"master": master, **inner.state.get(master, {})}.items():
            if isinstance(value, torch.Tensor):
                tensors[f"{number}.{name}"] = value.detach().to("cpu", copy=True).contiguous()
            else:
                scalars[f"{number}.{name}"] = value
    save_file(tensors, path, {"scalars": json.dumps(scalars)})


def load_optimizer(optimizer: Any, path: Path) -> None:
    inner, masters = _unwrapped(optimizer)
    with safe_open(path, "pt") as file:
        values = json.loads(file.metadata()["scalars"]) | {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    group = inner.param_groups[0]
    for key, value in values.items():
        number, _, name = key.partition(".")
        master = masters[int(number)]
        if name == "master":
            master.data.copy_(value)
        else:
            # torch keeps its count of steps on the CPU, unless its kernel is fused.
            stays = not isinstance(value, torch.Tensor) or (name == "step" and not group.get("fused"))
            inner.state[master][name] = value if stays else value.to(master.device)


def _unwrapped(optimizer: Any) -> tuple[Any, list[torch.Tensor]]:
    """The innermost optimizer, and the tensors that it steps."""
    masters = None
    while hasattr(optimizer, "optimizer"):
        masters = masters or getattr(optimizer, "fp32_partitioned_groups_flat", None)  # ZeRO-3 hides them
        optimizer = optimizer.optimizer
    masters = masters or [master for group in optimizer.param_groups for master in group["params"]]
    if not masters:  # DeepSpeed has renamed them. A resumed run would silently start its optimizer afresh.
        cause = "keeps its optimizer's tensors where this release of the toolkit cannot find them"
        raise InputError(
            "DeepSpeed", cause, "Install the release in constraints.txt, or pass --save_strategy no."
        )
    return optimizer, masters
