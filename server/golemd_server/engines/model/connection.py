"""One HTTP/1.1 connection to a provider, parsed by httptools.

A provider sends each token as an HTTP chunk of its own, and a full HTTP client spends more on
that chunk than golemd does on the token. Here a socket read is parsed in C and handed over
whole, with no task woken for it.
"""

import asyncio
from collections.abc import Callable
from ssl import SSLContext
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from golemd_server.limits import KIB

_HEAD_BYTES = 256 * KIB


class Connection(asyncio.Protocol):
    """Carries one request at a time. Its failures are `OSError`s."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        """With their names in lower case."""
        self.reusable = False
        """The response is whole, and the server takes another request."""
        self.ended = False
        """No more of the response will come."""
        self._lost: OSError | None = None
        self._head_bytes = 0
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._waiting: tuple[Callable[[], bool], asyncio.Future[None]] | None = None

    async def start_tls(self, context: SSLContext, host: str) -> None:
        loop = asyncio.get_running_loop()
        secure = await loop.start_tls(self._transport, self, context, server_hostname=host)
        assert secure
        self._transport = secure

    async def request(self, head: bytes, body: bytes = b"") -> None:
        """Send a request, and wait for the response's status and headers."""
        self.status, self._head_bytes, self.ended, self.reusable = 0, 0, False, False
        self._pieces.clear()
        self._parser = HttpResponseParser(self)
        if not self._lost:
            self._transport.write(head + body)
        await self._until(lambda: self.status >= 200)
        if self.status < 200:
            raise self._lost or ConnectionError("it answered with no status")

    async def receive(self, take: Callable[[bytes], bool]) -> None:
        """Hand over each read of the body, until `take` has enough or there is no more.

        A body that was cut off ends like a whole one: only its content can tell.
        """

        def hand_over() -> bool:
            data = b"".join(self._pieces)
            self._pieces.clear()
            return bool(data) and take(data)

        await self._until(hand_over)

    async def read(self, limit: int) -> bytes:
        body = bytearray()

        def take(data: bytes) -> bool:
            body.extend(data)
            return len(body) >= limit

        await self.receive(take)
        return bytes(body[:limit])

    def pause(self, until: asyncio.Future[None]) -> None:
        """Leave what comes meanwhile in the kernel, beneath TLS too."""
        if not self._socket.is_closing():
            self._socket.pause_reading()
            until.add_done_callback(self._resume)

    def close(self) -> None:
        self.reusable = False
        self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(error if isinstance(error, OSError) else ConnectionError("it hung up"))

    def data_received(self, data: bytes) -> None:
        if self.ended:  # Nothing was asked.
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail(ConnectionError("its answer is not HTTP"))
        if self.status < 200:
            self._head_bytes += len(data)
            if self._head_bytes > _HEAD_BYTES:
                self._fail(ConnectionError("its answer's headers are too long"))
        self._look()

    def on_message_begin(self) -> None:
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self.status >= 200:
            self.ended = True
            # A server may answer before it has read all of a request.
            unsent = self._socket.get_write_buffer_size()
            self.reusable = self._parser.should_keep_alive() and not unsent

    async def _until(self, enough: Callable[[], bool]) -> None:
        """Ask now and after each read, up to the response's end. What it raises comes out here."""
        if not (enough() or self.ended):
            waiter = asyncio.get_running_loop().create_future()
            self._waiting = enough, waiter
            try:
                await waiter
            finally:
                self._waiting = None

    def _look(self) -> None:
        if self._waiting and not self._waiting[1].done():
            enough, waiter = self._waiting
            try:
                if enough() or self.ended:
                    waiter.set_result(None)
            except Exception as error:
                waiter.set_exception(error)

    def _resume(self, _: object) -> None:
        if not self._socket.is_closing():
            self._socket.resume_reading()

    def _fail(self, error: OSError) -> None:
        self._lost, self.ended = self._lost or error, True
        self.close()
        self._look()
