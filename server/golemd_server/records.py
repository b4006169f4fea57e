"""What an engine reads back from the journal."""

from dataclasses import dataclass

from golemd import v1 as pb


@dataclass(frozen=True, slots=True)
class Record:
    """An engine's private note in a turn, such as a signature. No client ever sees it.

    It keeps its place among the events, and text is never merged across it.
    """

    kind: str
    data: bytes


Entry = pb.StreamEvent | Record


@dataclass(frozen=True, slots=True)
class PastTurn:
    """A turn that has ended."""

    place: int
    """Orders the transcript. A turn's past is exactly the turns with a lower place."""
    request: pb.ChatRequest | None
    """None if a worker spoke unprompted."""
    entries: list[Entry]
    """From `accepted` (or a worker's `message`) to `completion`, in order."""
