"""TLS credentials that follow their files, so that a rotation needs no restart."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem

from golemd_server.directory.files import read_text
from golemd_server.directory.server_config import TlsConfig
from golemd_server.errors import SetupError

T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class TlsFiles:
    """The files' content, not yet checked."""

    cert: str
    key: str = field(repr=False)
    client_ca: str | None

    @classmethod
    def read(cls, config: TlsConfig, folder: Path) -> "TlsFiles":
        def text(key: str, name: str) -> str:
            if "-----BEGIN" in name:
                raise _unusable(key, "must be the path of a file, not its content")
            if found := read_text(folder / name):
                return found
            raise _unusable(key, f"names {folder / name}, which is missing or empty")

        client_ca = None if config.client_ca is None else text("clientCa", config.client_ca)
        return cls(text("cert", config.cert), text("key", config.key), client_ca)

    def chain(self) -> list[x509.Certificate]:
        return _certificates("cert", self.cert)

    def checked(self) -> grpc.ServerCertificateConfiguration:
        chain = self.chain()
        try:
            key = pem.load_pem_private_key(self.key.encode(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise _unusable("key", "is not a PEM private key with no password") from None
        if key.public_key() != chain[0].public_key():
            raise _unusable("key", "does not belong to the first certificate in tls.cert")
        secret = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        roots = _joined(_certificates("clientCa", self.client_ca)) if self.client_ca else None
        return grpc.ssl_server_certificate_configuration([(secret, _joined(chain))], roots)


def credentials(config: TlsConfig, folder: Path) -> grpc.ServerCredentials:
    first, before_handshake = follow(config, folder, TlsFiles.checked)
    return grpc.dynamic_ssl_server_credentials(
        first,
        before_handshake,  # type: ignore[arg-type]
        require_client_authentication=config.client_ca is not None,
    )


def follow(
    config: TlsConfig, folder: Path, load: Callable[[TlsFiles], T]
) -> tuple[T, Callable[[], T | None]]:
    """What `load` makes of the files now, and a function that loads them again if they changed.

    Raises `SetupError` if the files cannot be used now. Later, the last good ones stay.
    """
    seen = TlsFiles.read(config, folder)
    reported = ""

    def before_handshake() -> T | None:
        nonlocal seen, reported
        try:
            files = TlsFiles.read(config, folder)
            if files == seen:
                return None
            seen = files
            fresh = load(files)
        except SetupError as error:
            if str(error) != reported:
                log.warning("%s; the last certificate stays in use", error)
            reported = str(error)
            return None
        reported = ""
        log.info("loaded new TLS certificates")
        return fresh

    return load(seen), before_handshake


def _certificates(key: str, text: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(text.encode())
    except ValueError:
        raise _unusable(key, "holds no PEM certificate, or a damaged one") from None


def _joined(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(pem.Encoding.PEM) for each in certificates)


def _unusable(key: str, problem: str) -> SetupError:
    return SetupError(f"golem.yaml: tls.{key} {problem}")
