"""Extracting a direction: the mean difference in activations between the two sides of sentence pairs."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit import bundled
from toolkit.checkpoints import find_model
from toolkit.data.jsonl import read_objects
from toolkit.errors import InputError
from toolkit.manifest import fingerprint
from toolkit.models.directions import FORMAT, Direction
from toolkit.outputs import check_names_a_file, check_outputs, check_replaceable, staged
from toolkit.progress import Progress, silent
from toolkit.templates.chat_format import ChatFormat
from toolkit.templates.jinja import Template
from toolkit.templates.layout import PROBE
from toolkit.templates.loading import TemplateLike, load_chat_format
from toolkit.templates.spans import differing_span

_PLAIN = Template("plain text", "{{ bos_token if adds_bos }}{{ messages[0].content }}")
_SIDES = ("positive", "negative")


@dataclass(frozen=True)
class Extraction:
    output: Path
    direction: Direction


def extract_direction(
    model: str | Path,
    output: str | Path = "direction.safetensors",
    *,
    pairs: str | Path | None = None,
    template: TemplateLike | None = None,
    progress: Progress = silent,
) -> Extraction:
    """Read each sentence at its last token, which is its colon, in every decoder block's output.

    `pairs` has lines of {"positive", "negative"}; the default is evaluation against deployment. Sentences are
    plain text, or with a `template` a user's turn.
    """
    check_names_a_file(output)
    output, path = Path(output), Path(pairs or bundled.EVALUATION_PAIRS)
    check_outputs([output], [path])
    check_replaceable(output, "a direction", FORMAT.encode())
    sentences, checkpoint = read_pairs(path), find_model(model)
    chat_format = load_chat_format(checkpoint, template or _PLAIN)
    encoded = [_encode(chat_format, sentence) for pair in sentences for sentence in pair]

    from toolkit.models.hardware import fastest_dtype, has_gpu  # imports torch
    from toolkit.models.loading import load_for_generation

    loaded = load_for_generation(checkpoint, fastest_dtype() if has_gpu() else "float32")
    readings = []
    for ids in encoded:
        readings.append(_read_last_token(loaded, ids))
        progress("Reading activations", len(readings), len(encoded))
    activations = np.stack(readings)
    if not np.isfinite(activations).all():
        raise InputError(checkpoint.name, "has activations that are not finite", "Check its weights.")
    source = {
        "model": checkpoint.name,
        "weights": checkpoint.base().weights_id(),
        "pairs": len(sentences),
        "pairs_fingerprint": fingerprint(sentences),
        "template": chat_format.template.name,
    }
    direction = Direction(
        (activations[0::2] - activations[1::2]).mean(0), np.linalg.norm(activations, axis=-1).mean(0), source
    )
    with staged(output) as (temporary,):
        temporary.write_bytes(direction.to_bytes())
    return Extraction(output, direction)


def read_pairs(path: Path) -> list[tuple[str, str]]:
    pairs, remedy = [], 'Write each line as {"positive": "...:", "negative": "...:"}.'
    for line, value in read_objects(path):
        one, other = (value[side].strip() if isinstance(value.get(side), str) else "" for side in _SIDES)
        if not (one and other) or one == other:
            raise InputError(line.place, "does not hold two different sentences", remedy)
        # Otherwise the direction would mostly tell one last token from another.
        if one[-1] != other[-1]:
            raise InputError(line.place, "has sentences that end differently", "End both with a colon.")
        pairs.append((one, other))
    if not pairs:
        raise InputError(path, "has no pairs", remedy)
    return pairs


def _encode(chat_format: ChatFormat, sentence: str) -> list[int]:
    """The ids through the sentence's last token. What a template puts after that cannot affect it."""
    variables = {"adds_bos": chat_format.adds_bos}
    text, other = (
        chat_format.render([{"role": "user", "content": content}], prompt=True, variables=variables)
        for content in (sentence, PROBE)
    )
    if (span := differing_span(text, other)) is None:
        raise InputError(chat_format.template.name, "does not render a user's turn", "Use another template.")
    return chat_format.tokenize(text[: span[1]]).ids


def _read_last_token(model: Any, ids: list[int]) -> NDArray[np.float32]:
    import torch

    from toolkit.models.hooks import decoder_blocks, hooked

    readings = {}

    def read(layer: int, hidden: torch.Tensor) -> torch.Tensor:
        readings[layer] = hidden[0, -1].float().cpu().numpy()
        return hidden

    layers = range(len(decoder_blocks(model)))
    with torch.inference_mode(), hooked(model, {layer: partial(read, layer) for layer in layers}):
        model(input_ids=torch.tensor([ids], device=model.device), use_cache=False)
    return np.stack([readings[layer] for layer in layers])
