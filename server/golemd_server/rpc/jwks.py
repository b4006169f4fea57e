"""Holds an issuer's public keys, and follows their rotation."""

import asyncio
import json
import logging
import math
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import aiohttp
import jwt

from golemd_server import limits
from golemd_server.directory.files import read_text
from golemd_server.errors import SetupError

log = logging.getLogger(__name__)

REFRESH_SECONDS = 300
# Anyone can name an unknown key, and must not be able to flood the issuer that way.
RETRY_SECONDS = 5
_FETCH_SECONDS = 5


class KeySet:
    def __init__(self, source: str, folder: Path, keys: list[jwt.PyJWK]) -> None:
        self._source, self._folder, self._keys = source, folder, keys
        self._asked = -math.inf
        self._refreshing: asyncio.Task[None] | None = None
        self._following = asyncio.create_task(self._follow())

    @classmethod
    async def load(cls, source: str, folder: Path) -> Self:
        """Raises `SetupError` if the first reading fails. A later failure keeps the last keys."""
        return cls(source, folder, await _read(source, folder))

    async def find(self, key_id: str | None) -> list[jwt.PyJWK]:
        """The keys with this id, or all of them if there is none."""
        if not self._matching(key_id) and time.monotonic() - self._asked >= RETRY_SECONDS:
            self._start_refresh()
        if not self._matching(key_id) and self._refreshing:
            await asyncio.wait([self._refreshing])
        return self._matching(key_id)

    def holds(self, key: jwt.PyJWK) -> bool:
        """Whether this key came from the latest reading."""
        return key in self._keys

    async def close(self) -> None:
        tasks = [task for task in (self._following, self._refreshing) if task]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    def _matching(self, key_id: str | None) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            self._start_refresh()

    def _start_refresh(self) -> None:
        self._refreshing = self._refreshing or asyncio.create_task(self._refresh())

    async def _refresh(self) -> None:
        try:
            self._keys = await _read(self._source, self._folder)
        except SetupError as error:
            log.warning("%s; the last keys stay in use", error)
        finally:
            self._asked, self._refreshing = time.monotonic(), None


async def _read(source: str, folder: Path) -> list[jwt.PyJWK]:
    if re.match("(?i)https?://", source):
        return _signing_keys(await _fetch(source))
    if text := read_text(folder / source):
        return _signing_keys(text)
    raise _unusable("is neither an http(s) URL nor a file with anything in it")


async def _fetch(url: str) -> bytearray:
    timeout = aiohttp.ClientTimeout(total=_FETCH_SECONDS)
    proxied = url.lower().startswith("https")
    body = bytearray()
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=proxied) as session,
            session.get(url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise _unusable(f"answered with HTTP status {response.status}")
            async for piece in response.content.iter_any():
                body += piece
                if len(body) > limits.MIB:
                    raise _unusable(f"is over its limit of {limits.MIB:,} bytes")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        # The error's own text would quote the URL, which may hold a password.
        raise _unusable(f"cannot be fetched ({type(error).__name__})") from None
    return body


def _signing_keys(text: str | bytearray) -> list[jwt.PyJWK]:
    try:
        members = [dict(member) for member in json.loads(text)["keys"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _unusable('is not JSON with a list of "keys": use the issuer\'s jwks_uri') from None
    keys = []
    for member in members:
        # Whoever can read a shared or a private key could sign tokens with it.
        public = member.get("kty") in ("RSA", "EC", "OKP") and "d" not in member
        if public and member.get("use", "sig") == "sig" and member.get("alg") != "none":
            with suppress(jwt.PyJWTError, TypeError):  # The second is for an `alg` that is a list.
                keys.append(jwt.PyJWK(member))
    if not keys:
        raise _unusable("has no public signing key (RSA, EC or OKP)")
    return keys


def _unusable(problem: str) -> SetupError:
    return SetupError(f"golem.yaml: auth.jwt.jwks {problem}")
