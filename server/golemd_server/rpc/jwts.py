"""Checks a JWT, and reads its bearer from its claims."""

import time
from typing import Any, get_args

import jwt

from golemd_server.directory.server_config import NAME_RULE, JwtConfig, Role, is_name
from golemd_server.rpc.identity import Identity, expired, unauthenticated
from golemd_server.rpc.jwks import KeySet

LEEWAY_SECONDS = 30
"""How far the issuer's clock may be from ours."""

_REMEMBERED = 1024
_PROBLEMS: dict[type[Exception], str] = {
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
}


class JwtChecker:
    def __init__(self, config: JwtConfig, keys: KeySet) -> None:
        self._config = config
        self.keys = keys
        self._checked: dict[str, tuple[jwt.PyJWK, Identity]] = {}

    async def identify(self, token: str) -> Identity:
        """A signature costs more than most calls, so it is checked once while its key lasts."""
        known = self._checked.pop(token, None)
        if not (known and self.keys.holds(known[0])):
            known = await self._check(token)
        if time.time() >= (known[1].expire_time or 0):
            raise expired()
        self._checked[token] = known
        if len(self._checked) > _REMEMBERED:
            del self._checked[next(iter(self._checked))]
        return known[1]

    async def _check(self, token: str) -> tuple[jwt.PyJWK, Identity]:
        try:
            key, claims = await self._verify(token)
        except jwt.ExpiredSignatureError:
            raise expired() from None
        except jwt.MissingRequiredClaimError as error:
            raise unauthenticated(f"the token has no {error.claim!r} claim") from None
        except jwt.PyJWTError as error:
            problem = _PROBLEMS.get(type(error), "is not a well-formed JWT")
            raise unauthenticated(f"the token {problem}") from None

        config = self._config
        role = _role(claims, config.role_claim) if config.role_claim else "client"
        tenant = config.tenant
        # An operator belongs to no tenant, so it needs no such claim.
        if config.tenant_claim and role != "operator":
            tenant = _name(claims, config.tenant_claim)
        user = _name(claims, config.user_claim) if config.user_claim and role == "client" else None
        name = f"jwt:{claims.get('sub', '')}"
        return key, Identity(name, tenant, role, user, int(claims["exp"]) + LEEWAY_SECONDS)

    async def _verify(self, token: str) -> tuple[jwt.PyJWK, dict[str, Any]]:
        for key in await self.keys.find(jwt.get_unverified_header(token).get("kid")):
            try:
                # The key decides the algorithm, never the token.
                return key, jwt.decode(
                    token,
                    key,
                    algorithms=[key.algorithm_name],
                    audience=self._config.audience,
                    issuer=[self._config.issuer],
                    leeway=LEEWAY_SECONDS,
                    options={"require": ["exp"], "enforce_minimum_key_length": True},
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError):
                continue
        raise unauthenticated("the token is not signed by any of the issuer's keys")


def _claim(claims: Any, name: str) -> object:
    """A claim by its whole name, which may be a URL, or else by a path such as `org.id`."""
    for step in [name] if name in claims else name.split("."):
        claims = claims.get(step) if isinstance(claims, dict) else None
    if claims is None:
        raise unauthenticated(f"the token has no {name!r} claim")
    return claims


def _name(claims: dict[str, Any], name: str) -> str:
    value = _claim(claims, name)
    if type(value) in (str, int) and is_name(str(value)):
        return str(value)
    raise unauthenticated(f"the token's {name!r} claim {NAME_RULE}")


def _role(claims: dict[str, Any], name: str) -> Role:
    value = _claim(claims, name)
    words = value if isinstance(value, list) else str(value).split()
    roles: list[Role] = [role for role in get_args(Role) if role in words]
    if len(roles) != 1:
        known = ", ".join(get_args(Role))
        raise unauthenticated(f"the token's {name!r} claim must hold exactly one of {known}")
    return roles[0]
