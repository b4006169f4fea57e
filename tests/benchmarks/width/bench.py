"""What a case gets: a provider, a server, each interface in turn, and a stopwatch."""

import asyncio
import shutil
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from subprocess import DEVNULL, run
from typing import NamedTuple

import psutil
from yarl import URL

from tests.benchmarks.width import probe
from tests.benchmarks.width.interfaces import INTERFACES
from tests.benchmarks.width.programs import Program
from tests.harness.servers import ServerProcess, write_config
from tests.provider import Provider
from tests.web.doors import printed_url


class Figures(NamedTuple):
    wall: float
    server_cpu: float | None = None
    client_cpu: float | None = None
    stall: float | None = None
    freeze: float | None = None
    server_mb: float | None = None
    client_mb: float | None = None


class Bench:
    def __init__(self, stack, directory, postgres, interfaces, size):
        self.directory, self.size = directory, size
        self.provider = stack.enter_context(Provider())
        self.provider.strict = False
        self.rows = defaultdict(dict)
        self._postgres, self._interfaces = postgres, interfaces
        self._template = None
        self._serving = stack.push_async_exit(AsyncExitStack())
        self._using = stack.push_async_exit(AsyncExitStack())

    async def clients(self, *needs, engine="anthropic", store=None, spoils=False):
        """Yield each chosen interface that has these commands, on a server with a copy of `store`.

        They share that server, unless the case `spoils` it.
        """
        await self._serving.aclose()
        self.server = None
        for name in self._interfaces:
            start, commands = INTERFACES[name]
            if not commands.issuperset(needs):
                continue
            if spoils or not self.server:
                await self._serve(engine, store)
            self.name, self.commands = name, commands
            if name == "library":  # It takes over the store, and the port for the probe.
                await self._serving.aclose()
            self._client = await self._using.enter_async_context(start(self))
            if name == "library":
                await self._attach(self._client)
            yield self._client
            await self._using.aclose()

    @asynccontextmanager
    async def timed(self, label):
        server = psutil.Process(self._host.pid)
        ours = self._host.pid, self._probe.pid

        def usage():
            others = [each for each in psutil.Process().children(True) if each.pid not in ours]
            (cpu, memory), (their_cpu, their_memory) = _usage([server]), _usage(others)
            ended = sum(psutil.Process().cpu_times()[2:4]) * 1e3
            return time.monotonic() * 1e3, cpu, their_cpu + ended, memory, their_memory

        await self._probe.do("stall")
        await self._client.freeze()
        before = usage()
        yield
        used = [after - start for start, after in zip(before, usage(), strict=True)]
        waits = float(await self._probe.do("stall")), await self._client.freeze()
        self.rows[label][self.name] = Figures(*used[:3], *waits, *used[3:])

    async def _serve(self, engine, store):
        await self._serving.aclose()
        shutil.rmtree(self.directory / ".golem", ignore_errors=True)
        if store:
            shutil.copytree(store / ".golem", self.directory / ".golem")
        keys = self.provider.config(engine) if engine != "worker" else {"engine": engine}
        keys |= {"maxConcurrent": 100_000, "leaseSeconds": 3600, "options": {"maxSteps": 1000}}
        if self._postgres:
            keys["database"] = await asyncio.to_thread(self._database, keys, store)
        write_config(self.directory, keys)
        self.server = ServerProcess(self.directory, args=("--web", "127.0.0.1:0"))
        began = time.monotonic()
        await self.server.start()
        self.start_up = Figures((time.monotonic() - began) * 1e3)
        self._serving.push_async_callback(self.server.kill)
        await self._attach(self.server)
        self.url = await printed_url(self.server)
        if engine != "worker":
            await self.server.chat(session_key="warm", reset=True)

    async def _attach(self, host):
        self._host = host
        await self.server.connect(self.server.address)
        self._serving.push_async_callback(self.server.disconnect)
        command = sys.executable, probe.__file__, self.server.address
        self._probe = await self._serving.enter_async_context(Program.start(*command))

    def _database(self, keys, store):
        if not store:
            return self._postgres.create_database()
        if not self._template:
            self._template = self._postgres.create_database()
            write_config(self.directory, keys | {"database": self._template})
            copy = sys.executable, "-m", "golemd_server", "copy", "--dir", self.directory
            run(copy, check=True, stdout=DEVNULL)
        return self._postgres.create_database("--template", URL(self._template).name)


def _usage(processes):
    """Milliseconds of CPU, and MB of memory."""
    cpu = memory = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            cpu += sum(process.cpu_times()[:4]) * 1e3
            memory += process.memory_info().rss / 1e6
    return cpu, memory
