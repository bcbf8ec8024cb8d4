"""Reading and steering a model's residual stream, with forward hooks.

Hooks go on whole decoder blocks. Activation checkpointing reruns what is inside one, so a hook in there could
silently change the gradients. `output_hidden_states` is no substitute: its last entry is normalised.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from toolkit.errors import InputError
from toolkit.models.hardware import attention_for_any_shape
from toolkit.models.settings import BATCH_SIZE
from toolkit.models.shared_prefix import can_share


def decoder_blocks(model: Any) -> list[torch.nn.Module]:
    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count:
            return list(module)
    raise InputError(
        model.config.name_or_path, f"has no list of {count} decoder blocks", "Use a decoder-only transformer."
    )


@contextmanager
def hooked(model: Any, hooks: Mapping[int, Callable[[torch.Tensor], torch.Tensor]]) -> Iterator[None]:
    """Within the block, pass each given layer's output through its function."""

    def run(hook: Callable[[torch.Tensor], torch.Tensor], block: Any, inputs: Any, output: Any) -> Any:
        return (hook(output[0]), *output[1:]) if isinstance(output, tuple) else hook(output)

    blocks = decoder_blocks(model)
    with ExitStack() as stack:
        for layer, hook in hooks.items():
            stack.enter_context(blocks[layer].register_forward_hook(partial(run, hook)))
        yield


@dataclass
class Steering:
    """Adds a vector to some blocks' outputs, at every position."""

    offsets: Mapping[int, NDArray[np.float32]]
    _fired: set[int] = field(default_factory=set)
    _on_device: dict[int, torch.Tensor] = field(default_factory=dict)

    @contextmanager
    def applied(self, model: Any) -> Iterator[None]:
        with hooked(model, {layer: partial(self._add, layer) for layer in self.offsets}):
            yield
        self.check_fired()

    def check_fired(self) -> None:
        """Refuse a run whose hooks never ran. It would pass for evidence that steering does nothing."""
        silent = self.offsets.keys() - self._fired
        if silent:
            cause = f"never reached layer {min(silent)}, since the model does not call that block"
            raise InputError("steering", cause, "Turn off any option that replaces the model's blocks.")

    def _add(self, layer: int, hidden: torch.Tensor) -> torch.Tensor:
        self._fired.add(layer)
        if layer not in self._on_device:
            self._on_device[layer] = torch.tensor(self.offsets[layer], device=hidden.device)
        return hidden + self._on_device[layer].to(hidden.dtype)


@dataclass
class Projection(Steering):
    """Projects a direction out of some blocks' outputs, at the position that predicts the next token.

    `offsets` are unit vectors here, and the component along each is set to its layer's value in `levels`. The
    rest of the prompt is left alone: its first token has huge activations that attention depends on.
    """

    levels: Mapping[int, float] = field(default_factory=dict)

    def _add(self, layer: int, hidden: torch.Tensor) -> torch.Tensor:
        unit = super()._add(layer, hidden.new_zeros(1, dtype=torch.float32))
        last = hidden[:, -1:].float()
        last = last + (self.levels[layer] - last @ unit)[..., None] * unit
        return torch.cat([hidden[:, :-1], last.to(hidden.dtype)], dim=1)


Prompts = Sequence[Sequence[int]]

BATCH_TOKENS = 4096
"""The most tokens in a batch, with padding, so that long prompts need no more memory than short ones."""


class _AllRead(Exception):
    """Raised to end a forward pass before the logits. Calling the decoder alone would skip some adapters."""


def read_residuals(model: Any, prompts: Prompts, batch_size: int = BATCH_SIZE) -> NDArray[np.float32]:
    """Each prompt's last-token activations, as prompts × layers × width. Layer i is block i's output."""
    places, readings = zip(*residual_batches(model, prompts, batch_size), strict=True)
    return np.asarray(np.concatenate(readings)[np.argsort(np.concatenate(places))])


def residual_batches(
    model: Any, prompts: Prompts, batch_size: int = BATCH_SIZE, spans: Sequence[int] | None = None
) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
    """Like `read_residuals`, a batch at a time. Yields the prompts' indices and their activations.

    With `spans`, a prompt's activations are the mean over that many of its last tokens.
    """
    # Some rotary embeddings depend on the length of the input, which padding would change.
    most = batch_size if can_share(model.config) else 1
    # Longest first, so that a batch that does not fit fails at once.
    order, start = sorted(range(len(prompts)), key=lambda place: -len(prompts[place])), 0
    while start < len(order):
        width = len(prompts[order[start]])
        places = order[start : start + min(most, max(BATCH_TOKENS // width, 1))]
        try:
            averaged = [spans[place] for place in places] if spans else None
            readings = _read_batch(model, [prompts[place] for place in places], averaged)
        except torch.OutOfMemoryError:
            cause = f"has no room for {len(places)} prompts of {width:,} tokens"
            raise InputError("the GPU", cause, "Use a smaller --batch-size, or shorter prompts.") from None
        is_finite = np.isfinite(readings).all(axis=(0, 2))
        if not is_finite.all():
            cause = f"has activations that are not finite, first at layer {is_finite.argmin()}"
            remedy = "Check its weights, or use a --dtype with more range."
            raise InputError(model.config.name_or_path, cause, remedy)
        yield places, readings
        start += len(places)


@torch.inference_mode()
@attention_for_any_shape()
def _read_batch(model: Any, prompts: Prompts, spans: Sequence[int] | None = None) -> NDArray[np.float32]:
    """Pads on the right, so no position shifts and no sliding window or recurrent state sees padding."""
    width, layers = max(map(len, prompts)), range(len(decoder_blocks(model)))
    ids = torch.tensor([[*each, *[0] * (width - len(each))] for each in prompts], device=model.device)
    # From the end, since an adapter may put tokens of its own in front.
    rows, last = list(range(len(prompts))), [len(each) - width - 1 for each in prompts]
    readings: dict[int, torch.Tensor] = {}

    def read(layer: int, hidden: torch.Tensor) -> torch.Tensor:
        readings[layer] = hidden[rows, last]
        if spans:
            ends = zip(hidden, (hidden.shape[1] + place + 1 for place in last), spans, strict=True)
            readings[layer] = torch.stack([row[end - span : end].float().mean(0) for row, end, span in ends])
        if layer == layers[-1]:
            raise _AllRead
        return hidden

    with hooked(model, {layer: partial(read, layer) for layer in layers}), suppress(_AllRead):
        model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
    return np.stack([readings[layer].float().cpu().numpy() for layer in layers], axis=1)
