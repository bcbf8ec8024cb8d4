"""Choices that depend on the hardware: the dtype, PyTorch's attention back ends and the memory allocator."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# glibc's names for two of mallopt's parameters.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def has_gpu() -> bool:
    return torch.accelerator.is_available()


def fastest_dtype() -> str:
    """bfloat16 where the hardware computes in it; emulated, it is slower than float32."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = not has_gpu() and any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native else "float32"


def free_dropped_models() -> None:
    """Free the memory of models that are no longer used. They hold reference cycles, so this needs gc."""
    gc.collect()
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":  # after `keep_freed_memory`, it gives nothing back unless asked
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def attention_for_any_shape() -> Iterator[None]:
    """Keep cuDNN out of attention. On an H100 or B200 torch prefers it, and it builds and keeps a graph for
    each new shape. Every generated token is a new shape, and so is almost every prompt.
    """
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for the rest of the process, if models run on the CPU.

    It otherwise hands large blocks back to the kernel at once, and each forward pass faults its activations
    in again, page by page. This cannot be undone, so it is for a process of our own and never for a caller's.
    """
    if not has_gpu() and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
