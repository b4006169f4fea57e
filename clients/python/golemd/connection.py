"""A gRPC channel to golemd, and how calls on it are made and tried again."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

import grpc

from golemd import errors
from golemd.backoff import Backoff, Clock, SystemClock
from golemd.errors import CallError
from golemd.v1.assistant_pb2_grpc import AssistantServiceStub
from golemd.v1.reply_pb2_grpc import ReplyServiceStub

if TYPE_CHECKING:
    from golemd.v1.assistant_pb2_grpc import AssistantServiceAsyncStub
    from golemd.v1.reply_pb2_grpc import ReplyServiceAsyncStub

logger = logging.getLogger(__name__)
T = TypeVar("T")

DEFAULT_ADDRESS = "127.0.0.1:50051"
# The server sends a heartbeat every 15 seconds, so this is three missed.
SILENCE_SECONDS = 45.0
CHANNEL_OPTIONS = {
    # Pings close a dead connection before the silence limit, so the next try gets a new one.
    "grpc.keepalive_time_ms": 20_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    # By default gRPC waits up to two minutes to reconnect, and shares that wait among channels.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2_000,
    "grpc.use_local_subchannel_pool": 1,
}

Tls = bool | str | os.PathLike[str] | grpc.ChannelCredentials


class ConnectionOptions(TypedDict, total=False):
    api_key: str | None
    """Sent as `authorization: Bearer`."""
    metadata: Mapping[str, str] | None
    """More headers for every call."""
    tls: Tls
    """True for the usual roots, the path of a CA's PEM file, or gRPC credentials."""
    channel: grpc.aio.Channel | None
    """A channel to use in place of the address. It stays yours to close."""
    connect_timeout: float
    """For how many seconds to try a server that has never answered."""
    retry_for: float
    """For how many seconds to try once it has."""
    clock: Clock
    """Times the waits between tries, and a worker's renewals."""


class Connection:
    """Opens on first use, so it can be made before its event loop runs."""

    def __init__(
        self,
        address: str,
        *,
        api_key: str | None = None,
        metadata: Mapping[str, str] | None = None,
        tls: Tls = False,
        channel: grpc.aio.Channel | None = None,
        connect_timeout: float = 5,
        retry_for: float = 60,
        clock: Clock | None = None,
    ) -> None:
        if address.lower().startswith(("http://", "https://")):
            raise ValueError(f"the address is HOST:PORT, not a URL like {address!r}: see `tls`")
        self.address = address
        self.metadata = _headers(api_key, metadata or {})
        self.clock = clock or SystemClock()
        self.closed = False
        self.channel_options = dict(CHANNEL_OPTIONS)
        self._credentials = _credentials(tls)
        self._channel = channel
        self._owns_channel = channel is None
        self._patience = min(connect_timeout, retry_for)
        self._retry_for = retry_for

    @property
    def channel(self) -> grpc.aio.Channel:
        if self._channel is None:
            options = list(self.channel_options.items())
            if self._credentials is None:
                self._channel = grpc.aio.insecure_channel(self.address, options)
            else:
                self._channel = grpc.aio.secure_channel(self.address, self._credentials, options)
        return self._channel

    @cached_property
    def assistant(self) -> "AssistantServiceAsyncStub":
        return AssistantServiceStub(self.channel)

    @cached_property
    def replies(self) -> "ReplyServiceAsyncStub":
        return ReplyServiceStub(self.channel)

    async def close(self) -> None:
        self.closed = True
        if self._channel is not None and self._owns_channel:
            await self._channel.close()

    def start(self, method: Callable[..., T], request: object) -> T:
        """Begin a call of one of the stubs' methods."""
        if self.closed:
            raise errors.closed("client")
        return method(request, metadata=self.metadata)

    async def call(self, method: Callable[..., Awaitable[T]], request: object) -> T:
        """Make a call that is safe to repeat."""
        return await self.retry(lambda: self.attempt(method, request))

    async def call_once(self, method: Callable[..., Awaitable[T]], request: object) -> T:
        """Make a call that must not be repeated: wait for a connection, then send it."""
        backoff = Backoff(self.clock)
        while not self.closed and not self._is_ready() and await backoff.wait(self._patience):
            pass
        return await self.attempt(method, request)

    async def attempt(self, method: Callable[..., Awaitable[T]], request: object) -> T:
        try:
            response = await self.start(method, request)
        except grpc.aio.AioRpcError as error:
            raise errors.from_rpc(error) from None
        except asyncio.CancelledError:
            self._explain_cancellation()
            raise
        self._patience = self._retry_for
        return response

    async def retry(self, attempt: Callable[[], Awaitable[T]], *, unless: str | None = None) -> T:
        """Try until there is an answer. An error whose reason is `unless` counts as one."""
        backoff = Backoff(self.clock)
        while True:
            try:
                return await attempt()
            except CallError as error:
                if error.reason == unless:
                    raise
                await self.wait_or_raise(error, backoff)

    async def wait_or_raise(self, error: CallError, backoff: Backoff) -> None:
        """Wait for the next try, or raise the error if there is to be none."""
        logger.debug("a call to %s ended with %s", self.address, error.status.name)
        if not error.transient or not await backoff.wait(self._patience):
            raise error

    async def read(
        self, call: "grpc.aio.UnaryStreamCall[Any, T] | grpc.aio.StreamStreamCall[Any, T]"
    ) -> AsyncGenerator[T, None]:
        """Yield a call's responses, and cancel it on leaving. Long silence is an error."""
        loop = asyncio.get_running_loop()
        waiting_since: float | None = loop.time()
        timer: asyncio.TimerHandle
        went_silent = False
        response: Any

        # One timer that looks now and then costs far less than a timeout for each response.
        def check() -> None:
            nonlocal timer, went_silent
            waited = 0 if waiting_since is None else loop.time() - waiting_since
            if waited >= SILENCE_SECONDS:
                went_silent = call.cancel()
            else:
                timer = loop.call_later(SILENCE_SECONDS - waited, check)

        timer = loop.call_later(SILENCE_SECONDS, check)
        try:
            # Iterating over the call would put one more generator on each response's way.
            while (response := await call.read()) is not grpc.aio.EOF:
                waiting_since = None
                self._patience = self._retry_for
                yield response
                waiting_since = loop.time()
        except grpc.aio.AioRpcError as error:
            raise errors.from_rpc(error) from None
        except asyncio.CancelledError:
            if went_silent:
                raise errors.dropped("the call went silent") from None
            self._explain_cancellation()
            raise
        finally:
            timer.cancel()
            call.cancel()

    def _is_ready(self) -> bool:
        return self.channel.get_state(try_to_connect=True) is grpc.ChannelConnectivity.READY

    def _explain_cancellation(self) -> None:
        """gRPC reports a cancelled call as if the task were cancelled. Tell the two apart."""
        task = asyncio.current_task()
        if task is not None and not task.cancelling():
            raise errors.closed("client") if self.closed else errors.dropped("the call was ended")


def _headers(api_key: str | None, metadata: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    headers = {"authorization": f"Bearer {api_key.strip()}"} if api_key else {}
    headers |= {name.lower(): value for name, value in metadata.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[a-z0-9_.-]+", name):
            raise ValueError(f"{name!r} is not a valid name for gRPC metadata")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the value of the {name} header must be printable ASCII")
    return tuple(headers.items())


def _credentials(tls: Tls) -> grpc.ChannelCredentials | None:
    if isinstance(tls, bool):
        return grpc.ssl_channel_credentials() if tls else None
    if isinstance(tls, grpc.ChannelCredentials):
        return tls
    return grpc.ssl_channel_credentials(Path(tls).read_bytes())
