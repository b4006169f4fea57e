"""Who is calling. A transport works this out once, and handlers take it as given."""

import os
import re

import msgspec

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?:-|$)"
)
_NO_PARENT = "0" * 16


class Caller(msgspec.Struct, frozen=True):
    tenant: str = "default"
    authenticated: bool = False
    """If so, an empty session key is an error rather than "default"."""
    session_prefix: str = ""
    """The caller may use only the session keys that begin with this."""
    traceparent: str = ""
    """The call's W3C trace context, if it had one."""

    def trace_context(self) -> str:
        """The caller's `traceparent` if that is valid, or else a new trace with no parent."""
        match = _TRACEPARENT.match(self.traceparent)
        return f"00{match[1]}" if match else f"00-{os.urandom(16).hex()}-{_NO_PARENT}-00"

    def trace_id(self) -> str:
        return trace_id_of(self.trace_context())


def trace_id_of(trace_context: str) -> str:
    return trace_context[3:35]
