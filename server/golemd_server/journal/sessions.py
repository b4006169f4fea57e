"""Describes sessions for someone on call: what runs, what waits and for what."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import not_found
from golemd_server.journal import reading, rows
from golemd_server.journal.database import Connection
from golemd_server.journal.group import LockedSession, timestamp
from golemd_server.journal.rows import SESSION_COLUMNS, SessionRow, TurnRow


class Bookmark(NamedTuple):
    """The last session of a page."""

    path: str
    update_time: float
    id: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


_SHOWN_TURNS = 1000
_SHOWN_CALLS = 1000
_OPEN = "SELECT session_id FROM turns WHERE end_sequence IS NULL"
_WRITING = (
    f"{_OPEN} AND start_time IS NOT NULL AND pending IS NULL"
    " AND (lease_id IS NOT NULL OR NOT for_worker)"
)
# Few sessions are busy. The LIMIT has them found first, and not by a walk over all in order.
_BUSY = f"(SELECT * FROM sessions WHERE id IN ({_OPEN}) LIMIT {2**62}) AS sessions"
_SOURCES = {
    pb.SESSION_STATE_UNSPECIFIED: "sessions WHERE TRUE",
    pb.SESSION_STATE_IDLE: f"sessions WHERE id NOT IN ({_OPEN})",
    pb.SESSION_STATE_RUNNING: f"{_BUSY} WHERE id IN ({_WRITING})",
    pb.SESSION_STATE_WAITING: f"{_BUSY} WHERE id NOT IN ({_WRITING})",
}


async def get_session(connection: Connection, path: str) -> pb.Session:
    session = await reading.find_session(connection, path)
    if session is None:
        raise not_found("session", rows.split_path(path)[1])
    return (await _describe(connection, [session]))[0]


async def list_sessions(
    connection: Connection, tenant: str, request: pb.ListSessionsRequest, after: Bookmark | None
) -> tuple[list[pb.Session], Bookmark | None]:
    prefix = rows.session_path(tenant, request.key_prefix)
    args: list[object] = [prefix, prefix + "\U0010ffff" * limits.SESSION_KEY_BYTES]
    if request.newest_first:
        clauses = "tenant = $3 AND (update_time, id) < ($4, $5) ORDER BY update_time DESC, id DESC"
        args += [tenant, *(after[1:] if after else (float("inf"), 0))]
    else:
        clauses = "path <> $3 ORDER BY path"
        args[0] = max(prefix, after.path) if after else prefix
        args += [after.path if after else ""]
    found = await connection.fetch(
        f"SELECT {SESSION_COLUMNS} FROM {_SOURCES[request.state]} AND path BETWEEN $1 AND $2"
        f" AND {clauses} LIMIT {request.page_size + 1}",
        *args,
    )
    sessions = [SessionRow(*row) for row in found]
    page: list[pb.Session] = []
    room = limits.PAGE_BYTES
    for start in range(0, min(len(sessions), request.page_size), 50):
        batch = sessions[start : min(start + 50, request.page_size)]
        for described in await _describe(connection, batch):
            room -= described.ByteSize()
            if room >= 0 or not page:
                page.append(described)
        if room < 0:
            break
    if len(page) == len(sessions):
        return page, None
    last = sessions[len(page) - 1]
    return page, Bookmark(last.path, last.update_time, last.id)


async def label(session: LockedSession, title: str | None, metadata_json: str | None) -> None:
    await session.group.transaction.execute(
        "INSERT INTO labels VALUES ($1, coalesce($2, ''), coalesce($3, ''))"
        " ON CONFLICT (session_id) DO UPDATE SET title = coalesce($2, labels.title),"
        " metadata_json = coalesce($3, labels.metadata_json)",
        *(session.row.id, title, metadata_json),
    )
    session.touch()


async def _describe(connection: Connection, sessions: Sequence[SessionRow]) -> list[pb.Session]:
    ids = [session.id for session in sessions]
    turns: dict[int, list[TurnRow]] = defaultdict(list)
    for turn in await reading.open_turns(connection, ids):
        turns[turn.session_id].append(turn)
    leases = {turn.lease_id for open_turns in turns.values() for turn in open_turns} - {None}
    workers = {
        lease_id: f"worker:{worker_id}"
        for lease_id, worker_id in await connection.fetch(
            "SELECT id, worker_id FROM leases WHERE id = ANY($1)", list(leases)
        )
    }
    labels = {
        session_id: label
        for session_id, *label in await connection.fetch(
            "SELECT session_id, title, metadata_json FROM labels WHERE session_id = ANY($1)", ids
        )
    }
    described = []
    for row in sessions:
        session = pb.Session(
            session_key=rows.split_path(row.path)[1],
            state=pb.SESSION_STATE_WAITING if turns[row.id] else pb.SESSION_STATE_IDLE,
            sequence=row.sequence,
            create_time=timestamp(row.create_time),
            update_time=timestamp(row.update_time),
        )
        session.title, session.metadata_json = labels.get(row.id, ("", ""))
        if row.error_sequence:
            session.last_error.CopyFrom(
                await reading.event_at(connection, row.id, row.error_sequence)
            )
        for turn in turns[row.id][:_SHOWN_TURNS]:
            shown = _describe_turn(turn, workers.get(turn.lease_id))
            if turn.running:
                session.running_turn.CopyFrom(shown)
            else:
                (session.queued_turns if turn.prompted else session.unprompted_turns).append(shown)
            if shown.waiting_for in (pb.WAITING_FOR_ENGINE, pb.WAITING_FOR_PATCH):
                session.state = pb.SESSION_STATE_RUNNING
        described.append(session)
    return described


def _describe_turn(turn: TurnRow, worker: str | None) -> pb.OpenTurn:
    pending = turn.pending_calls
    if turn.start_time is None:
        waiting_for = pb.WAITING_FOR_QUEUE
    elif pb.ACTOR_APPROVER in pending.values():
        waiting_for = pb.WAITING_FOR_APPROVAL
    elif pending:
        waiting_for = pb.WAITING_FOR_TOOL_RESULT
    elif turn.for_worker:
        waiting_for = pb.WAITING_FOR_PATCH if turn.lease_id else pb.WAITING_FOR_FREE_WORKER
    else:
        waiting_for = pb.WAITING_FOR_ENGINE
    shown = pb.OpenTurn(
        turn_id=turn.id,
        request_id=turn.request_id or "",
        reply_id=turn.id,
        create_time=timestamp(turn.create_time),
        start_time=timestamp(turn.start_time) if turn.start_time else None,
        owner=worker or turn.owner or "",
        waiting_for=waiting_for,
        pending_tool_call_ids=list(pending)[:_SHOWN_CALLS],
        body_bytes=turn.body_bytes,
    )
    shown.age.FromMilliseconds(max(0, int((time.time() - turn.create_time) * 1000)))
    return shown
