"""Sends each request to the API, the health check or the console's files."""

import hashlib
from importlib.resources import files

from golemd_server.rpc.gate import Gate
from golemd_server.rpc.health import Health
from golemd_server.turnstile import Turnstile
from golemd_server.web import calls
from golemd_server.web.asgi import Receive, Scope, Send, headers_of, refuse, respond
from golemd_server.web.json_lines import call_with_json

STARTS_PER_ROUND = 16

_HEALTH_PATH = "/grpc.health.v1.Health/Check"
_FILES = {
    "/": ("index.html", b"text/html; charset=utf-8"),
    "/console.js": ("console.js", b"text/javascript; charset=utf-8"),
    "/console.css": ("console.css", b"text/css; charset=utf-8"),
    "/icon.svg": ("icon.svg", b"image/svg+xml"),
    "/licenses.txt": ("licenses.txt", b"text/plain; charset=utf-8"),
}
_MEDIA_TYPES = (
    "application/json",
    "application/proto",
    "application/connect+json",
    "application/connect+proto",
    "application/grpc-web",
    "application/grpc-web+json",
    "application/grpc-web+proto",
)


class Routes:
    def __init__(self, gate: Gate, health: Health) -> None:
        self._rpcs = {f"/{rpc.service}/{rpc.name}": rpc for rpc in gate.rpcs}
        self._api = calls.api(gate)
        self._health = calls.health_check(health)
        self._files = {path: _File(*kind) for path, kind in _FILES.items()}
        self._starting = Turnstile(STARTS_PER_ROUND)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, method = scope["path"], scope["method"]
        if path in self._files and method in ("GET", "HEAD"):
            await self._files[path].send(scope, send)
        elif path not in self._rpcs and path != _HEALTH_PATH:
            hint = "a call is a POST to a path like /golemd.v1.AssistantService/Chat"
            await refuse(send, 404, "unimplemented", f"there is nothing here: {hint}")
        elif method != "POST":
            await refuse(send, 405, "unimplemented", "a call is a POST", (b"allow", b"POST"))
        elif path == _HEALTH_PATH:
            await self._call(scope, receive, send)
        else:
            # Thousands of callers may arrive in one round of the loop, as after a restart.
            # Started together, they would hold up everything else for seconds.
            await self._starting.wait()
            await self._call(scope, receive, send)

    async def _call(self, scope: Scope, receive: Receive, send: Send) -> None:
        media_type = headers_of(scope).get("content-type", "").partition(";")[0].strip().lower()
        # As over gRPC, no response is compressed: an event is too small to gain from it.
        # connectrpc fails on a header that is not UTF-8, as another program's cookie may be.
        scope["headers"] = [
            (name, value.decode(errors="replace").encode())
            for name, value in scope["headers"]
            if not name.endswith(b"accept-encoding")
        ]
        rpc = self._rpcs.get(scope["path"])
        if media_type not in _MEDIA_TYPES:
            message = f"Content-Type must be one of {', '.join(_MEDIA_TYPES)}"
            await refuse(send, 415, "invalid_argument", message)
        elif not rpc:
            await self._health(scope, receive, send)
        elif rpc.streams and media_type == "application/json":
            await call_with_json(self._api, scope, receive, send)
        else:
            await self._api(scope, receive, send)


class _File:
    def __init__(self, name: str, media_type: bytes) -> None:
        self._body = (files("golemd_server.web") / "console" / name).read_bytes()
        self._tag = f'"{hashlib.sha256(self._body).hexdigest()[:32]}"'
        self._headers = [
            (b"content-type", media_type),
            (b"etag", self._tag.encode()),
            (b"cache-control", b"no-cache"),
        ]

    async def send(self, scope: Scope, send: Send) -> None:
        if self._tag in headers_of(scope).get("if-none-match", ""):
            await respond(send, 304, self._headers)
        else:
            await respond(send, 200, self._headers, self._body)
