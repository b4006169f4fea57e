"""The conversation that the model sees, and how a turn adds to it.

A running turn and the fold of a stored one go through the same methods, so they agree.
"""

import hashlib
import re
import time
from collections.abc import Callable, Sequence

import msgspec

from golemd import v1 as pb
from golemd_server.engines.model.attachments import ReadBlob
from golemd_server.engines.model.encoding import Encoding, Shape
from golemd_server.engines.model.messages import (
    Attachment,
    Block,
    Call,
    Message,
    Result,
    Thought,
    object_json,
)
from golemd_server.unicode import mend

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_SUMMARY = "A summary of the conversation so far:\n"


class Filtered(msgspec.Struct, tag=True):
    """The filter passed the turn's message, as this text if it changed it."""

    text: str | None


class Sealed(msgspec.Struct, tag=True):
    """The thinking since the last such note is one whole block."""

    kind: str
    seal: str
    binding: str


class Summarised(msgspec.Struct, tag=True):
    """This stands for all but the last `kept` messages."""

    summary: str
    kept: int


class MediaWithheld(msgspec.Struct, tag=True):
    """The provider refused an image or PDF of an earlier turn."""


class ThoughtsDropped(msgspec.Struct, tag=True):
    """The provider refused a signature."""


Note = Filtered | Sealed | Summarised | MediaWithheld | ThoughtsDropped
"""What the engine keeps in the journal, as records of the kind RECORD."""
RECORD = "model"


def date_of(event: pb.StreamEvent) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(event.create_time.seconds))


class Transcript:
    def __init__(self) -> None:
        self.place = 0
        """Of the last stored turn that it includes."""
        self.messages: list[Message] = []
        self.began = ""
        """The first turn's date, which the system prompt gives."""
        self.encoding: Encoding | None = None
        self._today = ""
        self._call_ids: set[str] = set()
        self._blocks: list[Thought | list[str]] = []
        self._thinking: list[str] = []

    def copy(self) -> "Transcript":
        twin = Transcript()
        twin.began, twin._today = self.began, self._today
        twin.messages, twin._call_ids = self.messages.copy(), self._call_ids.copy()
        twin.encoding = self.encoding and self.encoding.copy()
        return twin

    async def encode(self, shape: Shape, read_blob: ReadBlob) -> Encoding:
        if self.encoding is None or self.encoding.shape != shape:
            self.encoding = Encoding(shape)
        await self.encoding.extend(self.messages, read_blob)
        return self.encoding

    def add_request(self, request: pb.ChatRequest, text: str, date: str) -> None:
        blocks: list[Block] = []
        self.began = self.began or date
        if date != (self._today or self.began):
            self._today = date
            blocks.append(_dated(date))
        if request.context.strip():
            blocks.append(f"<context>\n{request.context}\n</context>")
        blocks += map(Attachment, request.blob_ids)
        if text.strip() or not request.blob_ids:
            blocks.append(text if text.strip() else "(an empty message)")
        self.messages.append(Message("user", tuple(blocks)))

    def add_text(self, content: str) -> None:
        if self._blocks and isinstance(last := self._blocks[-1], list):
            last.append(content)
        else:
            self._blocks.append([content])

    def add_thinking(self, content: str) -> None:
        self._thinking.append(content)

    @property
    def replying(self) -> bool:
        return bool(self._blocks or self._thinking)

    def end_reply(
        self, calls: Sequence[pb.ToolCall] = (), results: Sequence[pb.ToolResult | None] = ()
    ) -> None:
        """End one model call's output. Unsealed thinking and blank text are left out."""
        pieces = (b if isinstance(b, Thought) else mend("".join(b)) for b in self._blocks)
        blocks: list[Block] = [b for b in pieces if isinstance(b, Thought) or b.strip()]
        self._blocks, self._thinking = [], []
        made = [self._call(call) for call in calls]
        blocks += made
        while blocks and isinstance(blocks[-1], Thought):
            blocks.pop()
        if not blocks:
            return
        if not self.messages:
            self.messages.append(Message("user", ("(The conversation begins.)",)))
        self.messages.append(Message("assistant", tuple(blocks)))
        if made:
            self.messages.append(Message("user", tuple(map(_result, made, results))))

    def is_free_id(self, call_id: str) -> bool:
        return call_id not in self._call_ids and _CALL_ID.fullmatch(call_id) is not None

    def apply(self, note: Note) -> None:
        match note:
            case Sealed():
                text = mend("".join(self._thinking))
                self._blocks.append(Thought(note.kind, note.seal, note.binding, text))
                self._thinking = []
            case Summarised():
                self._summarise(note)
            case MediaWithheld():
                self._rewrite(_withheld, spare=self._last_request())
            case ThoughtsDropped():
                self._rewrite(lambda block: None if isinstance(block, Thought) else block)

    def _last_request(self) -> Message | None:
        requests = (m for m in reversed(self.messages) if m.role == "user" and not m.answers_calls)
        return next(requests, None)

    def _call(self, call: pb.ToolCall) -> Call:
        """Other engines' calls may have ids and names that no provider takes."""
        call_id = call.id
        while not self.is_free_id(call_id):
            call_id = "call_" + hashlib.sha256(call_id.encode()).hexdigest()[:24]
        self._call_ids.add(call_id)
        name = _NOT_IN_NAMES.sub("_", call.name)[:64] or "tool"
        return Call(call_id, name, object_json(call.arguments_json or "{}"))

    def _summarise(self, note: Summarised) -> None:
        cut = max(len(self.messages) - note.kept, 0)
        if cut and self.messages[cut].answers_calls:
            cut -= 1
        dated = (_dated(self._today),) if self._today else ()
        self.messages[:cut] = [Message("user", (_SUMMARY + note.summary, *dated))]
        self._call_ids = {b.id for m in self.messages for b in m.blocks if isinstance(b, Call)}
        self.encoding = None

    def _rewrite(
        self, change: Callable[[Block], Block | None], spare: Message | None = None
    ) -> None:
        self.messages = [
            m if m is spare else Message(m.role, tuple(filter(None, map(change, m.blocks))))
            for m in self.messages
        ]
        self.encoding = None


def is_summary(message: Message) -> bool:
    return isinstance(message.blocks[0], str) and message.blocks[0].startswith(_SUMMARY)


def _dated(date: str) -> str:
    return f"[Today's date is now {date}.]"


def _withheld(block: Block) -> Block:
    return Attachment(block.blob_id, withheld=True) if isinstance(block, Attachment) else block


def _result(call: Call, result: pb.ToolResult | None) -> Result:
    if result is None:
        return Result(call.id, "The call ended without a result.", is_error=True)
    content = result.content if result.content.strip() else "(no output)"
    if result.HasField("overflow"):
        content += f"\n[truncated: this is the start of {result.overflow.size:,} bytes]"
    return Result(call.id, content, result.is_error)
