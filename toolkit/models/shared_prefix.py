"""Next-token log-probabilities after several endings of one prefix, with one forward pass for the prefix.

Endings are padded on the right, where a causal model cannot see it. Padding between the prefix and an ending
would use up a sliding window, and so change what the ending sees.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from toolkit.errors import InputError
from toolkit.models.hardware import attention_for_any_shape

Ids = Sequence[int]

PLAIN_ARCHITECTURES = ("llama", "mistral", "olmo", "olmo2", "olmo3", "qwen2", "qwen3", "smollm3")
"""Dense models that take positions from `position_ids`, and whose logits have no scale or cap."""

_BY_LENGTH = ("dynamic", "longrope")
"""Rotary embeddings that change with the length of the whole input."""


@torch.inference_mode()
@attention_for_any_shape()
def logprobs_after(
    model: Any, prefix: Ids, endings: Sequence[Ids], tokens: Sequence[Ids], batch_size: int
) -> list[list[float]]:
    """For each ending, the log-probabilities of its `tokens` coming next. No ending is empty."""
    cache = None
    if prefix and can_share(model.config):
        ids = torch.tensor([prefix], device=model.device)
        cache = model(input_ids=ids, use_cache=True, logits_to_keep=1).cache
    else:
        endings, batch_size = [[*prefix, *ending] for ending in endings], 1
    found = []
    for start in range(0, len(endings), batch_size):
        batch = slice(start, start + batch_size)
        with _unrounded(model, sorted({token for each in tokens[batch] for token in each})):
            logprobs = _last_logits(model, cache, endings[batch]).float().log_softmax(-1)
        if logprobs.isnan().any():
            remedy = "Check the weights, or use a --dtype with more range."
            raise InputError(model.config.name_or_path, "gives logits that are not finite", remedy)
        found += logprobs.gather(-1, torch.tensor(tokens[batch], device=logprobs.device)).tolist()
    return found


def can_share(config: Any) -> bool:
    """Whether continuing from a cache is known to equal one whole pass. With a recurrent state it is not."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    kinds = [each.get("rope_type") for each in (rope, *rope.values()) if isinstance(each, dict)]
    layers = {type(layer) for layer in DynamicCache(config=config).layers}
    return layers <= {DynamicLayer, DynamicSlidingWindowLayer} and not set(kinds).intersection(_BY_LENGTH)


def _last_logits(model: Any, cache: Any, endings: Sequence[Ids]) -> torch.Tensor:
    width, shortest = max(map(len, endings)), min(map(len, endings))
    ids = torch.tensor([[*each, *[0] * (width - len(each))] for each in endings], device=model.device)
    options: dict[str, Any] = {"use_cache": False}
    if cache is not None:
        options = {"use_cache": True, "cache": copy.deepcopy(cache)}
        options["cache"].batch_repeat_interleave(len(endings))
    logits = model(input_ids=ids, logits_to_keep=width - shortest + 1, **options).logits
    return torch.stack([row[len(each) - width - 1] for row, each in zip(logits, endings, strict=True)])


@contextmanager
def _unrounded(model: Any, tokens: list[int]) -> Iterator[None]:
    """Compute these tokens' logits in float32. In bfloat16, one above 16 moves in steps of an eighth."""

    def recompute(head: Any, inputs: tuple[torch.Tensor, ...], logits: torch.Tensor) -> torch.Tensor:
        # An adapter on the head, or weights that are offloaded, leave no plain matrix to read.
        if type(head) is not torch.nn.Linear or head.weight.is_meta or logits.dtype == torch.float32:
            return logits
        weight, bias = head.weight[tokens].float(), None if head.bias is None else head.bias[tokens].float()
        logits = logits.float()
        logits[..., tokens] = torch.nn.functional.linear(inputs[0].to(weight), weight, bias).to(logits.device)
        return logits

    with model.get_output_embeddings().register_forward_hook(recompute):
        yield
