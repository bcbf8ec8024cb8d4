"""Faster linear and LoRA layers for a model on the CPU. They change results only by rounding."""

from functools import cache, partial
from typing import Any

import torch
from peft.tuners import lora
from torch import nn

_FEWEST_WEIGHTS = 2**16
"""With a smaller matrix, oneDNN's cost for each call outweighs its gain."""


def speed_up_layers(model: Any) -> None:
    """Give plain linear and LoRA layers a faster `forward`. The weights and modules stay as they are."""
    for layer in model.modules():
        if "forward" in vars(layer):  # another library has wrapped it
            continue
        if type(layer) is nn.Linear and _suits_onednn(layer.weight):
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]
        elif _is_plain_lora(layer):
            layer.forward = partial(_lora, layer)


def times_transposed(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`x @ weight.T`, by the faster library. `weight` gets no gradient."""
    if not (_suits_onednn(weight) and _can_use_onednn(x)):
        return x @ weight.T
    product: torch.Tensor = _OneDnnProduct.apply(x, weight)
    return product


@cache
def _prefers_onednn() -> bool:
    """Torch multiplies float32 with Intel's MKL, which leaves AVX-512 unused on AMD's processors.

    oneDNN, which torch uses for bfloat16, goes by the instructions alone. Only AMD has SSE4a.
    """
    is_amd = torch.cpu.get_capabilities().get("sse4a")
    return bool(
        is_amd and torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def _suits_onednn(weight: torch.Tensor) -> bool:
    is_plain = (
        type(weight) in (torch.Tensor, nn.Parameter) and weight.is_cpu and weight.dtype == torch.float32
    )
    return is_plain and weight.numel() >= _FEWEST_WEIGHTS and _prefers_onednn()


def _can_use_onednn(x: torch.Tensor) -> bool:
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_float32 and x.is_cpu and x.numel() > x.shape[-1]  # MKL is as fast with one row


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor) -> Any:
        ctx.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return times_transposed(gradients[0], ctx.saved_tensors[0].T), None


def _linear(layer: nn.Linear, x: torch.Tensor) -> torch.Tensor:
    if layer.bias is not None or (layer.weight.requires_grad and torch.is_grad_enabled()):
        return nn.Linear.forward(layer, x)
    return times_transposed(x, layer.weight)


def _is_plain_lora(layer: Any) -> bool:
    """Whether it is one adapter, without DoRA, a bias or another variant, on an unquantised linear layer."""
    if type(layer) is not lora.Linear or type(layer.base_layer) is not nn.Linear:
        return False
    weight = layer.base_layer.weight
    is_variant = layer.lora_variant or any(layer.lora_bias.values())
    return weight.is_cpu and weight.dtype in (torch.float32, torch.bfloat16) and not is_variant


def _lora(layer: Any, x: torch.Tensor, *args: Any, **options: Any) -> Any:
    """Scale and add the update within its matrix product, where PEFT makes a pass over the output for each.

    The precision is PEFT's: autocast's in training, and otherwise the adapter's.
    """
    names = layer.active_adapters
    is_plain = len(names) == 1 and names[0] in layer.lora_A and not (args or options or layer.lora_variant)
    if layer.disable_adapters or layer.merged or not is_plain:
        return lora.Linear.forward(layer, x, *args, **options)
    (name,), result = names, layer.base_layer(x)
    down, up = layer.lora_A[name].weight, layer.lora_B[name].weight
    dtype = result.dtype if torch.is_autocast_enabled("cpu") else torch.promote_types(result.dtype, up.dtype)
    low = nn.functional.linear(layer.lora_dropout[name](x).flatten(0, -2).to(dtype), down.to(dtype))
    total = result.flatten(0, -2).to(dtype, copy=True).addmm_(low, up.to(dtype).T, alpha=layer.scaling[name])
    return total.to(result.dtype).view_as(result)
