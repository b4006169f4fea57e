"""Serves each RPC over gRPC, through one wrapper."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any, cast

import grpc
from google.protobuf.message import DecodeError, Message

from golemd_server.errors import invalid
from golemd_server.rpc.catalog import SERVICES, Rpc
from golemd_server.rpc.gate import Gate
from golemd_server.rpc.status import CALLER_LEFT, status_of

Context = grpc.aio.ServicerContext[bytes, bytes]

# gRPC logs this error whenever a caller leaves before it has read a large last response.
logging.getLogger("grpc._cython.cygrpc").addFilter(
    lambda record: not str(record.msg).startswith("ExecuteBatchError raised in core")
)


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
    """What gRPC is told of a method's kind makes no difference on the wire.

    Every request is a stream, or gRPC would read all of one before we could refuse its caller.
    Chat has one response, its completion, which gRPC sends in one write with the status.
    """
    is_chat = rpc.name == "Chat"
    kind: Callable[..., Any] = (
        grpc.stream_stream_rpc_method_handler
        if rpc.streams_out and not is_chat
        else grpc.stream_unary_rpc_method_handler
    )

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

    async def serve(_: object, context: Context) -> bytes:
        last = b""
        try:
            with gate.call(rpc) as call:
                await call.admit(dict(context.invocation_metadata() or ()))  # type: ignore[arg-type]
                request = parse_each(context) if rpc.streams_in else parse(await context.read())
                if not rpc.streams_out:
                    response: Message = await call.handle(request)
                    return response.SerializeToString()
                async with aclosing(call.handle(request)) as responses:
                    async for item in responses:
                        if is_chat and item.HasField("completion"):
                            last = item.SerializeToString()
                            call.count_until(cast("asyncio.Task[None]", asyncio.current_task()))
                        else:
                            await context.write(item.SerializeToString())
        except grpc.aio.InternalError:
            # A write failed. So would a status, and each failure leaks (grpc/grpc#43360).
            raise asyncio.CancelledError from None
        except CALLER_LEFT:
            context.set_code(grpc.StatusCode.CANCELLED)
        except Exception as error:
            code, status = status_of(error)
            trailers = (("grpc-status-details-bin", status.SerializeToString()),)
            with suppress(grpc.aio.InternalError):  # The caller may have left just now.
                await context.abort(code, status.message, trailers)
        return last

    return kind(serve)
