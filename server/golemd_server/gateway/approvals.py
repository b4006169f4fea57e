"""Puts tool calls before the chat users who may approve them, and denies everyone else's."""

import hashlib

from golemd import CallError
from golemd import v1 as pb
from golemd_server.gateway.job import Job
from golemd_server.gateway.splitting import fenced

_SHOWN_CHARACTERS = 10_000


async def ask(job: Job, turn_id: str, call: pb.ToolCall) -> None:
    message = job.delivery.message
    shown = _visible(f"{call.name} {call.arguments_json}")
    if message.from_bot or not job.access.may_approve(message.sender_id):
        reason = "This chat user may not approve tool calls, so tools that need approval are off."
    elif call.HasField("overflow") or len(shown) > _SHOWN_CHARACTERS:
        reason = "The arguments are too long to show in a chat for approval."
    else:
        code, prefix = _code(turn_id, call.id), job.adapter.command_prefix
        choice = f"Reply {prefix}approve\\_{code} or {prefix}deny\\_{code}"
        await job.posting.notice(f"approval.{code}", f"May I run this?\n{fenced(shown)}\n{choice}")
        return
    await job.shared.client.answer_tool_call(
        job.delivery.session_key, call.id, turn_id=turn_id, approve=False, reason=reason
    )


async def answer(job: Job, approve: bool, words: str) -> str:
    """Carries out /approve or /deny, whose words are a call's code and perhaps a reason."""
    client, key = job.shared.client, job.delivery.session_key
    if not job.access.may_approve(job.delivery.message.sender_id):
        return "You may not approve or deny tool calls."
    code, _, reason = words.partition(" ")
    try:
        turn = (await client.get_session(key)).running_turn
    except CallError as error:
        if error.reason != "NOT_FOUND":
            raise
        turn = pb.OpenTurn()
    for call_id in turn.pending_tool_call_ids:
        if _code(turn.turn_id, call_id) == code.lower() and await client.answer_tool_call(
            key, call_id, turn_id=turn.turn_id, approve=approve, reason=reason.strip()[:1000]
        ):
            return "Approved." if approve else "Denied."
    return "No tool call with that code is waiting here."


def _code(turn_id: str, call_id: str) -> str:
    """Ties an answer to the call that was shown, so that a repeat cannot approve the next."""
    return hashlib.sha256(f"{turn_id} {call_id}".encode()).hexdigest()[:6]


def _visible(text: str) -> str:
    """Spells out what could hide or reorder a part of what is approved."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
