"""A chunked loss for the CPU. TRL's is a fused kernel on a GPU, but elsewhere makes dozens of passes over the
logits, computes them twice, and does not skip the tokens that carry no loss.
"""

from types import SimpleNamespace
from typing import Any

import torch

from toolkit.templates.encoder import IGNORE

_CHUNK_TOKENS = 256
_PLAIN_HEADS = ("llama", "mistral", "olmo", "olmo2", "olmo3", "qwen2", "qwen3", "smollm3")
"""Dense models whose logits are one product, with no scale or cap."""


def replace_loss_head(model: Any) -> None:
    """`model` is the transformers model inside the adapter, once TRL has given it its own head."""
    head, trl_forward = model.get_output_embeddings(), model.forward
    if model.config.model_type not in _PLAIN_HEADS or head.bias is not None or head.weight.requires_grad:
        return

    def forward(*, fused_lm_head: bool = False, **inputs: Any) -> Any:
        if not fused_lm_head:
            return trl_forward(**inputs)
        targets = inputs.pop("labels")[:, 1:]
        is_trained = targets != IGNORE
        hidden = model.base_model(**inputs).last_hidden_state[:, :-1]
        given = hidden[is_trained], head.weight, targets[is_trained]
        log_probs, entropy, is_top1 = _LogProbs.apply(*given)  # type: ignore[no-untyped-call]
        return SimpleNamespace(log_probs=log_probs, entropy=entropy, is_top1=is_top1, label_mask=is_trained)

    model.forward = forward


class _LogProbs(torch.autograd.Function):
    """The head is frozen, so a token's gradient is taken while its logits are at hand, and scaled later."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor) -> Any:
        slopes = torch.empty_like(hidden)
        log_probs, entropy = torch.empty(2, len(hidden))
        is_top1 = torch.empty(len(hidden), dtype=torch.bool)
        for start in range(0, len(hidden), _CHUNK_TOKENS):
            chunk = slice(start, start + _CHUNK_TOKENS)
            logits = hidden[chunk] @ weight.T
            logs = logits.log_softmax(-1, dtype=torch.float32)
            chosen = torch.arange(len(logs)), targets[chunk]
            log_probs[chunk] = logs[chosen]
            is_top1[chunk] = log_probs[chunk] == logs.amax(-1)
            probabilities = logs.exp()
            entropy[chunk] = -logs.mul_(probabilities).sum(-1)
            probabilities[chosen] = log_probs[chunk].expm1()
            slopes[chunk] = -(probabilities.to(logits.dtype) @ weight)
        ctx.save_for_backward(slopes)
        ctx.mark_non_differentiable(entropy := entropy.clone(), is_top1)
        return log_probs.clone(), entropy, is_top1

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        (slopes,) = ctx.saved_tensors
        return (slopes * gradients[0][:, None]).to(slopes.dtype), None, None
