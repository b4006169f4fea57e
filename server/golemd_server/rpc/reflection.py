"""Server reflection whose descriptors keep their comments, so that grpcurl shows the manual."""

from collections.abc import AsyncIterator, Iterable
from functools import cache
from importlib.resources import files
from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_reflection.v1alpha import reflection, reflection_pb2

# The two versions differ only in name, and newer clients try the first before the second.
_VERSIONS = ("grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME)


@cache
def _commented() -> dict[str, bytes]:
    data = (files(__package__) / "descriptors.binpb").read_bytes()
    return {file.name: file.SerializeToString() for file in FileDescriptorSet.FromString(data).file}


def handlers(services: Iterable[str]) -> list[grpc.GenericRpcHandler]:
    servicer = reflection.aio.ReflectionServicer([*services, reflection.SERVICE_NAME])

    async def answer(requests: Any, context: Any) -> AsyncIterator[object]:
        async for response in servicer.ServerReflectionInfo(requests, context):  # type: ignore[attr-defined]
            found = response.file_descriptor_response.file_descriptor_proto
            for index, data in enumerate(found):
                found[index] = _commented().get(FileDescriptorProto.FromString(data).name, data)
            yield response

    handler = grpc.stream_stream_rpc_method_handler(
        answer,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    return [
        grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler})
        for name in _VERSIONS
    ]
