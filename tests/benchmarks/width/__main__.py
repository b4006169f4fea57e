"""Run as `python -m tests.benchmarks.width [--postgres] [NAME...]`.

Each case runs on a fresh `golemd serve`, at a size and at ten times that size. Meanwhile
another connection asks for health every 10 ms: its slowest answer shows any stall.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path

import psutil
import uvloop

from tests.benchmarks.compare.processes import DISK
from tests.benchmarks.width import probe
from tests.benchmarks.width.cases import CASES
from tests.harness.postgres import PostgresServer
from tests.harness.servers import ServerProcess, write_config
from tests.provider import Provider


class Bench:
    """What a case gets: a provider, a way to start the server, and a stopwatch."""

    def __init__(self, stack, directory, database, size):
        self.stack, self.directory, self.size = stack, directory, size
        self.provider = stack.enter_context(Provider())
        self.provider.strict = False
        self.database = database
        self.rows = {}

    def configure(self, engine="anthropic", **keys):
        model = self.provider.config(engine) if engine != "worker" else {"engine": engine}
        limits = {"maxConcurrent": 100_000, "leaseSeconds": 3600}
        write_config(self.directory, model | limits | self.database | keys)

    async def serve(self, engine="anthropic", **keys):
        self.configure(engine, **keys)
        self.server = ServerProcess(self.directory)
        began = time.monotonic()
        await self.server.start()
        self.start_seconds = time.monotonic() - began
        self.stack.push_async_callback(self.server.kill)
        self.stack.push_async_callback(self.server.disconnect)
        return self.server

    @asynccontextmanager
    async def timed(self, label):
        server = psutil.Process(self.server.pid)
        prober = await asyncio.create_subprocess_exec(
            *(sys.executable, probe.__file__, self.server.address),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        await prober.stdout.readline()
        memory, cpu, began = server.memory_info().rss, cpu_seconds(server), time.monotonic()
        yield
        wall, cpu = time.monotonic() - began, cpu_seconds(server) - cpu
        slowest = float((await prober.communicate(b"\n"))[0])
        self.rows[label] = wall, cpu, slowest, (server.memory_info().rss - memory) / 1e6


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


async def run(case, size, postgres):
    DISK.mkdir(parents=True, exist_ok=True)
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=DISK)))
        database = {"database": postgres.create_database()} if postgres else {}
        bench = Bench(stack, directory, database, size)
        await case(bench)
        return bench.rows


async def main(names, postgres):
    print(f"{'':44}{'size':>8}{'wall ms':>10}{'CPU ms':>9}{'stall ms':>10}{'+MB':>6}")
    for name in names or CASES:
        case, size = CASES[name]
        results = [(each, await run(case, each, postgres)) for each in (size, size * 10)]
        for label in results[0][1]:
            for each, rows in results:
                wall, cpu, slowest, memory = rows[label]
                figures = f"{wall * 1e3:10.0f}{cpu * 1e3:9.0f}{slowest * 1e3:10.0f}{memory:6.0f}"
                print(f"{label:44}{each:8}{figures}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
parser.add_argument("--postgres", action="store_true", help="needs initdb on PATH")
options = parser.parse_args()
with ExitStack() as servers:
    database = options.postgres and servers.enter_context(PostgresServer(synced=True))
    uvloop.run(main(options.names, database))
