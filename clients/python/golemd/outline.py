"""What the messages of a reply show, kept so that reading them copies none of its parts."""

from collections.abc import Callable
from copy import copy
from datetime import datetime
from typing import NamedTuple

from golemd import v1 as pb
from golemd.lazy_reply import LazyReply
from golemd.messages import ToolCallMessage, time_of
from golemd.tool_calls import ToolCalls


class Outline(NamedTuple):
    brief: LazyReply
    """The reply with no parts but its thinking, or the whole reply if that costs no more."""
    calls: ToolCalls

    @classmethod
    def of(cls, whole: LazyReply, time_of_call: Callable[[str], datetime | None]) -> "Outline":
        """Walks every part, which `after` never does."""
        reply, calls, thoughts = whole.message(), ToolCalls(), []
        for part in reply.parts:
            match part.WhichOneof("kind"):
                case "thinking":
                    thoughts.append(part.thinking.content)
                case "tool_call":
                    time = time_of_call(part.tool_call.id) or time_of(reply)
                    calls = _with_call(calls, part.tool_call, reply, time)
                case "tool_result":
                    calls = calls.with_result(part.tool_result)
        if reply.state != pb.MESSAGE_STATE_STREAMING or len(thoughts) == len(reply.parts):
            return cls(whole, calls)
        brief = copy(reply)
        del brief.parts[:]
        brief.parts.add().thinking.content = "".join(thoughts)
        return cls(LazyReply(brief), calls)

    def after(self, event: pb.StreamEvent, was: LazyReply, whole: LazyReply) -> "Outline | None":
        """The outline once an event has made `whole` of `was`. None if it must be made anew."""
        brief, calls = self
        holder: pb.StreamEvent | pb.Part = event
        kind: str | None = event.WhichOneof("event")
        if kind == "edit":
            kind = event.edit.WhichOneof("change")
        if kind == "add_part":
            holder = event.edit.add_part
            kind = holder.WhichOneof("kind")
        match kind:
            case "message" | "completion" | "replace_part" | "clear_parts":
                return None
            case "tool_call":
                reply = brief.message()
                time = time_of(event if holder is event else reply)
                calls = _with_call(calls, holder.tool_call, reply, time)
            case "tool_result":
                calls = calls.with_result(holder.tool_result)
                if holder is event:
                    calls = calls.settled(event.tool_result.tool_call_id)
            case "tool_answer":
                calls = calls.settled(event.tool_answer.tool_call_id)
            case _ if holder is event or kind == "thinking":
                brief = whole if brief is was else brief.after(event)
        return Outline(brief, calls)


def _with_call(calls: ToolCalls, call: pb.ToolCall, reply: pb.Message, time: datetime) -> ToolCalls:
    message = ToolCallMessage(
        id=f"{reply.id}#{calls.count}",
        call=call,
        call_seq=calls.count,
        is_complete=reply.state != pb.MESSAGE_STATE_STREAMING,
        time=time,
        trace_id=reply.trace_id,
        turn_id=reply.turn_id,
    )
    return calls.with_call(message)
