"""Serves an assistant over gRPC."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Protocol, Self

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from golemd_server import limits
from golemd_server.assistant.library import Assistant
from golemd_server.directory.config import GolemConfig
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.server_config import AuthConfig
from golemd_server.errors import SetupError
from golemd_server.rpc import methods, reflection
from golemd_server.rpc.address import Address
from golemd_server.rpc.advert import advertise
from golemd_server.rpc.catalog import SERVICES
from golemd_server.rpc.gate import Gate
from golemd_server.rpc.health import Health
from golemd_server.rpc.tokens import Tokens
from golemd_server.telemetry.setup import Telemetry

log = logging.getLogger(__name__)

# With this on, two servers would silently share one port.
_NO_SHARING = ("grpc.so_reuseport", 0)
_OPTIONS = [
    _NO_SHARING,
    # Above every stated limit, so that a request past one gets our error, which names it.
    ("grpc.max_receive_message_length", limits.BLOB_BYTES + 2 * limits.MIB),
    # Clients may ping as often as Go's do, and dead ones are noticed.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.enable_channelz", 0),  # Nothing serves it.
    # A burst of calls waits for the loop, rather than being cancelled by gRPC's core.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
]
_HEALTH_OPTIONS = [_NO_SHARING, ("grpc.max_receive_message_length", limits.KIB)]
_LAST_WRITES_SECONDS = 1


class Door(Protocol):
    """Another transport for the same calls. The server opens and closes it."""

    def open(self, gate: Gate, health: Health) -> None: ...

    async def stop(self, grace: float) -> None:
        """Give open calls `grace` seconds, then cut them off. Safe to repeat."""


class Server:
    """A running server, made by `start_server`. Stop it, or use `async with`."""

    address: str
    """Where it listens, with the port filled in."""
    health_address: str | None = None
    metrics_address: str | None = None

    def __init__(self, assistant: Assistant, doors: Sequence[Door]) -> None:
        self._assistant = assistant
        self._doors = doors
        self._listeners: list[grpc.aio.Server] = []
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def stop(self, grace: float | None = None) -> None:
        """Drain for `grace` seconds (`drainSeconds` by default), then close the assistant."""
        runtime = self._runtime
        # Say NOT_SERVING and refuse new turns, but stay reachable for Cancel and tool answers.
        runtime.scheduler.draining = True
        await self._health.update(runtime)
        await runtime.drain(runtime.config.drain_seconds if grace is None else grace)
        # Every turn has ended. Let the last events reach their readers.
        transports: list[grpc.aio.Server | Door] = [self._listeners[0], *self._doors]
        await asyncio.gather(*(each.stop(_LAST_WRITES_SECONDS) for each in transports))
        await self._close()

    async def _start(self, api: Address, probes: Address | None, metrics: Address | None) -> None:
        directory = self._assistant.directory
        # What can fail quickly comes before the engine, which may have a model to load.
        credentials = _credentials(directory, api)
        tokens = await Tokens.load(directory)
        self._resources.push_async_callback(tokens.close)
        telemetry = Telemetry(wants_metrics=bool(metrics))
        self._resources.push_async_callback(telemetry.close)
        runtime = self._runtime = await self._assistant.start(telemetry.attach)
        gate = Gate(runtime, tokens, telemetry)

        names = [service.full_name for service in SERVICES]
        self._health = Health(names)
        await self._health.follow(runtime)
        handlers = [*methods.handlers(gate), *reflection.handlers([*names, health.SERVICE_NAME])]
        server = grpc.aio.server(handlers=handlers, options=_OPTIONS)
        methods.register_urgent(server, gate)
        self.address = await self._listen(server, api, credentials)
        for door in self._doors:
            door.open(gate, self._health)
        if probes:
            handlers = reflection.handlers([health.SERVICE_NAME])
            server = grpc.aio.server(handlers=handlers, options=_HEALTH_OPTIONS)
            self.health_address = await self._listen(server, probes)
        if metrics and telemetry.metrics:
            port = await telemetry.metrics.serve(metrics.host.strip("[]"), metrics.port or 0)
            self.metrics_address = str(replace(metrics, port=port))
        with suppress(OSError):  # The directory may be read-only.
            self._resources.enter_context(advertise(directory.state, self.address))

    async def _listen(
        self,
        server: grpc.aio.Server,
        address: Address,
        credentials: grpc.ServerCredentials | None = None,
    ) -> str:
        self._listeners.append(server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health.servicer, server)
        try:
            if credentials:
                port = server.add_secure_port(str(address), credentials)
            else:
                port = server.add_insecure_port(str(address))
        except RuntimeError:
            raise SetupError(f"cannot listen on {address}: is it in use?") from None
        await server.start()
        return str(address if address.port is None else replace(address, port=port))

    async def _close(self) -> None:
        try:
            for server in self._listeners:
                await server.stop(None)
            for door in self._doors:
                await door.stop(0)
            await self._assistant.close()
        finally:
            await self._resources.aclose()


async def start_server(
    assistant: Assistant,
    listen: str = "127.0.0.1:50051",
    *,
    health_listen: str | None = None,
    metrics_listen: str | None = None,
    doors: Sequence[Door] = (),
) -> Server:
    """Start the assistant and serve it on HOST:PORT or unix:PATH. Port 0 picks a free one.

    `health_listen` also serves health there, never with TLS, and `metrics_listen` serves
    Prometheus metrics over HTTP. Neither asks for a token.
    """
    api = Address.parse(listen)
    probes = Address.parse(health_listen) if health_listen else None
    metrics = Address.parse(metrics_listen) if metrics_listen else None
    if metrics and metrics.port is None:
        raise SetupError(f"cannot serve metrics on {metrics}: give HOST:PORT")
    check_exposure(api, assistant.directory.config)
    server = Server(assistant, doors)
    try:
        await server._start(api, probes, metrics)
    except BaseException:
        await server._close()
        raise
    return server


def check_exposure(address: Address, config: GolemConfig) -> None:
    """Refuse an address that others can reach, unless golem.yaml says who may."""
    if address.local:
        return
    if not (config.auth or (config.tls and config.tls.client_ca)):
        raise SetupError(
            f"refusing to listen on {address} with no authentication: add `auth` to golem.yaml, "
            "or `auth: none` if a service mesh checks callers"
        )
    if isinstance(config.auth, AuthConfig) and not config.tls:
        log.warning(
            "tokens reach %s unencrypted: set `tls`, unless a proxy or mesh has it", address
        )


def _credentials(directory: AssistantDirectory, address: Address) -> grpc.ServerCredentials | None:
    # A unix socket is guarded by its file's permissions, and `golemd chat` relies on that.
    if not directory.config.tls or address.port is None:
        return None
    from golemd_server.rpc import tls

    return tls.credentials(directory.config.tls, directory.path)
