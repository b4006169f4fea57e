"""Serves each RPC over gRPC, through one wrapper."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from golemd_server.errors import invalid
from golemd_server.rpc.catalog import SERVICES, Rpc
from golemd_server.rpc.gate import Gate
from golemd_server.rpc.status import CALLER_LEFT, status_of

Context = grpc.aio.ServicerContext[bytes, Message]


def register_urgent(server: grpc.aio.Server, gate: Gate) -> None:
    """gRPC gives each registered method a queue of its own, so these pass a crowd of new calls.

    Every queue makes every call a little dearer, so the rest share one.
    """
    for rpc in gate.rpcs:
        if rpc.name in ("Cancel", "ResetSession"):
            server.add_registered_method_handlers(rpc.service, {rpc.name: _handler(gate, rpc)})


def handlers(gate: Gate) -> list[grpc.GenericRpcHandler]:
    return [
        grpc.method_handlers_generic_handler(
            service.full_name,
            {
                rpc.name: _handler(gate, rpc)
                for rpc in gate.rpcs
                if rpc.service == service.full_name
            },
        )
        for service in SERVICES
    ]


def _handler(gate: Gate, rpc: Rpc) -> Any:
    # To gRPC every request is a stream. Otherwise it would read all of one before we could
    # refuse its caller. On the wire there is no difference.
    kind: Callable[..., Any] = (
        grpc.stream_stream_rpc_method_handler
        if rpc.streams_out
        else grpc.stream_unary_rpc_method_handler
    )
    return kind(_wrap(gate, rpc), response_serializer=rpc.response_type.SerializeToString)


def _wrap(gate: Gate, rpc: Rpc) -> Callable[[Any, Context], Awaitable[Message | None]]:
    def parse(data: object) -> Message:
        if not isinstance(data, bytes):
            raise invalid("request", "is missing")
        try:
            return rpc.request_type.FromString(data)
        except DecodeError as error:
            raise invalid(
                "request", f"is malformed, or has text that is not UTF-8: {error}"
            ) from None

    async def parse_each(context: Context) -> AsyncGenerator[Message]:
        while isinstance(data := await context.read(), bytes):
            yield parse(data)
        if not rpc.streams_out:
            # A cancelled upload also reads as ended. Only a write tells the two apart.
            await context.send_initial_metadata(())

    async def serve(_: object, context: Context) -> Message | None:
        try:
            with gate.call(rpc) as call:
                await call.admit(dict(context.invocation_metadata() or ()))  # type: ignore[arg-type]
                request = parse_each(context) if rpc.streams_in else parse(await context.read())
                if not rpc.streams_out:
                    response: Message = await call.handle(request)
                    return response
                async with aclosing(call.handle(request)) as responses:
                    async for response in responses:
                        await context.write(response)
        except CALLER_LEFT:
            pass
        except Exception as error:
            code, status = status_of(error)
            trailers = (("grpc-status-details-bin", status.SerializeToString()),)
            with suppress(grpc.aio.InternalError):  # The caller may have left just now.
                await context.abort(code, status.message, trailers)
        return None

    return serve
