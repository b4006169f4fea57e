"""One turn of a `Conversation`, and the messages that show it."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from golemd import v1 as pb
from golemd.fold import Fold
from golemd.messages import (
    BotMessage,
    ConversationMessage,
    ErrorMessage,
    ToolCallMessage,
    UserMessage,
)


class LazyReply:
    """A snapshot and the events since, folded when read. Adding an event copies nothing."""

    __slots__ = ("_state",)

    def __init__(
        self, snapshot: pb.Message | None, events: Any = None, spare: list[Fold] | None = None
    ) -> None:
        # The events are a linked list of (event, earlier events), newest first. `spare` holds
        # the fold that made the snapshot, until the first later reply to be read takes it.
        self._state = snapshot, events, spare or []

    def after(self, event: pb.StreamEvent) -> "LazyReply":
        snapshot, events, spare = self._state
        return LazyReply(snapshot, (event, events), spare)

    def message(self) -> pb.Message:
        snapshot, events, spare = self._state
        if snapshot is not None and events is None:
            return snapshot
        unfolded = []
        while events is not None:
            event, events = events
            unfolded.append(event)
        try:
            fold = spare.pop()
        except IndexError:
            fold = Fold()
            if snapshot is not None:
                unfolded.append(pb.StreamEvent(message=snapshot))
        for event in reversed(unfolded):
            fold.apply(event)
        message = fold.message()
        self._state = message, None, [fold] if message.state == pb.MESSAGE_STATE_STREAMING else []
        return message


@dataclass(frozen=True)
class TurnView:
    """A pushed message that no turn has claimed is a view with only `first`."""

    first: ConversationMessage | None = None
    reply: LazyReply | None = None
    turn_id: str = ""
    sequence: int = 0
    """The end of the last event applied."""
    is_open: bool = False
    last_event: pb.StreamEvent | None = None
    times: dict[str | None, datetime] = field(default_factory=dict)
    """When each tool call came, and under None the error. The stored reply does not say."""
    pushed: dict[str, ConversationMessage] = field(default_factory=dict)
    """Stands in for messages of the same id until the turn's next event."""
    calls: list[dict[str, ToolCallMessage]] = field(default_factory=list, compare=False)
    """The tool calls, once read. Views share this list until an event may change a call."""

    def with_stored(self, message: pb.Message) -> "TurnView":
        view = replace(self, turn_id=message.turn_id, sequence=max(self.sequence, message.sequence))
        if message.role == pb.ROLE_USER:
            return replace(view, first=_user_message(message, self.first))
        is_open = message.state == pb.MESSAGE_STATE_STREAMING
        return replace(view, reply=LazyReply(message), is_open=is_open, calls=[])

    def after(self, event: pb.StreamEvent) -> "TurnView":
        """Apply the part of an event that lies past `sequence`."""
        kind = event.WhichOneof("event")
        first, times, unseen = self.first, self.times, event
        if kind in ("text", "thinking"):
            content = getattr(event, kind).content.encode()
            if len(content) > (new := event.sequence - self.sequence):
                unseen = pb.StreamEvent(sequence=event.sequence)
                getattr(unseen, kind).content = content[-new:].decode()
        elif kind == "accepted":
            first = _user_message(event.accepted.message, first)
            first = replace(first, turn_id=event.turn_id, trace_id=event.accepted.trace_id)
        elif kind == "tool_call":
            times = {**times, event.tool_call.id: time_of(event)}
        elif kind == "error":
            times = {**times, None: time_of(event)}
        reply = (self.reply or LazyReply(None)).after(unseen)
        is_open = True
        if kind in ("message", "completion"):
            is_open = reply.message().state == pb.MESSAGE_STATE_STREAMING
        calls = self.calls if _leaves_calls_alone(event) else []
        return TurnView(
            first, reply, event.turn_id, event.sequence, is_open, event, times, calls=calls
        )

    @cached_property
    def messages(self) -> dict[str, ConversationMessage]:
        """The user's message, the reply, its tool calls and its error, in that order."""
        shown: dict[str, ConversationMessage] = {self.first.id: self.first} if self.first else {}
        if self.reply is not None:
            shown |= self._reply_messages(self.reply.message())
        return shown | self.pushed

    def _reply_messages(self, reply: pb.Message) -> dict[str, ConversationMessage]:
        time = time_of(reply)
        origin: dict[str, Any] = {"trace_id": reply.trace_id, "turn_id": self.turn_id}
        if not self.calls:
            self.calls.append({call.id: call for call in self._calls(reply, time, origin)})
        bot = BotMessage(id=reply.id, message=reply, raw=self.last_event, time=time, **origin)
        shown: dict[str, ConversationMessage] = {bot.id: bot, **self.calls[0]}
        if reply.HasField("error"):
            name, time = f"{reply.id}#error", self.times.get(None, time)
            shown[name] = ErrorMessage(id=name, error=reply.error, time=time, **origin)
        return shown

    def _calls(
        self, reply: pb.Message, time: datetime, origin: dict[str, Any]
    ) -> list[ToolCallMessage]:
        calls = [part.tool_call for part in reply.parts if part.HasField("tool_call")]
        results = {
            part.tool_result.tool_call_id: part.tool_result
            for part in reply.parts
            if part.HasField("tool_result")
        }
        return [
            ToolCallMessage(
                id=f"{reply.id}#{call_seq}",
                call=call,
                call_seq=call_seq,
                result=results.get(call.id),
                is_complete=call.id in results or not self.is_open,
                time=self.times.get(call.id, time),
                **origin,
            )
            for call_seq, call in enumerate(calls)
        ]


def _leaves_calls_alone(event: pb.StreamEvent) -> bool:
    if event.edit.HasField("add_part"):
        return event.edit.add_part.WhichOneof("kind") not in ("tool_call", "tool_result")
    return event.WhichOneof("event") in ("text", "thinking") or event.edit.HasField("set_body")


def id_of(message: pb.Message) -> str:
    """A user's message goes by its request id, which its sender knew before the server did."""
    return message.request_id or message.id


def time_of(stored: pb.Message | pb.StreamEvent) -> datetime:
    return stored.create_time.ToDatetime(UTC)


def _user_message(message: pb.Message, pushed: ConversationMessage | None) -> UserMessage:
    return replace(
        pushed if isinstance(pushed, UserMessage) else UserMessage(id=id_of(message)),
        text=message.body,
        payload_json=message.payload_json,
        blob_ids=tuple(message.blob_ids),
        time=time_of(message),
        trace_id=message.trace_id,
        turn_id=message.turn_id,
    )
