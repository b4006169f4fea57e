"""The replicas, their database, and the faults that hit them."""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import grpc

from golemd.v1.assistant_pb2_grpc import AssistantServiceStub
from tests.harness.events import eventually
from tests.harness.postgres import PostgresServer
from tests.harness.servers import ServerProcess, write_config
from tests.replicas import database_proxy
from tests.replicas.chaos.evidence import Fault
from tests.replicas.chaos.provider import Provider
from tests.replicas.database_proxy import DatabaseProxy

KINDS = (
    "kill",
    "terminate",
    "freeze",
    "pause",
    "cut",
    "lose-commit",
    "silence",
    "restart",
    "crash",
)
_DATABASE_KINDS = {"restart": "fast", "crash": "immediate"}
_PAST_THE_LEASE = 13
_UNTIL_NOTICED = 7
_UNFENCED = Path(__file__).parent / "unfenced"
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
]
_COMMIT_LOSSES = (
    database_proxy.lose_answer,
    database_proxy.lose_request,
    database_proxy.leave_open,
    database_proxy.deliver_late,
)


class Replica:
    def __init__(self, name, process, proxy):
        self.name, self.process, self.proxy = name, process, proxy
        self.harmed = False
        self.frozen = False


class Cluster:
    def __init__(self, folder, evidence, *, fenced=True):
        self.replicas = []
        self._folder, self._evidence, self._fenced = folder, evidence, fenced
        self._database_lock = asyncio.Lock()

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            self._postgres = stack.enter_context(PostgresServer())
            self._provider = await stack.enter_async_context(Provider(self._evidence.calls))
            url = self._postgres.create_database()
            for name in "abc":
                self.replicas.append(await self._make_replica(stack, name, url))
            await asyncio.gather(*(replica.process.start() for replica in self.replicas))
            for replica in self.replicas:
                # This channel outlives the process, as a client's does.
                channel = grpc.aio.insecure_channel(replica.process.address, _CHANNEL_OPTIONS)
                replica.stub = AssistantServiceStub(await stack.enter_async_context(channel))
            self._resources = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._resources.aclose()
        for replica in self.replicas:
            for line in replica.process.log.read_text().splitlines():
                if line.startswith("{") and json.loads(line)["level"] in ("error", "critical"):
                    self._evidence.problems.append(("server error", f"{replica.name}: {line}"))

    def ready(self):
        """The replicas that a Service would send a new call to. A dead one refuses it."""
        return [replica for replica in self.replicas if not replica.frozen]

    async def aim(self, kind, random):
        """Choose the victim of a fault, always sparing one replica. Await the result to strike."""
        if kind in _DATABASE_KINDS:
            return self._stop_database(kind, random.uniform(0, 3))
        await eventually(lambda: sum(not each.harmed for each in self.replicas) > 1, 120)
        # Those hit least come first, so that restarts alone are a rolling restart.
        hits = Counter(fault.replica for fault in self._evidence.faults if fault.kind == kind)
        spared = [each for each in random.sample(self.replicas, 3) if not each.harmed]
        victim = min(spared, key=lambda each: hits[each.name])
        victim.harmed = True
        return self._strike(kind, victim, random)

    async def _make_replica(self, stack, name, url):
        proxy = await stack.enter_async_context(DatabaseProxy(url))
        config = {
            "engine": "anthropic",
            "model": "scripted",
            "provider": {"baseUrl": self._provider.url, "apiKey": name},
            "database": proxy.url,
            "maxConcurrent": 1000,
        }
        write_config(self._folder / name, config)
        process = ServerProcess(self._folder / name)
        # Nothing else is inherited, so no real key or proxy can be used.
        paths = [os.environ.get("PYTHONPATH"), None if self._fenced else str(_UNFENCED)]
        process.env = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}

        async def stop():
            await process.disconnect()
            if process.process:
                await process.kill()

        stack.push_async_callback(stop)
        return Replica(name, process, proxy)

    async def _stop_database(self, kind, seconds):
        async with self._database_lock:
            fault = self._begin(kind, None)
            await asyncio.to_thread(self._postgres.stop, _DATABASE_KINDS[kind])
            await asyncio.sleep(seconds)
            await asyncio.to_thread(self._postgres.start)
            fault.ended = time.time()

    async def _strike(self, kind, victim, random):
        with suppress(TimeoutError):  # A fault proves most in the middle of a reply.
            await eventually(lambda: self._provider.streams_to(victim.name), 2)
        fault = self._begin(kind, victim.name)
        match kind:
            case "kill":
                await victim.process.kill()
                await self._start_again(victim)
            case "terminate":
                if status := await victim.process.terminate():
                    self._evidence.problems.append(("server error", f"SIGTERM gave {status}"))
                await self._start_again(victim)
            case "freeze":
                await self._freeze(victim, _PAST_THE_LEASE, random)
            case "pause":
                await self._freeze(victim, random.uniform(0.5, 4), random)
            case "cut":
                victim.proxy.cut()
            case "lose-commit":
                await victim.proxy.at_commit(b"", random.choice(_COMMIT_LOSSES))
            case "silence":
                await victim.proxy.at_commit(b"", database_proxy.go_silent)
                await asyncio.sleep(_UNTIL_NOTICED)
        fault.ended = time.time()
        victim.harmed = False

    async def _freeze(self, victim, seconds, random):
        def stop(link=None, commit=None):
            victim.frozen = True
            victim.process.signal(signal.SIGSTOP)
            if link:  # It froze inside a transaction, just before it sent this.
                asyncio.get_running_loop().call_later(seconds, link.send, commit)

        if random.random() < 0.5:
            stop()
        else:
            await victim.proxy.at_commit(b"", stop)
        await asyncio.sleep(seconds)
        victim.process.signal(signal.SIGCONT)
        victim.frozen = False

    async def _start_again(self, victim):
        async with self._database_lock:  # Without its database a replica does not start.
            await victim.process.start()

    def _begin(self, kind, replica):
        self._evidence.faults.append(fault := Fault(kind, replica, time.time()))
        return fault
