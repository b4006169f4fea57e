"""Turns what a provider says went wrong into a typed error."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from golemd import v1 as pb
from golemd_server.errors import EngineError
from golemd_server.unicode import mend

_CODES = {
    401: pb.ERROR_CODE_PROVIDER_AUTH,
    403: pb.ERROR_CODE_PROVIDER_AUTH,
    408: pb.ERROR_CODE_PROVIDER_UNAVAILABLE,
    409: pb.ERROR_CODE_PROVIDER_UNAVAILABLE,
    429: pb.ERROR_CODE_PROVIDER_RATE_LIMITED,
    529: pb.ERROR_CODE_PROVIDER_OVERLOADED,
}
_LASTING = (pb.ERROR_CODE_PROVIDER_AUTH, pb.ERROR_CODE_PROVIDER_REJECTED)
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}

# Neither API has a code for these refusals, so they are known by the wording of Anthropic,
# OpenAI, vLLM and llama.cpp. A miss only means that the turn fails instead of recovering.
_TOO_LONG = re.compile(r"prompt is too long|context[ _](length|size|window|limit)", re.I)
_WINDOW = re.compile(r"(?:tokens > |context length is (?:only )?|context size \()(\d+)", re.I)
_MEDIA = re.compile(r"image|pdf|document|multimodal|\bfile\b|content\[\]\.type", re.I)
_SIGNATURE = re.compile(r"signature|thinking`? blocks?", re.I)


class ProviderError(EngineError):
    """The provider answered with an error. `said` holds its words, code and parameter."""

    def __init__(self, status: int, error: object, retry_after: float | None = None) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        words = mend(str(fields.get("message") or "no reason given"))
        self.status = status
        self.said = f"{words} {fields.get('code') or ''} {fields.get('param') or ''}"
        usual = pb.ERROR_CODE_PROVIDER_UNAVAILABLE
        # llama.cpp answers an image that it cannot take with a 500.
        if status < 500 or "input is not supported" in words:
            usual = pb.ERROR_CODE_PROVIDER_REJECTED
        code = _CODES.get(status, usual)
        super().__init__(
            code,
            f"the provider answered {status}: {words}",
            retryable=code not in _LASTING and "insufficient_quota" not in self.said,
            retry_after=retry_after,
            status=status,
        )

    def mentions(self, pattern: str | re.Pattern[str]) -> bool:
        return self.code == pb.ERROR_CODE_PROVIDER_REJECTED and bool(re.search(pattern, self.said))

    @property
    def too_long(self) -> bool:
        return self.status == 413 or self.mentions(_TOO_LONG)

    @property
    def window(self) -> int | None:
        """The model's window, if the refusal names it."""
        found = _WINDOW.search(self.said)
        return int(found[1]) if found else None

    @property
    def about_media(self) -> bool:
        return self.status == 413 or self.mentions(_MEDIA)

    @property
    def may_be_about_content(self) -> bool:
        """Content policies word their refusals in any way, so only the status says."""
        return self.status in (400, 422, 451) and not self.too_long

    @property
    def about_thoughts(self) -> bool:
        return self.mentions(_SIGNATURE)


def unavailable(message: str) -> EngineError:
    return EngineError(pb.ERROR_CODE_PROVIDER_UNAVAILABLE, message, retryable=True)


def over_budget(estimate: int, budget: int) -> EngineError:
    message = (
        f"the input is about {estimate:,} tokens, which leaves no room for an answer in {budget:,}"
    )
    return EngineError(pb.ERROR_CODE_BUDGET_EXCEEDED, message, estimate=estimate, budget=budget)


def stream_error(error: Any) -> ProviderError:
    """An error that came under HTTP 200."""
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return ProviderError(code, error)
    return ProviderError(_STATUS_BY_TYPE.get(str(fields.get("type")), 500), error)


def response_error(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    error: Any = " ".join(body.decode(errors="replace").split())
    try:
        answer = msgspec.json.decode(error, type=dict[str, Any])
        error = answer.get("error") or (answer if "message" in answer else error)
    except msgspec.DecodeError:
        pass  # A proxy's page, which is shown as text.
    if status == 200:
        return stream_error(error)
    if 300 <= status < 400:
        error = "a redirect, which is never followed: correct provider.baseUrl"
    return ProviderError(status, error, _retry_after(headers.get("retry-after", "")))


def _retry_after(header: str) -> float | None:
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return min(max(seconds, 0), 86_400 * 365) if math.isfinite(seconds) else None
