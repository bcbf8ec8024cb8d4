"""A key-value cache that grows and shrinks in place.

transformers' own copies all of itself to add one token or drop one row, which with long reasoning moves more
memory than attention does.
"""

import math
import mmap
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

SPARE = 64
"""The fewest tokens by which a buffer grows at once."""


def grow_in_place(cache: Any, most_rows: int) -> None:
    """Replace a filled cache's plain attention layers with in-place ones. Other kinds are left alone.

    `most_rows` is the largest batch that `reorder_cache` will ask for.
    """
    for index, layer in enumerate(getattr(cache, "layers", ())):
        if type(layer) in _REPLACEMENTS and layer.is_initialized:
            cache.layers[index] = _REPLACEMENTS[type(layer)](layer, most_rows)


def fewest_moves(sources: Sequence[int]) -> list[int]:
    """Order the next batch's rows so that few must be copied. Returns indices into `sources`.

    `sources` has the present row that each goes on from. One row stays in that place, and the others fill the
    gaps.
    """
    staying = {source: index for index, source in enumerate(sources) if source < len(sources)}
    moving = [index for index, source in enumerate(sources) if staying.get(source) != index]
    return [staying[row] if row in staying else moving.pop() for row in range(len(sources))]


class _Tape:
    """A buffer of keys or values, shaped (rows, heads, tokens, width), with room for more rows and tokens."""

    def __init__(self, states: torch.Tensor, most_rows: int) -> None:
        self._buffer, self._most_rows = states, most_rows
        self._rows, self._start, self._end = len(states), 0, states.shape[2]

    @property
    def states(self) -> torch.Tensor:
        return self._buffer[: self._rows, :, self._start : self._end]

    def append(self, new: torch.Tensor, window: int | None) -> torch.Tensor:
        """Returns what this step attends to, and then forgets what the next one cannot see."""
        added = new.shape[2]
        if self._end + added > self._buffer.shape[2]:
            self._reallocate(self._rows, added)
        self._buffer[: self._rows, :, self._end : self._end + added] = new
        self._end += added
        visible = self.states
        if window:
            self._start = max(self._start, self._end - window + 1)
        return visible

    def select(self, rows: list[int]) -> None:
        """Keep only these rows, in this order. A row may be named more than once."""
        if len(rows) > len(self._buffer):
            self._reallocate(min(2 * len(rows), self._most_rows), 0)
        moves = [(place, row) for place, row in enumerate(rows) if place != row]
        if moves:
            places, sources = torch.tensor(list(zip(*moves, strict=True)), device=self._buffer.device)
            filled = self._buffer[:, :, self._start : self._end]
            filled.index_copy_(0, places, filled.index_select(0, sources))
        self._rows = len(rows)

    def _reallocate(self, rows: int, added: int) -> None:
        old = self.states
        _, heads, length, width = old.shape
        self._buffer = _allocate(old, (rows, heads, length + added + max(SPARE, length // 16), width))
        self._buffer[: self._rows, :, :length] = old
        self._start, self._end = 0, length


def _allocate(like: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """An empty buffer. On a CPU it is mapped apart from the heap, and returns to the system when it is freed.

    Each buffer is larger than the one that it replaces, so in the heap it would seldom fit a freed block.
    """
    if not (like.is_cpu and all(shape) and hasattr(mmap, "MAP_PRIVATE")):
        return like.new_empty(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


class _InPlace:
    _layer_type = None  # or else transformers would use these classes for every model

    def __init__(self, layer: Any, most_rows: int) -> None:
        vars(self).update(vars(layer))
        self._tapes = _Tape(layer.keys, most_rows), _Tape(layer.values, most_rows)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        window = getattr(self, "sliding_window", None)
        if window:
            self.cumulative_length: int = self.cumulative_length + keys.shape[2]
        visible = tuple(
            tape.append(new, window) for tape, new in zip(self._tapes, (keys, values), strict=True)
        )
        self.keys, self.values = (tape.states for tape in self._tapes)
        return visible

    def reorder_cache(self, rows: torch.Tensor) -> None:
        for tape in self._tapes:
            tape.select(rows.tolist())
        self.keys, self.values = (tape.states for tape in self._tapes)


class _FullLayer(_InPlace, DynamicLayer):  # type: ignore[misc]
    pass


class _SlidingLayer(_InPlace, DynamicSlidingWindowLayer):  # type: ignore[misc]
    pass


_REPLACEMENTS: dict[type, type[_InPlace]] = {
    DynamicLayer: _FullLayer,
    DynamicSlidingWindowLayer: _SlidingLayer,
}
