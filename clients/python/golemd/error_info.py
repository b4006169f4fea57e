"""Reads the `google.rpc.ErrorInfo` of a failed call.

The messages are declared in a private pool: that needs no other package, and cannot clash
with one that declares them too.
"""

from dataclasses import dataclass, field
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

_SCHEMA = """
name: "status.proto" syntax: "proto3"
message_type { name: "Status"
  field { name: "details" number: 3 label: LABEL_REPEATED type_name: "Any" } }
message_type { name: "Any"
  field { name: "type_url" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_BYTES } }
message_type { name: "ErrorInfo"
  field { name: "reason" number: 1 type: TYPE_STRING }
  field { name: "domain" number: 2 type: TYPE_STRING }
  field { name: "metadata" number: 3 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_STRING } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    """Why a call was refused. `ErrorReason` in errors.proto lists the reasons."""

    reason: str
    domain: str = "golemd"
    metadata: dict[str, str] = field(default_factory=dict)


def read_error_info(status: bytes) -> ErrorInfo | None:
    """Find the ErrorInfo in a `grpc-status-details-bin` trailer."""
    try:
        for detail in _parse("Status", status).details:
            if detail.type_url.endswith("/google.rpc.ErrorInfo"):
                info = _parse("ErrorInfo", detail.value)
                metadata = {entry.key: entry.value for entry in info.metadata}
                return ErrorInfo(info.reason, info.domain, metadata)
    except DecodeError:
        pass  # The status code and message still say what happened.
    return None


def _parse(name: str, data: bytes) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name)).FromString(data)
