"""The folder that a run leaves: a standard PEFT adapter, its chat format, and a manifest."""

import logging
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from toolkit.checkpoints import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from toolkit.errors import InputError
from toolkit.manifest import MANIFEST, check_folder_is_free, file_sha256
from toolkit.outputs import check_outputs
from toolkit.templates.chat_format import TEMPLATE_FILE, TOKENIZER_FILE, ChatFormat

logger = logging.getLogger(__name__)

_DEFINING_FILES = (ADAPTER_WEIGHTS, TOKENIZER_FILE, TEMPLATE_FILE)


def check_output_dir(folder: Path, *, overwrite: bool) -> None:
    """Only a finished run of ours may be replaced, and only on request."""
    files = [folder / name for name in (*_DEFINING_FILES, ADAPTER_CONFIG, "config.json", MANIFEST)]
    check_outputs(files)
    check_folder_is_free(folder, "train")
    if (folder / MANIFEST).exists():
        if not overwrite:
            raise InputError(
                folder, "holds a finished run", "Choose another --output_dir, or pass --overwrite."
            )
    elif found := [path.name for path in files if path.exists()]:
        raise InputError(folder, f"already holds {found[0]}", "Choose another --output_dir.")


def finish_adapter(folder: Path, chat_format: ChatFormat) -> dict[str, str]:
    """Complete and check what the trainer saved. Returns the hashes of the files that define the model."""
    # One is a pickle, and the other a blank model card that could replace the user's own notes.
    for name in ("training_args.bin", "README.md"):
        (folder / name).unlink(missing_ok=True)
    chat_format.save(folder)
    _check_weights(load_file(folder / ADAPTER_WEIGHTS))
    return {name: file_sha256(folder / name) for name in _DEFINING_FILES}


def _check_weights(weights: dict[str, Any]) -> None:
    # Sharded training has saved empty tensors after healthy runs.
    if not weights or any(tensor.numel() == 0 for tensor in weights.values()):
        raise InputError(
            "training", "saved an empty adapter", "Check that sharded weights are gathered on save."
        )
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError("training", "ended with weights that are not finite", "Lower --learning_rate.")
    if not any(tensor.any() for name, tensor in weights.items() if "lora_B" in name):
        logger.warning("The adapter changes nothing: the first warm-up step has a learning rate of 0.")
