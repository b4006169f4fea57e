"""Prometheus metrics. Levels are read when they are scraped, so they cost nothing until then."""

import asyncio
import time
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from golemd import v1 as pb
from golemd_server.assistant.runtime import Runtime
from golemd_server.errors import SetupError
from golemd_server.journal.group import LockedSession
from golemd_server.journal.rows import TurnRow
from golemd_server.telemetry.turns import EndedTurn, error_word, tokens_of

NAMED_TENANTS = 100
"""Later tenants share one label, since JWTs can bring any number of them."""

_SHORT = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_LONG = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
_LAG_SAMPLE_SECONDS = 0.25
_BODY_BYTES = TurnRow.__struct_fields__.index("body_bytes")
_THINKING_BYTES = TurnRow.__struct_fields__.index("thinking_bytes")


class Metrics:
    def __init__(self, runtime: Runtime) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"golemd_{name}", about, labels, registry=registry)

        def seconds(name: str, about: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"golemd_{name}_seconds", about, buckets=buckets, registry=registry)

        self.calls = counter("calls", "Calls that ended.", "method", "code")
        self.open_streams = Gauge(
            "golemd_open_streams", "Streaming calls that are open.", ["method"], registry=registry
        )
        self._turns = counter("turns", "Turns that ended.", "tenant", "status", "reason")
        self._tokens = counter("tokens", "Tokens that providers reported.", "tenant", "kind")
        self._duration = seconds("turn_duration", "From acceptance to the completion.", _LONG)
        self._queue_wait = seconds(
            "queue_wait", "From acceptance to the start.", _SHORT + _LONG[8:]
        )
        self._first_token = seconds(
            "time_to_first_token", "From acceptance to the first text or thinking.", _LONG
        )
        commit = seconds("commit", "One group commit, with its sync.", _SHORT)
        lag = seconds("loop_lag", "How late the event loop runs a timer.", _SHORT)
        registry.register(_Levels(runtime))
        ProcessCollector(registry=registry)

        self._tenants: set[str] = set()
        runtime.journal.observers.append(self._find_first_token)
        runtime.journal.commit_observers.append(commit.observe)
        runtime.spawn(_sample_lag(lag))
        # A scrape is answered on the event loop, which owns what it reads.
        app = web.Application()
        app.router.add_get("/metrics", make_aiohttp_handler(registry))
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def serve(self, host: str, port: int) -> int:
        """Returns the port, which may have been 0."""
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port).start()
        except OSError as error:
            raise SetupError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
        return int(self._runner.addresses[0][1])

    async def close(self) -> None:
        await self._runner.cleanup()

    def count_turn(self, turn: EndedTurn) -> None:
        self._turns.labels(self._label(turn.tenant), turn.status, turn.reason).inc()
        self.count_usage(turn.tenant, turn.completion.usage)
        row = turn.row
        if row.prompted and row.start_time:
            self._duration.observe(max(0, turn.end_time - row.create_time))
            self._queue_wait.observe(max(0, row.start_time - row.create_time))

    def count_usage(self, tenant: str, usage: pb.Usage) -> None:
        for kind, count in tokens_of(usage).items():
            self._tokens.labels(self._label(tenant), kind).inc(max(0, count))

    def _label(self, tenant: str) -> str:
        if len(self._tenants) < NAMED_TENANTS:
            self._tenants.add(tenant)
        return tenant if tenant in self._tenants else "(other)"

    def _find_first_token(self, session: LockedSession) -> None:
        for turn, stored in session.turns:
            if stored and (stored[_BODY_BYTES] or stored[_THINKING_BYTES]):
                continue
            if turn.prompted and (turn.body_bytes or turn.thinking_bytes):
                self._first_token.observe(max(0, session.group.now - turn.create_time))


class _Levels(Collector):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def collect(self) -> Iterator[Metric]:
        runtime = self._runtime
        held = [turn for turns in runtime.scheduler.held.values() for turn in turns.values()]
        running = sum(bool(turn.running) for turn in held)
        workers = sum(map(len, runtime.dispatcher.subscriptions.values()))
        for name, about, value in (
            ("running_turns", "Turns that this process runs.", running),
            ("queued_turns", "Turns that wait in this process's queues.", len(held) - running),
            ("max_concurrent", "The limit of those two together.", runtime.config.max_concurrent),
            ("workers", "Workers that are subscribed here.", workers),
            ("database_up", "0 while the database cannot commit.", not runtime.journal.outage),
        ):
            yield GaugeMetricFamily(f"golemd_{name}", about, value)
        refusals = CounterMetricFamily(
            "golemd_refused_turns", "Turns that a limit refused.", labels=["reason"]
        )
        for code in (
            pb.ERROR_CODE_MAX_CONCURRENT,
            pb.ERROR_CODE_QUEUE_FULL,
            pb.ERROR_CODE_SESSION_BUSY,
        ):
            refusals.add_metric([error_word(code)], runtime.refusals[code])
        yield refusals


async def _sample_lag(lag: Histogram) -> None:
    while True:
        due = time.monotonic() + _LAG_SAMPLE_SECONDS
        await asyncio.sleep(_LAG_SAMPLE_SECONDS)
        lag.observe(max(0, time.monotonic() - due))
