"""Drives a program that takes commands: a line in, and text out up to a NUL."""

from contextlib import asynccontextmanager
from subprocess import PIPE

from tests.harness.running import running


class Interface:
    messages_shown = None
    """How many of a history's last messages it shows, if not all."""

    async def do(self, command, key="-", argument=0):
        """Run a command, and return what it showed."""
        return await getattr(self, command)(key, argument)

    async def freeze(self):
        """A page's longest task since this was last asked, in ms."""


class Program(Interface):
    def __init__(self, process):
        self._process, self.pid = process, process.pid

    @classmethod
    @asynccontextmanager
    async def start(cls, *command, cwd=None):
        """Its first answer says that it is ready."""
        async with running(*command, cwd=cwd, stdin=PIPE, stdout=PIPE, limit=2**28) as process:
            await process.stdout.readuntil(b"\0")
            yield cls(process)

    async def do(self, command, key="-", argument=0):
        self._process.stdin.write(f"{command} {key} {argument}\n".encode())
        return (await self._process.stdout.readuntil(b"\0"))[:-1].decode()
