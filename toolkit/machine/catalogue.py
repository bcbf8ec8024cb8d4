"""The table of checks: what each needs, and what to try when it fails. Nothing here imports torch."""

import re
from dataclasses import dataclass

DEFAULT_TIMEOUT = 300.0
VLLM_PATIENCE = 3
"""vLLM gets this many times as long, since it compiles kernels at its first start."""

_MODELS = ("torch", "transformers", "peft")
_TRAINING = (*_MODELS, "accelerate", "datasets", "trl")

_KERNELS = "Install the releases in constraints.txt. If that does not help, rent another machine."
_RANKS = (
    "If the checks on one device pass, the fault lies in the launch or between the devices: run this again "
    "with NCCL_DEBUG=INFO, and then with NCCL_P2P_DISABLE=1."
)
_ZERO = f"Install the DeepSpeed in constraints.txt, or train under ddp.yaml. {_RANKS}"


@dataclass(frozen=True)
class Entry:
    function: str
    """As module:function, in this package. It takes a `Bench`, and returns `Measured`."""
    needs: tuple[str, ...]
    """The libraries without which it is skipped."""
    remedy: str


CHECKS = {
    "gpu": Entry(
        "devices:gpu",
        ("torch",),
        "Install a build of torch for a CUDA release that the driver supports (see nvidia-smi), check "
        "CUDA_VISIBLE_DEVICES, and stop any other job on the GPUs.",
    ),
    "float32": Entry("training:float32", _TRAINING, _KERNELS),
    "bfloat16": Entry(
        "training:bfloat16",
        _TRAINING,
        "If float32 passes, the attention kernel or bfloat16 itself is at fault. Train with "
        "--attn_implementation sdpa, or with --dtype float32.",
    ),
    "packing": Entry(
        "training:packing",
        _TRAINING,
        "Rows that share a pass may attend to each other. Train with --per_device_train_batch_size 1.",
    ),
    "flash": Entry(
        "training:flash",
        _TRAINING,
        "If the kernel could not be loaded, the log says why. Train with --attn_implementation sdpa.",
    ),
    "steering": Entry(
        "training:steering",
        _TRAINING,
        "Do not train steered arms here. Install the transformers and torch in constraints.txt.",
    ),
    "resume": Entry(
        "training:resume",
        _TRAINING,
        "Do not resume a run here: start it afresh with --overwrite. Install the releases in "
        "constraints.txt.",
    ),
    "4bit": Entry(
        "training:four_bit",
        (*_TRAINING, "bitsandbytes"),
        "Run `python -m bitsandbytes` for its own diagnosis, or train without --load_in_4bit.",
    ),
    "memory": Entry(
        "memory:memory",
        _TRAINING,
        "Do not choose a GPU by --dry_run alone: first train a few steps that include your longest row.",
    ),
    "ddp": Entry("training:ddp", _TRAINING, _RANKS),
    "zero2": Entry("training:zero2", (*_TRAINING, "deepspeed"), _ZERO),
    "zero3": Entry("training:zero3", (*_TRAINING, "deepspeed"), _ZERO),
    "generation": Entry("generation:with_transformers", _MODELS, _KERNELS),
    "vllm": Entry(
        "generation:with_vllm",
        _MODELS,
        "Install the vLLM in constraints.txt, or try --vllm-args=--enforce-eager. Until this passes, sample "
        "adapters with the transformers back end.",
    ),
}

_KNOWN_ERRORS = {
    r"C compiler|Python\.h": "Triton compiles its kernels at first use: install gcc and Python's headers.",
    r"CUDA_HOME|find nvcc": "Install the CUDA toolkit that matches torch's build, and set CUDA_HOME.",
    r"no kernel image|driver.* (too old|insufficient)": (
        "Install a build of torch for this GPU, and for a CUDA release that its driver supports."
    ),
    r"out of memory|Free memory on device|busy or unavailable": (
        "Stop any other job on the GPUs, or choose free ones with CUDA_VISIBLE_DEVICES. They must not be in "
        "exclusive mode."
    ),
    r"/dev/shm|shared memory segment": "Give the container more shared memory, as with --shm-size 16g.",
    r"No space left": "Free a few GB in the temporary folder, or set TMPDIR.",
}


def remedy_for(name: str, error: str = "") -> str:
    """What to try after a check has failed. An error that rented machines often give has its own remedy."""
    known = (remedy for pattern, remedy in _KNOWN_ERRORS.items() if re.search(pattern, error))
    return next(known, CHECKS[name].remedy if name in CHECKS else _KERNELS)
