"""The interfaces that people look at: `golemd chat`, and the console in Chromium."""

import asyncio
import os
import re
import shutil
import termios
from contextlib import asynccontextmanager, nullcontext, suppress
from subprocess import DEVNULL, PIPE, STDOUT

from playwright.async_api import async_playwright

from tests.benchmarks.width.programs import Interface
from tests.cli.conftest import ENVIRONMENT, GOLEMD
from tests.harness.running import running
from tests.web.conftest import QUIET_CHROMIUM

TIME_TASKS = """
window.tasks = [];
const note = (list) => tasks.push(...list.getEntries().map((task) => task.duration));
new PerformanceObserver(note).observe({ type: "long-animation-frame" });
"""


class Piped(Interface):
    """Each command starts the program anew, which is timed too."""

    def __init__(self, server):
        self._server = server

    @classmethod
    def start(cls, bench):
        return nullcontext(cls(bench.server))

    async def chat(self, key, _):
        return await self._run(key, "hi")

    async def reset(self, key, _):
        return await self._run(key, "--reset")

    async def upload(self, key, path):
        await self._run(key, "--attach", path)
        return (await self._server.history(session_key=key))[0].blob_ids[0]

    async def _run(self, key, *words, output=PIPE):
        command = *GOLEMD, "chat", "--address", self._server.address, "--session", key, *words
        streams = {"stdin": DEVNULL, "stdout": output, "stderr": STDOUT}
        async with running(*command, env=ENVIRONMENT, **streams) as process:
            shown = (await process.communicate())[0] or b""
        assert process.returncode == 0, shown
        return shown.decode()


class OnTerminal(Piped):
    async def chat(self, key, _):
        master, slave = os.openpty()
        termios.tcsetwinsize(slave, (40, 100))
        reading = asyncio.create_task(asyncio.to_thread(_screen, master))
        try:
            await self._run(key, "hi", output=slave)
        finally:
            os.close(slave)
        return await reading


def _screen(terminal):
    """The lines that stay, of all that is written until the terminal closes."""
    written, lines = bytearray(), [[]]
    with suppress(OSError):
        while data := os.read(terminal, 65536):
            written += data
    os.close(terminal)
    for piece in re.split(r"(\n|\x1b\[[\d;?]*[A-Za-z])", written.decode()):
        if piece == "\n":
            lines.append([])
        elif piece == "\x1b[1A":
            lines.pop()
        elif piece == "\x1b[2K":
            lines[-1].clear()
        elif not piece.startswith("\x1b"):
            lines[-1].append(piece)
    return "\n".join(map("".join, lines))


class Console(Interface):
    """It finds elements by CSS, since a search by role would take longer than the page does."""

    messages_shown = 100

    def __init__(self, page):
        self._page = page

    @classmethod
    @asynccontextmanager
    async def start(cls, bench):
        async with async_playwright() as playwright:
            path = shutil.which("chromium")
            browser = await playwright.chromium.launch(executable_path=path, args=QUIET_CHROMIUM)
            page = await browser.new_page()
            page.set_default_timeout(300_000)
            await page.add_init_script(TIME_TASKS)
            await page.goto(bench.url)
            console = cls(page)
            await console.history("default", 0)
            yield console
            await browser.close()

    async def history(self, key, _):
        await self._page.evaluate("key => { location.hash = `session=${key}` }", key)
        await self._until("h1", key)
        await self._until("[role=status]", "")
        return await self._text(".transcript article")

    async def chat(self, key, _):
        await self.history(key, 0)
        await self._page.fill("textarea", "hi")
        await self._page.keyboard.press("Enter")
        await self._until("[role=status]", "test:")
        return await self._text(".reply:last-of-type")

    async def reset(self, key, _):
        await self.history(key, 0)
        await self._page.click("header button:last-child")
        await self._page.click("dialog .primary")
        await self._until(".empty", "")

    async def freeze(self):
        await self._page.evaluate("new Promise((resolve) => setTimeout(resolve, 50))")
        return await self._page.evaluate("Math.max(0, ...tasks.splice(0))")

    async def _until(self, selector, start):
        """Wait for an element whose text starts so, and for the frame that shows it."""
        found = (
            "([selector, start]) => document.querySelector(selector)?.textContent.startsWith(start)"
        )
        while not await self._page.evaluate(found, [selector, start]):
            await asyncio.sleep(0.03)
        await self._page.evaluate("new Promise(requestAnimationFrame)")

    async def _text(self, selector):
        read = "all => [...document.querySelectorAll(all)].map((one) => one.textContent).join()"
        return await self._page.evaluate(read, selector)
