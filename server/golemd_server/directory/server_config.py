"""The sections of golem.yaml that say who may call the server, and how."""

import re
from typing import Literal

from msgspec.structs import astuple

from golemd_server.directory.section import Section

Role = Literal["client", "worker", "operator"]

_NAME_BYTES = 128
NAME_RULE = f"must be 1 to {_NAME_BYTES} bytes of printable text, on one line"


def is_name(value: str) -> bool:
    """Whether it may name a tenant or a user. The store ends a tenant's name at a line break."""
    return value.isprintable() and 0 < len(value.encode()) <= _NAME_BYTES


class TokenConfig(Section):
    token: str
    tenant: str = "default"
    role: Role = "client"
    user: str | None = None
    """Confines the token to this end user's sessions."""
    name: str | None = None
    """Stands for the token in the log."""

    def __post_init__(self) -> None:
        # A secret that was made from a file often ends in a line break.
        self.token = self.token.strip()
        if not re.fullmatch(r"[!-~]+", self.token):
            raise ValueError("token must be ASCII with no spaces, as it travels in a header")
        for key, value in ("tenant", self.tenant), ("user", self.user):
            if value is not None and not is_name(value):
                raise ValueError(f"{key} {NAME_RULE}")
        if self.user and self.role != "client":
            raise ValueError("only a client's token can be confined to a user")


class JwtConfig(Section):
    issuer: str
    audience: str
    jwks: str
    """A URL, or a file in the assistant directory."""
    tenant: str = "default"
    tenant_claim: str | None = None
    role_claim: str | None = None
    user_claim: str | None = None

    def __post_init__(self) -> None:
        if "" in astuple(self):
            raise ValueError("a value must not be empty")
        if not is_name(self.tenant):
            raise ValueError(f"tenant {NAME_RULE}")
        if self.tenant_claim and self.tenant != "default":
            raise ValueError("give tenant or tenantClaim, not both")


class AuthConfig(Section):
    tokens: tuple[TokenConfig, ...] = ()
    jwt: JwtConfig | None = None
    users_may_approve: bool = False
    """Whether a token that is confined to a user may approve tool calls."""

    def __post_init__(self) -> None:
        if not (self.tokens or self.jwt):
            raise ValueError("give tokens or jwt, or else write `auth: none`")
        if len({entry.token for entry in self.tokens}) < len(self.tokens):
            raise ValueError("two entries of tokens have the same token")

    @property
    def several_tenants(self) -> bool:
        """Whether callers of more than one tenant can start turns."""
        tenants = {entry.tenant for entry in self.tokens if entry.role != "operator"}
        if self.jwt:
            return bool(self.jwt.tenant_claim or tenants - {self.jwt.tenant})
        return len(tenants) > 1


class TlsConfig(Section):
    """PEM files. A relative path starts at the assistant directory."""

    cert: str
    key: str
    client_ca: str | None = None

    def __post_init__(self) -> None:
        if "" in astuple(self):
            raise ValueError("a value must not be empty")
