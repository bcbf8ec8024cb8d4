"""Choosing the attention kernel, for training and for every other use of a model's weights.

FlashAttention skips what lies outside a sliding window. PyTorch's SDPA needs a dense mask for that, as on
three quarters of OLMo 3's layers. The `flash-attn` package has to be compiled, but the Hub has prebuilt
copies, which transformers loads through `kernels`. Those are remote code, so one is fetched only on request.
"""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from toolkit.errors import first_line

logger = logging.getLogger(__name__)

FLASH = "flash_attention_2"
_WIDEST_HEAD = 256


def choose_attention(
    config: Mapping[str, Any], dtype: str, on_cpu: bool, asked: str | None = None
) -> str | None:
    """The `attn_implementation` to load a model with. None leaves transformers to choose, usually SDPA.

    By default this is FlashAttention if it can run here and is installed or already in the Hub's cache.
    Asking for `FLASH` also allows its download, and gives a warning and None if it cannot be had. Any other
    request is passed on as it is.
    """
    if asked not in (None, FLASH):
        return asked
    try:
        usable = _usable(config, dtype, on_cpu)
        installed = [name for name in usable if name in _installed()]
        if installed and (asked is None or FLASH in installed):
            return asked or installed[0]
        if FLASH not in usable:
            raise LookupError("the architecture needs another kernel")
        return _prebuilt(may_download=bool(asked))
    except Exception as error:  # a kernel's import can fail in any way, and all that is lost is speed
        if asked:
            logger.warning(
                "FlashAttention cannot be used (%s), so attention is PyTorch's.", first_line(error)
            )
        return None


def _usable(config: Mapping[str, Any], dtype: str, on_cpu: bool) -> list[str]:
    """The kinds of FlashAttention that suit the model and the GPU, fastest first. Raises why none does."""
    if on_cpu or not torch.cuda.is_available():
        raise LookupError("it needs a GPU")
    if dtype == "float32":
        raise LookupError("it needs a 16-bit dtype")
    major = min(torch.cuda.get_device_capability(gpu)[0] for gpu in range(torch.cuda.device_count()))
    if major < 8:
        raise LookupError("it needs an Ampere or later GPU")
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING

    architecture = None
    with suppress(KeyError):  # the checkpoint brings its own code
        architecture = MODEL_FOR_CAUSAL_LM_MAPPING[CONFIG_MAPPING[config.get("model_type")]]
    text = config.get("text_config") or config
    widest = max(text.get(key) or 0 for key in ("head_dim", "global_head_dim"))
    if not getattr(architecture, "_supports_flash_attn", False) or widest > _WIDEST_HEAD:
        raise LookupError("the architecture does not support it")
    kinds = ["flash_attention_3", FLASH] if major == 9 else [FLASH]
    # In place of one that an architecture does not list, transformers would fetch a kernel from the Hub.
    listed = getattr(architecture, "_compatible_flash_implementations", None) or kinds
    return [name for name in kinds if name in listed]


def _installed() -> list[str]:
    from transformers import utils

    found = {"flash_attention_3": utils.is_flash_attn_3_available(), FLASH: utils.is_flash_attn_2_available()}
    return [name for name in found if found[name]]


def _prebuilt(*, may_download: bool) -> str:
    """Load the Hub's FlashAttention, and return its name as REPOSITORY@COMMIT. A cached copy is preferred."""
    from kernels import install_kernel
    from transformers.integrations.hub_kernels import get_attn_kernel_version
    from transformers.modeling_flash_attention_utils import (
        FLASH_ATTN_KERNEL_FALLBACK,
        lazy_import_flash_attention,
    )

    repository = FLASH_ATTN_KERNEL_FALLBACK[FLASH]

    def load(*, is_cached: bool) -> str:
        build = install_kernel(
            repository,
            version=get_attn_kernel_version(repository),
            local_files_only=is_cached,
            trust_remote_code=[repository],
        )
        # transformers would ask the Hub for it again, and fail on a node without a network.
        overrides = os.environ.get("LOCAL_KERNELS", "").split(":")
        others = [each for each in overrides if each and not each.startswith(f"{repository}=")]
        os.environ["LOCAL_KERNELS"] = ":".join([*others, f"{repository}={build}"])
        name = f"{repository}@{build.parents[1].name}"  # the cache keeps it in snapshots/COMMIT/build/VARIANT
        lazy_import_flash_attention(name)  # checks the files, and that the build suits the GPU
        return name

    try:
        return load(is_cached=True)
    except Exception:  # it is not there, or another rank is still downloading it
        if not may_download:
            raise
    logger.info("Downloading the prebuilt FlashAttention %s from the Hub.", repository)
    return load(is_cached=False)
