"""Each tenant's share of the server, so that one caller cannot starve the rest."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from golemd import v1 as pb
from golemd_server.directory.config import GolemConfig
from golemd_server.directory.server_config import AuthConfig
from golemd_server.errors import RequestError
from golemd_server.rpc.identity import Identity

STREAMS_PER_USER = 32
_STREAMS_ALONE = 20_000
_STREAMS_AMONG_TENANTS = 2_000


class Share(NamedTuple):
    """A limit on the calls that are open under one key."""

    key: Hashable
    limit: int
    refusal: str


class Shares:
    def __init__(self, config: GolemConfig) -> None:
        several = isinstance(config.auth, AuthConfig) and config.auth.several_tenants
        self.turns = config.max_concurrent_per_tenant or (
            (config.max_concurrent + 1) // 2 if several else config.max_concurrent
        )
        self.streams = config.max_streams_per_tenant or (
            _STREAMS_AMONG_TENANTS if several else _STREAMS_ALONE
        )
        self._max_concurrent = config.max_concurrent
        self._open = Counter[Hashable]()

    def of_stream(self, tenant: str, identity: Identity) -> list[Share]:
        # Each role has its own, so that clients cannot lock out their workers or an operator.
        refusal = "the tenant already has {} streams open (maxStreamsPerTenant)"
        shares = [Share(("streams", tenant, identity.role), self.streams, refusal)]
        if identity.user:
            refusal = "the user already has {} streams open"
            shares.append(Share(("user", tenant, identity.user), STREAMS_PER_USER, refusal))
        return shares

    def of_one_off(self, tenant: str) -> list[Share]:
        if self.turns >= self._max_concurrent:
            return []  # The handler holds all tenants together to that.
        refusal = "the tenant already has {} one-off calls open (maxConcurrentPerTenant)"
        return [Share(("one-off", tenant), self.turns, refusal)]

    def take(self, shares: list[Share]) -> None:
        for key, limit, refusal in shares:
            if self._open[key] >= limit:
                raise RequestError(pb.ERROR_REASON_TOO_MANY_CALLS, refusal.format(limit))
        for share in shares:
            self._open[share.key] += 1

    def give_back(self, shares: list[Share]) -> None:
        for share in shares:
            self._open[share.key] -= 1
            if not self._open[share.key]:
                del self._open[share.key]
