"""Serves an assistant over gRPC."""

from contextlib import suppress
from dataclasses import replace
from typing import Self

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from golemd.v1 import assistant_pb2, reply_pb2
from golemd_server import limits
from golemd_server.assistant.assistant_service import AssistantService
from golemd_server.assistant.library import Assistant
from golemd_server.assistant.reply_service import ReplyService
from golemd_server.assistant.runtime import Runtime
from golemd_server.errors import SetupError
from golemd_server.journal.lock import ADDRESS_FILE
from golemd_server.rpc import methods, reflection
from golemd_server.rpc.address import Address
from golemd_server.rpc.health import Health

ASSISTANT_SERVICE = assistant_pb2.DESCRIPTOR.services_by_name["AssistantService"]
REPLY_SERVICE = reply_pb2.DESCRIPTOR.services_by_name["ReplyService"]

_OPTIONS = [
    # With this on, two servers would silently share one port.
    ("grpc.so_reuseport", 0),
    # Above every stated limit, so that a request past one gets our error, which names it.
    ("grpc.max_receive_message_length", limits.BLOB_BYTES + 2 * limits.MIB),
    # Clients may ping as often as Go's do, and dead ones are noticed.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 60_000),
    # A burst of calls waits for the loop, rather than being cancelled by gRPC's core.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
]
_LAST_WRITES_SECONDS = 1


class Server:
    """A running server. Stop it, or use `async with`."""

    def __init__(
        self,
        assistant: Assistant,
        runtime: Runtime,
        server: grpc.aio.Server,
        health: Health,
        address: str,
    ) -> None:
        self.address = address
        """Where it listens, with the port filled in."""
        self._assistant = assistant
        self._runtime = runtime
        self._server = server
        self._health = health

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
        await self._server.stop(_LAST_WRITES_SECONDS)
        with suppress(OSError):
            (runtime.directory.state / ADDRESS_FILE).unlink()
        await self._assistant.close()


async def start_server(assistant: Assistant, listen: str = "127.0.0.1:50051") -> Server:
    """Start the assistant and serve it on HOST:PORT or unix:PATH. Port 0 picks a free one."""
    address = Address.parse(listen)
    if not address.local:
        raise SetupError(f"refusing to listen on {listen}: only loopback is safe without auth")
    runtime = await assistant.start()
    server = grpc.aio.server(options=_OPTIONS)
    try:
        names = [ASSISTANT_SERVICE.full_name, REPLY_SERVICE.full_name]
        checks = Health(names)
        await checks.follow(runtime)
        health_pb2_grpc.add_HealthServicer_to_server(checks.servicer, server)
        server.add_generic_rpc_handlers(
            [
                methods.bind(ASSISTANT_SERVICE, AssistantService(runtime, heartbeats=True)),
                methods.bind(REPLY_SERVICE, ReplyService(runtime)),
                *reflection.handlers([*names, health.SERVICE_NAME]),
            ]
        )
        try:
            port = server.add_insecure_port(listen)
        except RuntimeError:
            raise SetupError(f"cannot listen on {listen}: is it in use?") from None
        bound = str(address if address.port is None else replace(address, port=port))
        await server.start()
        with suppress(OSError):  # Only `golemd chat` looks for it, and the folder may be read-only.
            (runtime.directory.state / ADDRESS_FILE).write_text(bound)
    except BaseException:
        await server.stop(None)
        await assistant.close()
        raise
    return Server(assistant, runtime, server, checks, bound)
