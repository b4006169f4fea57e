"""The errors that golemd raises. Each transport maps them to its statuses in one place."""

from golemd import v1 as pb


class GolemError(Exception):
    """The base of golemd's errors. The message names the cause and holds no secret."""


class SetupError(GolemError):
    """The assistant cannot start. The message is one line that says what to do."""


class StoreLockedError(SetupError):
    """Another process holds this assistant's store."""


class RequestError(GolemError):
    """A call was refused and changed nothing. `ErrorReason` documents each reason."""

    def __init__(self, reason: pb.ErrorReason.ValueType, message: str, **metadata: object) -> None:
        super().__init__(message)
        self.reason = reason
        self.metadata = {key: str(value) for key, value in metadata.items()}


class EngineError(GolemError):
    """Raise this from an engine to fail its turn. The caller sees the message."""

    def __init__(
        self,
        code: pb.ErrorCode.ValueType,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        **metadata: object,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable
        self.retry_after = retry_after
        self.metadata = {key: str(value) for key, value in metadata.items()}


def invalid(field: str, problem: str) -> RequestError:
    return RequestError(pb.ERROR_REASON_INVALID_FIELD, f"{field} {problem}", field=field)


def too_large(field: str, limit: int, unit: str = "bytes") -> RequestError:
    message = f"{field} is over its limit of {limit:,} {unit}"
    return RequestError(pb.ERROR_REASON_TOO_LARGE, message, field=field, limit=limit)


def not_found(kind: str, name: str) -> RequestError:
    message = f"there is no {kind.replace('_', ' ')} {name!r}"
    return RequestError(pb.ERROR_REASON_NOT_FOUND, message, kind=kind)
