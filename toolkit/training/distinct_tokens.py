"""Computing each distinct token of a packed pass once.

Rows that start alike, with a system prompt for instance, have the same activations until they differ. So only
one copy of those tokens goes through the linear layers, and attention alone sees whole rows. The gradients of
all rows add up in that copy, which leaves the update as it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

_MULTIPLE = 16
"""The number of tokens is rounded up to this, since kernels are compiled and kept for each shape."""


@dataclass(frozen=True)
class DistinctTokens:
    """The tokens of a pass that the loss depends on, each once."""

    places: torch.Tensor
    """Where each distinct token is in the pass."""
    row_lengths: list[int]
    """The rows, each cut after the last token that predicts one with loss."""
    in_rows: torch.Tensor
    """For each token of those rows, which distinct token it is."""
    first_in_rows: torch.Tensor
    """For each distinct token, where it first is in those rows."""
    predicting: torch.Tensor
    """For each token that predicts one with loss, which distinct token it is."""

    @classmethod
    def of(cls, ids: Sequence[int], predicts: Sequence[bool], row_lengths: Sequence[int]) -> Self:
        """`ids` are the rows end to end, and `predicts` says of each whether the next token carries loss."""
        known: dict[tuple[int, int], int] = {}
        places, first, in_rows, predicting = list[int](), list[int](), list[int](), list[int]()
        start, lengths = 0, []
        for length in row_lengths:
            end = max((at + 1 for at in range(start, start + length) if predicts[at]), default=start + 1)
            token = -1
            for at in range(start, end):
                token = known.setdefault((token, ids[at]), len(known))  # by all that comes before it, too
                if token == len(places):
                    places.append(at)
                    first.append(len(in_rows))
                in_rows.append(token)
                if predicts[at]:
                    predicting.append(token)
            lengths.append(end - start)
            start += length
        padding = [0] * (-len(places) % _MULTIPLE)  # copies of the first token, which nothing reads
        indices = (torch.tensor(each, dtype=torch.long) for each in (in_rows, first + padding, predicting))
        return cls(torch.tensor(places + padding), lengths, *indices)

    def as_rows(self, states: torch.Tensor) -> torch.Tensor:
        """Attention's queries, keys or values, as 1 × heads × tokens × width, laid out as whole rows."""
        return states.squeeze(0).transpose(0, 1).index_select(0, self.in_rows).transpose(0, 1)[None]

    def from_rows(self, output: torch.Tensor) -> torch.Tensor:
        """Attention's output for whole rows, as 1 × tokens × heads × width, with each distinct token once."""
        return output.squeeze(0).index_select(0, self.first_in_rows)[None]
