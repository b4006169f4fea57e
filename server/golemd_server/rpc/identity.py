"""What a token says about its bearer."""

from dataclasses import dataclass

from golemd import v1 as pb
from golemd_server.directory.server_config import Role
from golemd_server.errors import RequestError


@dataclass(frozen=True, slots=True)
class Identity:
    name: str = ""
    """Stands for the token in the log."""
    tenant: str = "default"
    role: Role | None = None
    """None on a server without tokens, where anyone may do anything."""
    user: str | None = None
    """The one end user whose sessions it may use."""
    expire_time: float | None = None

    @property
    def session_prefix(self) -> str:
        """Its only slash is the last character, so no user's prefix begins with another's."""
        return self.user.replace("%", "%25").replace("/", "%2F") + "/" if self.user else ""


def unauthenticated(message: str) -> RequestError:
    return RequestError(pb.ERROR_REASON_UNAUTHENTICATED, message)


def expired() -> RequestError:
    return unauthenticated("the token has expired")
