"""Estimating the calls, tokens and dollars of LLM requests, without sending them."""

import logging
from dataclasses import dataclass

from pydantic import BaseModel

from toolkit.llm.asking import CachedClient
from toolkit.llm.endpoint import Endpoint
from toolkit.llm.prompts import Messages, estimate_tokens
from toolkit.llm.replies import dig
from toolkit.llm.retired import retirement_of

logger = logging.getLogger(__name__)

Price = tuple[float, float]
"""Dollars for a million prompt tokens, and for a million completion tokens."""

REPLY_TOKENS = 60
"""The assumed length of a reply: a sentence in JSON. A reasoning model's hidden tokens come on top."""

_SHORTEST_CACHED = 1024
_USUAL_SURCHARGE = 0.25
"""That of GPT-5.6 and later. It is assumed for a model that is newer than the price table."""


@dataclass(frozen=True)
class Cost:
    """The estimated cost of one model's part in a run."""

    model: str
    calls: int
    cached_calls: int
    """Requests that the cache would answer. They cost nothing, and no other field counts them."""
    prompt_tokens: int
    completion_tokens: int
    price: Price | None
    dollars: float | None
    """None if the price is not known."""
    cache_write_tokens: int = 0
    """The prompt tokens that cost more, because OpenAI writes them to its prompt cache."""


class Bill:
    """Adds up the requests that a client would send."""

    def __init__(self, client: CachedClient) -> None:
        self.client = client
        self._calls = self._cached_calls = self._tokens = self._cacheable = self._written = 0
        self._keys: set[str] = set()

    def add(self, messages: Messages, kind: type[BaseModel], reply_tokens: int = REPLY_TOKENS) -> None:
        key = self.client.key(messages, kind)
        if key in self._keys or self.client.is_paid(key):
            self._cached_calls += 1
        else:
            self._keys.add(key)
            self._calls += 1
            tokens = estimate_tokens(messages)
            self._tokens += tokens
            self._cacheable += cacheable_tokens(tokens)
            self._written += reply_tokens

    def cost(self, price: Price | None, batch: bool = False) -> Cost:
        counts = self._calls, self._cached_calls, self._tokens, self._written
        return priced(self.client.endpoint, *counts, price, batch, self._cacheable)


def cacheable_tokens(prompt_tokens: int) -> int:
    """How many of one prompt's tokens OpenAI writes to its prompt cache: all, unless the prompt is short."""
    return prompt_tokens if prompt_tokens >= _SHORTEST_CACHED else 0


def priced(
    endpoint: Endpoint,
    calls: int,
    cached: int,
    read: int,
    written: int,
    price: Price | None,
    batch: bool,
    cacheable: int | None = None,
) -> Cost:
    """Price `read` prompt tokens and `written` completion tokens. Batches cost half.

    Without `price`, OpenAI's list price is used if the endpoint is theirs. `cacheable` of the prompt tokens,
    by default all, are priced as writes to OpenAI's prompt cache. No discount for reading it is assumed.
    """
    if endpoint.is_openai and calls and (notice := retirement_of(endpoint.model)):
        logger.warning("%s", notice)
    price = price or (list_price(endpoint.model) if endpoint.is_openai else None)
    if price and batch:
        price = price[0] / 2, price[1] / 2
    surcharge = _cache_write_surcharge(endpoint)
    writes = (read if cacheable is None else cacheable) if surcharge else 0
    dollars = ((read + surcharge * writes) * price[0] + written * price[1]) / 1e6 if price else None
    return Cost(endpoint.model, calls, cached, read, written, price, dollars, writes)


def list_price(model: str, *, as_cache_write: bool = False) -> Price | None:
    """OpenAI's price as of the installed genai-prices, which needs no network."""
    from genai_prices import Usage, calc_price

    # For a thousand tokens, since some models charge more in very long prompts.
    usage = Usage(input_tokens=1000, cache_write_tokens=1000 * as_cache_write, output_tokens=1000)
    try:
        price = calc_price(usage, model, provider_id="openai")
    except LookupError:
        return None
    return float(price.input_price * 1000), float(price.output_price * 1000)


def _cache_write_surcharge(endpoint: Endpoint) -> float:
    """What a token costs extra if it is written to OpenAI's prompt cache, as a share of the input price."""
    # In explicit mode only marked parts of a prompt are cached, and the toolkit marks none.
    if dig(endpoint.parameters, "prompt_cache_options", "mode") == "explicit":
        return 0
    model = endpoint.model.removeprefix("openai/")  # a router or a proxy passes the charge on
    if not (endpoint.is_openai or model.startswith("gpt-")):
        return 0
    plain, writing = list_price(model), list_price(model, as_cache_write=True)
    if plain and writing and plain[0]:
        return writing[0] / plain[0] - 1
    return _USUAL_SURCHARGE if endpoint.is_openai else 0
