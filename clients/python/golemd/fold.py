"""Folds a turn's events into the reply that people see. Server and client share it."""

from collections.abc import Iterable

from golemd import v1 as pb

_STATES = {
    pb.COMPLETION_STATUS_COMPLETED: pb.MESSAGE_STATE_COMPLETED,
    pb.COMPLETION_STATUS_SILENT: pb.MESSAGE_STATE_COMPLETED,
    pb.COMPLETION_STATUS_REFUSED: pb.MESSAGE_STATE_REFUSED,
    pb.COMPLETION_STATUS_FAILED: pb.MESSAGE_STATE_FAILED,
    pb.COMPLETION_STATUS_ABORTED: pb.MESSAGE_STATE_CANCELLED,
}


def state_after(completion: pb.Completion) -> pb.MessageState.ValueType:
    """The state in which a completion leaves its reply."""
    return _STATES.get(completion.status, pb.MESSAGE_STATE_FAILED)


def character_start(text: bytes, offset: int) -> int:
    """The nearest offset, at or before this one, that is not inside a UTF-8 character."""
    offset = min(offset, len(text))
    while 0 < offset < len(text) and text[offset] & 0xC0 == 0x80:
        offset -= 1
    return offset


class Fold:
    """One reply, built event by event. Give it each of its turn's events once, in order."""

    def __init__(self) -> None:
        self._reply = pb.Message(
            role=pb.ROLE_ASSISTANT, state=pb.MESSAGE_STATE_STREAMING, type="text"
        )
        self._body = bytearray()
        self._thought: list[str] = []  # The pieces of the last part, while it may grow.
        self._pending: dict[str, pb.ToolCall] = {}
        # Each body offset that has parts, and the index of the first. A new body moves these
        # and not the parts, so that it costs no more than its own length.
        self._places: dict[int, int] = {}
        self._moved = False  # Whether the parts' own offsets are behind these.

    @property
    def body(self) -> str:
        return self._body.decode()

    def message(self) -> pb.Message:
        """A snapshot of the reply."""
        if self._moved:
            self._move_parts()
        reply = pb.Message()
        reply.CopyFrom(self._reply)
        reply.body = self.body
        if self._thought:
            reply.parts[-1].thinking.content = "".join(self._thought)
        return reply

    def apply(self, event: pb.StreamEvent) -> None:
        reply = self._reply
        match event.WhichOneof("event"):
            case "text":
                self._body += event.text.content.encode()
            case "thinking":
                self._think(event.thinking.content)
            case "accepted":
                reply.id = event.accepted.reply_id
                reply.reply_to = event.accepted.message.id
                reply.trace_id = event.accepted.trace_id
                reply.turn_id = event.turn_id
                reply.create_time.CopyFrom(event.create_time)
            case "message":
                reply.CopyFrom(event.message)
                self._body = bytearray(event.message.body.encode())
                for index, part in enumerate(reply.parts):
                    self._places.setdefault(part.body_offset, index)
                calls = (part.tool_call for part in reply.parts)
                self._pending = {call.id: call for call in calls if call.pending}
            case "tool_call":
                call = self._add(pb.Part(tool_call=event.tool_call)).tool_call
                if call.pending:
                    self._pending[call.id] = call
            case "tool_answer":
                self._settle_call(event.tool_answer.tool_call_id)
            case "tool_result":
                self._settle_call(event.tool_result.tool_call_id)
                self._add(pb.Part(tool_result=event.tool_result))
            case "edit":
                self._edit(event.edit)
            case "error":
                reply.error.CopyFrom(event.error)
            case "completion":
                reply.state = state_after(event.completion)
                reply.stop_reason = event.completion.stop_reason
                for call_id in list(self._pending):
                    self._settle_call(call_id)
        reply.sequence = max(reply.sequence, event.sequence)

    def _move_parts(self) -> None:
        end = len(self._reply.parts)
        for offset, first in reversed(self._places.items()):
            for part in self._reply.parts[first:end]:
                part.body_offset = offset
            end = first
        self._moved = False

    def _think(self, content: str) -> None:
        parts = self._reply.parts
        if not (len(self._body) in self._places and parts[-1].HasField("thinking")):
            self._add(pb.Part(thinking=pb.Thinking()))
        if not self._thought:
            self._thought.append(parts[-1].thinking.content)
        self._thought.append(content)

    def _settle_call(self, call_id: str) -> None:
        if call := self._pending.pop(call_id, None):
            call.pending = False

    def _settle_thought(self) -> None:
        if self._thought:
            self._reply.parts[-1].thinking.content = "".join(self._thought)
            self._thought = []

    def _add(self, part: pb.Part) -> pb.Part:
        self._settle_thought()
        self._places.setdefault(len(self._body), len(self._reply.parts))
        added = self._reply.parts.add()
        added.CopyFrom(part)
        added.body_offset = len(self._body)
        return added

    def _edit(self, edit: pb.Edit) -> None:
        self._settle_thought()
        parts = self._reply.parts
        match edit.WhichOneof("change"):
            case "set_body":
                body = edit.set_body.encode()
                self._body = bytearray(body)
                places, self._places, self._moved = self._places, {}, True
                for offset, first in places.items():
                    self._places.setdefault(character_start(body, offset), first)
            case "add_part":
                self._add(edit.add_part)
            case "replace_part":
                part = parts[edit.replace_part.index]
                offset = part.body_offset
                part.CopyFrom(edit.replace_part.part)
                part.body_offset = offset
            case "clear_parts":
                del parts[:]
                self._places = {}


def fold_reply(events: Iterable[pb.StreamEvent]) -> pb.Message:
    """The reply that one turn's events make."""
    fold = Fold()
    for event in events:
        fold.apply(event)
    return fold.message()
