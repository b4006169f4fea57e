"""Finds out who is calling from a call's headers."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.server_config import AuthConfig, TokenConfig
from golemd_server.rpc.identity import Identity, unauthenticated

if TYPE_CHECKING:
    from golemd_server.rpc.jwts import JwtChecker

_ANYONE = Identity()


class Tokens:
    def __init__(self, entries: tuple[TokenConfig, ...], jwts: "JwtChecker | None") -> None:
        self._jwts = jwts
        # Found by digest, so the time that a look-up takes says nothing about any token.
        self._by_digest = {
            _digest(entry.token): (
                entry.token.encode(),
                Identity(entry.name or f"tokens[{index}]", entry.tenant, entry.role, entry.user),
            )
            for index, entry in enumerate(entries)
        }

    @classmethod
    async def load(cls, directory: AssistantDirectory) -> Self:
        """Raises `SetupError` if the keys for JWTs cannot be read."""
        auth = directory.config.auth
        if not isinstance(auth, AuthConfig):
            return cls((), None)
        if not auth.jwt:
            return cls(auth.tokens, None)
        from golemd_server.rpc.jwks import KeySet
        from golemd_server.rpc.jwts import JwtChecker

        keys = await KeySet.load(auth.jwt.jwks, directory.path)
        return cls(auth.tokens, JwtChecker(auth.jwt, keys))

    async def identify(self, headers: Mapping[str, str]) -> Identity:
        if not (self._by_digest or self._jwts):
            return _ANYONE
        scheme, _, token = headers.get("authorization", "").strip().partition(" ")
        token = (token if scheme.lower() == "bearer" else headers.get("x-api-key", "")).strip()
        if not token:
            raise unauthenticated("a token is required: send `authorization: Bearer TOKEN`")
        if token.isascii():
            known = self._by_digest.get(_digest(token))
            if known and hmac.compare_digest(known[0], token.encode()):
                return known[1]
            if self._jwts and token.count(".") == 2:
                return await self._jwts.identify(token)
        raise unauthenticated("the token is not known")

    async def close(self) -> None:
        if self._jwts:
            await self._jwts.keys.close()


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
