"""Applies workers' patches, inside a commit. Each is atomic, and safe to repeat by its key."""

from collections.abc import Sequence
from copy import copy
from itertools import groupby

from golemd import v1 as pb
from golemd_server.errors import RequestError, not_found
from golemd_server.journal import blobs, reading
from golemd_server.journal.group import Group, LockedSession
from golemd_server.journal.rows import TurnRow, digest, session_path
from golemd_server.replies import ending, leases, overflow, writing
from golemd_server.replies.ending import Ending

Receipt = pb.PatchReplyResponse
Patch = pb.PatchReplyRequest


async def apply(
    tenant: str, patches: Sequence[Patch], group: Group
) -> tuple[list[Receipt], RequestError | None]:
    """Apply patches in order until one is refused. Returns the receipts and that refusal."""
    receipts: list[Receipt] = []
    try:
        for (lease_id, key, reply_id), run in groupby(
            patches, lambda patch: (patch.lease_id, patch.session_key, patch.reply_id)
        ):
            await leases.require(group, tenant, lease_id)
            session = group.sessions[session_path(tenant, key)]
            turn = await session.find_turn("id", reply_id)
            if turn is None:
                raise not_found("message", reply_id)
            await refuse_if_erased(session, turn)
            await _apply_to_reply(session, turn, list(run), receipts)
    except RequestError as refusal:
        return receipts, refusal
    return receipts, None


async def refuse_if_erased(session: LockedSession, turn: TurnRow) -> None:
    if turn.position < session.row.reset_sequence:
        [(sequence,)] = await session.group.transaction.fetch(
            "SELECT min(sequence) FROM erasures WHERE session_id = $1 AND sequence > $2",
            *(session.row.id, turn.position),
        )
        raise RequestError(
            pb.ERROR_REASON_HISTORY_CLEARED,
            f"message {turn.id!r} was erased by the reset at sequence {sequence}",
            reset_sequence=sequence,
        )


async def _apply_to_reply(
    session: LockedSession, turn: TurnRow, patches: list[Patch], receipts: list[Receipt]
) -> None:
    transaction, reply = session.group.transaction, (session.row.id, turn.position)
    known = {
        key: (content, data)
        for key, content, data in await transaction.fetch(
            "SELECT operation_key, patch_hash, data FROM receipts"
            " WHERE session_id = $1 AND turn = $2 AND operation_key = ANY($3)",
            *(*reply, [patch.operation_key for patch in patches if patch.operation_key]),
        )
    }
    new = []
    try:
        for patch in patches:
            key = patch.operation_key
            content = digest(patch) if key else b""
            if key not in known:
                receipts.append(await _apply_one(session, turn, patch))
                if key:
                    known[key] = content, receipts[-1].SerializeToString()
                    new.append((*reply, key, *known[key]))
            elif known[key][0] == content:
                receipts.append(Receipt.FromString(known[key][1]))
            else:
                message = f"operation_key {key!r} was already used for another patch"
                raise RequestError(pb.ERROR_REASON_ID_REUSED, message)
    finally:
        if new:
            await transaction.execute_many("INSERT INTO receipts VALUES ($1, $2, $3, $4, $5)", new)


async def _apply_one(session: LockedSession, turn: TurnRow, patch: Patch) -> Receipt:
    if turn.end_sequence:
        return await _finish_again(session, turn, patch)
    if turn.lease_id != patch.lease_id:
        raise RequestError(pb.ERROR_REASON_FORBIDDEN, f"this lease does not own reply {turn.id!r}")

    items: list[writing.Item] = []
    length = turn.body_bytes
    if patch.HasField("set_body"):
        items.append(pb.StreamEvent(edit=pb.Edit(set_body=patch.set_body)))
        length = len(patch.set_body.encode())
    if patch.HasField("append") and patch.append.offset != length:
        raise RequestError(
            pb.ERROR_REASON_OFFSET_MISMATCH,
            f"append.offset is {patch.append.offset}, but the body has {length} bytes",
            body_bytes=length,
        )
    if patch.append.text:
        items.append(pb.StreamEvent(text=pb.Text(content=patch.append.text)))
    if patch.HasField("set_parts"):
        items.append(pb.StreamEvent(edit=pb.Edit(clear_parts=True)))
    for given in (*patch.set_parts.parts, *patch.add_parts):
        part = await _stored_part(session, given, items)
        items.append(_added(part))
    if patch.HasField("replace_part"):
        part = await _stored_part(session, patch.replace_part.part, items)
        replaced = pb.IndexedPart(index=patch.replace_part.index, part=part)
        items.append(pb.StreamEvent(edit=pb.Edit(replace_part=replaced)))

    writing.check(turn, items)
    await writing.write(session, turn, items)
    state = pb.MESSAGE_STATE_STREAMING
    if patch.HasField("finish"):
        state = patch.finish.state or pb.MESSAGE_STATE_COMPLETED
        await ending.end(session, turn, _ending(state, patch.finish.stop_reason))
    return _receipt(turn, session.row.sequence, state)


async def _finish_again(session: LockedSession, turn: TurnRow, patch: Patch) -> Receipt:
    reply = reading.fold(await session.entries(turn)).message()
    given = {field.name for field, _ in patch.ListFields()}
    if (
        "finish" in given
        and not given & {"append", "add_parts", "replace_part", "set_parts"}
        and ("set_body" not in given or patch.set_body == reply.body)
        and (patch.finish.state or pb.MESSAGE_STATE_COMPLETED) == reply.state
        and patch.finish.stop_reason == reply.stop_reason
        and patch.lease_id == turn.lease_id
    ):
        return _receipt(turn, reply.sequence, reply.state)
    state = pb.MessageState.Name(reply.state)
    raise RequestError(
        pb.ERROR_REASON_REPLY_FINISHED,
        f"reply {turn.id!r} has already ended as {state}",
        state=state,
        stop_reason=reply.stop_reason,
    )


async def _stored_part(
    session: LockedSession, given: pb.Part, items: list[writing.Item]
) -> pb.Part:
    """The part as it will be stored. If it needs a blob, that joins the items."""
    part = copy(given)
    part.DiscardUnknownFields()
    part.clipped = False
    if part.HasField("file"):
        await blobs.require(session, [part.file.blob_id])
    else:
        items += overflow.spill(getattr(part, part.WhichOneof("kind") or ""))
    if part.HasField("tool_call"):  # A worker runs its own tools.
        part.tool_call.pending = False
        if part.tool_call.actor != pb.ACTOR_UNSPECIFIED:
            part.tool_call.actor = pb.ACTOR_NOBODY
    return part


def _added(part: pb.Part) -> pb.StreamEvent:
    """Callers get a worker's tool calls as they get an engine's."""
    if part.HasField("tool_call"):
        return pb.StreamEvent(tool_call=part.tool_call)
    if part.HasField("tool_result"):
        return pb.StreamEvent(tool_result=part.tool_result)
    return pb.StreamEvent(edit=pb.Edit(add_part=part))


def _ending(state: pb.MessageState.ValueType, stop_reason: str) -> Ending:
    status, reason, error = pb.COMPLETION_STATUS_COMPLETED, pb.ABORT_REASON_UNSPECIFIED, None
    if state == pb.MESSAGE_STATE_FAILED:
        cause = f"the worker failed the reply: {stop_reason or 'no reason given'}"
        status = pb.COMPLETION_STATUS_FAILED
        error = pb.Error(code=pb.ERROR_CODE_WORKER_FAILED, message=cause)
    elif state == pb.MESSAGE_STATE_REFUSED:
        status = pb.COMPLETION_STATUS_REFUSED
    elif state == pb.MESSAGE_STATE_CANCELLED:
        status, reason = pb.COMPLETION_STATUS_ABORTED, pb.ABORT_REASON_WORKER
    done = state == pb.MESSAGE_STATE_COMPLETED
    return Ending(status, reason, stop_reason, error, done=done, by_worker=True)


def _receipt(turn: TurnRow, sequence: int, state: pb.MessageState.ValueType) -> Receipt:
    return Receipt(
        sequence=sequence, body_bytes=turn.body_bytes, part_count=turn.part_count, state=state
    )
