"""Binds each RPC in the proto to the handler of the same name, through one wrapper."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from golemd_server.caller import Caller
from golemd_server.errors import invalid
from golemd_server.rpc.status import status_of

Context = grpc.aio.ServicerContext[bytes, Message]

_HANDLER_KINDS: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


def handler_name(method: MethodDescriptor) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()


def bind(descriptor: ServiceDescriptor, service: object) -> grpc.GenericRpcHandler:
    handlers = {
        method.name: _HANDLER_KINDS[method.client_streaming, method.server_streaming](
            _wrap(method, getattr(service, handler_name(method))),
            response_serializer=GetMessageClass(method.output_type).SerializeToString,
        )
        for method in descriptor.methods
    }
    return grpc.method_handlers_generic_handler(descriptor.full_name, handlers)


def _wrap(
    method: MethodDescriptor, handler: Callable[[Any, Caller], Any]
) -> Callable[[Any, Context], Awaitable[Message | None]]:
    request_type = GetMessageClass(method.input_type)
    streams_in, streams_out = method.client_streaming, method.server_streaming

    def parse(data: bytes) -> Message:
        try:
            return request_type.FromString(data)
        except DecodeError as error:
            raise invalid(
                "request", f"is malformed, or has text that is not UTF-8: {error}"
            ) from None

    async def parse_each(stream: AsyncIterator[bytes]) -> AsyncIterator[Message]:
        async for data in stream:
            yield parse(data)

    async def call(received: Any, context: Context) -> Message | None:
        try:
            metadata = dict(context.invocation_metadata() or ())
            caller = Caller(traceparent=str(metadata.get("traceparent", "")))
            request = parse_each(received) if streams_in else parse(received)
            if not streams_out:
                response: Message = await handler(request, caller)
                return response
            async with aclosing(handler(request, caller)) as responses:
                async for response in responses:
                    await context.write(response)
        except (grpc.aio.BaseError, grpc.RpcError):
            pass  # The client has left.
        except Exception as error:
            code, status = status_of(error)
            trailers = (("grpc-status-details-bin", status.SerializeToString()),)
            await context.abort(code, status.message, trailers)
        return None

    return call
