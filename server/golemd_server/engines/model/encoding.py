"""A transcript's bytes in one provider's form, extended as the transcript grows.

The bytes depend only on the messages and the shape. So a session that was in memory and one
that was read back send the same request, and each call begins with the last one's bytes.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from golemd_server.engines.model import attachments
from golemd_server.engines.model.attachments import ReadBlob, Unreadable, open_attachment
from golemd_server.engines.model.dialect import Dialect, Model, Prompt
from golemd_server.engines.model.messages import (
    BYTES_PER_TOKEN,
    Attachment,
    Block,
    Media,
    Message,
    Result,
    Thought,
    ToolSpec,
    fair_share,
    text_of_block,
    truncate,
)

_GROUPS_AT_A_TIME = 256


@dataclass(frozen=True, slots=True)
class Shape:
    """All that decides a request's bytes, other than its messages."""

    dialect: Dialect
    model: str
    head: bytes
    head_digest: bytes
    media_types: frozenset[str]
    message_bytes: int
    result_bytes: int


def shape_of(
    dialect: Dialect, model: Model, limit: int, system: tuple[str, ...], tools: tuple[ToolSpec, ...]
) -> Shape:
    takes = model.images, model.pdfs
    return _shape(dialect, model.name, takes, model.window, limit, system, tools)


@lru_cache(maxsize=32)
def _shape(
    dialect: Dialect,
    model: str,
    takes: tuple[bool, bool],
    window: int,
    limit: int,
    system: tuple[str, ...],
    tools: tuple[ToolSpec, ...],
) -> Shape:
    head = dialect.head(model, system, tools)
    kinds = zip((attachments.IMAGES, attachments.PDFS), takes, strict=True)
    media = frozenset(kind for group, taken in kinds if taken for kind in group)
    # A caller whose message is over its own budget gets an error. A tool's output is not the
    # caller's doing, so it is cut to fit the budget as well.
    sizes = window // 2 * BYTES_PER_TOKEN, limit // 3 * BYTES_PER_TOKEN
    return Shape(dialect, model, head, hashlib.sha256(head).digest(), media, *sizes)


class Group(msgspec.Struct, frozen=True, gc=False):
    """Neighbouring messages of one role, which go out as one. The sums include all before it."""

    start: int
    digest: bytes
    tokens: int
    size: int
    """The bytes held in memory, as messages and encoded."""
    media_bytes: int
    blocks: int
    loop_thought: bool | None
    """Whether the first reply since the user last spoke begins with a thought."""


class Encoding:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.correction = 0
        """The provider's last count of the input, less the estimate of the same input."""
        self.truncated = False
        """Whether the last message was cut short."""
        self.unreadable: list[Unreadable] = []
        """The last message's attachments that the model cannot take."""
        head_tokens = len(shape.head) // BYTES_PER_TOKEN
        self.groups = [Group(0, shape.head_digest, head_tokens, 0, 0, 0, None)]
        """The first stands for the head."""
        self._pieces: list[bytes] = []
        self._encoded = 0

    def copy(self) -> "Encoding":
        twin = Encoding(self.shape)
        twin.correction, twin._encoded = self.correction, self._encoded
        twin.groups, twin._pieces = self.groups.copy(), self._pieces.copy()
        return twin

    @property
    def tokens(self) -> int:
        return self.groups[-1].tokens + self.correction

    @property
    def media_bytes(self) -> int:
        return self.groups[-1].media_bytes

    def calibrate(self, counted: int) -> None:
        # A server that drops what does not fit reports too little, so only so much is believed.
        estimate = self.groups[-1].tokens
        self.correction = max(counted, estimate * 2 // 3) - estimate

    @property
    def binding(self) -> str:
        """What a thought that the model has next is bound to."""
        if self.shape.dialect.binds_thoughts_to_prefix:
            return self.groups[-1].digest.hex()
        return self.shape.model

    def prompt(self) -> Prompt:
        last, earlier = self.groups[-1], self.groups[max(len(self.groups) - 3, 0)]
        new_blocks = last.blocks - earlier.blocks
        return Prompt(self.shape.head, self._pieces, new_blocks, last.loop_thought is False)

    async def extend(self, messages: Sequence[Message], read_blob: ReadBlob) -> None:
        """Encode the messages that were added since the last time."""
        while (start := self._encoded) < len(messages):
            role, end = messages[start].role, start + 1
            while end < len(messages) and messages[end].role == role:
                end += 1
            if start and messages[start - 1].role == role:
                start = self.groups.pop().start
                self._pieces.pop()
            blocks: list[Block] = []
            for message in messages[start:end]:
                if role == "user":
                    blocks += self._fit(message, await self._read(message, read_blob))
                else:
                    blocks += (b for b in message.blocks if self._still_holds(b))
            self._append(start, messages[start:end], blocks)
            self._encoded = end
            if len(self.groups) % _GROUPS_AT_A_TIME == 0:
                await asyncio.sleep(0)

    def _still_holds(self, block: Block) -> bool:
        """A signature covers all that came before it. After any change it would be refused."""
        return not isinstance(block, Thought) or block.binding == self.binding

    async def _read(self, message: Message, read_blob: ReadBlob) -> list[Block]:
        self.unreadable = []
        blocks: list[Block] = []
        for block in message.blocks:
            if not isinstance(block, Attachment):
                blocks.append(block)
                continue
            media_types = frozenset() if block.withheld else self.shape.media_types
            opened = open_attachment(*await read_blob(block.blob_id), media_types)
            if isinstance(opened, Unreadable):
                self.unreadable.append(opened)
            blocks.append(opened.note if isinstance(opened, Unreadable) else opened)
        return blocks

    def _fit(self, message: Message, blocks: list[Block]) -> list[Block]:
        texts = [text_of_block(block) for block in blocks]
        limit = self.shape.result_bytes if message.answers_calls else self.shape.message_bytes
        share = fair_share(texts, limit)
        self.truncated = share is not None
        return blocks if share is None else [_truncated(block, share) for block in blocks]

    def _append(self, start: int, messages: Sequence[Message], blocks: list[Block]) -> None:
        role, last = messages[0].role, self.groups[-1]
        piece = self.shape.dialect.message(role, blocks)
        text_bytes, tokens, media = len(piece), last.tokens, last.media_bytes
        for block in blocks:
            if isinstance(block, Media):
                text_bytes -= len(block.base64)
                tokens, media = tokens + block.tokens, media + len(block.base64)
        loop_thought = last.loop_thought
        if role == "user" and not messages[-1].answers_calls:
            loop_thought = None
        elif role == "assistant" and loop_thought is None:
            loop_thought = isinstance(blocks[0], Thought)
        held = sum([len(text_of_block(block)) for m in messages for block in m.blocks])
        self._pieces.append(piece)
        self.groups.append(
            Group(
                start=start,
                digest=hashlib.sha256(last.digest + piece).digest(),
                tokens=tokens + text_bytes // BYTES_PER_TOKEN,
                size=last.size + len(piece) + held,
                media_bytes=media,
                blocks=last.blocks + len(blocks),
                loop_thought=loop_thought,
            )
        )


def _truncated(block: Block, limit: int) -> Block:
    if isinstance(block, Result):
        return msgspec.structs.replace(block, content=truncate(block.content, limit))
    return truncate(block, limit) if isinstance(block, str) else block
