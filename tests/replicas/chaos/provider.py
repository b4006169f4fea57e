"""A provider that streams a known reply for each turn, and notes which replica asked."""

import asyncio
import re
import zlib

from tests.benchmarks.compare.provider import CLOSING, NOT_FOUND, OPENING, Connection, event

_TOKEN_SECONDS = 0.05
_TURN_NAME = re.compile(rb"\bturn-(\d+)")
_KEY = re.compile(rb"(?i)x-api-key: *(\S+)")


def tokens(name):
    """No two tokens of a run are alike, and each has a character of several bytes."""
    number = name.removeprefix("turn-")
    return [f"{number}·{index} " for index in range(2 + zlib.crc32(name.encode()) % 15)]


class Provider:
    """Each replica's API key is its name."""

    def __init__(self, calls):
        self.calls = calls
        self.connections = set()

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for connection in list(self.connections):
            connection.transport.abort()

    def streams_to(self, replica):
        """Whether much of a reply to this replica is still to be sent."""
        return any(each.replica == replica and len(each.left) > 7 for each in self.connections)


class _Connection(Connection):
    def __init__(self, provider):
        super().__init__(waiting=None)
        self.provider = provider
        self.replica = None
        self.left = []
        provider.connections.add(self)

    def connection_lost(self, error):
        self.provider.connections.discard(self)

    def answer(self, head, body):
        if not head.startswith(b"POST /v1/messages"):
            self.transport.write(NOT_FOUND)
            return
        name = f"turn-{int(_TURN_NAME.findall(body)[-1])}"
        self.replica = _KEY.search(head)[1].decode()
        self.provider.calls[name].append(self.replica)
        self.left = tokens(name)
        self.transport.write(OPENING)
        self._send_next()

    def _send_next(self):
        if self.transport.is_closing():
            return
        if self.left:
            delta = {"type": "text_delta", "text": self.left.pop(0)}
            self.transport.write(event("content_block_delta", index=0, delta=delta))
            asyncio.get_running_loop().call_later(_TOKEN_SECONDS, self._send_next)
        else:
            self.transport.write(CLOSING)
