"""Starts, pins, measures and stops the provider and the servers."""

import asyncio
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.benchmarks.compare import provider
from tests.benchmarks.compare.environments import TOOLS, install
from tests.benchmarks.compare.systems import API_KEY, System

# Not the system's temporary folder, which is often in memory.
DISK = TOOLS / "bench"
MEMORY = Path("/dev/shm")
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
PINNED = len(CORES) > 1


class RunError(Exception):
    """The run has no figures that can be trusted."""


def pin(core):
    if PINNED:
        os.sched_setaffinity(0, {CORES[core]})


@contextmanager
def running(command, stop=signal.SIGKILL, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, stop)


@contextmanager
def start_provider():
    """Start the provider on this process's core, and give its URL."""
    pin(0)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_240), most))
    with running([sys.executable, provider.__file__], stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


@dataclass
class Server:
    system: System
    process: psutil.Process
    provider_url: str
    start_seconds: float

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self):
        """User and system time of every thread and child, living or ended."""
        return sum(sum(process.cpu_times()[:4]) for process in self.family())

    def resident_bytes(self):
        return sum(process.memory_info().rss for process in self.family())


@asynccontextmanager
async def start_server(kind, provider_url, parent=DISK):
    """A new server with an empty store, on a core of its own."""
    parent.mkdir(parents=True, exist_ok=True)
    system = kind(free_port())
    with tempfile.TemporaryDirectory(dir=parent) as folder, tempfile.TemporaryFile() as log:
        command = system.command(Path(folder), provider_url)
        # Nothing is inherited, so no real key or proxy can be used.
        variables = {
            "HOME": folder,
            "ANTHROPIC_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": provider_url,
            **dict(system.variables),
        }
        began = time.monotonic()
        with running(
            command, cwd=folder, env=variables, stdout=log, stderr=log, preexec_fn=lambda: pin(-1)
        ) as process:
            try:
                await until_healthy(system, process)
                seconds = time.monotonic() - began
                await system.connect()
                try:
                    yield Server(system, psutil.Process(process.pid), provider_url, seconds)
                finally:
                    await system.close()
            except RunError as error:
                log.seek(0)
                ending = log.read()[-3000:].decode(errors="replace")
                raise RunError(f"{system.name}: {error}\nIts log ends:\n{ending}") from None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def until_healthy(system, process):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            if await system.healthy():
                return
        await asyncio.sleep(0.005)
    raise RunError("it did not start")


@contextmanager
def profile(server, path):
    """Sample the server with py-spy, into a file of folded stacks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    record = [install("py-spy") / "py-spy", "record", "--nonblocking", "--format", "raw"]
    options = ["--rate", "250", "--pid", str(server.process.pid), "--output", path]
    with running([*record, *options], stop=signal.SIGINT, stdout=subprocess.DEVNULL):
        yield
