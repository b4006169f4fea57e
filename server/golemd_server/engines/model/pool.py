"""Opens connections to one origin, through a proxy if there is one, and keeps the idle ones."""

import asyncio
import base64
import socket
import ssl
from collections.abc import Sequence

from aiohappyeyeballs import AddrInfoType, start_connection

from golemd_server.engines.model.connection import READ_BYTES, Connection
from golemd_server.engines.model.url import Url
from golemd_server.errors import SetupError

_CONNECT_SECONDS = 10
_NEXT_ADDRESS_SECONDS = 0.25
_ADDRESS_SECONDS = 10
_IDLE_SECONDS = 15


class Pool:
    """Has no limit: maxConcurrent is one already."""

    def __init__(self, origin: Url) -> None:
        self._origin = origin
        self._proxy = self._tls = None
        if origin.secure:
            self._proxy = _proxy_for(origin)
            self._tls = ssl.create_default_context()
            self._tls.set_alpn_protocols(["http/1.1"])
        self._buffer = memoryview(bytearray(READ_BYTES))
        self._idle: dict[Connection, float] = {}
        """With the time to close each, soonest first."""
        self._sweep: asyncio.TimerHandle | None = None
        self._addresses: Sequence[AddrInfoType] = ()
        self._resolve_at = 0.0
        self._resolving = asyncio.Lock()

    async def request(self, head: bytes, body: bytes) -> Connection:
        """A connection whose response has begun. Give it back."""
        while True:
            used = bool(self._idle)
            connection = self._idle.popitem()[0] if used else await self._connect()
            try:
                await connection.request(head, body)
            except BaseException as error:
                connection.close()
                # A server may close a connection while it is in the pool, as llama.cpp does
                # after each stream. That is no failure of the call, and costs it no retry.
                if not (used and isinstance(error, OSError)):
                    raise
            else:
                return connection

    def give_back(self, connection: Connection) -> None:
        if connection.reusable:
            loop = asyncio.get_running_loop()
            self._idle[connection] = loop.time() + _IDLE_SECONDS
            self._sweep = self._sweep or loop.call_later(_IDLE_SECONDS, self._close_stale)
        else:
            connection.close()

    async def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        while self._idle:
            self._idle.popitem()[0].close()
        await asyncio.sleep(0)  # The loop closes their sockets.

    def _close_stale(self) -> None:
        loop, self._sweep = asyncio.get_running_loop(), None
        for connection, due in list(self._idle.items()):
            if due > loop.time():
                self._sweep = loop.call_at(due, self._close_stale)
                return
            del self._idle[connection]
            connection.close()

    async def _connect(self) -> Connection:
        connection = None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                connection = await self._dial(self._proxy or self._origin)
                if self._tls:
                    if self._proxy:
                        await _tunnel(connection, self._proxy, self._origin, self._tls)
                    await connection.start_tls(self._tls, self._origin.host)
                return connection
        except BaseException as error:
            if connection:
                connection.close()
            elif self._proxy and isinstance(error, OSError):
                raise ConnectionError(f"the proxy: {error.strerror or 'no answer'}") from None
            raise

    async def _dial(self, url: Url) -> Connection:
        loop = asyncio.get_running_loop()
        async with self._resolving:
            if self._resolve_at <= loop.time():
                self._addresses = await loop.getaddrinfo(
                    url.host, url.port, type=socket.SOCK_STREAM
                )
                self._resolve_at = loop.time() + _ADDRESS_SECONDS
        sock = await start_connection(self._addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
        connection = Connection(sock, self._buffer)
        await loop.create_connection(lambda: connection, sock=sock)
        return connection


async def _tunnel(connection: Connection, proxy: Url, origin: Url, tls: ssl.SSLContext) -> None:
    if proxy.secure:
        await connection.start_tls(tls, proxy.host)
    head = f"CONNECT {origin.authority} HTTP/1.1\r\nHost: {origin.authority}\r\n"
    if proxy.login:
        head += f"Proxy-Authorization: Basic {base64.b64encode(proxy.login.encode()).decode()}\r\n"
    await connection.request(f"{head}\r\n".encode())
    if connection.status >= 300:
        raise ConnectionError(f"the proxy answered {connection.status}")


def _proxy_for(origin: Url) -> Url | None:
    import urllib.request  # Only for https: it is heavy.

    text = urllib.request.getproxies().get("https")
    if not text or urllib.request.proxy_bypass(origin.authority):
        return None
    if proxy := Url.parse(text if "://" in text else f"http://{text}"):
        return proxy
    raise SetupError("HTTPS_PROXY must be an http:// or https:// address")
