"""HTTP to one provider: its address, its key, and what its failures are called."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.engines.model.connection import Connection
from golemd_server.engines.model.dialect import Dialect, Reader
from golemd_server.engines.model.failures import ProviderError, response_error, unavailable
from golemd_server.engines.model.pool import Pool
from golemd_server.engines.model.sse import Splitter
from golemd_server.engines.model.url import Url
from golemd_server.errors import SetupError
from golemd_server.limits import KIB, MIB

T = TypeVar("T")

_LOOKUP_SECONDS = 10
_LAST_BYTES_SECONDS = 0.25
# A short tool call is not worth delaying.
_UNPACED_ARGUMENT_READS = 16
_ERROR_BYTES = 64 * KIB
_ERROR_CHARACTERS = 1000


class Endpoint:
    def __init__(self, directory: AssistantDirectory, dialect: Dialect) -> None:
        provider = directory.config.provider
        official = Url.parse(dialect.official_url)
        base = Url.parse(provider.base_url) if provider.base_url else official
        if base is None or base.login:
            raise SetupError(
                "golem.yaml: provider.baseUrl must be an http:// or https:// address, with no user"
            )
        self._base = base
        self.official = official is not None and base.origin == official.origin
        # The variable holds a key for the real provider, so no other address gets it unasked.
        inherited = directory.variables.get(dialect.key_variable, "") if self.official else ""
        self._key = (provider.api_key or inherited).strip()
        if self.official and not self._key:
            raise SetupError(
                f"the {directory.config.engine} engine needs a key: set {dialect.key_variable} in "
                f"the environment or in {directory.path / '.env'}, or provider.apiKey in golem.yaml"
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise SetupError("the provider's API key holds a character that no key has")
        headers = dialect.headers(self._key or None) | {
            "host": base.host_header,
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": "golemd",
        }
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._call_target = self._base.target(dialect.call_path)
        self._name = base.authority
        self._pool = Pool(base)

    async def close(self) -> None:
        await self._pool.close()

    async def look_up(self, path: str, body: bytes = b"") -> bytes:
        """GET, or with a body POST, and return the whole answer."""
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                return await self._exchange(self._base.target(path), body, _read_whole)
        except TimeoutError:
            raise unavailable(f"the provider at {self._name} did not answer in time") from None

    async def stream(self, body: bytes, reader: Reader) -> None:
        """Call the model. Cancelling this closes the connection, which stops the model."""
        await self._exchange(self._call_target, body, partial(_read_stream, reader))
        if reader.stop_reason is None:
            raise unavailable("the provider's stream ended before the reply did")

    async def _exchange(
        self, target: str, body: bytes, read: Callable[[Connection], Awaitable[T]]
    ) -> T:
        """No error that leaves this holds the key or the address's query."""
        method, length = ("POST", f"content-length: {len(body)}\r\n") if body else ("GET", "")
        head = f"{method} {target} HTTP/1.1\r\n{self._headers}{length}\r\n"
        try:
            connection = await self._pool.request(head.encode(), body)
        except OSError as error:
            cause = _cause_of(error)
            raise unavailable(f"the provider at {self._name} cannot be reached: {cause}") from None
        try:
            return await read(connection)
        except ProviderError as error:
            message = str(error).replace(self._key, "[key]") if self._key else str(error)
            if error.status == 401:
                # Providers quote parts of a key that they refuse.
                problem = "refused the API key" if self._key else "needs provider.apiKey to be set"
                message = f"the provider at {self._name} {problem}"
            error.args = (message[:_ERROR_CHARACTERS],)
            raise
        finally:
            self._pool.give_back(connection)


def _cause_of(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error}"
    return error.strerror or str(error) or type(error).__name__


async def _error_of(response: Connection) -> ProviderError:
    return response_error(response.status, response.headers, await response.read(_ERROR_BYTES))


async def _read_whole(response: Connection) -> bytes:
    if response.status != 200:
        raise await _error_of(response)
    return await response.read(MIB)


async def _read_stream(reader: Reader, response: Connection) -> None:
    kind = response.headers.get("content-type", "")
    if response.status != 200 or kind.startswith(("application/json", "text/html")):
        raise await _error_of(response)
    splitter, argument_reads = Splitter(), 0

    def take(data: bytes) -> bool:
        nonlocal argument_reads
        outputs = reader.outputs
        reader.read(splitter.feed(data))
        argument_reads += reader.calling
        flowing = reader.outputs != outputs or argument_reads > _UNPACED_ARGUMENT_READS
        if flowing and not reader.ended and (pause := reader.sink.pace()):
            response.pause(pause)
        return reader.ended

    await response.receive(take)
    if not response.ended:
        # The connection can be used again only once the body's last bytes are read.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_BYTES_SECONDS):
                await response.read(_ERROR_BYTES)
