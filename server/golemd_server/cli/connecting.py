"""The options and errors of the commands that are a server's clients."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click
import grpc

from golemd import CallError
from golemd.connection import Tls
from golemd_server.cli.options import FILE
from golemd_server.cli.printable import printable

F = TypeVar("F", bound=Callable[..., None])

_OPTIONS = (
    click.option("--address", "-a", metavar="HOST:PORT", help="Use this server."),
    click.option("--token", envvar="GOLEMD_TOKEN", show_envvar=True, help="The bearer token."),
    click.option("--tls", is_flag=True, help="Connect with TLS."),
    click.option("--ca", type=FILE, help="Use TLS, and trust this authority."),
    click.option("--cert", type=FILE, help="Use TLS, with this client certificate."),
    click.option("--key", type=FILE, help="The key of that certificate."),
)


def connection_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def credentials(tls: bool, ca: Path | None, cert: Path | None, key: Path | None) -> Tls:
    if bool(cert) != bool(key):
        raise click.UsageError("--cert and --key go together")
    if not (ca or cert):
        return tls
    pems = [file.read_bytes() if file else None for file in (ca, key, cert)]
    return grpc.ssl_channel_credentials(*pems)


def explained(error: CallError, address: str) -> str:
    message = printable(error.message)
    if error.status is grpc.StatusCode.UNAUTHENTICATED:
        return f"{message} (give a token with --token or GOLEMD_TOKEN)"
    if error.status is grpc.StatusCode.UNAVAILABLE and not error.reason:
        return (
            f"cannot reach a server at {address} (does it run, and need --tls or --ca?): {message}"
        )
    return message
