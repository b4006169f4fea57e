"""Folds turns into what people read (messages) and what engines read (past turns)."""

from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.message import Message

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import not_found
from golemd_server.journal import opening, reading, rows
from golemd_server.journal.database import Connection
from golemd_server.journal.rows import SessionRow, TurnRow
from golemd_server.records import Entry, PastTurn
from golemd_server.unicode import clip

_PAST_TURNS = 200
_BATCH_BYTES = limits.MIB


@dataclass(slots=True)
class HistoryPage:
    messages: list[pb.Message]
    next_index: int | None
    """A message's index is twice its turn's position, plus 1 for a reply."""
    sequence: int


async def read_history(
    connection: Connection, path: str, index: int | None, size: int, *, newest_first: bool
) -> HistoryPage:
    """Up to `size` messages, beginning with the one at `index`."""
    session = await reading.find_session(connection, path)
    if session is None:
        return HistoryPage([], None, 0)
    low, high = session.reset_sequence * 2, session.sequence * 2 + 1
    if index is not None:
        low, high = (low, min(index, high)) if newest_first else (max(index, low), high)
    # A turn has a message or two, but for one that only reset the session.
    turns = await reading.select_turns(
        connection,
        "WHERE session_id = $1 AND position BETWEEN $2 AND $3"
        f" ORDER BY position {'DESC' if newest_first else ''} LIMIT $4",
        *(session.id, low // 2, high // 2, size + 2),
    )
    page = HistoryPage([], None, session.sequence)
    room = limits.PAGE_BYTES
    while turns:
        batch = _batch(turns[: (size - len(page.messages)) // 2 + 1])
        turns = turns[len(batch) :]
        entries = await reading.entries_of(connection, batch)
        for turn in batch:
            messages = _messages(turn, entries[turn.position])
            for at, message in reversed(messages) if newest_first else messages:
                if not low <= at <= high:
                    continue
                room -= message.ByteSize()
                if len(page.messages) == size or (room < 0 and page.messages):
                    page.next_index = at
                    return page
                page.messages.append(message)
    return page


async def read_message(connection: Connection, path: str, message_id: str) -> pb.Message:
    session = await reading.find_session(connection, path)
    turn_id = message_id.removesuffix(opening.prompt_id(""))
    turn = session and await reading.find_turn(connection, session.id, "id", turn_id)
    if session and turn and turn.position >= session.reset_sequence:
        for _, message in _messages(turn, await reading.turn_entries(connection, turn)):
            if message.id == message_id:
                return message
    raise not_found("message", message_id)


async def read_past(
    connection: Connection, session: SessionRow, after: int, before: int
) -> tuple[list[PastTurn], bool]:
    """The next turns of the transcript between two places, and whether more may follow."""
    turns = await reading.select_turns(
        connection,
        "WHERE session_id = $1 AND place > $2 AND place < $3 AND end_sequence IS NOT NULL"
        f" ORDER BY place LIMIT {_PAST_TURNS}",
        *(session.id, max(after, session.reset_sequence), before),
    )
    if not turns:
        return [], False
    batch = _batch(turns)
    stored = await reading.entries_of(connection, batch)
    past = []
    for turn in batch:
        opened, entries = opening.split(rows.split_path(session.path)[1], stored[turn.position])
        match entries[-1:]:
            case [pb.StreamEvent() as last] if last.HasField("completion"):
                last.completion.text = reading.fold(entries).body
        past.append(PastTurn(turn.place or 0, opened.request if opened else None, entries))
    return past, len(batch) < len(turns) or len(turns) == _PAST_TURNS


def _batch(turns: list[TurnRow]) -> list[TurnRow]:
    return turns[: reading.within((turn.event_bytes for turn in turns), _BATCH_BYTES)]


def _messages(turn: TurnRow, entries: Sequence[Entry]) -> list[tuple[int, pb.Message]]:
    messages = [
        (turn.position * 2, entry.accepted.message)
        for entry in entries[:2]
        if isinstance(entry, pb.StreamEvent) and entry.HasField("accepted")
    ]
    reply = reading.fold(entries).message()
    if reply.id:
        if turn.event_bytes > limits.SNAPSHOT_PARTS_BYTES:
            _clip_parts(reply)
        messages.append((turn.position * 2 + 1, reply))
    return messages


def _clip_parts(reply: pb.Message) -> None:
    """Share the room for parts evenly, so that only the largest are shortened."""
    room, count = limits.SNAPSHOT_PARTS_BYTES, len(reply.parts)
    for part in sorted(reply.parts, key=lambda part: part.ByteSize()):
        share = room // count
        if part.ByteSize() > share:
            part.clipped = True
            _clip_fields(getattr(part, part.WhichOneof("kind") or ""), share)
        room, count = max(0, room - part.ByteSize()), count - 1


def _clip_fields(content: Message, size: int) -> None:
    """Shorten the longest strings first, so that ids are the last to suffer."""
    strings = [(field.name, value) for field, value in content.ListFields() if type(value) is str]
    for name, value in sorted(strings, key=lambda item: -len(item[1])):
        excess = content.ByteSize() - size
        if excess > 0:
            setattr(content, name, clip(value, max(0, len(value.encode()) - excess)))
