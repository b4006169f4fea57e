"""What every transport puts around a handler: authentication, limits and telemetry.

>>> with gate.call(rpc) as call:
...     await call.admit(headers)  # Before the request is read.
...     response = await call.handle(request)  # Or iterate it, if the RPC streams out.

Give an exception that leaves the block to `status_of`.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Self, TypeVar

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.assistant.runtime import Runtime
from golemd_server.caller import Caller
from golemd_server.directory.server_config import AuthConfig
from golemd_server.rpc import permissions
from golemd_server.rpc.catalog import Rpc, list_rpcs
from golemd_server.rpc.identity import Identity, expired
from golemd_server.rpc.shares import Share, Shares
from golemd_server.rpc.status import code_of
from golemd_server.rpc.tokens import Tokens
from golemd_server.telemetry.setup import Telemetry
from golemd_server.unicode import clip

if TYPE_CHECKING:
    from golemd_server.telemetry.traces import CallSpan

T = TypeVar("T")

log = logging.getLogger(__name__)
audit = logging.getLogger("golemd_server.audit")

_ONE_OFFS = ("Complete", "CountTokens")
_NOBODY = Identity(), Caller(tenant="")


class Gate:
    """One for each server, which all of its transports share."""

    def __init__(self, runtime: Runtime, tokens: Tokens, telemetry: Telemetry) -> None:
        auth, tls = runtime.config.auth, runtime.config.tls
        self.rpcs = list_rpcs(runtime)
        self.tokens = tokens
        self.telemetry = telemetry
        self.shares = Shares(runtime.config)
        self.authenticates = isinstance(auth, AuthConfig) or bool(tls and tls.client_ca)
        self.users_may_approve = isinstance(auth, AuthConfig) and auth.users_may_approve
        runtime.scheduler.max_concurrent_per_tenant = self.shares.turns

    def call(self, rpc: Rpc) -> "Call":
        return Call(self, rpc)


class Call:
    __slots__ = ("_caller", "_gate", "_identity", "_request", "_rpc", "_shares", "_span")

    def __init__(self, gate: Gate, rpc: Rpc) -> None:
        self._gate, self._rpc = gate, rpc
        self._identity, self._caller = _NOBODY
        self._request: Any = None
        self._shares: list[Share] = []
        self._span: CallSpan | None = None

    def __enter__(self) -> Self:
        if self._rpc.streams and (metrics := self._gate.telemetry.metrics):
            metrics.open_streams.labels(self._rpc.name).inc()
        return self

    async def admit(self, headers: Mapping[str, str]) -> None:
        """Header names are in lower case."""
        gate, rpc = self._gate, self._rpc
        identity = self._identity = await gate.tokens.identify(headers)
        tenant = permissions.tenant_of(identity, headers)
        traceparent = headers.get("traceparent", "")
        if traces := gate.telemetry.traces:
            self._span = traces.start_call(f"{rpc.service}/{rpc.name}", tenant, headers)
            traceparent = self._span.traceparent
        self._caller = Caller(tenant, gate.authenticates, identity.session_prefix, traceparent)
        permissions.check_role(identity, rpc.name)
        if rpc.streams:
            self._take(gate.shares.of_stream(tenant, identity))
        elif rpc.name in _ONE_OFFS:
            self._take(gate.shares.of_one_off(tenant))

    def handle(self, request: Any) -> Any:
        """An awaitable response, or an async generator of them that the transport must close.

        For an RPC that streams in, `request` is an async generator too.
        """
        identity, rpc = self._identity, self._rpc
        self._request = request
        if identity.user:
            permissions.confine(request, identity.user, may_approve=self._gate.users_may_approve)
        elif identity.role == "operator":
            audit.info("an operator called %s", rpc.name, extra=self._fields())
        if rpc.name == "Complete":
            return self._complete(request)
        # A Chat lasts only as long as its turn, and ending it could cancel that.
        if identity.expire_time and rpc.streams and rpc.name != "Chat":
            if rpc.streams_in:
                request = _until(identity.expire_time, request)
            if rpc.streams_out:
                return _until(identity.expire_time, rpc.handler(request, self._caller))
        return rpc.handler(request, self._caller)

    def count_until(self, sent: asyncio.Future[Any]) -> None:
        """Keep the call's shares past the block, while its last response may still be unsent."""
        shares, self._shares = self._shares, []
        sent.add_done_callback(lambda _: self._gate.shares.give_back(shares))

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        gate, rpc = self._gate, self._rpc
        gate.shares.give_back(self._shares)
        code = code_of(error).name if error else "OK"
        if code == "INTERNAL":
            log.error("%s failed", rpc.name, exc_info=error, extra=self._fields())
        elif self._identity.role == "operator" and self._request is None:
            audit.info("an operator was refused %s: %s", rpc.name, code, extra=self._fields())
        elif error:
            log.debug("%s ended %s", rpc.name, code, extra=self._fields())
        if metrics := gate.telemetry.metrics:
            metrics.calls.labels(rpc.name, code).inc()
            if rpc.streams:
                metrics.open_streams.labels(rpc.name).dec()
        if self._span:
            self._span.end(code)

    def _take(self, shares: list[Share]) -> None:
        self._gate.shares.take(shares)
        self._shares = shares

    async def _complete(self, request: pb.CompleteRequest) -> pb.CompleteResponse:
        answering = self._rpc.handler(request, self._caller)
        response: pb.CompleteResponse = await (
            self._span.around_model_call(request, answering) if self._span else answering
        )
        if metrics := self._gate.telemetry.metrics:
            metrics.count_usage(self._caller.tenant, response.usage)
        return response

    def _fields(self) -> dict[str, str]:
        fields = {"caller": self._identity.name, "tenant": self._caller.tenant}
        for name in "session_key", "turn_id":
            fields[name] = clip(getattr(self._request, name, ""), limits.SESSION_KEY_BYTES)
        if self._caller.traceparent:
            fields["trace_id"] = self._caller.trace_id()
        return fields


async def _until(expire_time: float, stream: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """Nothing passes once the token has expired. An idle stream ends at its next heartbeat."""
    async with aclosing(stream):
        async for item in stream:
            if time.time() >= expire_time:
                raise expired()
            yield item
