"""Ends a turn, inside a commit. Every completion is written here."""

from collections.abc import Iterator, Sequence

import msgspec

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import EngineError
from golemd_server.journal import reading
from golemd_server.journal.group import LockedSession
from golemd_server.journal.rows import TurnRow
from golemd_server.records import Entry
from golemd_server.unicode import clip, mend


class Ending(msgspec.Struct, frozen=True):
    status: pb.CompletionStatus.ValueType
    abort_reason: pb.AbortReason.ValueType = pb.ABORT_REASON_UNSPECIFIED
    stop_reason: str = ""
    error: pb.Error | None = None
    done: bool = False
    """The engine's stream reached its end."""
    by_worker: bool = False
    """The reply must stay exactly as its worker left it."""

    def last_events(self) -> list[pb.StreamEvent]:
        events = [pb.StreamEvent(done=pb.Done())] if self.done else []
        if self.error:
            events.append(pb.StreamEvent(error=self.error))
        events.append(pb.StreamEvent())
        completion = events[-1].completion
        completion.status, completion.abort_reason = self.status, self.abort_reason
        completion.stop_reason = self.stop_reason
        return events


def aborted(reason: pb.AbortReason.ValueType) -> Ending:
    return Ending(pb.COMPLETION_STATUS_ABORTED, reason)


def failed(cause: EngineError, stop_reason: str = "") -> Ending:
    error = pb.Error(
        code=cause.code,
        message=clip(mend(str(cause)), limits.NOTICE_BYTES),
        retryable=cause.retryable,
        metadata={key: clip(mend(value), limits.ID_BYTES) for key, value in cause.metadata.items()},
    )
    if cause.retry_after is not None:
        error.retry_after.FromMilliseconds(int(min(cause.retry_after, 86_400) * 1000))
    return Ending(pb.COMPLETION_STATUS_FAILED, stop_reason=stop_reason, error=error)


def timed_out(turn: TurnRow) -> Ending:
    seconds = (turn.deadline or 0) - (turn.start_time or 0)
    message = f"the turn ran for longer than its timeout of {round(seconds, 3):g} s"
    error = pb.Error(code=pb.ERROR_CODE_TIMEOUT, message=message, retryable=True)
    return Ending(pb.COMPLETION_STATUS_ABORTED, pb.ABORT_REASON_TIMEOUT, error=error)


async def end(session: LockedSession, turn: TurnRow, ending: Ending) -> None:
    entries = await session.compact(turn)
    events = [entry for entry in entries if isinstance(entry, pb.StreamEvent)]
    reply = reading.fold(events)
    appended = len(session.events)
    if not ending.by_worker:
        for event in _loose_ends(events, reply.message().parts if turn.part_count else ()):
            session.append(turn, event)

    *before, last = ending.last_events()
    for event in before:
        session.append(turn, event)
    if ending.error:
        session.row.error_sequence = session.row.sequence
    completion = last.completion
    completion.usage.MergeFromString(turn.usage or b"")
    if turn.start_time:
        seconds = max(0, session.group.now - turn.start_time)
        completion.usage.duration.FromMicroseconds(int(seconds * 1e6))
    session.append(turn, last)
    # Only live readers get the text from here. The journal holds it once, in the events.
    completion.text = reply.body
    session.event_bytes += turn.body_bytes

    if turn.place is None and not _only_resets(entries):
        turn.place = last.sequence
    session.close_turn(turn)
    session.ended.append((turn, [*entries, *session.events[appended:]]))


def _only_resets(entries: Sequence[Entry]) -> bool:
    return all(isinstance(entry, pb.StreamEvent) and entry.HasField("reset") for entry in entries)


def _loose_ends(events: list[pb.StreamEvent], parts: Sequence[pb.Part]) -> Iterator[pb.StreamEvent]:
    """Close the tool calls and steps that are still open, so that nothing shows as running."""
    calls = {part.tool_call.id: None for part in parts if part.HasField("tool_call")}
    for part in parts:
        calls.pop(part.tool_result.tool_call_id, None)
    steps = {event.process.id: event.process for event in events if event.HasField("process")}
    for call_id in calls:
        content = "The turn ended before this call returned. It may or may not have run."
        result = pb.ToolResult(tool_call_id=call_id, content=content, is_error=True)
        yield pb.StreamEvent(tool_result=result)
    for step in steps.values():
        if not step.ended:
            yield pb.StreamEvent(process=pb.Process(id=step.id, name=step.name, ended=True))
