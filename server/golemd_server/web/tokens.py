"""`gateway.token`, which the web door takes beside any that `auth` gives."""

import copy
from collections.abc import Mapping

from msgspec.structs import replace

from golemd_server.directory.config import GolemConfig
from golemd_server.directory.server_config import AuthConfig, TokenConfig
from golemd_server.errors import RequestError
from golemd_server.rpc.gate import Gate
from golemd_server.rpc.identity import Identity
from golemd_server.rpc.tokens import Tokens


def with_token(gate: Gate, token: str, config: GolemConfig) -> Gate:
    """A gate with the same handlers and the same count of each limit."""
    auth = config.auth if isinstance(config.auth, AuthConfig) else None
    if auth and any(entry.token == token for entry in auth.tokens):
        return gate  # Its entry there may give it another tenant, or fewer rights.
    entry = TokenConfig(token=token, name="gateway.token")
    if auth and replace(auth, tokens=(*auth.tokens, entry)).several_tenants:
        _check_engine(config)
    own = copy.copy(gate)
    own.tokens = _DoorTokens(entry, gate.tokens if auth else None)
    own.authenticates = True
    return own


def _check_engine(config: GolemConfig) -> None:
    """An agent engine has counted only the tenants of `auth`."""
    from golemd_server.engines.agents import AGENTS
    from golemd_server.engines.agents.engine import check_shared_host

    if config.engine in AGENTS:
        check_shared_host(config, "auth and gateway.token have different tenants")


class _DoorTokens(Tokens):
    def __init__(self, entry: TokenConfig, others: Tokens | None) -> None:
        super().__init__((entry,), None)
        self._others = others

    async def identify(self, headers: Mapping[str, str]) -> Identity:
        try:
            return await super().identify(headers)
        except RequestError:
            if not self._others:
                raise
        return await self._others.identify(headers)
