"""Lets curl make a streaming call: one JSON object goes in, and one a line comes out.

Connect's own streams put a binary prefix before each message. This adds it and takes it off.
"""

import json
import struct

from golemd_server.web.asgi import JSON, App, Event, Receive, Scope, Send, refuse, respond

_PREFIX = struct.Struct(">BI")
_END_OF_STREAM = 0b10
_LINES = (b"content-type", b"application/x-ndjson")
# Connect's HTTP status for each error code that golemd gives. Any other is 500.
_STATUSES = {
    "invalid_argument": 400,
    "failed_precondition": 400,
    "out_of_range": 400,
    "unauthenticated": 401,
    "permission_denied": 403,
    "not_found": 404,
    "already_exists": 409,
    "resource_exhausted": 429,
    "unavailable": 503,
    "deadline_exceeded": 504,
}


async def call_with_json(api: App, scope: Scope, receive: Receive, send: Send) -> None:
    headers = dict(scope["headers"])
    if b"content-length" not in headers:
        return await refuse(send, 411, "invalid_argument", "send a body with a Content-Length")
    headers[b"content-type"] = b"application/connect+json"
    encoding = headers[b"connect-content-encoding"] = headers.get(b"content-encoding", b"identity")
    prefix = _PREFIX.pack(encoding != b"identity", min(int(headers[b"content-length"]), 2**32 - 1))

    async def receive_prefixed() -> Event:
        nonlocal prefix
        event = await receive()
        event["body"], prefix = prefix + event.get("body", b""), b""
        return event

    await api({**scope, "headers": list(headers.items())}, receive_prefixed, _Lines(send))
    return None


class _Lines:
    """Holds the status back until the first message, so that a refusal is an HTTP error."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._started = False
        self._is_stream = True

    async def __call__(self, event: Event) -> None:
        if event["type"] == "http.response.start":
            self._is_stream = event["status"] == 200
        if not self._is_stream:
            await self._send(event)
        elif frame := event.get("body"):
            # connectrpc sends each message as one event.
            await self._write(frame[_PREFIX.size :], last=bool(frame[0] & _END_OF_STREAM))

    async def _write(self, message: bytes, *, last: bool) -> None:
        error = json.loads(message).get("error") if last else None
        if error and not self._started:
            body = json.dumps(error, ensure_ascii=False).encode() + b"\n"
            await respond(self._send, _STATUSES.get(error["code"], 500), [JSON], body)
            return
        if not self._started:
            self._started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": [_LINES]})
        if error:
            # Not "error", which is a kind of event.
            message = json.dumps({"callError": error}, ensure_ascii=False).encode()
        line = b"" if last and not error else message + b"\n"
        await self._send({"type": "http.response.body", "body": line, "more_body": not last})
