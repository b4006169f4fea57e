"""Adds to an open reply, inside a commit, and holds it to its limits."""

from collections.abc import Sequence

from msgspec.structs import replace

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import RequestError, too_large
from golemd_server.journal import blobs
from golemd_server.journal.group import LockedSession
from golemd_server.journal.rows import TurnRow
from golemd_server.records import Record
from golemd_server.replies.overflow import Spill

Item = pb.StreamEvent | Record | Spill

# Merging text as a turn goes keeps the work at its end small, however long it ran.
_COMPACT_EVERY = 2 * limits.KIB


def check(turn: TurnRow, items: Sequence[Item]) -> None:
    """Raise `RequestError` unless the reply can take all of these, in this order."""
    if len(items) == 1 and _is_text_within(items[0], limits.BODY_BYTES - turn.event_bytes):
        return  # The usual write, far from every limit.
    draft = replace(turn)
    for item in items:
        if isinstance(item, pb.StreamEvent):
            _count(draft, item)
            draft.event_bytes += item.ByteSize()
    if draft.body_bytes > limits.BODY_BYTES:
        raise too_large("body", limits.BODY_BYTES)
    if draft.thinking_bytes > limits.THINKING_BYTES:
        raise too_large("thinking", limits.THINKING_BYTES)
    if draft.part_count > limits.PARTS:
        raise too_large("parts", limits.PARTS, "parts")
    if draft.event_bytes > max(turn.event_bytes, limits.TURN_BYTES):
        raise too_large("reply", limits.TURN_BYTES, "bytes of events")


async def write(session: LockedSession, turn: TurnRow, items: Sequence[Item]) -> None:
    """Append items that passed `check`."""
    for item in items:
        if isinstance(item, pb.StreamEvent):
            session.append(turn, item, _count(turn, item))
        elif isinstance(item, Record):
            session.append_record(turn, item)
        else:
            await blobs.store(session, item.blob, item.data)
    if session.row.sequence - turn.compacted > _COMPACT_EVERY:
        await session.compact(turn, after=turn.compacted)


def _is_text_within(item: Item, size: int) -> bool:
    return isinstance(item, pb.StreamEvent) and 0 < len(item.text.content) * 4 <= size


def _count(turn: TurnRow, event: pb.StreamEvent) -> int:
    """Keep the turn's sizes equal to its fold's. Returns how far the event moves the sequence."""
    match event.WhichOneof("event"):
        case "text":
            span = len(event.text.content.encode())
            turn.body_bytes += span
            return span
        case "thinking":
            span = len(event.thinking.content.encode())
            turn.thinking_bytes += span
            turn.part_count += turn.thinking_at != turn.body_bytes
            turn.thinking_at = turn.body_bytes
            return span
        case "tool_call" | "tool_result" | "tool_answer" as kind:
            if kind != "tool_answer":
                turn.part_count += 1
                turn.thinking_at = None
            pending = turn.pending_calls
            if event.tool_call.pending:
                pending[event.tool_call.id] = event.tool_call.actor
            pending.pop(event.tool_answer.tool_call_id or event.tool_result.tool_call_id, None)
            turn.set_pending_calls(pending)
        case "edit":
            _count_edit(turn, event.edit)
    return 1


def _count_edit(turn: TurnRow, edit: pb.Edit) -> None:
    match edit.WhichOneof("change"):
        case "set_body":
            turn.body_bytes = len(edit.set_body.encode())
        case "add_part":
            edit.add_part.body_offset = turn.body_bytes
            turn.part_count += 1
        case "clear_parts":
            turn.part_count = 0
        case "replace_part" if not 0 <= edit.replace_part.index < turn.part_count:
            raise RequestError(
                pb.ERROR_REASON_PART_INDEX_OUT_OF_RANGE,
                f"there is no part {edit.replace_part.index}: the reply has {turn.part_count}",
                part_count=turn.part_count,
            )
