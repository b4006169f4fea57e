"""The web door's TLS, from the files that gRPC uses, and following them in the same way."""

import ssl
from pathlib import Path

from golemd_server.directory.server_config import TlsConfig
from golemd_server.errors import SetupError
from golemd_server.rpc.tls import TlsFiles, follow


def context(config: TlsConfig, folder: Path) -> ssl.SSLContext:
    def load(files: TlsFiles) -> ssl.SSLContext:
        files.checked()
        fresh = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            fresh.load_cert_chain(folder / config.cert, folder / config.key)
            if config.client_ca:
                fresh.load_verify_locations(folder / config.client_ca)
                fresh.verify_mode = ssl.CERT_REQUIRED
                # A resumed session would outlive the authority that let it in.
                fresh.options |= ssl.OP_NO_TICKET
                fresh.num_tickets = 0
        except OSError as error:
            raise SetupError(f"golem.yaml: the web door cannot use tls: {error}") from None
        return fresh

    first, changed = follow(config, folder, load)
    latest = first

    def before_handshake(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        nonlocal latest
        latest = connection.context = changed() or latest

    first.sni_callback = before_handshake
    return first
