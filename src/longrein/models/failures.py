"""What went wrong with a model call, and whether and when to try again."""

import json
import math
import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from longrein.core.text import clean, shorten
from longrein.core.values import Tokens
from longrein.models.providers import Endpoint

ATTEMPTS = 4
LONGEST_WAIT = 7 * 86400.0
_RETRIED = frozenset({"network", "stream", "overloaded", "rate_limit"})
_GAVE_UP_WAITING = (504, 524)
"""A gateway's time-out: the model behind it may well have done the work."""
_BILLING = re.compile(r"insufficient_quota|credit_balance|spend_limit|usage_limit")
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long|exceed context limit"
    r"|context size|maximum number of tokens",
    re.IGNORECASE,
)
_ADVICE = {
    "auth": "Check the key in {key}.",
    "billing": "Check the account's credit and limits.",
    "not_found": "Check the model's name and the base URL, which usually ends in /v1.",
    "network": "Check the base URL, and that the server is running.",
    "overflow": "The conversation does not fit the model's context window; use a larger model or a new conversation.",
    "request": "Check the model's name and settings.",
    "too_large": "Lower max_output.",
}


class ModelError(Exception):
    def __init__(self, kind: str, detail: str, wait: float | None = None, *, released: bool = False) -> None:
        super().__init__(detail)
        self.kind, self.detail, self.wait = kind, detail, wait
        self.released = released
        """The call was refused or never sent, so it cannot have been billed."""
        self.tokens: Tokens | None = None

    def retry_delay(self, attempt: int) -> float | None:
        """Seconds until the attempt after this one, counted from 1; `None` to give up."""
        if self.kind not in _RETRIED or attempt >= ATTEMPTS:
            return None
        backoff: float = 0.5 * 2 ** (attempt - 1) * random.uniform(0.75, 1)
        return max(backoff, self.wait or 0)


def describe(endpoint: Endpoint, error: ModelError, redact: Callable[[str], str]) -> str:
    advice = _ADVICE.get(error.kind, "Try again later.").format(key=endpoint.profile.key_variable)
    detail = shorten(" ".join(redact(error.detail).split()), 400).rstrip(".")
    return f"The call to {endpoint.model} at {endpoint.base_url} failed: {detail}. {advice}"


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """The body is read before the status, since servers disagree on the status of the same fault."""
    text = body.decode(errors="replace")
    try:
        said = _message(json.loads(text))
    except (ValueError, RecursionError):
        said = "an HTML page" if text.lstrip().startswith("<") else text
    detail = f"HTTP {status}: {said or 'no message'}"
    return ModelError(_kind(status, text), detail, _retry_after(headers), released=status not in _GAVE_UP_WAITING)


def from_event(error: Any) -> ModelError:
    """An error that came inside a response with status 200."""
    code = error.get("code") if isinstance(error, dict) else None
    return ModelError(_kind(code if isinstance(code, int) else 500, json.dumps(error)), _message(error))


def _kind(status: int, text: str) -> str:
    if status != 429 and _OVERFLOW.search(text):
        return "overflow"
    if status == 402 or _BILLING.search(text):
        return "billing"
    if status >= 500 or status in (408, 409):
        return "overloaded"
    return {401: "auth", 403: "auth", 404: "not_found", 429: "rate_limit"}.get(status, "request")


def _message(value: Any) -> str:
    for _ in range(4):
        if isinstance(value, list) and value:
            value = value[0]
        elif isinstance(value, dict) and (inner := value.get("error") or value.get("message") or value.get("detail")):
            value = inner
    return clean(value if isinstance(value, str) else json.dumps(value))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in ("retry-after-ms", 1000), ("retry-after", 1):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / scale):
                return min(seconds, LONGEST_WAIT)
    with suppress(KeyError, ValueError, OverflowError):
        return min(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), LONGEST_WAIT)
    return None
