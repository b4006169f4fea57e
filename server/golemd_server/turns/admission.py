"""Decides, inside a commit, what a Chat, a Cancel or a reset does to a session."""

from copy import copy

import msgspec

from golemd import v1 as pb
from golemd_server.caller import trace_id_of
from golemd_server.errors import EngineError, RequestError, not_found
from golemd_server.journal import blobs, erasure, opening
from golemd_server.journal.group import LockedSession
from golemd_server.journal.journal import shutting_down
from golemd_server.journal.rows import TurnRow, digest
from golemd_server.replies import ending
from golemd_server.replies.ending import Ending
from golemd_server.turns.scheduler import Scheduler


class Admitted(msgspec.Struct, frozen=True):
    turn: TurnRow
    replayed: bool = False


class Submission(msgspec.Struct, frozen=True):
    request: pb.ChatRequest
    turn_id: str
    traceparent: str


def has_prompt(request: pb.ChatRequest) -> bool:
    return bool(request.message.strip() or request.blob_ids or request.payload_json)


async def admit(
    scheduler: Scheduler, submission: Submission, session: LockedSession
) -> Admitted | Ending:
    """Replay, accept or refuse a turn. A refusal stores nothing."""
    request = submission.request
    if scheduler.draining:
        raise shutting_down()
    content = _content_hash(request) if request.request_id else None
    if content and (earlier := await session.find_turn("request_id", request.request_id)):
        if earlier.request_hash != content:
            raise RequestError(
                pb.ERROR_REASON_ID_REUSED,
                f"request_id {request.request_id!r} was already used with other content",
            )
        return Admitted(earlier, replayed=True)

    prompted = has_prompt(request)
    if prompted and (refusal := _over_limit(scheduler, request, session)):
        return ending.failed(refusal)
    await blobs.require(session, request.blob_ids)

    if request.reset:
        await _abort(session, list(session.open.values()), pb.ABORT_REASON_RESET)
    elif request.on_busy == pb.ON_BUSY_INTERRUPT:
        await _abort(session, _in_line(session), pb.ABORT_REASON_USER)
    turn = session.open_turn(
        submission.turn_id,
        request_id=request.request_id or None,
        request_hash=content,
        traceparent=submission.traceparent,
        cancel_on_disconnect=request.cancel_on_disconnect,
    )
    if request.reset:
        await erasure.erase(session, turn)
        await blobs.keep(session, request.blob_ids)
    if prompted:
        opening.write(session, turn, request, trace_id_of(submission.traceparent))
        session.set_owner(turn, session.group.owner)
        scheduler.start_next(session)
    else:
        await ending.end(session, turn, Ending(pb.COMPLETION_STATUS_COMPLETED))
    return Admitted(turn)


async def cancel(request: pb.CancelRequest, session: LockedSession) -> bool:
    if request.turn_id:
        turn = await session.find_turn("id", request.turn_id)
        if turn is None:
            raise not_found("turn", request.turn_id)
        turns = [] if turn.end_sequence else [turn]
    else:
        # The first in line is the running turn, or the one that is about to run.
        turns = _in_line(session)[: None if request.include_queued else 1]
    await _abort(session, turns, pb.ABORT_REASON_USER)
    return bool(turns)


async def reset(session: LockedSession) -> tuple[int, int] | None:
    """Returns the session's id and the reset's sequence, unless there was no such session."""
    if not session.row.update_time:
        return None
    await _abort(session, list(session.open.values()), pb.ABORT_REASON_RESET)
    await erasure.erase(session)
    return session.row.id, session.row.sequence


def _in_line(session: LockedSession) -> list[TurnRow]:
    return [turn for turn in session.open.values() if turn.prompted]


async def _abort(
    session: LockedSession, turns: list[TurnRow], reason: pb.AbortReason.ValueType
) -> None:
    for turn in turns:
        await ending.end(session, turn, ending.aborted(reason))


def _over_limit(
    scheduler: Scheduler, request: pb.ChatRequest, session: LockedSession
) -> EngineError | None:
    line = _in_line(session)
    replaces = request.reset or request.on_busy == pb.ON_BUSY_INTERRUPT
    queue_limit = scheduler.config.max_queue_per_session
    if line and request.on_busy == pb.ON_BUSY_REJECT and not request.reset:
        code, message = pb.ERROR_CODE_SESSION_BUSY, "the session has an unfinished turn"
    elif len(line) > queue_limit and not replaces:
        code = pb.ERROR_CODE_QUEUE_FULL
        message = f"the session already has {queue_limit} turns waiting (maxQueuePerSession)"
    elif full := scheduler.no_room(session, line if replaces else []):
        code, message = pb.ERROR_CODE_MAX_CONCURRENT, full
    else:
        return None
    return EngineError(code, message, retryable=True, retry_after=1)


def _content_hash(request: pb.ChatRequest) -> bytes:
    """A retry may differ in how it waits, but not in what it asks."""
    content = copy(request)
    content.DiscardUnknownFields()
    content.ClearField("on_busy")
    content.ClearField("cancel_on_disconnect")
    if not content.options.ByteSize():
        content.ClearField("options")
    return digest(content)
