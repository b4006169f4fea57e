"""One group commit: lock and load its sessions, let the writes change them, save the changes.

Sequence, queue order and a turn's end are all decided here, under the sessions' locks, so
they hold for any number of replicas.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from msgspec import Struct

from golemd import v1 as pb
from golemd_server.journal import reading, rows, text
from golemd_server.journal.database import Row, Transaction
from golemd_server.journal.rows import SessionRow, TurnRow
from golemd_server.journal.statements import Statements, plan_row
from golemd_server.limits import KIB
from golemd_server.records import Entry, Record

_KINDS = {"text": rows.TEXT, "thinking": rows.THINKING, "completion": rows.COMPLETION}
_SESSION_WIDTH = len(SessionRow.__struct_fields__)
_LOAD = f"""
    SELECT {rows.SESSION_COLUMNS}, {rows.TURN_COLUMNS} FROM sessions
    LEFT JOIN turns ON turns.session_id = sessions.id AND turns.end_sequence IS NULL
    WHERE sessions.path = ANY($1) ORDER BY turns.position
"""
_INSERT_EVENT = "INSERT INTO events VALUES ($1, $2, $3, $4, $5, $6)"
_DELETE_RUN = (
    "DELETE FROM events WHERE session_id = $1 AND sequence > $2 AND sequence <= $3 AND ordinal = 0"
)
_KEPT_BYTES = 64 * KIB
_last_session_id = 0


class Stored(Struct):
    """What the database holds of a session. It outlives a commit only if nobody else writes."""

    row: Row
    turns: list[Row] = []
    """The open ones, in order."""
    events: dict[int, list[Row]] = {}
    """By position, all rows of the turns that began here, while they are small and unmerged."""


def _new_session_id() -> int:
    """Rising ids keep new sessions together in the indexes. A clash only repeats the commit."""
    global _last_session_id
    _last_session_id = max(_last_session_id + 1, time.time_ns())
    return _last_session_id


class LockedSession:
    """A session inside a commit. Nothing else can change it until the commit ends."""

    def __init__(self, group: "Group", row: SessionRow, stored: Stored | None) -> None:
        self.group = group
        self.row = row
        self.stored = stored
        self.open: dict[int, TurnRow] = {}
        """The turns that have not ended, by position and in that order."""
        self.turns: list[tuple[TurnRow, Row | None]] = []
        """Those, and the ones that ended in this commit, each with its stored form."""
        self.start = row.sequence
        self.events: list[pb.StreamEvent] = []
        """What this commit appends after `start`."""
        self.event_bytes = 0
        self.ended: list[tuple[TurnRow, list[Entry]]] = []
        """The turns that this commit ends, each with all its entries."""
        self.erased: list[str] = []
        """The conversations that this commit resets."""
        self._unsaved: list[Row] = []
        self._kept = stored.events if stored else {}
        for values in stored.turns if stored else ():
            turn = self.open[values[1]] = TurnRow(*values)
            self.turns.append((turn, values))

    @property
    def running(self) -> TurnRow | None:
        return next((turn for turn in self.open.values() if turn.running), None)

    def open_turn(self, turn_id: str, **columns: Any) -> TurnRow:
        """Begin a turn. Its first event must be appended next."""
        position = self.row.sequence + 1
        turn = TurnRow(
            self.row.id,
            position,
            turn_id,
            create_time=self.group.now,
            compacted=position,
            **columns,
        )
        self.open[position] = turn
        self.turns.append((turn, None))
        self._kept[position] = []
        self.touch()
        return turn

    def set_owner(self, turn: TurnRow, owner: str | None) -> None:
        mine = self.group.owner
        self.group.gained[self.row.tenant] += (owner == mine) - (turn.owner == mine)
        turn.owner = owner
        turn.epoch += 1

    def close_turn(self, turn: TurnRow) -> None:
        """End a turn at the event just appended. That fences every later write to it."""
        turn.end_sequence = self.row.sequence
        turn.pending = turn.usage = None
        self.set_owner(turn, None)
        del self.open[turn.position]
        self._kept.pop(turn.position, None)
        self.touch()

    def touch(self) -> None:
        self.row.update_time = self.group.now

    def append(self, turn: TurnRow | None, event: pb.StreamEvent, span: int = 1) -> None:
        """Give an event its sequence. `span` is the byte length of text, and otherwise 1."""
        self.row.sequence += span
        event.sequence = self.row.sequence
        event.create_time.CopyFrom(self.group.timestamp)
        if turn:
            event.turn_id = turn.id
        row = self._row_of(event, turn.position if turn else 0)
        self._add(turn, row)
        self.events.append(event)
        self.event_bytes += len(row[-1])

    def append_record(self, turn: TurnRow, record: Record) -> None:
        row, data = self.row, rows.encode_record(record)
        row.records += 1
        self._add(turn, (row.id, row.sequence, row.records, turn.position, rows.RECORD, data))

    async def find_turn(self, column: str, value: str) -> TurnRow | None:
        """Find a turn, open or ended, by its `id` or its `request_id`."""
        for turn, _ in self.turns:
            if getattr(turn, column) == value:
                return turn
        if self.stored is None:
            return None
        return await reading.find_turn(self.group.transaction, self.row.id, column, value)

    async def entries(self, turn: TurnRow, after: int = 0) -> list[Entry]:
        """A turn's events and records, those of this commit included."""
        if kept := self._kept.get(turn.position):
            return [rows.decode_entry(row[-2], row[-1]) for row in kept if row[1] > after]
        await self._insert_unsaved()
        return await reading.turn_entries(self.group.transaction, turn, after)

    async def compact(self, turn: TurnRow, after: int = 0) -> list[Entry]:
        """Store each run of text as one event, and return the entries. Cursors stay valid."""
        entries = await self.entries(turn, after)
        merged = text.merge(entries)
        if len(merged) < len(entries):
            self._kept.pop(turn.position, None)
            await self._insert_unsaved()
            unjoined = set(map(id, entries))
            for entry in merged:
                if id(entry) not in unjoined and isinstance(entry, pb.StreamEvent):
                    await self.group.transaction.execute(
                        _DELETE_RUN, self.row.id, entry.sequence - text.span(entry), entry.sequence
                    )
                    self._unsaved.append(self._row_of(entry, turn.position))
        turn.compacted = self.row.sequence
        return merged

    def plan(self, statements: Statements) -> None:
        """Add what saves this session, and take that as stored."""
        statements[_INSERT_EVENT] += self._unsaved
        row = plan_row(statements, self.row, self.stored.row if self.stored else None)
        self.stored = Stored(row, [], self._kept)
        for turn, stored in self.turns:
            values = plan_row(statements, turn, stored)
            if turn.end_sequence is None:
                self.stored.turns.append(values)

    def _row_of(self, event: pb.StreamEvent, position: int) -> Row:
        kind = _KINDS.get(event.WhichOneof("event") or "", rows.OTHER)
        return self.row.id, event.sequence, 0, position, kind, event.SerializeToString()

    def _add(self, turn: TurnRow | None, row: Row) -> None:
        self._unsaved.append(row)
        if turn:
            turn.event_bytes += len(row[-1])
            if turn.event_bytes > _KEPT_BYTES:
                self._kept.pop(turn.position, None)
            elif turn.position in self._kept:
                self._kept[turn.position].append(row)

    async def _insert_unsaved(self) -> None:
        if unsaved := self._unsaved:
            self._unsaved = []
            await self.group.transaction.execute_many(_INSERT_EVENT, unsaved)


class Group:
    def __init__(self, transaction: Transaction, owner: str, now: float) -> None:
        self.transaction = transaction
        self.owner = owner
        self.now = now
        self.timestamp = timestamp(now)
        self.sessions: dict[str, LockedSession] = {}
        self.gained: dict[str, int] = defaultdict(int)
        """By tenant, how many more turns this process will own after the commit."""
        self.memo: dict[object, Any] = {}
        """What one write of this commit worked out, for the others and for its observers."""

    async def load(self, paths: Collection[str], known: dict[str, Stored]) -> None:
        """Takes from `known` what is there, and reads the rest.

        A session that is not stored yet is made up, and saved only if it gets touched.
        """
        if unknown := [path for path in paths if path not in known]:
            for found in await self.transaction.fetch(_LOAD, unknown):
                turns = known.setdefault(found[1], Stored(found[:_SESSION_WIDTH])).turns
                if found[_SESSION_WIDTH] is not None:
                    turns.append(found[_SESSION_WIDTH:])
        for path in paths:
            if stored := known.pop(path, None):
                row = SessionRow(*stored.row)
            else:
                row = SessionRow(_new_session_id(), path, rows.split_path(path)[0], self.now, 0)
            self.sessions[path] = LockedSession(self, row, stored)

    async def save(self) -> None:
        """Write what changed, with one statement for all the rows that changed alike."""
        statements: Statements = defaultdict(list)
        for session in self.sessions.values():
            if session.row.update_time:
                session.plan(statements)
        for sql, arguments in statements.items():
            if arguments:
                await self.transaction.execute_many(sql, arguments)


def timestamp(seconds: float) -> Timestamp:
    return Timestamp(seconds=int(seconds), nanos=int(seconds % 1 * 1e6) * 1000)
