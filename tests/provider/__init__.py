"""A model provider that says what a test scripts, and refuses what the real ones refuse.

>>> provider.script(["Hel", "lo"], [Thinking("Hm."), Call("add", {"a": 1})], HttpError(529))
>>> await open_assistant(**provider.config("anthropic"))
"""

from tests.provider.dialect import Dialect, Model, Refusal, Request
from tests.provider.script import (
    Call,
    Cut,
    Gate,
    HangUp,
    HttpError,
    Raw,
    Redacted,
    Reply,
    StreamError,
    Thinking,
)
from tests.provider.server import Provider

__all__ = [
    "Call",
    "Cut",
    "Dialect",
    "Gate",
    "HangUp",
    "HttpError",
    "Model",
    "Provider",
    "Raw",
    "Redacted",
    "Refusal",
    "Reply",
    "Request",
    "StreamError",
    "Thinking",
]
