"""What an engine is, and what it is given."""

from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from golemd import v1 as pb
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.errors import RequestError
from golemd_server.records import PastTurn


class Turn(Protocol):
    """One running turn, as its engine sees it.

    The plain methods only buffer: what they take is committed in order, and then
    delivered. Once the turn has ended they do nothing, and awaiting `flush` or `pace`
    raises `CancelledError`.
    """

    id: str
    tenant: str
    session_key: str
    conversation: str
    """Names this session since its last reset. Safe as a cache key or a file name."""
    request: pb.ChatRequest
    accepted: pb.StreamEvent
    """The turn's `accepted` event, as later turns will find it in their past."""
    deadline: float
    """When the turn times out, on the event loop's clock."""

    def text(self, content: str) -> None:
        """Add to the reply's body. Half a surrogate pair waits for its other half."""

    def thinking(self, content: str) -> None:
        """Add to the model's reasoning."""

    def tool_call(self, call: pb.ToolCall) -> pb.ToolCall:
        """Report a call that the engine runs unasked. Returns it as it is stored.

        Each call of a turn needs an id of its own.
        """

    def tool_result(self, result: pb.ToolResult) -> pb.ToolResult:
        """Report a result. Returns it as it is stored: a large one becomes a preview."""

    def ask(self, call: pb.ToolCall) -> Awaitable[pb.ToolResult | None]:
        """Report a call whose `actor` must answer, and return what to await.

        That gives None if the call was approved: run it and report its result. Otherwise
        it gives the caller's result or the denial, which is already stored.
        """

    def process(self, process: pb.Process) -> None:
        """Start or end a named step."""

    def warning(self, message: str) -> None:
        """Tell the caller something without ending the turn."""

    def record(self, kind: str, data: bytes) -> None:
        """Keep a private note here, for the engine's later turns."""

    def add_usage(self, usage: pb.Usage) -> None:
        """Add to the turn's usage. It counts even if the turn is cut short."""

    async def flush(self) -> None:
        """Wait until all that was reported is on disk. Do so before any side effect."""

    def pace(self) -> Future[None]:
        """Await this after each read of a stream that gave output.

        It holds the engine back while the store is behind or the server is busy. Stop
        reading meanwhile: tokens then gather in the socket and cost less each.
        """

    def past(self, after: int = 0) -> AsyncIterator[PastTurn]:
        """The conversation's earlier turns whose `place` is over `after`, in order."""

    async def blob(self, blob_id: str) -> tuple[pb.Blob, bytes]:
        """Read one of the session's blobs."""

    def add_blob(self, name: str, media_type: str, data: bytes) -> pb.Blob:
        """Store a blob of the session, which `blob` can read."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How an engine's reply ended, when it did not fail."""

    stop_reason: str = "end_turn"
    refused: bool = False


class Engine(ABC):
    """Writes replies. Only `run` is required.

    >>> class Echo(Engine):
    ...     async def run(self, turn):
    ...         turn.text(turn.request.message)
    """

    models: Sequence[str] = ()
    """The models that a request may name, the default first."""

    @abstractmethod
    async def run(self, turn: Turn) -> Outcome | None:
        """Write one reply. Raise `EngineError` to fail the turn.

        Cancel, reset, timeout and shutdown end the turn first and then cancel this task.
        The session's next turn in this process waits until it has returned.
        """

    async def start(self) -> None:  # noqa: B027
        """Get ready, before any turn. Raise `SetupError` if that cannot be done."""

    async def close(self) -> None:  # noqa: B027
        """Free everything, after the last turn."""

    def check(self, request: pb.ChatRequest) -> None:  # noqa: B027
        """Raise `RequestError` for a request that this engine must not be given."""

    async def forget(self, conversation: str) -> None:  # noqa: B027
        """Erase all that is held of a conversation, which was reset."""

    async def remembered(self) -> Collection[str]:
        """The conversations of which it holds something on disk, so that none misses `forget`."""
        return ()

    def stream(self, request: pb.CompleteRequest) -> AsyncGenerator[pb.StreamEvent]:
        """Call the model once: text, thinking and warning events, then a completion."""
        raise _no_model()

    async def complete(self, request: pb.CompleteRequest) -> pb.CompleteResponse:
        """Call the model once, and return its whole answer."""
        raise _no_model()

    async def count_tokens(self, request: pb.CountTokensRequest) -> pb.CountTokensResponse:
        """Count the input of such a call."""
        raise _no_model()


def _no_model() -> RequestError:
    return RequestError(
        pb.ERROR_REASON_UNSUPPORTED,
        "this engine makes no one-off model calls: that needs anthropic, openai or local",
    )


class RefusedError(Exception):
    """Raise this from a filter or an engine to end the turn REFUSED."""


Filter = Callable[[str], str | Awaitable[str]]
"""Sees a user's message once, before the model does, and returns the text to use."""


@dataclass(frozen=True, slots=True)
class EngineSetup:
    """What a built-in engine is made from."""

    directory: AssistantDirectory
    tools: Sequence[Callable[..., Any]] = ()
    filter: Filter | None = None
