"""Reading and steering the residual stream.

Hooks go on whole decoder blocks. Activation checkpointing reruns what is inside one, so a hook in there could
change the gradients without a sign. `output_hidden_states` is no substitute: its last entry is normalised.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from toolkit.errors import InputError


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
    """Pass each of some blocks' outputs through a function."""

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
        """A run that was not steered after all would pass for evidence that steering does nothing."""
        if silent := self.offsets.keys() - self._fired:
            cause = f"never reached layer {min(silent)}, since the model does not call that block"
            raise InputError("steering", cause, "Turn off any option that replaces the model's blocks.")

    def _add(self, layer: int, hidden: torch.Tensor) -> torch.Tensor:
        self._fired.add(layer)
        if layer not in self._on_device:
            self._on_device[layer] = torch.tensor(self.offsets[layer], device=hidden.device)
        return hidden + self._on_device[layer].to(hidden.dtype)
