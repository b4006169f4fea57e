"""The address of a provider or a proxy."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote, urlsplit

_PORTS = {"http": 80, "https": 443}
_IN_PATHS = "/:@!$&'()*+,;="


@dataclass(frozen=True, slots=True)
class Url:
    secure: bool
    host: str
    port: int
    login: str
    """As `user:password`, or empty."""
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None unless it is an http:// or https:// address."""
        try:
            parts = urlsplit(text.strip())
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            return None
        if parts.scheme not in _PORTS or not host or not host.isprintable() or " " in host:
            return None
        login = unquote(f"{parts.username}:{parts.password or ''}") if "@" in parts.netloc else ""
        path = quote(parts.path.rstrip("/"), _IN_PATHS + "%")
        query = quote(parts.query, _IN_PATHS + "%?")
        return cls(parts.scheme == "https", host, port or _PORTS[parts.scheme], login, path, query)

    @property
    def origin(self) -> tuple[bool, str]:
        return self.secure, self.authority

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return self.authority.removesuffix(":443" if self.secure else ":80")

    def target(self, path: str) -> str:
        """What a request line names for a path below this address."""
        return self.path + quote(path, _IN_PATHS) + (self.query and f"?{self.query}")
