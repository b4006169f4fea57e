"""The options and errors of the commands that are a server's clients."""

from pathlib import Path
from typing import Annotated, Any

import grpc
import typer

from golemd import CallError
from golemd.connection import Tls
from golemd_server.cli.printable import printable


def file_option(*names: str, help: str) -> Any:
    return typer.Option(*names, exists=True, dir_okay=False, metavar="FILE", help=help)


AddressOption = Annotated[
    str | None, typer.Option("--address", "-a", metavar="HOST:PORT", help="Use this server.")
]
TokenOption = Annotated[
    str | None, typer.Option(envvar="GOLEMD_TOKEN", metavar="TEXT", help="The bearer token.")
]
TlsOption = Annotated[bool, typer.Option("--tls", help="Connect with TLS.")]
CaOption = Annotated[Path | None, file_option(help="Use TLS, and trust this authority.")]
CertOption = Annotated[Path | None, file_option(help="Use TLS, with this client certificate.")]
KeyOption = Annotated[Path | None, file_option(help="The key of that certificate.")]


def credentials(tls: bool, ca: Path | None, cert: Path | None, key: Path | None) -> Tls:
    if bool(cert) != bool(key):
        raise typer.BadParameter("--cert and --key go together")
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
