"""Choices that depend on the machine."""

import ctypes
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


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process while a model trains on the CPU, and hand it back afterwards.

    glibc returns every large block to the kernel at once, so each step would fault its logits and
    activations in again, page by page. That can take longer than the arithmetic.
    """
    if has_gpu() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)  # glibc's defaults
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * 1024)
        libc.malloc_trim(0)
