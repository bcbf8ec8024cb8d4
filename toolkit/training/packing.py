"""Turning a pass's rows into tensors, and keeping packed rows from attending to each other.

FlashAttention keeps rows apart by itself, given their boundaries. For torch's SDPA, transformers would build
a mask over the whole pack, whose time and memory grow with the square of its length. `rows_kept_apart` runs
SDPA on one row at a time instead.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
from transformers import AttentionInterface

from toolkit.models.hardware import attention_for_any_shape
from toolkit.templates.encoder import IGNORE
from toolkit.training.distinct_tokens import DistinctTokens
from toolkit.training.encoding import ArmRows, EncodedRow

BY_ROW = "vea_rows"
"""The name of `_attend` in transformers, which builds no mask for attention that is not its own."""

_SHORT_ROW = 256
"""Up to this length, attention's backward pass on a CPU is faster in float32 than in bfloat16."""


@dataclass(frozen=True)
class Collator:
    """Turns the row numbers of one device's pass into the model's inputs.

    A device without rows gets a few tokens that carry no loss, since it must take part in the exchanges.
    """

    rows: ArmRows
    is_packed: bool
    multiple: int
    """Lengths are rounded up to this, since kernels are compiled and kept for each shape."""

    def __call__(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        (example,) = examples
        rows = [self.rows[number] for number in example["rows"]]
        return (self._packed if self.is_packed else self._padded)(rows) | {"passes": example["passes"]}

    def _padded(self, rows: Sequence[EncodedRow]) -> dict[str, Any]:
        """A batch with a line for each row, padded on the right."""
        width = self._rounded(max((len(row.ids) for row in rows), default=0))
        ids = torch.zeros(max(len(rows), 1), width, dtype=torch.long)
        labels, mask = torch.full_like(ids, IGNORE), torch.zeros_like(ids)
        for line, row in enumerate(rows):
            own = slice(len(row.ids))
            ids[line, own], labels[line, own] = _ids_and_labels(row)
            mask[line, own] = 1
        return {"input_ids": ids, "labels": labels, "attention_mask": mask}

    def _packed(self, rows: Sequence[EncodedRow]) -> dict[str, Any]:
        """One line with the rows end to end. Any padding follows them, as a row of its own."""
        lengths = [len(row.ids) for row in rows]
        padding = self._rounded(sum(lengths)) - sum(lengths)
        parts = [*map(_ids_and_labels, rows), (torch.zeros(padding).long(), torch.full((padding,), IGNORE))]
        ids, labels = map(torch.cat, zip(*parts, strict=True))
        lengths += [padding] if padding else []
        positions = torch.cat([torch.arange(length) for length in lengths])
        labels[positions == 0] = IGNORE  # or the end of one row would learn to predict the start of the next
        boundaries = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)
        return {
            "input_ids": ids[None],
            "labels": labels[None],
            "position_ids": positions[None],
            "row_lengths": lengths,
            # FlashAttention would otherwise work these out in each layer, and wait for the GPU to do so.
            **dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), boundaries),
            **dict.fromkeys(("max_length_q", "max_length_k"), max(lengths)),
        }

    def _rounded(self, length: int) -> int:
        return max(math.ceil(length / self.multiple), 1) * self.multiple


def _ids_and_labels(row: EncodedRow) -> tuple[torch.Tensor, torch.Tensor]:
    ids = torch.tensor(row.ids, dtype=torch.long)
    return ids, ids.masked_fill(~torch.tensor(row.loss), IGNORE)


@contextmanager
def rows_kept_apart(config: Any) -> Iterator[None]:
    """Within the block, a model that uses SDPA attends within each of the `row_lengths` that it is given.

    The block must include the backward pass, which may recompute attention.
    """
    if config._attn_implementation != "sdpa":
        yield
        return
    AttentionInterface.register(BY_ROW, _attend)
    config._attn_implementation = BY_ROW
    try:
        with attention_for_any_shape():
            yield
    finally:
        config._attn_implementation = "sdpa"


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: None,
    distinct: DistinctTokens | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """`_attend_by_row`, also for a pass on the CPU that holds only its `distinct` tokens."""
    if distinct is None:
        return _attend_by_row(module, query, key, value, mask, **options)
    dtype = torch.float32 if max(distinct.row_lengths) <= _SHORT_ROW else value.dtype
    query, key, values = (distinct.as_rows(each.to(dtype)) for each in (query, key, value))
    options["row_lengths"] = distinct.row_lengths
    with torch.autocast("cpu", enabled=False):
        output, _ = _attend_by_row(module, query, key, values, mask, **options)
    return distinct.from_rows(output).to(value.dtype), None


def _attend_by_row(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    row_lengths: Sequence[int],
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Causal attention within each row. The inputs are batch × heads × tokens × width.

    Up to the sliding window a row needs no mask, so the fastest kernel runs. Past it, queries go in chunks,
    each with only the keys in its reach, under one small banded mask.
    """
    sdpa, window = AttentionInterface()["sdpa"], sliding_window or max(row_lengths)
    chunk, band = max(window // 2, 1), None
    if max(row_lengths) > window:
        band = torch.ones(1, 1, chunk, window + chunk, dtype=torch.bool, device=query.device)
        band = band.triu(1).tril(window)
    outputs = []
    for queries, keys, values in zip(*(x.split(row_lengths, 2) for x in (query, key, value)), strict=True):
        length = queries.shape[2]
        starts = [0, *range(window, length, chunk)]
        sizes = [end - start for start, end in pairwise([*starts, length])]
        for start, size, part in zip(starts, sizes, queries.split(sizes, 2), strict=True):
            reach = slice(max(start - window, 0), start + size)
            mask = band[..., :size, : window + size] if start and band is not None else None
            outputs.append(sdpa(module, part, keys[:, :, reach], values[:, :, reach], mask, **options)[0])
    return (torch.cat(outputs, 1) if outputs[1:] else outputs[0]), None
