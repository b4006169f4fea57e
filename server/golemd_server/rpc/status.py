"""The one place where an error becomes a status."""

import grpc
from google.rpc import error_details_pb2, status_pb2

from golemd import v1 as pb
from golemd_server.errors import EngineError, RequestError
from golemd_server.unicode import clip, mend

CALLER_LEFT = grpc.aio.BaseError
"""What a read or a write raises once nobody is there to be given a status."""

_Code = grpc.StatusCode
_BY_REASON = {
    pb.ERROR_REASON_INVALID_FIELD: _Code.INVALID_ARGUMENT,
    pb.ERROR_REASON_TOO_LARGE: _Code.INVALID_ARGUMENT,
    pb.ERROR_REASON_ID_REUSED: _Code.ALREADY_EXISTS,
    pb.ERROR_REASON_CURSOR_OUT_OF_RANGE: _Code.OUT_OF_RANGE,
    pb.ERROR_REASON_NOT_FOUND: _Code.NOT_FOUND,
    pb.ERROR_REASON_STORE_UNAVAILABLE: _Code.UNAVAILABLE,
    pb.ERROR_REASON_SHUTTING_DOWN: _Code.UNAVAILABLE,
    pb.ERROR_REASON_UNAUTHENTICATED: _Code.UNAUTHENTICATED,
    pb.ERROR_REASON_FORBIDDEN: _Code.PERMISSION_DENIED,
    pb.ERROR_REASON_TOO_MANY_CALLS: _Code.RESOURCE_EXHAUSTED,
    pb.ERROR_REASON_UNSUPPORTED: _Code.FAILED_PRECONDITION,
    pb.ERROR_REASON_LEASE_LOST: _Code.FAILED_PRECONDITION,
    pb.ERROR_REASON_OFFSET_MISMATCH: _Code.FAILED_PRECONDITION,
    pb.ERROR_REASON_PART_INDEX_OUT_OF_RANGE: _Code.OUT_OF_RANGE,
    pb.ERROR_REASON_REPLY_FINISHED: _Code.FAILED_PRECONDITION,
    pb.ERROR_REASON_HISTORY_CLEARED: _Code.FAILED_PRECONDITION,
}
_BY_MODEL_ERROR = {
    pb.ERROR_CODE_TIMEOUT: _Code.DEADLINE_EXCEEDED,
    pb.ERROR_CODE_PROVIDER_AUTH: _Code.FAILED_PRECONDITION,
    pb.ERROR_CODE_PROVIDER_RATE_LIMITED: _Code.RESOURCE_EXHAUSTED,
    pb.ERROR_CODE_PROVIDER_OVERLOADED: _Code.UNAVAILABLE,
    pb.ERROR_CODE_PROVIDER_UNAVAILABLE: _Code.UNAVAILABLE,
    pb.ERROR_CODE_PROVIDER_REJECTED: _Code.INVALID_ARGUMENT,
    pb.ERROR_CODE_BUDGET_EXCEEDED: _Code.INVALID_ARGUMENT,
    pb.ERROR_CODE_SCHEMA_MISMATCH: _Code.ABORTED,
    pb.ERROR_CODE_REPLY_TOO_LARGE: _Code.OUT_OF_RANGE,
}
# The message travels twice in the trailers, once percent-encoded, and clients allow 8 KiB.
_MESSAGE_BYTES = 1024


def code_of(error: BaseException) -> grpc.StatusCode:
    if isinstance(error, RequestError):
        return _BY_REASON.get(error.reason, _Code.INTERNAL)
    if isinstance(error, EngineError):
        return _BY_MODEL_ERROR.get(error.code, _Code.INTERNAL)
    if isinstance(error, CALLER_LEFT) or not isinstance(error, Exception):
        return _Code.CANCELLED
    return _Code.INTERNAL


def status_of(error: Exception) -> tuple[grpc.StatusCode, status_pb2.Status]:
    if isinstance(error, RequestError):
        reason, message, metadata = error.reason, str(error), error.metadata
    elif isinstance(error, EngineError):
        reason, message = pb.ERROR_REASON_MODEL_FAILED, str(error)
        metadata = error.metadata | {"code": pb.ErrorCode.Name(error.code)}
    else:
        reason, message, metadata = pb.ERROR_REASON_INTERNAL, "internal error: see the log", {}
    code = code_of(error)
    status = status_pb2.Status(code=code.value[0], message=clip(mend(message), _MESSAGE_BYTES))
    name = pb.ErrorReason.Name(reason).removeprefix("ERROR_REASON_")
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(domain="golemd", reason=name, metadata=metadata)
    )
    return code, status
