"""Who is calling. A transport works this out once, and handlers take it as given."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str = "default"
    authenticated: bool = False
    """If so, an empty session key is an error rather than "default"."""
    session_prefix: str = ""
    """The caller may use only the session keys that begin with this."""
    traceparent: str = ""
    """The call's W3C trace context, if it had one."""
