"""Pairs each RPC in the proto with the handler of the same name."""

import re
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from golemd.v1 import assistant_pb2, reply_pb2
from golemd_server.assistant.assistant_service import AssistantService
from golemd_server.assistant.reply_service import ReplyService
from golemd_server.assistant.runtime import Runtime
from golemd_server.caller import Caller
from golemd_server.rpc.permissions import ALLOWED

SERVICES = (
    assistant_pb2.DESCRIPTOR.services_by_name["AssistantService"],
    reply_pb2.DESCRIPTOR.services_by_name["ReplyService"],
)


class Rpc:
    def __init__(self, method: MethodDescriptor, service: object) -> None:
        self.name: str = method.name
        self.service: str = method.containing_service.full_name
        self.request_type = GetMessageClass(method.input_type)
        self.response_type = GetMessageClass(method.output_type)
        self.streams_in: bool = method.client_streaming
        self.streams_out: bool = method.server_streaming
        self.streams = self.streams_in or self.streams_out
        self.handler: Callable[[Any, Caller], Any] = getattr(
            service, re.sub(r"(?<!^)(?=[A-Z])", "_", self.name).lower()
        )
        if self.name not in ALLOWED:
            raise LookupError(f"rpc/permissions.py does not say who may call {self.name}")


def list_rpcs(runtime: Runtime) -> list[Rpc]:
    services = AssistantService(runtime, heartbeats=True), ReplyService(runtime)
    return [
        Rpc(method, service)
        for descriptor, service in zip(SERVICES, services, strict=True)
        for method in descriptor.methods
    ]
