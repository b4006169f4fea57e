"""Runs the real `golemd` command, on pipes or on a terminal."""

import asyncio
import os
import re
import sys
import termios
from asyncio.subprocess import PIPE

import pytest

GOLEMD = [sys.executable, "-m", "golemd_server"]
# Makes standard input the controlling terminal, so that Ctrl-C is a signal.
ON_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "PYTHONUTF8": "1",
    "TERM": "xterm",
    "PROMPT_TOOLKIT_NO_CPR": "1",
}


class Command:
    def __init__(self, process):
        self.process = process

    async def line(self):
        return (await self.process.stdout.readline()).decode()

    async def finish(self, stdin=b""):
        out, err = await self.process.communicate(stdin)
        self.out, self.err, self.code = out.decode(), err.decode(), self.process.returncode
        assert "Traceback" not in self.err, self.err
        return self


class Terminal:
    def __init__(self, process, master):
        self.process, self.master = process, master
        self.raw = b""
        self._seen = 0
        self._changed = asyncio.Event()
        self._closed = False
        asyncio.get_running_loop().add_reader(master, self._read)

    def _read(self):
        try:
            data = os.read(self.master, 65536)
        except OSError:
            data = b""
        self.raw += data
        if not data:
            self._closed = True
            asyncio.get_running_loop().remove_reader(self.master)
        self._changed.set()

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))

    def type(self, keys):
        os.write(self.master, keys.encode())

    async def expect(self, text):
        """Waits for this text, after what was last expected."""
        while (found := self.text.find(text, self._seen)) < 0:
            assert not self._closed, f"no {text!r} in {self.text!r}"
            self._changed.clear()
            await self._changed.wait()
        self._seen = found + len(text)


@pytest.fixture
async def launch(tmp_path):
    processes = []

    async def launch(*words, env=None, **streams):
        process = await asyncio.create_subprocess_exec(
            *map(str, words), cwd=tmp_path, env=ENVIRONMENT | (env or {}), **streams
        )
        processes.append(process)
        return process

    yield launch
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.fixture
def start(launch):
    async def start(*words, env=None):
        return Command(await launch(*GOLEMD, *words, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE))

    return start


@pytest.fixture
def golemd(start):
    async def golemd(*words, stdin=b"", env=None):
        return await (await start(*words, env=env)).finish(stdin)

    return golemd


@pytest.fixture
async def terminal(launch):
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (24, 100))

    async def terminal(*words):
        process = await launch(sys.executable, "-c", ON_TERMINAL, *GOLEMD, *words, stdin=slave)
        os.close(slave)
        return Terminal(process, master)

    yield terminal
    asyncio.get_running_loop().remove_reader(master)
    os.close(master)


@pytest.fixture
def directory(tmp_path, provider):
    """An assistant on the scripted provider, whose key comes from the variable KEY."""
    keys = provider.config("openai")
    path = tmp_path / "desk"
    path.mkdir()
    (path / "golem.yaml").write_text(
        f"name: desk\nengine: openai\nmodel: {keys['model']}\n"
        f"provider:\n  baseUrl: {keys['provider']['baseUrl']}\n  apiKey: ${{KEY}}\n"
    )
    return path
