"""How a prompted turn's request is stored: the visible part in `accepted`, the rest privately."""

from collections.abc import Sequence

import msgspec

from golemd import v1 as pb
from golemd_server.journal import rows
from golemd_server.journal.database import Connection
from golemd_server.journal.group import LockedSession
from golemd_server.journal.rows import TurnRow
from golemd_server.records import Entry, Record

_KIND = "golemd.request"


class Opening(msgspec.Struct, frozen=True):
    request: pb.ChatRequest
    accepted: pb.StreamEvent


def prompt_id(turn_id: str) -> str:
    """The id of the user's message that opened a turn."""
    return f"{turn_id}.prompt"


def write(session: LockedSession, turn: TurnRow, request: pb.ChatRequest, trace_id: str) -> None:
    accepted = pb.StreamEvent()
    body = accepted.accepted
    body.reply_id, body.trace_id = turn.id, trace_id
    message = body.message
    message.id = prompt_id(turn.id)
    message.role, message.state, message.type = pb.ROLE_USER, pb.MESSAGE_STATE_COMPLETED, "text"
    message.body, message.payload_json = request.message, request.payload_json
    message.sender_id, message.request_id = request.user_id, request.request_id
    message.turn_id, message.trace_id = turn.id, trace_id
    message.sequence = session.row.sequence + 1
    message.create_time.CopyFrom(session.group.timestamp)
    message.blob_ids.extend(request.blob_ids)
    session.append(turn, accepted)
    private = pb.ChatRequest(
        context=request.context,
        task=request.task,
        options=request.options if request.HasField("options") else None,
        tools=request.tools,
    )
    if data := private.SerializeToString():
        session.append_record(turn, Record(_KIND, data))
    remember(session, turn, Opening(request, accepted))


def split(session_key: str, entries: Sequence[Entry]) -> tuple[Opening | None, list[Entry]]:
    """A turn's opening, if it was prompted, and its entries from `accepted` on without it."""
    accepted = None
    request = pb.ChatRequest(session_key=session_key)
    rest: list[Entry] = []
    for entry in entries:
        if isinstance(entry, Record):
            if entry.kind == _KIND:
                request.MergeFromString(entry.data)
                continue
        elif entry.HasField("reset"):
            continue
        elif entry.HasField("accepted"):
            accepted = entry
        rest.append(entry)
    if accepted is None:
        return None, rest
    message = accepted.accepted.message
    request.message = message.body
    request.request_id = message.request_id
    request.user_id = message.sender_id
    request.payload_json = message.payload_json
    request.blob_ids.extend(message.blob_ids)
    return Opening(request, accepted), rest


async def read(connection: Connection, path: str, turn: TurnRow) -> Opening | None:
    # A turn that resets its session has `reset` first and `accepted` second.
    found = await connection.fetch(
        "SELECT kind, data FROM events WHERE session_id = $1 AND turn = $2"
        " AND sequence BETWEEN $2 AND $3 ORDER BY sequence, ordinal",
        *(turn.session_id, turn.position, turn.position + 1),
    )
    return split(rows.split_path(path)[1], [rows.decode_entry(*row) for row in found])[0]


async def load(session: LockedSession, turn: TurnRow) -> None:
    """Read an opening inside a commit. Its observers then find it with `loaded`."""
    if not loaded(session, turn):
        remember(session, turn, await read(session.group.transaction, session.row.path, turn))


def remember(session: LockedSession, turn: TurnRow, opening: Opening | None) -> None:
    session.group.memo[session.row.id, turn.position] = opening


def loaded(session: LockedSession, turn: TurnRow) -> Opening | None:
    opening: Opening | None = session.group.memo.get((session.row.id, turn.position))
    return opening
