"""The conversation that the model sees, and how a turn adds to it.

A running turn and the fold of a stored one go through the same methods, so they agree.
"""

import hashlib
import re
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import takewhile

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
_DAY_SECONDS = 86_400
_SUMMARY = "A summary of the conversation so far:\n"
LEFT_OUT = "[Left out here: a part of the conversation that the provider refuses.]"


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


class Withheld(msgspec.Struct, tag=True):
    """The provider took the turn's message only without this many of those just before it."""

    count: int


class Pictured(msgspec.Struct, tag=True):
    """These blobs are the images of a call's result."""

    call_id: str
    blob_ids: tuple[str, ...]


Note = Filtered | Sealed | Summarised | MediaWithheld | ThoughtsDropped | Withheld | Pictured
"""What the engine keeps in the journal, as records of the kind RECORD."""
RECORD = "model"


def date_of(event: pb.StreamEvent) -> str:
    return _date(event.create_time.seconds // _DAY_SECONDS)


@lru_cache(maxsize=8)
def _date(day: int) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(day * _DAY_SECONDS))


class Transcript:
    def __init__(self) -> None:
        self.place = 0
        """Of the last stored turn that it includes."""
        self.messages: list[Message] = []
        self.began = ""
        """The first turn's date, which the system prompt gives."""
        self.in_doubt = False
        """The last stored turn did not complete, so the provider may not take all of this."""
        self.encoding: Encoding | None = None
        self._today = ""
        self._call_ids: set[str] = set()
        self._blocks: list[Thought | list[str]] = []
        self._thinking: list[str] = []
        self._pictures: dict[str, tuple[str, ...]] = {}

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

    def add_request(
        self, request: pb.ChatRequest, text: str, date: str, *, withhold_media: bool = False
    ) -> None:
        blocks: list[Block] = []
        self.began = self.began or date
        if date != (self._today or self.began):
            self._today = date
            blocks.append(_dated(date))
        if request.context.strip():
            blocks.append(f"<context>\n{request.context}\n</context>")
        blocks += [Attachment(blob_id, withhold_media) for blob_id in request.blob_ids]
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
            shown = [Attachment(i) for call in calls for i in self._pictures.pop(call.id, ())]
            self.messages.append(Message("user", (*map(_result, made, results), *shown)))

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
            case Pictured():
                self._pictures[note.call_id] = note.blob_ids
            case Withheld():
                self._withhold(note.count)

    def suspects(self) -> list[int]:
        """Ever longer runs of messages before the last. First, those that got no reply."""
        earlier = self.messages[:-1]
        unanswered = len(list(takewhile(lambda m: m.role == "user", reversed(earlier))))
        counts = unanswered, unanswered + 2, unanswered + 16, len(earlier)
        return sorted({min(count, len(earlier)) for count in counts} - {0})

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
        self._replace(slice(cut), (_SUMMARY + note.summary,))

    def _withhold(self, count: int) -> None:
        span = slice(-1 - count, -1)
        blocks = (block for message in self.messages[span][:1] for block in message.blocks)
        results = [Result(b.call_id, LEFT_OUT, True) for b in blocks if isinstance(b, Result)]
        self._replace(span, results or (LEFT_OUT,))

    def _replace(self, span: slice, blocks: Sequence[Block]) -> None:
        """The span may hold the last mention of the date, so its stand-in gives that again."""
        dated = (_dated(self._today),) if self._today else ()
        self.messages[span] = [Message("user", (*blocks, *dated))]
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
