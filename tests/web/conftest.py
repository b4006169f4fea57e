import shutil

import aiohttp
import pytest

from golemd_server import start_server
from golemd_server.web.door import WebDoor
from tests.web.doors import WebServer
from tests.web.tabs import Tabs

QUIET_CHROMIUM = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]


@pytest.fixture
async def http(cleanup):
    return await cleanup.enter_async_context(aiohttp.ClientSession())


@pytest.fixture
def serve_web(open_assistant, cleanup, http):
    """As `serve`, with the web door open."""

    async def start(engine=None, *, web="127.0.0.1:0", metrics_listen=None, **keys):
        assistant = await open_assistant(engine, **keys)
        door = WebDoor(assistant.directory, web)
        server = await start_server(
            assistant, "127.0.0.1:0", doors=[door], metrics_listen=metrics_listen
        )
        local = WebServer(assistant, server, door.url, http)
        cleanup.push_async_callback(server.stop, 0)
        cleanup.push_async_callback(local.disconnect)
        await local.connect(server.address)
        return local

    return start


@pytest.fixture
async def tabs(cleanup):
    """Tabs of one real Chromium. A script error in any of them fails the test."""
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_CHROMIUM
        )
        tabs = Tabs(await browser.new_context())
        yield tabs
        await browser.close()
    assert tabs.errors == []
