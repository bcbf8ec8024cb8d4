"""Noticing other weights behind the same model name and address, so that no old reply is replayed for them.

No server says which weights it holds, but most show signs: a path, a size or a date in the list of models,
and a name in each reply. The cache keeps the first and the latest value of each sign. Those that differ
become a part of every request's key.
"""

import json
import threading
import time
from collections.abc import Mapping
from typing import Any

from toolkit.llm.cache import Cache
from toolkit.llm.endpoint import Endpoint
from toolkit.llm.replies import dig

_CARD_FIELDS = (("id",), ("root",), ("parent",), ("digest",), ("meta", "n_params"), ("meta", "size"))
_DATE_IS_THE_CLOCK = ("vllm", "llamacpp", "sglang")
_CLOCK_SECONDS = 2


def listed_signs(cards: Any, model: str) -> dict[str, str]:
    """What a server's list of models shows of one. llama-server lists one model, and answers to any name."""
    cards = cards if isinstance(cards, list) else []
    named = (card for card in cards if dig(card, "id") in (model, f"{model}:latest"))
    card = next(named, cards[0] if len(cards) == 1 else None)
    signs = {path[-1]: dig(card, *path) for path in _CARD_FIELDS}
    # Ollama gives the time at which the model was made. Several others give the present time.
    created = dig(card, "created")
    is_dated = isinstance(created, int) and dig(card, "owned_by") not in _DATE_IS_THE_CLOCK
    if is_dated and abs(created - time.time()) > _CLOCK_SECONDS:
        signs["created"] = created
    return {name: str(value) for name, value in signs.items() if value}


class Weights:
    """The signs that one endpoint has shown, in this run and in the earlier ones that share its cache."""

    def __init__(self, endpoint: Endpoint, cache: Cache) -> None:
        self._cache, self._model = cache, json.dumps([endpoint.identity(), endpoint.model])
        self._signs = cache.signs(self._model)
        self._lock = threading.Lock()

    @property
    def are_known(self) -> bool:
        return bool(self._signs)

    @property
    def tag(self) -> list[dict[str, str]]:
        """What a request's key gains. It is empty for the first weights that were seen."""
        changed = {name: latest for name, (first, latest) in sorted(self._signs.items()) if latest != first}
        return [changed] if changed else []

    def see(self, signs: Mapping[str, str]) -> str | None:
        """Record signs. If one has changed since it was last seen, say how."""
        with self._lock:
            known = self._signs
            new = {name: value for name, value in signs.items() if dig(known, name, 1) != value}
            if new:
                self._cache.prepare()
                self._cache.note_signs(self._model, new)
                self._signs = self._cache.signs(self._model)
        changed = (
            f"its {name} was {known[name][1]!r:.80}, and is {new[name]!r:.80}"
            for name in new
            if name in known
        )
        return next(changed, None)
