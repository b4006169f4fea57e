"""HTTP to one provider: its address, its key, and the connections that all calls share."""

import asyncio
import io
import urllib.request
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.engines.model.dialect import Dialect, Reader
from golemd_server.engines.model.failures import ProviderError, response_error, unavailable
from golemd_server.engines.model.sse import Splitter
from golemd_server.errors import SetupError
from golemd_server.limits import KIB, MIB

_STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_LOOKUP_TIMEOUT = aiohttp.ClientTimeout(total=10)
_ERROR_BYTES = 64 * KIB
_ERROR_CHARACTERS = 1000

_reused = ContextVar("reused", default=False)


class _Pool(aiohttp.TCPConnector):
    """Has no limit, and tells each request's task whether its connection was used before."""

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._used = WeakSet[object]()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        _reused.set(connection.protocol in self._used)
        self._used.add(connection.protocol)
        return connection


class Endpoint:
    def __init__(self, directory: AssistantDirectory, dialect: Dialect) -> None:
        provider = directory.config.provider
        self._base = _base_url(provider.base_url or dialect.official_url)
        self.official = self._base.origin() == URL(dialect.official_url).origin()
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
        self._headers = dialect.headers(self._key or None) | {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": "golemd",
        }
        self._call_url = self._url(dialect.call_path)

    def open(self) -> None:
        # The key goes with each request: aiohttp sends a session's headers to the proxy too.
        self._session = aiohttp.ClientSession(
            connector=_Pool(), cookie_jar=aiohttp.DummyCookieJar(), proxy=self._proxy()
        )

    async def close(self) -> None:
        await self._session.close()

    async def look_up(self, path: str, body: bytes | None = None) -> bytes:
        """GET, or with a body POST, and return the whole answer."""
        with self._typed_errors():
            async with await self._send(self._url(path), body, _LOOKUP_TIMEOUT) as response:
                if response.status != 200:
                    raise await _error_of(response)
                return await response.read()

    async def stream(self, body: bytes, reader: Reader) -> None:
        """Call the model. Cancelling this closes the connection, which stops the model."""
        with self._typed_errors():
            async with await self._send(self._call_url, body, _STREAM_TIMEOUT) as response:
                kind = response.headers.get("content-type", "")
                if response.status != 200 or kind.startswith(("application/json", "text/html")):
                    raise await _error_of(response)
                # Whether the reply is whole is for its own events to say.
                with suppress(aiohttp.ClientError):
                    await _read(response, reader)
        if reader.stop_reason is None:
            raise unavailable("the provider's stream ended before the reply did")

    async def _send(
        self, url: URL, body: bytes | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        while True:
            _reused.set(False)
            try:
                return await self._session.request(
                    "POST" if body else "GET",
                    url,
                    data=body and _payload(body),
                    headers=self._headers,
                    allow_redirects=False,
                    timeout=timeout,
                )
            except aiohttp.ClientConnectionError:
                # A server may close a connection while it is in the pool, as llama.cpp does
                # after each stream. That is no failure of the call, and costs it no retry.
                if not _reused.get():
                    raise

    def _proxy(self) -> str | None:
        """aiohttp's trust_env would look this up on a thread for every request."""
        if self._base.scheme != "https" or urllib.request.proxy_bypass(self._name):
            return None
        proxy = urllib.request.getproxies().get("https")
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy

    @property
    def _name(self) -> str:
        return f"{self._base.host}:{self._base.port}"

    def _url(self, path: str) -> URL:
        return self._base.with_path(self._base.path.rstrip("/") + path, keep_query=True)

    @contextmanager
    def _typed_errors(self) -> Iterator[None]:
        try:
            yield
        except ProviderError as error:
            message = str(error).replace(self._key, "[key]") if self._key else str(error)
            if error.status == 401:
                # Providers quote parts of a key that they refuse.
                problem = "refused the API key" if self._key else "needs provider.apiKey to be set"
                message = f"the provider at {self._name} {problem}"
            error.args = (message[:_ERROR_CHARACTERS],)
            raise
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = _cause_of(error)
            raise unavailable(f"the provider at {self._name} cannot be reached: {cause}") from None


def _cause_of(error: Exception) -> str:
    """The text of most of aiohttp's errors holds the URL, and that may hold a secret."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted: {error.certificate_error}"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    cause = getattr(error, "strerror", None) or type(error).__name__
    return f"the proxy: {cause}" if isinstance(error, aiohttp.ClientProxyConnectionError) else cause


def _base_url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.port and not url.user:
            return url
    raise SetupError(
        "golem.yaml: provider.baseUrl must be an http:// or https:// address, with no user"
    )


def _payload(body: bytes) -> bytes | io.BytesIO:
    """aiohttp writes bytes in one go, which for a large body would hold up the loop."""
    return body if len(body) < MIB else io.BytesIO(body)


async def _error_of(response: aiohttp.ClientResponse) -> ProviderError:
    try:
        body = await response.content.readexactly(_ERROR_BYTES)
    except asyncio.IncompleteReadError as whole:
        body = whole.partial
    return response_error(response.status, response.headers, body)


async def _read(response: aiohttp.ClientResponse, reader: Reader) -> None:
    content, splitter = response.content, Splitter()
    while chunk := await content.readany():
        outputs = reader.outputs
        try:
            reader.feed(splitter.feed(chunk))
        finally:
            reader.flush()
        if reader.ended:
            break
        if reader.outputs != outputs and (pause := reader.sink.pace()):
            await _stop_reading_during(pause, response)
    if not content.is_eof():
        # The connection can be used again only once the body's last bytes are read.
        with suppress(TimeoutError):
            async with asyncio.timeout(0.25):
                await content.wait_eof()


async def _stop_reading_during(pause: Awaitable[None], response: aiohttp.ClientResponse) -> None:
    # With the whole body received, the connection is back in the pool and not ours to pause.
    transport = response.connection.transport if response.connection else None
    if transport is None or transport.is_closing():
        await pause
        return
    transport.pause_reading()
    try:
        await pause
    finally:
        if not transport.is_closing():
            transport.resume_reading()
