"""Parsing an LLM's replies: each provider's chat response, and the JSON value in its text."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from toolkit.data.reasoning import split_reply
from toolkit.data.rows import without_surrogates
from toolkit.llm.failures import Failure
from toolkit.records import TooDeep, load_json

R = TypeVar("R", bound=BaseModel)

FinishReason = Literal["stop", "length", "filtered"]

_FINISHES: dict[FinishReason, str] = {
    "stop": "stop|eos|end_turn|complete|tool_calls|function_call",
    "length": "length|model_length|max_(?:output_)?tokens|model_context_window",
    "filtered": "content_filter|sensitive|safety|recitation|prohibited|blocklist|spii|refusal|guardrail",
}
"""For each of our finish reasons, the beginnings of the providers' names for it."""
_DROPPED = ("error", "abort", "insufficient_system_resource")
_REASONING_PARTS = ("thinking", "reasoning", "reasoning.text", "reasoning_text")
_SUMMARY_PARTS = ("reasoning.summary", "summary_text")
_HIDDEN_PARTS = ("reasoning.encrypted", "redacted_thinking")
_TAG_START = re.compile(r"<(?=/?(?:tool_call|think)>)")
_OBJECT_START = re.compile(r'\{\s*"')


@dataclass(frozen=True)
class Completion:
    """A chat reply in one form, whichever provider sent it. The cache keeps its text and token counts."""

    text: str = ""
    failure: Failure | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    finish: FinishReason | None = None
    """None if the provider gave no reason, or one that is not known here."""
    reasoning: str = ""
    """Reasoning that came in a field or a part of its own."""
    is_summary: bool = False
    """Whether `reasoning` is the provider's summary, and not the model's own words."""
    is_hidden: bool = False
    """Whether the reply shows that it had reasoning which cannot be read."""
    reasoning_tokens: int | None = None
    is_refusal: bool = False
    """Whether the provider marked `text` as the model's refusal."""
    tool_calls: tuple[dict[str, Any], ...] = ()
    """The `name` and `arguments` of each call that came in a field or a part of its own."""
    first_token: str | None = None
    model: str | None = None
    """The name under which the server answered."""
    detail: str = ""
    """What the server said of a failure, with any key removed."""
    cache_write_tokens: int | None = None
    cache_read_tokens: int | None = None
    """The parts of `prompt_tokens` that the provider wrote to its prompt cache, and read from it."""


@dataclass(frozen=True)
class Answer(Generic[R]):
    """A reply that was parsed into a `value`, or the `failure` that prevented it. Exactly one is None."""

    value: R | None
    failure: Failure | None
    text: str


def dig(value: Any, *path: str | int) -> Any:
    """The item at a path of keys and indices in parsed JSON, or None if there is none."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def finish_of(said: object) -> FinishReason | None:
    """Translate a provider's `finish_reason` into ours. Returns None for one that is not known."""
    return next((ours for ours, names in _FINISHES.items() if re.match(names, str(said).lower())), None)


def read_completion(reply: Any) -> Completion:
    """Read the parsed body of a reply from /chat/completions."""
    choice, usage = dig(reply, "choices", 0), dig(reply, "usage")
    message, said = dig(choice, "message"), dig(choice, "finish_reason")
    content, written = dig(message, "content"), _count(dig(usage, "completion_tokens"))
    parts = [*_listed(content), *_listed(dig(message, "reasoning_details"))]
    parts += _listed(dig(message, "thinking_blocks"))
    refusal = _text_of(dig(message, "refusal")) or _of_type(parts, ("refusal",))
    reasoning, summary = _of_type(parts, _REASONING_PARTS), _of_type(parts, _SUMMARY_PARTS)
    # OpenRouter repeats a summary in `reasoning`, so that field is read last.
    field = dig(message, "reasoning_content") or dig(message, "reasoning")
    summary = summary or _text_of(dig(field, "summary"))
    reasoning = reasoning or ("" if summary else _text_of(field))

    finish, failure = finish_of(said), None
    if refusal or finish == "filtered":
        failure = Failure.REFUSED
    elif finish == "length":
        failure = Failure.CUT_OFF
    elif said in _DROPPED or not (isinstance(message, dict) or written):
        failure = Failure.SERVER_ERROR  # such as a proxy's page, which says nothing about the request
    text = _text_of(content) if isinstance(content, str) else _of_type(parts, ("text", "output_text"))
    return Completion(
        text=refusal or text,
        failure=failure,
        prompt_tokens=_count(dig(usage, "prompt_tokens")),
        completion_tokens=written,
        finish=finish,
        reasoning=reasoning or summary,
        is_summary=bool(summary) and not reasoning,
        is_hidden=any(dig(part, "type") in _HIDDEN_PARTS for part in parts),
        reasoning_tokens=_count(dig(usage, "completion_tokens_details", "reasoning_tokens")),
        is_refusal=bool(refusal),
        tool_calls=tuple(_tool_calls(message)),
        first_token=_text_of(dig(choice, "logprobs", "content", 0, "token")) or None,
        model=_text_of(dig(reply, "model")) or None,
        detail="" if finish else f"the finish reason was {said!r:.40}",
        cache_write_tokens=_count(dig(usage, "prompt_tokens_details", "cache_write_tokens")),
        cache_read_tokens=_count(dig(usage, "prompt_tokens_details", "cached_tokens")),
    )


def read_response(reply: Any) -> Completion:
    """Read the parsed body of a reply from /responses, by giving it the form of a chat's."""
    parts, calls = [], []
    for item in _listed(dig(reply, "output")):
        content = _listed(dig(item, "content"))
        if dig(item, "type") == "reasoning":
            parts += content or _listed(dig(item, "summary")) or [{"type": _HIDDEN_PARTS[0]}]
        elif dig(item, "name"):
            calls.append(item)
        else:
            parts += content
    usage, finish = dig(reply, "usage"), dig(reply, "incomplete_details", "reason") or dig(reply, "status")
    counts = {"completion_tokens": "output_tokens", "completion_tokens_details": "output_tokens_details"}
    choice = {"message": {"content": parts, "tool_calls": calls}, "finish_reason": finish}
    return read_completion({"choices": [choice], "usage": {k: dig(usage, v) for k, v in counts.items()}})


def spelt_out(call: dict[str, Any]) -> str:
    """A tool call as a local model writes it. A tag inside its arguments is escaped, to stay an argument."""
    written = _TAG_START.sub(r"\\u003c", json.dumps(call, ensure_ascii=False))
    return f"<tool_call>{written}</tool_call>"


def _tool_calls(message: Any) -> Iterator[dict[str, Any]]:
    """A reply's calls. Arguments that are not valid JSON, as when they were cut off, stay a string."""
    calls = _listed(dig(message, "tool_calls")) or [dig(message, "function_call")]
    calls = [*calls, *(part for part in _listed(dig(message, "content")) if dig(part, "type") == "tool_use")]
    for call in filter(None, calls):
        inner = dig(call, "function") or dig(call, "custom") or call
        arguments = dig(inner, "arguments") or dig(inner, "input") or {}
        with suppress(ValueError, TypeError, TooDeep):
            arguments = load_json(arguments)
        yield {"name": dig(inner, "name"), "arguments": arguments}


def _count(value: object) -> int | None:
    return value if isinstance(value, int) else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _of_type(parts: list[Any], types: tuple[str, ...]) -> str:
    return _text_of([part for part in parts if dig(part, "type") in types])


def _text_of(value: Any) -> str:
    """The text of a string, a part or a list of parts. Mistral nests parts inside a thinking part."""
    if isinstance(value, dict):
        return _text_of([value.get(key) for key in ("text", "thinking", "reasoning", "summary", "refusal")])
    if isinstance(value, list):
        return "".join(map(_text_of, value))
    return without_surrogates(value) if isinstance(value, str) else ""


def read_answer(completion: Completion, kind: type[R]) -> Answer[R]:
    """Parse a reply's text as a `kind`. The JSON may follow reasoning, or stand in prose or a code fence."""
    text = completion.text
    if completion.failure:
        return Answer(None, completion.failure, text)
    with suppress(ValidationError):
        return Answer(kind.model_validate_json(text, strict=True), None, text)
    final = split_reply(text).answer
    if final == "":
        return Answer(None, Failure.EMPTY, text)
    # JSON inside unfinished reasoning is a draft, and of two values that differ neither is known to count.
    values = list(_values(final or "", kind))
    if values and all(value == values[0] for value in values):
        return Answer(values[0], None, text)
    return Answer(None, Failure.MALFORMED, text)


def _values(text: str, kind: type[R]) -> Iterator[R]:
    decoder, end = json.JSONDecoder(), 0
    for start in (match.start() for match in _OBJECT_START.finditer(text)):
        if start >= end:
            with suppress(ValueError, RecursionError):  # a ValidationError is a ValueError
                end = decoder.raw_decode(text, start)[1]
                yield kind.model_validate_json(text[start:end], strict=True)


def response_format(kind: type[BaseModel]) -> dict[str, Any]:
    """The request field that asks a server for JSON in the schema of `kind`."""
    schema = json.loads(_schema(kind))
    return {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}


@cache
def _schema(kind: type[BaseModel]) -> str:
    """The JSON schema in OpenAI's strict form. The SDK's converter would make a dry run import `openai`."""

    def strict(node: dict[str, Any]) -> dict[str, Any]:
        # Titles and docstrings are paid for on every call, and rewording one would void the cache.
        node = {key: value for key, value in node.items() if key not in ("title", "description", "default")}
        for key in node.keys() & {"properties", "$defs"}:
            node[key] = {name: strict(child) for name, child in node[key].items()}
        for key in node.keys() & {"anyOf", "prefixItems"}:
            node[key] = [strict(child) for child in node[key]]
        if "items" in node:
            node["items"] = strict(node["items"])
        if "properties" in node:
            node |= {"required": list(node["properties"]), "additionalProperties": False}
        return node

    return json.dumps(strict(kind.model_json_schema()))
