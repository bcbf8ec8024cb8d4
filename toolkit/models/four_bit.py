"""Running a model on 4-bit weights, as QLoRA trains it.

A QLoRA adapter is an ordinary one, and by default runs on the unquantised base. The dtype `nf4` quantises the
base as training does. Either way the dtype is recorded with each result, and arms must agree in it.
"""

from importlib.util import find_spec

from toolkit.checkpoints import Checkpoint
from toolkit.errors import InputError
from toolkit.manifest import read_manifest

NF4 = "nf4"


def check_bitsandbytes(setting: str) -> None:
    if not find_spec("bitsandbytes"):
        remedy = 'Run `pip install ".[bitsandbytes]"` in the toolkit\'s folder, or leave the setting out.'
        raise InputError(setting, "needs bitsandbytes, which is not installed", remedy)


def check_unquantised(base: Checkpoint, setting: str) -> None:
    """Refuse a model with a quantisation of its own, which transformers would keep in place of ours."""
    if base.read_json("config.json").get("quantization_config"):
        remedy = f"Name its unquantised release, or leave out {setting}."
        raise InputError(base.name, "is already quantised", remedy)


def is_qlora(checkpoint: Checkpoint) -> bool:
    """Whether it is an adapter that the toolkit trained on 4-bit weights."""
    manifest = read_manifest(checkpoint.folder) if checkpoint.is_adapter else None
    return bool(manifest and manifest.factors.get("training", {}).get("load_in_4bit"))
