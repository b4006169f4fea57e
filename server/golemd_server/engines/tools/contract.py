"""What the tool loop knows of a tool."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Who a tool or hook runs for. A Python tool asks for it with a parameter of this type."""

    tenant: str
    session_key: str
    turn_id: str
    user_id: str
    payload_json: str


@dataclass(frozen=True, slots=True)
class ToolOutput:
    content: str
    is_error: bool = False
    images: tuple[tuple[str, bytes], ...] = ()
    """The media type and the bytes of each image that the model is to see."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that golemd runs itself."""

    name: str
    """Unique in its toolbox, and in the form that every provider takes."""
    description: str
    input_schema: dict[str, Any]
    toolset: str
    needs_approval: bool
    call: Callable[[str, ToolContext], Awaitable[ToolOutput]]
    """Takes the arguments as JSON. A failure is an output; only cancellation raises."""
