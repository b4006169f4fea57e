"""Answers a pending tool call, inside a commit. The first answer wins."""

from golemd import v1 as pb
from golemd_server.errors import invalid, not_found
from golemd_server.journal import reading
from golemd_server.journal.group import LockedSession
from golemd_server.replies import overflow, writing


async def answer(request: pb.AnswerToolCallRequest, session: LockedSession) -> bool:
    call_id = request.tool_call_id
    turn = await session.find_turn("id", request.turn_id) if request.turn_id else session.running
    if turn is None and request.turn_id:
        raise not_found("turn", request.turn_id)
    if turn is None or turn.end_sequence:
        return False
    actor = turn.pending_calls.get(call_id)
    if actor is None:
        parts = reading.fold(await session.entries(turn)).message().parts
        if not any(part.tool_call.id == call_id for part in parts):
            raise not_found("tool_call", call_id)
        return False

    has_result = request.HasField("result")
    if actor == pb.ACTOR_APPROVER and has_result:
        raise invalid("result", "cannot answer a call that awaits approval: set approve")
    if actor == pb.ACTOR_CALLER and request.approve:
        raise invalid("approve", "cannot be true for the caller's own tool: send its result")

    approved = request.approve or has_result
    given = pb.ToolAnswer(tool_call_id=call_id, approved=approved, reason=request.reason)
    items: list[writing.Item] = [pb.StreamEvent(tool_answer=given)]
    if not request.approve:
        denial = f"The user denied this call. {request.reason}".strip()
        result = pb.ToolResult(
            tool_call_id=call_id,
            content=request.result if has_result else denial,
            is_error=request.is_error or not has_result,
        )
        items += [*overflow.spill(result), pb.StreamEvent(tool_result=result)]
    writing.check(turn, items)
    await writing.write(session, turn, items)
    return True
