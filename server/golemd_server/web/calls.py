"""Serves each RPC over Connect and gRPC-Web, through the gate that gRPC uses."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, cast

import grpc
from connectrpc.code import Code
from connectrpc.errors import ConnectError
from connectrpc.interceptor import Interceptor
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.request import RequestContext
from connectrpc.server import ConnectASGIApplication, Endpoint
from grpc_health.v1 import health_pb2
from grpc_health.v1.health import SERVICE_NAME as HEALTH_SERVICE
from protobuf.wkt import Any as Packed

from golemd_server import limits
from golemd_server.errors import invalid, too_large
from golemd_server.rpc.gate import Call, Gate
from golemd_server.rpc.health import Health
from golemd_server.rpc.status import status_of
from golemd_server.web.asgi import App
from golemd_server.web.codecs import CODECS

Context = RequestContext[Any, Any]

# The largest blob in one message, in base64, with room to be told that it is too large.
REQUEST_BYTES = 44 * limits.MIB

# By whether the RPC streams in, and out.
_KINDS: dict[tuple[bool, bool], tuple[StreamType, Any]] = {
    (False, False): (StreamType.UNARY, Endpoint.unary),
    (True, False): (StreamType.CLIENT_STREAM, Endpoint.client_stream),
    (False, True): (StreamType.SERVER_STREAM, Endpoint.server_stream),
    (True, True): (StreamType.BIDI_STREAM, Endpoint.bidi_stream),
}


def api(gate: Gate) -> App:
    calls = _Calls(gate)
    endpoints = []
    for rpc in gate.rpcs:
        stream_type, endpoint = _KINDS[rpc.streams_in, rpc.streams_out]
        method = _method(rpc.service, rpc.name, rpc.request_type, rpc.response_type, stream_type)
        endpoints.append(endpoint(method, calls.handle))
    return _application(endpoints, REQUEST_BYTES, [calls])


def health_check(health: Health) -> App:
    """As over gRPC, it needs no token."""

    class Aborts:
        async def abort(self, code: grpc.StatusCode) -> NoReturn:
            raise ConnectError(Code[code.name], "there is no such service")

    async def check(request: health_pb2.HealthCheckRequest, _: Context) -> Any:
        return await cast(Any, health.servicer).Check(request, Aborts())

    types = health_pb2.HealthCheckRequest, health_pb2.HealthCheckResponse
    method = _method(HEALTH_SERVICE, "Check", *types, StreamType.UNARY)
    return _application([Endpoint.unary(method, check)], limits.KIB)


class _Calls:
    """An interceptor of metadata, which connectrpc runs before it reads a request."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._rpcs = {rpc.name: rpc for rpc in gate.rpcs}
        self._open: dict[Context, Call] = {}

    async def on_start(self, context: Context) -> None:
        call = self._open[context] = self._gate.call(self._rpcs[context.method.name]).__enter__()
        try:
            await call.admit(context.request_headers)
        except BaseException as error:
            await self.on_end(None, context, error)
            raise

    def handle(self, request: Any, context: Context) -> Any:
        return self._open[context].handle(request)

    async def on_end(self, _: None, context: Context, error: BaseException | None, /) -> None:
        if isinstance(error, ConnectError):
            error = _as_ours(error)
        self._open.pop(context).__exit__(None, error, None)
        if isinstance(error, Exception):
            code, status = status_of(error)
            details = [Packed(type_url=each.type_url, value=each.value) for each in status.details]
            raise ConnectError(Code[code.name], status.message, details)


def _as_ours(error: ConnectError) -> BaseException:
    """connectrpc raises only if the caller left, ran out of time or sent something unreadable."""
    if error.code in (Code.CANCELED, Code.DEADLINE_EXCEEDED):
        return asyncio.CancelledError()
    if error.code is Code.RESOURCE_EXHAUSTED:
        return too_large("request", REQUEST_BYTES)
    return invalid("request", f"is malformed: {error.message.removeprefix('unmarshal message: ')}")


def _method(
    service: str, name: str, request: type, response: type, stream_type: StreamType
) -> MethodInfo[Any, Any]:
    return MethodInfo(
        name=name,
        service_name=service,
        input=request,
        output=response,
        # Any other level would let a GET make the call.
        idempotency_level=IdempotencyLevel.UNKNOWN,
        stream_type=stream_type,
    )


def _application(
    endpoints: Iterable[Any], request_bytes: int, interceptors: Iterable[Interceptor] = ()
) -> App:
    by_path = {f"/{each.method.service_name}/{each.method.name}": each for each in endpoints}
    application = _Application(
        service=by_path,
        endpoints=dict,
        interceptors=interceptors,
        read_max_bytes=request_bytes,
        codecs=CODECS,
    )
    return cast(App, application)


class _Application(ConnectASGIApplication[Mapping[str, Any]]):
    @property
    def path(self) -> str:
        return "/"
