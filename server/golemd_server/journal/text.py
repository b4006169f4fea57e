"""Text and thinking events span their bytes of the sequence, so they can be joined and cut."""

from collections.abc import Iterable
from typing import TypeVar

from golemd import v1 as pb
from golemd.fold import character_start
from golemd_server.errors import RequestError
from golemd_server.records import Entry, Record

E = TypeVar("E", pb.StreamEvent, Entry)

_FLOWING = ("text", "thinking")


def span(event: pb.StreamEvent) -> int:
    """The bytes of its text or thinking, and 0 for any other event."""
    return len((event.text.content or event.thinking.content).encode())


def _with_content(event: pb.StreamEvent, kind: str, content: str) -> pb.StreamEvent:
    """A copy, since every reader of a session shares its live events."""
    copy = pb.StreamEvent()
    copy.CopyFrom(event)
    getattr(copy, kind).content = content
    return copy


def merge(entries: Iterable[E]) -> list[E]:
    """Join what may be joined: one kind of text, of one turn, with nothing between.

    A joined event is a new one, and all else is passed on as it is.
    """
    merged: list[E] = []
    runs: dict[int, tuple[pb.StreamEvent, str, list[str]]] = {}  # By their place in `merged`.
    pieces: list[str] = []
    open_run = None  # Its kind, its turn and its end.
    for entry in entries:
        if isinstance(entry, Record) or (kind := entry.WhichOneof("event")) not in _FLOWING:
            open_run = None
            merged.append(entry)
            continue
        content, turn_id, end = getattr(entry, kind).content, entry.turn_id, entry.sequence
        if open_run == (kind, turn_id, end - len(content.encode())):
            pieces.append(content)
            runs[len(merged) - 1] = entry, kind, pieces
        else:
            pieces = [content]
            merged.append(entry)
        open_run = kind, turn_id, end
    for index, (last, field, contents) in runs.items():
        merged[index] = _with_content(last, field, "".join(contents))
    return merged


def after_cursor(event: pb.StreamEvent, cursor: int) -> pb.StreamEvent:
    """What is left of the first event that ends after the cursor."""
    kind = event.WhichOneof("event")
    if kind not in _FLOWING:
        return event
    content = getattr(event, kind).content.encode()
    seen = len(content) - (event.sequence - cursor)
    if seen <= 0:
        return event
    if character_start(content, seen) != seen:
        raise RequestError(
            pb.ERROR_REASON_CURSOR_OUT_OF_RANGE,
            f"after_sequence {cursor} is inside a character: use the sequence of an event",
        )
    return _with_content(event, kind, content[seen:].decode())
