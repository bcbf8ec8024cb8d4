"""The ways in which an LLM request can fail, and which of them end the whole run."""

import json
import re
from collections.abc import Mapping
from enum import StrEnum

from toolkit.data.rows import without_surrogates
from toolkit.errors import InputError
from toolkit.llm.endpoint import OPENAI_KEY, Endpoint
from toolkit.llm.retired import retirement_of

QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|billing_not_active|credit balance", re.IGNORECASE)
TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|string_above_max_length|maximum context length"
    r"|maximum model length|context length is only|(?:prompt|input) is too long|request too large"
    r"|exceeds? the (?:\w+ )?context|longer than the model's context|range of input length"
    r"|tokens \+ `?max_new_tokens|max_tokens must be at least 1, got -",
    re.IGNORECASE,
)
FILTERED = re.compile(
    r'content_filter|content_policy|"[a-z]+_policy(?:_violation)?"|invalid_prompt|(?:was|been) flagged'
    r"|content exists risk|data_inspection_failed|prohibited_content|(?:usage|content management) polic"
    r"|(?:sensitive|inappropriate|unsafe) content",
    re.IGNORECASE,
)
_LIMIT_REACHED = re.compile(r"(?:max_(?:\w+_)?tokens|output limit)\b.{0,40}\breached", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(
    r"model_(?:not_found|decommissioned)|model\b.{0,200}(?:not found|not exist)|invalid model"
    r"|\bmodel (?:\S+ )?(?:has been|was|is) (?:deprecated|retired|decommissioned|shut down)",
    re.IGNORECASE,
)
_ABOUT_SAMPLING = re.compile(r"temperature|top_p")
_ABOUT_A_SETTING = re.compile(
    r"param|argument|field|(?:un|not )(?:support|recogni[sz]|permitted)|schema|response.format|temperature"
    r"|top_p|max_\w*tokens|grammar",
    re.IGNORECASE,
)
_AGAIN = "Check the server, and run the same command again."


class Failure(StrEnum):
    """Why a request gave no usable reply. These words are the reasons in logs and counts."""

    REFUSED = "the model refused"
    CUT_OFF = "the reply was cut off"
    EMPTY = "the reply was empty"
    MALFORMED = "the reply was malformed"
    TOO_LONG = "the request exceeded the model's context"
    REJECTED = "the endpoint rejected the request"
    TIMED_OUT = "the request timed out"
    RATE_LIMITED = "the endpoint's rate limit held"
    SERVER_ERROR = "the endpoint failed"
    UNANSWERED = "the batch ended without an answer"


TRANSIENT = frozenset(
    {Failure.TIMED_OUT, Failure.RATE_LIMITED, Failure.SERVER_ERROR, Failure.UNANSWERED, Failure.REJECTED}
)
"""The model never saw the request, or never answered. Many of these in a row are an outage."""

CORRECTABLE = frozenset({Failure.CUT_OFF, Failure.EMPTY, Failure.MALFORMED})
"""The model answered badly, and may do better when it is told so."""


class Failed(InputError):
    """One request failed, and others may succeed. Left uncaught, it ends the run."""

    def __init__(
        self, place: str, cause: str, remedy: str = _AGAIN, failure: Failure = Failure.SERVER_ERROR
    ) -> None:
        super().__init__(place, cause, remedy)
        self.failure = failure


class MostlyFailed(InputError):
    """The LLM failed on most of what it was asked."""


class BadSetting(InputError):
    """The server rejects a parameter that every request has, so no request could succeed."""


def may_pass(reason: str | None) -> bool:
    """Whether the reason for an unscored or unresolved row is a failure that a rerun might not repeat."""
    return any(failure in (reason or "") for failure in TRANSIENT | CORRECTABLE)


def check_mostly_answered(place: str, reasons: Mapping[str, int], asked: int, what: str) -> None:
    """End a run in which the LLM failed on most items, since its output would only look like a result.

    `reasons` counts the items that were left unscored or unresolved. Prompts that are filtered or too
    long do not count against the run: no rerun would mend them.
    """
    failed = {why: n for why, n in reasons.items() if may_pass(why)}
    count = sum(failed.values())
    if 2 * count > asked:
        cause = f"failed on {count:,} of {asked:,} {what} ({max(failed, key=failed.__getitem__)})"
        remedy = "Nothing was written. Check the server and run again: only what failed is asked again."
        raise MostlyFailed(place, cause, remedy)


def error_for(endpoint: Endpoint, status: int, body: str) -> InputError:
    """Turn an HTTP error into `Failed` if only this request is affected, or else into a fatal error."""
    words = f"HTTP {status}: {said(endpoint, body)}"

    def fatal(cause: str, remedy: str) -> InputError:
        return InputError(endpoint.url, f"{cause} ({words})", remedy)

    def failed(failure: Failure, cause: str, remedy: str = _AGAIN) -> Failed:
        return Failed(endpoint.url, f"{cause} ({words})", remedy, failure)

    if status == 401:
        # Its words are left out, since servers echo a wrong key in part.
        if endpoint.key_variable is None:
            remedy = f"Name the variable that holds its key. Unless named, {OPENAI_KEY} goes only to OpenAI."
            return InputError(endpoint.url, "wants a key (HTTP 401)", remedy)
        return InputError(endpoint.url, "rejected the key (HTTP 401)", f"Check {endpoint.key_variable}.")
    if status >= 500 or status == 409:
        return failed(Failure.SERVER_ERROR, "failed")
    if status == 402 or QUOTA.search(body):
        return fatal("says that the quota is used up", "Add credit and run again: paid replies are kept.")
    if status == 408:
        return failed(Failure.TIMED_OUT, "did not answer in time")
    if status == 413 or TOO_LONG.search(body):
        return failed(Failure.TOO_LONG, "found a request too long", "Shorten it, or raise the context.")
    if status == 429:
        return failed(Failure.RATE_LIMITED, "kept to its rate limit")
    if status == 451 or FILTERED.search(body):
        return failed(Failure.REFUSED, "filtered the request", "Use a server without a filter.")
    if _LIMIT_REACHED.search(body):
        return failed(Failure.CUT_OFF, "reached the token limit before it had a reply", "Raise the limit.")
    if _UNKNOWN_MODEL.search(body):
        remedy = retirement_of(endpoint.model) or (
            f"The name may be misspelt, or the model retired. GET {endpoint.url}/models lists what it serves."
        )
        return fatal(f"does not serve the model {endpoint.model!r}", remedy)
    if status == 403:
        return fatal("denied access", f"Check that the key may use {endpoint.model!r}.")
    if status < 400 or status in (404, 405):
        return fatal("has no such route or model", "Check the model, and the base URL: most end in /v1.")
    if _ABOUT_A_SETTING.search(words) or any(name in words for name in endpoint.parameters):
        remedy = "Change the setting that it names. --param or --chat-param NAME=null leaves one out."
        if _ABOUT_SAMPLING.search(words):
            remedy += (
                " Models such as GPT-6 take temperature and top_p only with reasoning_effort=none: add that, "
                "or leave out both."
            )
        return BadSetting(endpoint.url, f"rejected the request ({words})", remedy)
    # Each provider has its own words for a prompt that it will not take, and no list can hold them all.
    return failed(Failure.REJECTED, "rejected the request")


def said(endpoint: Endpoint, body: str) -> str:
    """The error message in a server's response, without keys and short enough to show."""
    words = without_surrogates(" ".join(endpoint.redact(_error_message(body)).split()))
    return "".join(filter(str.isprintable, words))[:300] or "no message"


def _error_message(body: str) -> str:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return body
    for key in ("error", "message", "detail"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return str(value)
