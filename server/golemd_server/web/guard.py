"""Keeps other sites' pages from using a visitor's browser to reach the assistant."""

from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from golemd_server.rpc.address import Address
from golemd_server.web.asgi import (
    App,
    Event,
    Header,
    Receive,
    Scope,
    Send,
    headers_of,
    refuse,
    respond,
)

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'; trusted-types 'none'"
)
_ALWAYS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"vary", b"Origin"),
    # Without this, nginx would hold a stream's events back.
    (b"x-accel-buffering", b"no"),
]
_EXPOSED = (b"access-control-expose-headers", b"grpc-status, grpc-message, grpc-status-details-bin")


class Guard:
    def __init__(
        self, app: App, address: Address, origins: Collection[str], *, authenticates: bool
    ) -> None:
        self._app = app
        self._local = address.local
        self._origins = frozenset(origins)
        # A proxy on this machine may pass on the name under which it serves one of them.
        self._names = {_name(urlsplit(origin).netloc) for origin in origins}
        self._authenticates = authenticates

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = headers_of(scope)
        origin = headers.get("origin", "")
        added = [*_ALWAYS]
        if origin in self._origins:
            added += (b"access-control-allow-origin", origin.encode()), _EXPOSED

        async def send_with_headers(event: Event) -> None:
            if event["type"] == "http.response.start":
                event["headers"] = [*event["headers"], *added]
            await send(event)

        if problem := self._foreign_host(scope, headers) or self._foreign_page(scope, headers):
            message = f"{problem}: to allow it, add its origin to gateway.origins in golem.yaml"
            await refuse(send_with_headers, 403, "permission_denied", message)
        elif scope["method"] == "OPTIONS":
            await respond(send_with_headers, 204, _preflight(headers))
        else:
            await self._app(scope, receive, send_with_headers)

    def _foreign_host(self, scope: Scope, headers: Mapping[str, str]) -> str | None:
        """A site can point its own name at 127.0.0.1, and its pages then count as ours."""
        # 0.0.0.0 takes in loopback, and with `auth: none` nothing else stands in the way there.
        reached = Address(scope["server"][0].removeprefix("::ffff:"), 0)
        if self._local or (reached.local and not self._authenticates):
            name = _name(headers.get("host", ""))
            if not (Address(name, 0).local or name in self._names):
                return f"the Host {name!r} is not this machine"
        return None

    def _foreign_page(self, scope: Scope, headers: Mapping[str, str]) -> str | None:
        if (origin := headers.get("origin")) is not None:
            # A proxy that ends TLS hides the scheme, so only Sec-Fetch-Site can speak for that.
            same_host = origin.partition("://")[2] == headers.get("host", "").lower()
            if origin in self._origins or (same_host and not _from_elsewhere(headers)):
                return None
            return f"a page of {origin!r} may not call"
        # A browser sends no Origin for an image, a script or a link. Only a link may come in.
        is_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        if _from_elsewhere(headers) and not (is_link and scope["path"] == "/"):
            return "a page of another origin may not call"
        return None


def _from_elsewhere(headers: Mapping[str, str]) -> bool:
    return headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _name(host: str) -> str:
    name, colon, port = host.lower().rpartition(":")
    return name if colon and port.isdecimal() else host.lower()


def _preflight(headers: Mapping[str, str]) -> list[Header]:
    asked = headers.get("access-control-request-headers", "").encode("latin-1")
    return [
        (b"access-control-allow-methods", b"POST"),
        (b"access-control-allow-headers", asked),
        (b"access-control-max-age", b"7200"),
    ]
