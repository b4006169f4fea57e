"""Reads sessions, turns and pages of events."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from golemd import v1 as pb
from golemd.fold import Fold
from golemd_server import limits
from golemd_server.errors import RequestError
from golemd_server.journal import rows, text
from golemd_server.journal.database import Connection
from golemd_server.journal.rows import SESSION_COLUMNS, TURN_COLUMNS, SessionRow, TurnRow
from golemd_server.records import Entry

_PAGE_ROWS = 512
_PAGE_BYTES = 256 * limits.KIB
_NO_END = 2**62


async def find_session(connection: Connection, path: str) -> SessionRow | None:
    found = await connection.fetch(f"SELECT {SESSION_COLUMNS} FROM sessions WHERE path = $1", path)
    return SessionRow(*found[0]) if found else None


async def live_conversations(connection: Connection, conversations: Iterable[str]) -> set[str]:
    """Those of these conversations that have not been reset."""
    ids = [int(conversation.partition("-")[0], 16) for conversation in conversations]
    live = set()
    for start in range(0, len(ids), _PAGE_ROWS):
        found = await connection.fetch(
            f"SELECT {SESSION_COLUMNS} FROM sessions WHERE id = ANY($1)",
            ids[start : start + _PAGE_ROWS],
        )
        live |= {SessionRow(*row).conversation for row in found}
    return live


async def select_turns(connection: Connection, clauses: str, *args: object) -> list[TurnRow]:
    found = await connection.fetch(f"SELECT {TURN_COLUMNS} FROM turns {clauses}", *args)
    return [TurnRow(*row) for row in found]


async def find_turn(
    connection: Connection, session_id: int, column: str, value: str
) -> TurnRow | None:
    found = await select_turns(
        connection, f"WHERE session_id = $1 AND {column} = $2", session_id, value
    )
    return found[0] if found else None


async def turn_at(connection: Connection, path: str, turn_id: str) -> TurnRow | None:
    session = await find_session(connection, path)
    return await find_turn(connection, session.id, "id", turn_id) if session else None


async def open_turns(connection: Connection, session_ids: list[int]) -> list[TurnRow]:
    clauses = "WHERE end_sequence IS NULL AND session_id = ANY($1) ORDER BY session_id, position"
    return await select_turns(connection, clauses, session_ids)


async def turn_entries(connection: Connection, turn: TurnRow, after: int = 0) -> list[Entry]:
    return (await entries_of(connection, [turn], after))[turn.position]


async def entries_of(
    connection: Connection, turns: Sequence[TurnRow], after: int = 0
) -> dict[int, list[Entry]]:
    """The events and records of some turns of one session, by position. Completions lack text."""
    found = await connection.fetch(
        "SELECT turn, kind, data FROM events WHERE session_id = $1"
        " AND sequence BETWEEN $2 AND $3 AND turn = ANY($4) ORDER BY sequence, ordinal",
        turns[0].session_id,
        max(after + 1, min(turn.position for turn in turns)),
        max(turn.end_sequence or _NO_END for turn in turns),
        [turn.position for turn in turns],
    )
    entries: dict[int, list[Entry]] = defaultdict(list)
    for position, kind, data in found:
        entries[position].append(rows.decode_entry(kind, data))
    return entries


async def event_at(connection: Connection, session_id: int, sequence: int) -> pb.StreamEvent:
    [(data,)] = await connection.fetch(
        "SELECT data FROM events WHERE session_id = $1 AND sequence = $2 AND ordinal = 0",
        *(session_id, sequence),
    )
    return pb.StreamEvent.FromString(data)


def fold(entries: Iterable[Entry]) -> Fold:
    folded = Fold()
    for entry in entries:
        if isinstance(entry, pb.StreamEvent):
            folded.apply(entry)
    return folded


def within(sizes: Iterable[int], budget: int) -> int:
    """How many items to take: until the budget is used, and at least one."""
    count = 0
    for size in sizes:
        count += 1
        budget -= size
        if budget <= 0:
            break
    return count


@dataclass(slots=True)
class Page:
    events: list[pb.StreamEvent]
    cursor: int
    """Where the next page begins."""
    more: bool
    erased: bool = False


def check_cursor(session: SessionRow | None, cursor: int) -> None:
    end = session.sequence if session else 0
    if cursor > end:
        raise RequestError(
            pb.ERROR_REASON_CURSOR_OUT_OF_RANGE,
            f"after_sequence {cursor} is past the session's end, {end}",
            sequence=end,
        )


async def read_page(connection: Connection, path: str, cursor: int, turn_id: str = "") -> Page:
    """The next events after a cursor, for a reader of the session or of one turn."""
    session = await find_session(connection, path)
    check_cursor(session, cursor)
    if session is None or cursor == session.sequence:
        return Page([], cursor, more=False)
    if cursor < session.reset_sequence - 1:
        erased = await _erased_completions(connection, session, cursor, turn_id)
        return Page(erased, session.reset_sequence - 1, more=True, erased=True)

    scope = "FROM events WHERE session_id = $1 AND sequence > $2 AND ordinal = 0"
    sizes = await connection.fetch(
        f"SELECT length(data) {scope} ORDER BY sequence LIMIT {_PAGE_ROWS}", session.id, cursor
    )
    found = await connection.fetch(
        f"SELECT turn, kind, data {scope} ORDER BY sequence LIMIT $3",
        *(session.id, cursor, within((size for (size,) in sizes), _PAGE_BYTES)),
    )
    events: list[pb.StreamEvent] = []
    by_turn: dict[int, list[Entry]] = defaultdict(list)
    for position, kind, data in found:
        event = pb.StreamEvent.FromString(data)
        events.append(event)
        by_turn[position].append(event)
        # The body is not stored a second time in the completion: it is folded here.
        if kind == rows.COMPLETION and position > cursor:
            event.completion.text = fold(by_turn[position]).body
        elif kind == rows.COMPLETION:
            turn = TurnRow(session.id, position, event.turn_id, end_sequence=event.sequence)
            event.completion.text = fold(await turn_entries(connection, turn)).body
            break  # That text was not counted in the page's size.
    events[0] = text.after_cursor(events[0], cursor)
    await _clear_answered(connection, session, events)
    return Page(events, events[-1].sequence, more=events[-1].sequence < session.sequence)


async def _erased_completions(
    connection: Connection, session: SessionRow, cursor: int, turn_id: str
) -> list[pb.StreamEvent]:
    """How the turns ended that a reader at this cursor still thinks are open."""
    found = await connection.fetch(
        "SELECT data FROM turns JOIN events ON events.session_id = turns.session_id"
        " AND sequence = end_sequence AND ordinal = 0"
        " WHERE turns.session_id = $1 AND end_sequence > $2 AND end_sequence < $3"
        " AND (position <= $2 OR id = $4) ORDER BY sequence",
        *(session.id, cursor, session.reset_sequence, turn_id),
    )
    events = [pb.StreamEvent.FromString(data) for (data,) in found]
    for event in events:
        event.completion.erased = True
    return events


async def _clear_answered(
    connection: Connection, session: SessionRow, events: list[pb.StreamEvent]
) -> None:
    asked = [event for event in events if event.HasField("tool_call") and event.tool_call.pending]
    if asked:
        pending = {
            turn.id: turn.pending_calls for turn in await open_turns(connection, [session.id])
        }
        for event in asked:
            event.tool_call.pending = event.tool_call.id in pending.get(event.turn_id, ())
