"""The devices as torch sees them, and the check that it can use every GPU."""

import os

import torch

from toolkit.errors import counted
from toolkit.machine.bench import Bench
from toolkit.machine.results import Figure, Gpu, Hardware, Measured, Skipped
from toolkit.models.attention import choose_attention
from toolkit.models.hardware import fastest_dtype, has_gpu

_MOST_THREADS = 8


def describe_hardware(asked_attention: str | None) -> Hardware:
    # A container sees all of its host's cores, and a thread for each makes small tensors very slow.
    torch.set_num_threads(min(torch.get_num_threads(), _MOST_THREADS))
    gpus = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        free, total = torch.cuda.mem_get_info(index)
        gpus.append(Gpu(name=torch.cuda.get_device_name(index), memory=total, free_memory=free))
    accelerator, dtype = torch.accelerator.current_accelerator(), fastest_dtype()
    attention = choose_attention({"model_type": "olmo3"}, dtype, not has_gpu(), asked_attention)
    return Hardware(
        device=accelerator.type if accelerator and has_gpu() else "cpu",
        gpus=gpus,
        cuda=torch.version.cuda,
        dtype=dtype,
        attention=attention or "sdpa",
    )


def gpu(bench: Bench) -> Measured:
    """With a driver that is too old for its build, torch only warns, and everything runs on the CPU."""
    gpus, listed = bench.hardware.gpus, bench.job.machine.listed_gpus
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not gpus and (not listed or chosen in ("", "-1")):
        raise Skipped("CUDA_VISIBLE_DEVICES hides the GPUs." if listed else "There is no NVIDIA GPU.")
    figures = [Figure(name="GPUs that torch can use", value=len(gpus), at_least=1 if chosen else listed)]
    if gpus:
        free = min(each.free_memory / each.memory for each in gpus)
        error = torch.stack([_product_error(index) for index in range(len(gpus))]).max()
        figures += [
            Figure(name="free share of the fullest GPU", value=free, at_least=0.8),
            Figure(name="error of a matrix product", value=float(error), at_most=0.01),
        ]
    return Measured(detail=f"The driver lists {counted(listed, 'GPU')}.", figures=figures)


def _product_error(index: int) -> torch.Tensor:
    matrix = torch.randn(1024, 1024, generator=torch.Generator().manual_seed(0))
    there, wanted = matrix.to(torch.device("cuda", index)), matrix @ matrix
    error: torch.Tensor = ((there @ there).cpu() - wanted).norm() / wanted.norm()
    return error
