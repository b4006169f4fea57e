"""Text and thinking events span their bytes of the sequence, so they can be joined and cut."""

from collections.abc import Iterable

from golemd import v1 as pb
from golemd.fold import character_start
from golemd_server.errors import RequestError
from golemd_server.records import Entry

_FLOWING = ("text", "thinking")


def _content(event: pb.StreamEvent, kind: str) -> str:
    return event.text.content if kind == "text" else event.thinking.content


def span(event: pb.StreamEvent) -> int:
    """The bytes of its text or thinking, and 0 for any other event."""
    return len((event.text.content or event.thinking.content).encode())


def _with_content(event: pb.StreamEvent, kind: str, content: str) -> pb.StreamEvent:
    """A copy, since every reader of a session shares its live events."""
    copy = pb.StreamEvent()
    copy.CopyFrom(event)
    getattr(copy, kind).content = content
    return copy


def runs(entries: Iterable[Entry]) -> list[list[pb.StreamEvent]]:
    """Group the events that may be joined: one kind of text, of one turn, with nothing between."""
    found: list[list[pb.StreamEvent]] = []
    open_run = None  # Its kind, its turn and its end.
    for entry in entries:
        if not isinstance(entry, pb.StreamEvent):
            open_run = None
        elif (kind := entry.WhichOneof("event")) not in _FLOWING:
            open_run = None
            found.append([entry])
        else:
            turn_id, end = entry.turn_id, entry.sequence
            if open_run and open_run == (kind, turn_id, end - span(entry)):
                found[-1].append(entry)
            else:
                found.append([entry])
            open_run = kind, turn_id, end
    return found


def join(run: list[pb.StreamEvent]) -> pb.StreamEvent:
    if len(run) == 1:
        return run[0]
    kind = "text" if run[0].HasField("text") else "thinking"
    return _with_content(run[-1], kind, "".join([_content(event, kind) for event in run]))


def after_cursor(event: pb.StreamEvent, cursor: int) -> pb.StreamEvent:
    """What is left of the first event that ends after the cursor."""
    kind = event.WhichOneof("event")
    if kind not in _FLOWING:
        return event
    content = _content(event, kind).encode()
    seen = len(content) - (event.sequence - cursor)
    if seen <= 0:
        return event
    if character_start(content, seen) != seen:
        raise RequestError(
            pb.ERROR_REASON_CURSOR_OUT_OF_RANGE,
            f"after_sequence {cursor} is inside a character: use the sequence of an event",
        )
    return _with_content(event, kind, content[seen:].decode())
