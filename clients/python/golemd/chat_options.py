"""The keywords of `Client.chat` and `Client.watch`."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from golemd import v1 as pb
from golemd.answering import Approver
from golemd.encoding import payload_json, well_formed
from golemd.tools import Tool


class StreamOptions(TypedDict, total=False):
    """What the client does with a stream's events."""

    tools: Sequence[Callable[..., object] | Tool | pb.Tool]
    """Tools that run here. A `pb.Tool` is only declared: answer its calls yourself."""
    approve: Approver | None
    """Decides on the calls that need approval."""
    pace: float
    """Yields text a word at a time, this many seconds apart."""
    on_start: Callable[[], object]
    """Called once, before the first request."""
    on_event: Callable[[pb.StreamEvent], object]
    on_error: Callable[[Exception], object]
    """Called with the error that the stream is about to raise."""
    on_end: Callable[[], object]
    """Called once, last, however the stream ends."""


class ChatOptions(StreamOptions, total=False):
    """Adds the fields of `ChatRequest`, which assistant.proto describes."""

    request_id: str
    blob_ids: Sequence[str]
    payload: object
    """Any JSON value, or a function that gives one."""
    payload_json: str
    reset: bool
    on_busy: pb.OnBusy.ValueType | str
    cancel_on_disconnect: bool
    user_id: str
    context: str
    task: pb.Task.ValueType | str
    options: pb.Options | Mapping[str, object]


def runnable_tools(options: StreamOptions) -> list[Tool]:
    return [
        tool if isinstance(tool, Tool) else Tool(tool)
        for tool in options.get("tools", ())
        if not isinstance(tool, pb.Tool)
    ]


def chat_request(message: str, session_key: str, options: ChatOptions) -> pb.ChatRequest:
    check_keywords(options, ChatOptions)
    fields: dict[str, Any] = {
        name: value for name, value in options.items() if name not in StreamOptions.__annotations__
    }
    if "payload" in fields:
        fields["payload_json"] = payload_json(fields.pop("payload"))
    fields["context"] = well_formed(fields.get("context") or "")
    fields["request_id"] = fields.get("request_id") or str(uuid.uuid4())
    tools = [tool for tool in options.get("tools", ()) if isinstance(tool, pb.Tool)]
    tools += [tool.declaration for tool in runnable_tools(options)]
    return pb.ChatRequest(
        message=well_formed(message), session_key=session_key, tools=tools, **fields
    )


def check_keywords(options: Mapping[str, object], known: type) -> None:
    for name in options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
