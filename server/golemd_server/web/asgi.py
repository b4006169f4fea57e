"""The shapes of ASGI, and a whole response in one call."""

import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

Scope = dict[str, Any]
Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Header = tuple[bytes, bytes]

JSON = (b"content-type", b"application/json")


def headers_of(scope: Scope) -> dict[str, str]:
    return {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}


async def respond(send: Send, status: int, headers: Iterable[Header], body: bytes = b"") -> None:
    length = [] if status in (204, 304) else [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": [*headers, *length]})
    await send({"type": "http.response.body", "body": body})


async def refuse(send: Send, status: int, code: str, message: str, *headers: Header) -> None:
    """Refuse a request that is no call yet, with an error in Connect's form."""
    body = json.dumps({"code": code, "message": message}) + "\n"
    await respond(send, status, [JSON, *headers], body.encode())
