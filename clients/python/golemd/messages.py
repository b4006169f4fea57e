"""The four kinds of message in a `Conversation`. Treat their protobuf fields as read-only."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from golemd import v1 as pb
from golemd.lazy_reply import LazyReply


@dataclass(frozen=True, kw_only=True)
class _Message:
    id: str
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    trace_id: str = ""
    turn_id: str = ""
    """Empty until the server has accepted the turn."""


@dataclass(frozen=True, kw_only=True)
class UserMessage(_Message):
    """Its id is the `request_id` that sent it, if there was one."""

    type: Literal["user"] = "user"
    text: str = ""
    payload_json: str = ""
    blob_ids: tuple[str, ...] = ()
    file_preview_urls: tuple[str, ...] = ()
    """For your display only, like `document_names`: the server never sees them."""
    document_names: tuple[str, ...] = ()


class DeferredReply(NamedTuple):
    brief: pb.Message
    """Has the reply's state, body and thinking, but may lack its other parts."""
    whole: LazyReply


class _ReplyField:
    """A field that reads as a `pb.Message`. Making one copies every part, so that is put off."""

    def __get__(self, bot: "BotMessage | None", _: type) -> pb.Message:
        if bot is None:
            raise AttributeError("the field has no default")
        return bot._reply.whole.message()

    def __set__(self, bot: "BotMessage", reply: pb.Message | DeferredReply) -> None:
        if isinstance(reply, pb.Message):
            reply = DeferredReply(reply, LazyReply(reply))
        vars(bot)["message"] = reply


@dataclass(frozen=True, kw_only=True)
class BotMessage(_Message):
    """A reply. One whose turn is queued is typing and empty."""

    type: Literal["bot"] = "bot"
    message: _ReplyField = _ReplyField()
    """The reply so far, as a `pb.Message` with its state, parts and stop reason."""
    raw: pb.StreamEvent | None = None
    """The last event that was applied to it."""

    @property
    def _reply(self) -> DeferredReply:
        reply: DeferredReply = vars(self)["message"]
        return reply

    @property
    def text(self) -> str:
        return self._reply.brief.body

    @property
    def is_typing(self) -> bool:
        return self._reply.brief.state == pb.MESSAGE_STATE_STREAMING

    @property
    def typing_text(self) -> str | None:
        return self.text if self.is_typing else None

    @property
    def thinking(self) -> str:
        return "".join(part.thinking.content for part in self._reply.brief.parts)

    @property
    def event_type(self) -> str | None:
        return None if self.raw is None else self.raw.WhichOneof("event")


@dataclass(frozen=True, kw_only=True)
class ToolCallMessage(_Message):
    """A tool call with its result. Its id is the reply's, "#" and `call_seq`."""

    type: Literal["tool-call"] = "tool-call"
    call: pb.ToolCall
    call_seq: int = 0
    """Counts the reply's calls from 0."""
    result: pb.ToolResult | None = None
    is_complete: bool = False
    """It has a result, or its turn has ended."""

    @property
    def is_pending(self) -> bool:
        """It awaits `answer_tool_call`."""
        return self.call.pending and not self.is_complete

    @property
    def tool_name(self) -> str:
        return self.call.name

    @property
    def toolset_name(self) -> str:
        return self.call.toolset

    @property
    def parameter(self) -> Any:
        """The arguments, or None if `call` holds only a preview of them."""
        try:
            return json.loads(self.call.arguments_json or "{}")
        except ValueError:
            return None

    @property
    def event_type(self) -> str:
        return "tool_call" if self.result is None else "tool_result"


@dataclass(frozen=True, kw_only=True)
class ErrorMessage(_Message):
    """Why a turn failed or a request was refused."""

    type: Literal["error"] = "error"
    error: pb.Error


ConversationMessage = UserMessage | BotMessage | ToolCallMessage | ErrorMessage


def time_of(stored: pb.Message | pb.StreamEvent) -> datetime:
    return stored.create_time.ToDatetime(UTC)
