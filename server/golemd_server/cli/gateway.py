"""`golemd gateway`."""

import asyncio
import signal
import sys
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path

import click
import uvloop

from golemd import CallError
from golemd.connection import Tls
from golemd_server.cli.connecting import connection_options, credentials, explained
from golemd_server.cli.holder import client_token, holder_of
from golemd_server.cli.logs import configure_logging
from golemd_server.cli.options import directory_option
from golemd_server.errors import GolemError
from golemd_server.gateway.running import Gateway


@click.command()
@directory_option
@connection_options
def gateway(
    directory: Path,
    address: str | None,
    token: str | None,
    tls: bool,
    ca: Path | None,
    cert: Path | None,
    key: Path | None,
) -> None:
    """Answer in the chat apps that golem.yaml names under `channels`.

    Without --address it uses the server that holds the directory, or else is that server.
    """
    configure_logging(json=not sys.stderr.isatty())
    # The channels are checked first, since an engine can take minutes to start.
    checked = Gateway(directory)
    server = nullcontext(address) if address else holder_of(directory)
    # The directory's token is sent only to the directory's own server.
    token = token or (None if address else client_token(directory))
    with suppress(asyncio.CancelledError):
        uvloop.run(_run(checked, server, token, credentials(tls, ca, cert, key)))


async def _run(
    gateway: Gateway, server: AbstractAsyncContextManager[str], token: str | None, tls: Tls
) -> None:
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)

    async with server as address:
        try:
            # The server never uses TLS on a unix socket.
            tls = False if address.startswith("unix:") else tls
            await gateway.start(address, api_key=token, tls=tls)
        except CallError as error:
            raise GolemError(explained(error, address)) from None
        print(f"golemd is answering as {gateway.name} on {', '.join(gateway.channels)}", flush=True)
        # The first signal ends this wait. A second cuts the stop short.
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        task.uncancel()
        await gateway.stop()
