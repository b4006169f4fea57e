"""Listens for HTTP beside the gRPC server, in the same process.

>>> door = WebDoor(assistant.directory, "127.0.0.1:3000")
>>> server = await start_server(assistant, doors=[door])
>>> door.url
'http://127.0.0.1:3000/'
"""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from msgspec.structs import replace

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.load import read_section
from golemd_server.directory.server_config import AuthConfig, TokenConfig
from golemd_server.directory.web_config import WebConfig
from golemd_server.errors import SetupError
from golemd_server.rpc.address import Address
from golemd_server.rpc.gate import Gate
from golemd_server.rpc.health import Health
from golemd_server.rpc.server import check_exposure
from golemd_server.web.guard import Guard
from golemd_server.web.routes import Routes
from golemd_server.web.tokens import with_token

# Longer than the minute for which proxies keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class WebDoor:
    url: str
    """The console's address, once the door is open."""

    def __init__(self, directory: AssistantDirectory, listen: str | None = None) -> None:
        """`listen` replaces the host and port of golem.yaml's `gateway`. Raises `SetupError`."""
        config = self._config = directory.config
        settings = self._settings = _read_settings(directory)
        self._address = Address.parse(listen or settings.address)
        if self._address.port is None:
            raise SetupError(f"a browser cannot reach {self._address}: give HOST:PORT")
        if settings.token:
            config = replace(config, auth=AuthConfig(tokens=(TokenConfig(token=settings.token),)))
        check_exposure(self._address, config)
        self._tls = None
        if config.tls:
            from golemd_server.web import tls

            self._tls = tls.context(config.tls, directory.path)
        self._running: tuple[uvicorn.Server, asyncio.Task[None]] | None = None

    def open(self, gate: Gate, health: Health) -> None:
        if self._settings.token:
            gate = with_token(gate, self._settings.token, self._config)
        origins, tls = self._settings.origins, self._tls
        app = Guard(Routes(gate, health), self._address, origins, authenticates=gate.authenticates)
        options = uvicorn.Config(
            app,
            interface="asgi3",
            # httptools would hold headers of any size, before anyone is authenticated.
            http="h11",
            ws="none",
            lifespan="off",
            workers=1,
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )
        listener = _listen(self._address)
        host = _LOOPBACK_OF.get(self._address.host, self._address.host)
        self.url = f"{'https' if tls else 'http'}://{host}:{listener.getsockname()[1]}/"
        server = _Server(options)
        self._running = server, asyncio.create_task(server.serve([listener]))

    async def stop(self, grace: float) -> None:
        if not self._running:
            return
        server, serving = self._running
        server.should_exit = True
        await asyncio.wait([serving], timeout=grace)
        # To its handler, a call that is cut off looks like one whose caller left.
        while not serving.done():
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.wait([serving], timeout=0.1)
        serving.result()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are for the program that holds the server, which drains it first."""
        yield


def _read_settings(directory: AssistantDirectory) -> WebConfig:
    settings = read_section(directory, WebConfig, "gateway")
    written = directory.settings.get("gateway")
    # Taken as unset, it would leave open a door that was meant to be locked.
    if not settings.token and written.spelling("token") in written.entries:
        source = written.get("token").source
        raise SetupError(f"{source}: gateway.token is empty: fill it in or remove it")
    return settings


def _listen(address: Address) -> socket.socket:
    host = address.host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, address.port), family=family, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0].lower()
        raise SetupError(f"cannot serve the web on {address}: {cause}") from None
    # Connections inherit it. Without it, a small event could wait for the last one's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
