"""What the loopback Slack and Telegram share."""

import asyncio
import time
from collections import defaultdict, deque

from aiohttp import web

from tests.harness.events import eventually


class Platform:
    def __init__(self):
        self.app = web.Application(client_max_size=64 << 20)
        self.calls = []
        self.posts = {}
        """Each of the bot's messages that stands, as the fields of its last write."""
        self.files = {}
        self.uploads = {}
        self.scripted = defaultdict(deque)
        """Responses that a method gives before it behaves."""
        self.enforces_rates = False
        self.too_fast = []
        self._last_write = {}

    async def __aenter__(self):
        self._runner = web.AppRunner(self.app, access_log=None, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await asyncio.sleep(0)

    @property
    def texts(self):
        return [post["text"] for post in self.posts.values()]

    def called(self, method):
        return [fields for name, fields in self.calls if name == method]

    async def shows(self, *texts):
        try:
            await eventually(lambda: self.texts == list(texts), 15)
        except TimeoutError:
            assert self.texts == list(texts), self.texts

    def is_too_fast(self, limit, seconds):
        now = time.monotonic()
        if self.enforces_rates and now - self._last_write.get(limit, -seconds) < seconds - 0.01:
            self.too_fast.append(limit)
            return True
        self._last_write[limit] = now
        return False

    async def stream_file(self, request, name):
        """With no Content-Length, so that only counting can tell its size."""
        if isinstance(data := self.files[name], web.Response):
            return data
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(data)
        return response
