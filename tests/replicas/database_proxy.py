"""A loopback proxy between one replica and PostgreSQL, which can fail at a chosen statement."""

import asyncio
from urllib.parse import urlsplit

_COMMIT = b"COMMIT\0"


class DatabaseProxy:
    """Give `url` to the replica. A `deaf` proxy lets no notification reach it."""

    def __init__(self, url, *, deaf=False):
        self.deaf = deaf
        self.refusing = False
        """While true, new connections are closed at once."""
        self.links = set()
        self.trap = None
        self.target = urlsplit(url)

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Link(self), "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self.target.geturl().replace(f":{self.target.port}/", f":{port}/")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        links = list(self.links)
        self.cut()
        await asyncio.gather(*(link.opening for link in links), return_exceptions=True)
        await asyncio.sleep(0)  # The transports close on the loop's next round.

    def cut(self):
        for link in list(self.links):
            link.cut()

    def at_commit(self, marker, act):
        """Call `act(link, data)` in place of sending the next COMMIT of a transaction that sent
        these bytes. Returns a future that is done once it has been called."""
        sprung = asyncio.get_running_loop().create_future()
        self.trap = marker, act, sprung
        return sprung


def lose_request(link, commit):
    link.cut()


def lose_answer(link, commit):
    link.backend.deliver = lambda answer: link.cut()
    link.send(commit)


def leave_open(link, commit):
    """The replica sees a cut, while PostgreSQL goes on waiting for the COMMIT."""
    link.abandon()


def deliver_late(link, commit):
    """The COMMIT arrives when the replica is already asking what became of it."""
    link.abandon()
    asyncio.get_running_loop().call_later(0.5, link.send, commit)


def go_silent(link, commit):
    """The replica's end stays open, and nothing ever comes back."""
    link.silent = True
    link.backend.transport.abort()


class _Backend(asyncio.Protocol):
    def __init__(self, link):
        self.link = link
        self.deliver = link.transport.write
        self.transport = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if not self.link.transport.is_closing():
            self.deliver(data)

    def connection_lost(self, error):
        if not self.link.silent:
            self.link.proxy.links.discard(self.link)
            self.link.transport.close()


class _Link(asyncio.Protocol):
    def __init__(self, proxy):
        self.proxy = proxy
        self.silent = False
        self._early = b""
        self._marked = False
        self._abandoned = False

    def connection_made(self, transport):
        self.transport = transport
        self.backend = _Backend(self)
        self.proxy.links.add(self)
        self.opening = asyncio.create_task(self._open())
        if self.proxy.refusing:
            self.cut()

    async def _open(self):
        connect = asyncio.get_running_loop().create_connection
        try:
            await connect(lambda: self.backend, "127.0.0.1", self.proxy.target.port)
        except OSError:
            self.cut()
        else:
            self.send(self._early)

    def data_received(self, data):
        if self.proxy.deaf:
            data = data.replace(b'LISTEN "golemd', b'LISTEN "nobody')
        if self.proxy.trap:
            marker, act, sprung = self.proxy.trap
            self._marked |= marker in data
            if self._marked and data.endswith(_COMMIT):
                self.proxy.trap, self._marked = None, False
                act(self, data)
                if not sprung.done():
                    sprung.set_result(None)
                return
        self.send(data)

    def connection_lost(self, error):
        if not self._abandoned:
            self.cut()

    def send(self, data):
        if self.backend.transport is None:
            self._early += data
        elif not self.backend.transport.is_closing():
            self.backend.transport.write(data)

    def abandon(self):
        self._abandoned = True
        self.transport.abort()

    def cut(self):
        self.proxy.links.discard(self)
        self.opening.cancel()
        self.transport.abort()
        if self.backend.transport:
            self.backend.transport.abort()
