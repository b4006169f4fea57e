"""One HTTP/1.1 connection to a provider, parsed by httptools.

A provider sends each token as an HTTP chunk of its own, and a full HTTP client spends more on
that chunk than golemd does on the token. Here a socket read is parsed in C and handed over
whole, with no task woken for it.
"""

import asyncio
from collections.abc import Callable
from socket import socket
from ssl import SSLContext
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from golemd_server.limits import KIB

READ_BYTES = 256 * KIB
_HEAD_BYTES = 256 * KIB


class Connection(asyncio.BufferedProtocol):
    """Carries one request at a time. Its failures are `OSError`s."""

    _tcp: asyncio.Transport
    _transport: asyncio.Transport
    """The same, or TLS over it."""

    def __init__(self, sock: socket, buffer: memoryview) -> None:
        """All of a loop's connections can share the buffer, as each read is parsed at once."""
        self.status = 0
        self.headers: dict[str, str] = {}
        """With their names in lower case."""
        self.ended = False
        """No more of the response will come."""
        self.reusable = False
        """The response is whole, and the server takes another request."""
        self._socket, self._buffer = sock, buffer
        self._lost: OSError | None = None
        self._paused = False
        self._head_bytes = 0
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._waiter: asyncio.Future[None] | None = None
        self._take: Callable[[bytes], bool] | None = None

    async def start_tls(self, context: SSLContext, host: str) -> None:
        loop = asyncio.get_running_loop()
        secure = await loop.start_tls(self._transport, self, context, server_hostname=host)
        assert secure
        self._transport = secure

    async def request(self, head: bytes, body: bytes = b"") -> None:
        """Send a request, and wait for the response's status and headers."""
        if not self._lost:
            self.status, self._head_bytes, self.ended, self.reusable = 0, 0, False, False
            self._pieces.clear()
            self._parser = HttpResponseParser(self)
            self._transport.write(head + body)
            await self._wait()
            if self.status >= 200:
                return
        raise self._lost or ConnectionError("it answered with no status")

    async def receive(self, take: Callable[[bytes], bool]) -> None:
        """Hand over each read of the body, until `take` has enough or there is no more.

        What `take` raises comes out here. A body that was cut off ends like a whole one.
        """
        self._take = take
        try:
            if not self._hand_over():
                await self._wait()
        finally:
            self._take = None

    async def read(self, limit: int) -> bytes:
        body = bytearray()

        def take(data: bytes) -> bool:
            body.extend(data)
            return len(body) >= limit

        await self.receive(take)
        return bytes(body[:limit])

    def pause(self, until: asyncio.Future[None]) -> None:
        """Leave what comes meanwhile in the kernel, beneath TLS too."""
        if not self.ended:
            self._paused = True
            self._tcp.pause_reading()
            until.add_done_callback(self._resume)

    def close(self) -> None:
        self.reusable = False
        self._tcp.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(error if isinstance(error, OSError) else ConnectionError("it hung up"))
        self._tell_waiter()

    def get_buffer(self, size_hint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, size: int) -> None:
        if self.ended:
            self._fail(ConnectionError("it sent what nobody asked for"))
            return
        try:
            self._parser.feed_data(self._buffer[:size])
        except (HttpParserError, HttpParserUpgrade):
            self._fail(ConnectionError("its answer is not HTTP"))
        if self.status < 200:
            self._head_bytes += size
            if self._head_bytes > _HEAD_BYTES:
                self._fail(ConnectionError("its answer's headers are too long"))
        self._tell_waiter()

    # httptools calls these, and `on_body`.

    def on_message_begin(self) -> None:
        if self.ended:
            raise HttpParserError("a second response")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self.status >= 200:
            self.ended = True
            # A server may answer before it has read all of a request.
            unsent = self._tcp.get_write_buffer_size()
            self.reusable = self._parser.should_keep_alive() and not unsent

    async def _wait(self) -> None:
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def _hand_over(self) -> bool:
        """Returns whether the caller has what it waits for: the head, or enough of the body."""
        if self._take is None:
            return self.status >= 200 or self.ended
        data = b"".join(self._pieces)
        self._pieces.clear()
        return (bool(data) and self._take(data)) or self.ended

    def _tell_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            try:
                if self._hand_over():
                    self._waiter.set_result(None)
            except Exception as error:
                self._waiter.set_exception(error)

    def _resume(self, _: object) -> None:
        """A busy stream is read here and paused again, so the loop need never poll it."""
        self._paused = False
        if self._tcp.is_closing():
            return
        protocol = cast(asyncio.BufferedProtocol, self._tcp.get_protocol())  # This one, or TLS.
        try:
            size = self._socket.recv_into(protocol.get_buffer(READ_BYTES))
        except OSError:  # Nothing has come, or the loop will find the connection lost.
            size = 0
        if size:
            protocol.buffer_updated(size)
        if not (self._paused or self._tcp.is_closing()):
            self._tcp.resume_reading()

    def _fail(self, error: OSError) -> None:
        self._lost, self.ended = self._lost or error, True
        self.close()
