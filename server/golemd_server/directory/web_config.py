"""The `gateway` section of golem.yaml, which sets up the web door."""

import re
from typing import Annotated

import msgspec

from golemd_server.directory.section import Section
from golemd_server.directory.server_config import TokenConfig

Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]+)?")
_DEFAULT_PORT = re.compile(r"(http://.*):80|(https://.*):443")


class WebConfig(Section):
    host: str = "127.0.0.1"
    port: Port = 3000
    token: str | None = None
    """A client's token that only the web door knows."""
    origins: tuple[str, ...] = ()
    """The other sites whose pages may call."""

    def __post_init__(self) -> None:
        if self.token is not None:
            self.token = TokenConfig(token=self.token).token
        self.origins = tuple(map(_as_browsers_send_it, self.origins))

    @property
    def address(self) -> str:
        host = self.host.strip("[]")
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"


def _as_browsers_send_it(origin: str) -> str:
    origin = origin.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise ValueError(
            "each of origins must be like https://app.example or http://localhost:5173, "
            "in ASCII, with no path or wildcard"
        )
    default = _DEFAULT_PORT.fullmatch(origin)
    return default[1] or default[2] if default else origin
