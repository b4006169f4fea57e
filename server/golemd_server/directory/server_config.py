"""The sections of golem.yaml that say who may call the server, and how."""

from typing import Literal

from golemd_server.directory.section import Section


class TokenConfig(Section):
    token: str
    tenant: str = "default"
    role: Literal["client", "worker", "operator"] = "client"


class AuthConfig(Section):
    tokens: tuple[TokenConfig, ...] = ()
