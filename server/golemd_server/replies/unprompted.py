"""A worker's unprompted message or reply: a turn of its own, outside the session's queue."""

from copy import copy

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.caller import trace_id_of
from golemd_server.errors import RequestError
from golemd_server.journal import blobs
from golemd_server.journal.group import LockedSession
from golemd_server.journal.rows import digest
from golemd_server.replies import ending, leases, patches


async def speak(
    lease_id: str, draft: pb.Message, traceparent: str, timeout: float, session: LockedSession
) -> pb.Outcome.ValueType:
    """Store a message. A STREAMING one stays open for patches, and any other ends at once."""
    message = copy(draft)
    message.sender_id = await leases.require(session.group, session.row.tenant, lease_id)
    message.type = message.type or "text"
    content = digest(message)
    if earlier := await session.find_turn("id", message.id):
        await patches.refuse_if_erased(session, earlier)
        if earlier.prompted or earlier.request_hash != content:
            raise RequestError(
                pb.ERROR_REASON_ID_REUSED,
                f"message id {message.id!r} was already used with other content",
            )
        return pb.OUTCOME_DUPLICATE
    await blobs.require(session, message.blob_ids)
    if message.state == pb.MESSAGE_STATE_STREAMING:
        await _require_room(session, lease_id)

    now = session.group.now
    turn = session.open_turn(
        message.id,
        request_hash=content,
        traceparent=traceparent,
        prompted=False,
        for_worker=True,
        lease_id=lease_id,
        start_time=now,
        deadline=now + timeout,
        body_bytes=len(message.body.encode()),
    )
    message.role = pb.ROLE_ASSISTANT
    message.turn_id, message.sequence = turn.id, turn.position
    message.trace_id = trace_id_of(traceparent)
    message.create_time.CopyFrom(session.group.timestamp)
    session.append(turn, pb.StreamEvent(message=message))
    if message.state != pb.MESSAGE_STATE_STREAMING:
        await ending.end(session, turn, ending.Ending(pb.COMPLETION_STATUS_COMPLETED))
    return pb.OUTCOME_CREATED


async def _require_room(session: LockedSession, lease_id: str) -> None:
    [(of_lease,)] = await session.group.transaction.fetch(
        "SELECT count(*) FROM turns WHERE end_sequence IS NULL AND lease_id = $1 AND NOT prompted",
        lease_id,
    )
    of_session = sum(not turn.prompted for turn in session.open.values())
    for holder, count, limit in (
        ("lease", of_lease, limits.OPEN_REPLIES_PER_LEASE),
        ("session", of_session, limits.OPEN_REPLIES_PER_SESSION),
    ):
        if count >= limit:
            message = f"the {holder} already has {limit:,} unprompted replies open: finish some"
            raise RequestError(pb.ERROR_REASON_TOO_MANY_CALLS, message)
