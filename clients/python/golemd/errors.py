"""The errors that the client raises."""

import grpc

from golemd import v1 as pb
from golemd.error_info import ErrorInfo, read_error_info

# What gRPC or a proxy may report for a connection that broke.
_BROKEN = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
}


class CallError(Exception):
    """A call was refused, or the server could not be reached.

    A turn that fails is no such error: it ends with `error` and `completion` events.
    """

    def __init__(self, status: grpc.StatusCode, message: str, info: ErrorInfo | None = None):
        super().__init__(status, message, info)
        self.status = status
        self.message = message
        self.info = info
        self.reason = info.reason if info else ""
        self.metadata = info.metadata if info else {}

    def __str__(self) -> str:
        return f"{self.status.name}: {self.message}"

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later."""
        if self.info is None:
            return self.status in _BROKEN
        return self.status is grpc.StatusCode.UNAVAILABLE or self.reason == "TOO_MANY_CALLS"


class ClosedError(CallError):
    """The client, channel or worker was closed."""

    @property
    def transient(self) -> bool:
        return False


class LeaseLostError(CallError):
    """The worker's lease expired, was released or was replaced."""


class OffsetMismatchError(CallError):
    """An append did not begin at the end of the stored body."""

    @property
    def body_bytes(self) -> int:
        """The stored body's length in UTF-8 bytes."""
        return int(self.metadata["body_bytes"])


class PartIndexError(CallError, IndexError):
    """The reply has no part at that index."""


class ReplyFinishedError(CallError):
    """The reply has ended, so it takes no more writes."""


class HistoryClearedError(CallError):
    """A reset erased the reply."""

    @property
    def reset_sequence(self) -> int:
        """The proof of which reset: the sequence of its event."""
        return int(self.metadata["reset_sequence"])


class TurnError(Exception):
    """A turn that `ask` waited for was refused, failed or was aborted."""

    def __init__(self, completion: pb.Completion, error: pb.Error | None) -> None:
        super().__init__(completion, error)
        self.completion = completion
        self.error = error

    def __str__(self) -> str:
        status = pb.CompletionStatus.Name(self.completion.status).rpartition("_")[2]
        return f"the turn ended {status}" + (f": {self.error.message}" if self.error else "")


REPLY_GONE = (ClosedError, HistoryClearedError, LeaseLostError, ReplyFinishedError)
"""After one of these, a worker can do nothing more for a reply."""

_BY_REASON: dict[str, type[CallError]] = {
    "HISTORY_CLEARED": HistoryClearedError,
    "LEASE_LOST": LeaseLostError,
    "OFFSET_MISMATCH": OffsetMismatchError,
    "PART_INDEX_OUT_OF_RANGE": PartIndexError,
    "REPLY_FINISHED": ReplyFinishedError,
}


def from_rpc(error: grpc.aio.AioRpcError) -> CallError:
    trailer = (error.trailing_metadata() or grpc.aio.Metadata()).get("grpc-status-details-bin")
    info = read_error_info(trailer) if isinstance(trailer, bytes) else None
    kind = _BY_REASON.get(info.reason, CallError) if info else CallError
    return kind(error.code(), error.details() or "", info)


def refusal(status: grpc.StatusCode, reason: str, message: str, **metadata: object) -> CallError:
    """The error that the server would give, for a call that need not be sent."""
    info = ErrorInfo(reason, metadata={key: str(value) for key, value in metadata.items()})
    return _BY_REASON.get(reason, CallError)(status, message, info)


def too_large(field: str, limit: int, unit: str = "bytes") -> CallError:
    message = f"{field} is over its limit of {limit:,} {unit}"
    return refusal(grpc.StatusCode.INVALID_ARGUMENT, "TOO_LARGE", message, field=field, limit=limit)


def closed(what: str) -> ClosedError:
    return ClosedError(grpc.StatusCode.CANCELLED, f"the {what} is closed")


def dropped(message: str) -> CallError:
    return CallError(grpc.StatusCode.UNAVAILABLE, message)
