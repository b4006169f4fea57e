"""One group commit: lock and load its sessions, let the writes change them, save the changes.

Sequence, queue order and a turn's end are all decided here, under the sessions' locks, so
they hold for any number of replicas.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache
from operator import is_not, itemgetter
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from msgspec.structs import astuple

from golemd import v1 as pb
from golemd_server.journal import reading, rows, text
from golemd_server.journal.database import Row, Transaction
from golemd_server.journal.rows import SessionRow, TurnRow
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
_last_session_id = 0

Stored = tuple[Row, list[Row]]
"""A session's row, and the rows of its open turns in order."""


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
        for values in stored[1] if stored else ():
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
        size = self._store(turn.position if turn else 0, event)
        if turn:
            turn.event_bytes += size
        self.events.append(event)
        self.event_bytes += size

    def append_record(self, turn: TurnRow, record: Record) -> None:
        self.row.records += 1
        data = rows.encode_record(record)
        turn.event_bytes += len(data)
        self._unsaved.append(
            (self.row.id, self.row.sequence, self.row.records, turn.position, rows.RECORD, data)
        )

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
        if unsaved := self._unsaved:
            self._unsaved = []
            await self.group.transaction.execute_many(_INSERT_EVENT, unsaved)
        return await reading.turn_entries(self.group.transaction, turn, after)

    async def compact(self, turn: TurnRow, after: int = 0) -> list[Entry]:
        """Store each run of text as one event, and return the entries. Cursors stay valid."""
        entries = await self.entries(turn, after)
        merged = text.merge(entries)
        if len(merged) < len(entries):
            stored = set(map(id, entries))
            for entry in merged:
                if id(entry) not in stored and isinstance(entry, pb.StreamEvent):
                    await self.group.transaction.execute(
                        _DELETE_RUN, self.row.id, entry.sequence - text.span(entry), entry.sequence
                    )
                    self._store(turn.position, entry)
        turn.compacted = self.row.sequence
        return merged

    def plan(self, statements: dict[str, list[Row]]) -> None:
        """Add what saves this session, and take that as stored."""
        statements[_INSERT_EVENT] += self._unsaved
        row = _plan(statements, self.row, self.stored[0] if self.stored else None)
        self.stored = row, []
        for turn, stored in self.turns:
            values = _plan(statements, turn, stored)
            if turn.end_sequence is None:
                self.stored[1].append(values)

    def _store(self, position: int, event: pb.StreamEvent) -> int:
        kind = _KINDS.get(event.WhichOneof("event") or "", rows.OTHER)
        data = event.SerializeToString()
        self._unsaved.append((self.row.id, event.sequence, 0, position, kind, data))
        return len(data)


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
                _, turns = known.setdefault(found[1], (found[:_SESSION_WIDTH], []))
                if found[_SESSION_WIDTH] is not None:
                    turns.append(found[_SESSION_WIDTH:])
        for path in paths:
            if stored := known.pop(path, None):
                row = SessionRow(*stored[0])
            else:
                row = SessionRow(_new_session_id(), path, rows.split_path(path)[0], self.now, 0)
            self.sessions[path] = LockedSession(self, row, stored)

    async def save(self) -> None:
        """Write what changed, with one statement for all the rows that changed alike."""
        statements: dict[str, list[Row]] = defaultdict(list)
        for session in self.sessions.values():
            if session.row.update_time:
                session.plan(statements)
        for sql, arguments in statements.items():
            if arguments:
                await self.transaction.execute_many(sql, arguments)


def timestamp(seconds: float) -> Timestamp:
    return Timestamp(seconds=int(seconds), nanos=int(seconds % 1 * 1e6) * 1000)


def _plan(statements: dict[str, list[Row]], row: SessionRow | TurnRow, stored: Row | None) -> Row:
    values = astuple(row)
    if stored is None:
        statements[_insert(type(row))].append(values)
    elif values != stored:
        sql, pick = _update(type(row), bytes(map(is_not, values, stored)))
        statements[sql].append(pick(values))
    return values


@cache
def _insert(row_type: type[SessionRow | TurnRow]) -> str:
    table = "sessions" if row_type is SessionRow else "turns"
    names = row_type.__struct_fields__
    marks = ", ".join(f"${number}" for number in range(1, len(names) + 1))
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks})"


@cache
def _update(row_type: type[SessionRow | TurnRow], differs: bytes) -> tuple[str, Callable[..., Row]]:
    """A statement and a way to pick its arguments. A token sets no column that has an index."""
    table, key, where = "sessions", [0], "id = $1"
    if row_type is TurnRow:
        table, key = "turns", [0, 1]
        where = "session_id = $1 AND position = $2 AND end_sequence IS NULL"
    names = row_type.__struct_fields__
    changed = [index for index, flag in enumerate(differs) if flag]
    sets = ", ".join(f"{names[i]} = ${n}" for n, i in enumerate(changed, start=len(key) + 1))
    return f"UPDATE {table} SET {sets} WHERE {where}", itemgetter(*key, *changed)
