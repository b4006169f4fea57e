import asyncio

import pytest

from golemd_server import start_gateway
from golemd_server.gateway.slack import SlackAdapter
from golemd_server.gateway.telegram import TelegramAdapter
from golemd_server.testing import ScriptedEngine
from tests.gateway.fake_slack import FakeSlack
from tests.gateway.fake_telegram import FakeTelegram
from tests.gateway.memory import MemoryChannel


class Bot:
    """A real server, and a gateway before it that can be started again."""

    def __init__(self, server, engine, chat, cleanup):
        self.server, self.engine, self.chat, self._cleanup = server, engine, chat, cleanup

    async def start(self):
        adapters = {"mem": self.chat} if self.chat else {}
        self.gateway = await start_gateway(self.server.dir, self.server.address, adapters=adapters)
        self._cleanup.push_async_callback(self.gateway.stop, 0)

    async def restart(self):
        await self.gateway.stop(0)
        await self.start()

    async def finish(self):
        """Stops the gateway once it has nothing left to do, so that absence can be asserted."""
        await self.gateway.stop(20)

    @property
    def asked(self):
        return [request.message for request in self.engine.requests]


@pytest.fixture
def launch(serve, cleanup):
    """Takes the engine's scripts and golem.yaml's keys. `chat=None` means no memory channel."""

    async def launch(*scripts, engine=None, chat=MemoryChannel, **keys):
        engine = engine or ScriptedEngine(*scripts)
        bot = Bot(await serve(engine, **keys), engine, chat and chat(), cleanup)
        await bot.start()
        return bot

    return launch


@pytest.fixture
def gate():
    return asyncio.Event()


@pytest.fixture
async def slack(cleanup, monkeypatch):
    return await _platform(FakeSlack(), SlackAdapter, cleanup, monkeypatch)


@pytest.fixture
async def telegram(cleanup, monkeypatch):
    return await _platform(FakeTelegram(), TelegramAdapter, cleanup, monkeypatch)


async def _platform(platform, adapter, cleanup, monkeypatch):
    """The adapter keeps to the real rates only in a test whose platform enforces them."""
    real = adapter.rate_limit

    def rate_limit(self, message, editing):
        name, seconds = real(self, message, editing)
        return name, seconds if platform.enforces_rates else 0.001

    monkeypatch.setattr(adapter, "rate_limit", rate_limit)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    return await cleanup.enter_async_context(platform)
