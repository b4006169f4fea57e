"""`golemd serve`."""

import asyncio
import logging
import re
import resource
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import uvloop

from golemd_server import create_assistant, start_server
from golemd_server.cli.logs import configure_logging
from golemd_server.cli.options import directory_option
from golemd_server.cli.tuning import tune_started_process
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.load import read_section
from golemd_server.directory.server_config import AuthConfig
from golemd_server.errors import SetupError

if TYPE_CHECKING:
    from golemd_server.web.door import WebDoor

log = logging.getLogger(__name__)


@click.command()
@directory_option
@click.option(
    "--listen",
    default="127.0.0.1:50051",
    metavar="HOST:PORT",
    help="Where to listen. Port 0 picks one; or unix:PATH.",
)
@click.option("--web", metavar="HOST:PORT", help="Also serve the console, Connect and gRPC-Web.")
@click.option(
    "--health-listen", metavar="HOST:PORT", help="Also serve health here, with no TLS or token."
)
@click.option("--metrics-listen", metavar="HOST:PORT", help="Serve Prometheus metrics here.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    help="The default is text on a terminal, and otherwise json.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    help="The least that is logged.",
)
def serve(
    directory: Path,
    listen: str,
    web: str | None,
    health_listen: str | None,
    metrics_listen: str | None,
    log_format: str | None,
    log_level: str,
) -> None:
    """Serve an assistant over gRPC."""
    as_json = log_format == "json" if log_format else not sys.stderr.isatty()
    configure_logging(logging.getLevelNamesMapping()[log_level.upper()], json=as_json)
    raise_open_file_limit()
    uvloop.run(_serve(directory, listen, web, health_listen, metrics_listen))


async def _serve(
    directory: Path, listen: str, web: str | None, health: str | None, metrics: str | None
) -> None:
    signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)

    assistant = create_assistant(directory)
    for warning in assistant.directory.warnings:
        log.warning("%s", warning)
    doors = _web_doors(assistant.directory, web)

    # Starting can take minutes, when a model is downloaded, so a signal must cut it short.
    starting = asyncio.create_task(
        start_server(assistant, listen, health_listen=health, metrics_listen=metrics, doors=doors)
    )
    first_signal = asyncio.create_task(signals.get())
    await asyncio.wait([starting, first_signal], return_when=asyncio.FIRST_COMPLETED)
    if starting.cancel():
        await asyncio.wait([starting])
    if starting.cancelled():
        await assistant.close()
        return
    server = starting.result()

    tune_started_process()
    config = assistant.directory.config
    print(f"golemd is serving {config.name} ({config.engine}) on {server.address}")
    print(f"Try: {_grpcurl_line(server.address, assistant.directory)}")
    for door in doors:
        print(f"The console is on {door.url}")
    if server.health_address:
        print(f"Health is also on {server.health_address}")
    if server.metrics_address:
        print(f"Metrics are on http://{server.metrics_address}/metrics")
    sys.stdout.flush()

    log.info("%s: finishing the running turns; signal again to stop now", (await first_signal).name)
    draining = asyncio.create_task(server.stop())
    second_signal = asyncio.create_task(signals.get())
    await asyncio.wait([draining, second_signal], return_when=asyncio.FIRST_COMPLETED)
    if not draining.done():
        await server.stop(grace=0)
    await draining


def _web_doors(directory: AssistantDirectory, listen: str | None) -> list["WebDoor"]:
    """One door if the option or golem.yaml gives it an address. Otherwise none of it is loaded."""
    optional_text: Any = str | None
    given = (read_section(directory, optional_text, "gateway", key) for key in ("host", "port"))
    if not (listen or any(given)):
        return []
    try:
        from golemd_server.web.door import WebDoor
    except ModuleNotFoundError:
        remedy = "needs an extra: in your clone of golemd, run pip install '.[web]'"
        if listen:
            raise SetupError(f"--web {remedy}") from None
        # A GolemBot directory is served as it is, whatever is installed.
        log.warning("the web door stays closed, as golem.yaml's gateway %s", remedy)
        return []
    return [WebDoor(directory, listen)]


def _grpcurl_line(address: str, directory: AssistantDirectory) -> str:
    config = directory.config
    words = ["grpcurl", "-plaintext"]
    if config.tls and not address.startswith("unix:"):
        words = ["grpcurl", "-cacert", str(directory.path / config.tls.cert)]
        words += ["-cert", "client.pem", "-key", "client.key"] if config.tls.client_ca else []
    if isinstance(config.auth, AuthConfig):
        words += ["-expand-headers", "-H", "authorization: Bearer ${GOLEMD_TOKEN}"]
    words += ["-d", '{"session_key": "demo", "message": "Hello"}']
    target = re.sub(r"^(0\.0\.0\.0|\[::\]):", "localhost:", address)
    return shlex.join([*words, target, "golemd.v1.AssistantService/Chat"])


def raise_open_file_limit() -> None:
    """Each turn holds sockets, and the usual soft limit is 1,024 files or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet may refuse more than 10,240.
    for wanted in (10_240, 1_048_576):
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
