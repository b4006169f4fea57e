"""What the server needs to know of one provider's API."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from tests.provider.script import Signal

MEDIA_TOKENS = 1000


@dataclass
class Model:
    """What a model takes. The defaults describe a current one."""

    window: int = 1_000_000
    max_tokens: int = 128_000
    thinking: tuple = ("adaptive", "disabled")
    efforts: tuple = ("low", "medium", "high", "xhigh", "max")
    sampling: bool = False
    media: bool = True
    schemas: bool = True


@dataclass
class Request:
    """A request that the provider received."""

    dialect: str
    path: str
    headers: Mapping
    raw: bytes
    body: dict
    connection: tuple
    prompt: str = ""
    """The last text that the user wrote, or else the last tool result."""
    refusal: str | None = None
    closed: Signal = field(default_factory=Signal)
    """Set if the client hung up before the reply's end."""


class Refusal(Exception):
    def __init__(self, message, status=400, param=None, code=None):
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


def require(condition, message, **details):
    if not condition:
        raise Refusal(message, **details)


def sse(data, event=None):
    """One server-sent event. Only half of a surrogate pair is escaped, since it has no UTF-8."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {text}\n\n".encode(errors="backslashreplace")


def count_tokens(value):
    """One token for every four characters of text, and a flat price for an image or a PDF."""
    if isinstance(value, str):
        return (len(value) + 3) // 4
    if isinstance(value, dict):
        if value.get("type") in ("base64", "image_url", "file"):
            return MEDIA_TOKENS
        skipped = ("cache_control", "signature", "type")
        return sum(count_tokens(item) for key, item in value.items() if key not in skipped)
    return sum(map(count_tokens, value)) if isinstance(value, list) else 0


class Dialect(ABC):
    """Subclass this and pass the class to `Provider(...)` to speak another API."""

    name: str
    path: str

    def __init__(self, provider):
        self.provider = provider

    def routes(self):
        """More endpoints, as (method, path, function from a Request to a JSON answer)."""
        return []

    @abstractmethod
    def check(self, request):
        """Raise Refusal if the real API would."""

    @abstractmethod
    def prompt(self, body):
        """The text to echo."""

    @abstractmethod
    def events(self, request, reply):
        """Yield the stream's events as bytes, and in place each step that is not content."""

    def whole(self, request, reply):
        """The answer to a request that does not stream."""
        raise Refusal("this endpoint only streams")

    @abstractmethod
    def error(self, refusal):
        """The JSON of an error."""

    def error_event(self, refusal):
        return sse(self.error(refusal))
