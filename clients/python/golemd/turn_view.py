"""One turn of a `Conversation`, and the messages that show it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from golemd import v1 as pb
from golemd.lazy_reply import LazyReply
from golemd.messages import (
    BotMessage,
    ConversationMessage,
    DeferredReply,
    ErrorMessage,
    UserMessage,
    time_of,
)
from golemd.outline import Outline
from golemd.persistent_map import PersistentMap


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
    times: PersistentMap[str | None, datetime] = field(default_factory=PersistentMap)
    """When each tool call came, and under None the error. The stored reply does not say."""
    pushed: dict[str, ConversationMessage] = field(default_factory=dict)
    """Stands in for messages of the same id until the turn's next event."""
    outlines: list[Outline] = field(default_factory=list, compare=False)
    """The reply's outline, if it followed from the last view's or has been read."""

    def with_stored(self, message: pb.Message) -> "TurnView":
        view = replace(self, turn_id=message.turn_id, sequence=max(self.sequence, message.sequence))
        if message.role == pb.ROLE_USER:
            return replace(view, first=_user_message(message, self.first))
        is_open = message.state == pb.MESSAGE_STATE_STREAMING
        return replace(view, reply=LazyReply(message), is_open=is_open, outlines=[])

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
            times = times.set(event.tool_call.id, time_of(event))
        elif kind == "error":
            times = times.set(None, time_of(event))
        was = self.reply or LazyReply()
        reply = was.after(unseen)
        is_open = True
        if kind in ("message", "completion"):
            is_open = reply.message().state == pb.MESSAGE_STATE_STREAMING
        outline = self.outlines[0].after(unseen, was, reply) if self.outlines else None
        outlines = [outline] if outline else []
        return TurnView(
            first, reply, event.turn_id, event.sequence, is_open, event, times, outlines=outlines
        )

    def get(self, message_id: str) -> ConversationMessage | None:
        if message_id in self.pushed:
            return self.pushed[message_id]
        if self.first and self.first.id == message_id:
            return self.first
        if self.reply is None:
            return None
        calls = self._outline(self.reply).calls
        return self._bot_and_error.get(message_id) or calls.messages.get(message_id)

    def ids(self, step: int = 1) -> Iterator[str]:
        """The user's message, the reply, its tool calls and its error. A step of -1 reverses."""
        before = [self.first.id] if self.first else []
        if self.reply is None:
            yield from before
            return
        reply_id, *after = self._bot_and_error
        numbers = range(self._outline(self.reply).calls.count)[::step]
        calls = (f"{reply_id}#{number}" for number in numbers)
        for ids in ([*before, reply_id][::step], calls, after)[::step]:
            yield from ids

    def _outline(self, reply: LazyReply) -> Outline:
        if not self.outlines:
            self.outlines.append(Outline.of(reply, self.times.get))
        return self.outlines[0]

    @cached_property
    def _bot_and_error(self) -> dict[str, ConversationMessage]:
        assert self.reply is not None
        brief = self._outline(self.reply).brief.message()
        time, reply = time_of(brief), DeferredReply(brief, self.reply)
        origin: dict[str, Any] = {"trace_id": brief.trace_id, "turn_id": self.turn_id}
        bot = BotMessage(id=brief.id, message=reply, raw=self.last_event, time=time, **origin)
        shown: dict[str, ConversationMessage] = {bot.id: bot}
        if brief.HasField("error"):
            name, time = f"{brief.id}#error", self.times.get(None) or time
            shown[name] = ErrorMessage(id=name, error=brief.error, time=time, **origin)
        return shown


def id_of(message: pb.Message) -> str:
    """A user's message goes by its request id, which its sender knew before the server did."""
    return message.request_id or message.id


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
