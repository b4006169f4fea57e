"""Reads a listen address."""

import ipaddress
from dataclasses import dataclass

from golemd_server.errors import SetupError


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    """Or the whole "unix:PATH"."""
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Address":
        if text.startswith("unix:"):
            return cls(text, None)
        host, _, port = text.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise SetupError(f"cannot listen on {text!r}: give HOST:PORT, as in 127.0.0.1:50051")
        return cls(host, int(port))

    def __str__(self) -> str:
        return self.host if self.port is None else f"{self.host}:{self.port}"

    @property
    def local(self) -> bool:
        """Whether only this machine can reach it."""
        if self.port is None or self.host.lower() == "localhost":
            return True
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return False
