"""From a mix to the ids and labels that the trainer gets, and the order in which it gets them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from toolkit.audit.gate import TrainingGate
from toolkit.data.reading import read_mix
from toolkit.errors import InputError
from toolkit.manifest import fingerprint
from toolkit.progress import Progress, silent
from toolkit.templates.encoder import Encoder


@dataclass(frozen=True)
class EncodedRow:
    identity: str
    """A hash of what the assistant was given, which no edit changes."""
    input_ids: NDArray[np.int32]
    labels: NDArray[np.int32]


@dataclass(frozen=True)
class EncodedMix:
    rows: list[EncodedRow]
    dropped_rows: int
    gate: TrainingGate


def encode_mix(
    path: Path, encoder: Encoder, max_length: int | None, *, drop_overlong: bool, progress: Progress = silent
) -> EncodedMix:
    """Encode and audit every row. None is ever cut: its end, with the stop token, would be lost."""
    gate = TrainingGate(encoder)
    rows, overlong = [], []
    for row in read_mix(path, progress):
        layout = encoder.lay_out_row(row)
        encoded = encoder.encode(layout)
        if max_length and len(encoded.ids) > max_length:
            overlong.append((row.place, len(encoded.ids)))
            continue
        gate.add(layout, row)
        ids, labels = (np.array(part, dtype=np.int32) for part in (encoded.ids, encoded.labels))
        given = [message for message in layout.conversation.messages if message["role"] != "assistant"]
        rows.append(EncodedRow(fingerprint(given), ids, labels))
    if overlong and not (drop_overlong and rows):
        place, length = overlong[0]
        others = f", as do {len(overlong) - 1:,} more rows" if len(overlong) > 1 else ""
        raise InputError(
            place,
            f"has {length:,} tokens, which passes the limit of {max_length:,}{others}",
            ("Pass --overlong_rows drop to leave such rows out, or set" if rows else "Set")
            + f" --max_length {max(length for _, length in overlong)} (the default is the model's context).",
        )
    return EncodedMix(rows, len(overlong), gate)


def plan_order(rows: int, *, seed: int, epochs: float, max_steps: int, global_batch_size: int) -> list[int]:
    """Which row comes when: one shuffle for each epoch.

    It depends on the number of rows and on nothing in them, so an edit cannot move a row to another step.
    """
    total = max_steps * global_batch_size if max_steps > 0 else math.ceil(rows * epochs)
    random = np.random.default_rng(seed)
    shuffles = [random.permutation(rows) for _ in range(math.ceil(total / rows))]
    return [int(position) for position in np.concatenate(shuffles)[:total]]
