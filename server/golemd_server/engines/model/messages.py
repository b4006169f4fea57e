"""A conversation as a model sees it, in no provider's form."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from golemd_server.unicode import mend

# Low for English, so that an estimate errs on the side of fitting.
BYTES_PER_TOKEN = 3


class Thought(msgspec.Struct, frozen=True, gc=False):
    """A finished block of reasoning."""

    kind: str
    """The provider's name for it."""
    seal: str
    """Its signature, or its encrypted content."""
    binding: str
    """Names what it was made from. It is sent back only while that is unchanged."""
    text: str = ""


class Call(msgspec.Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str


class Result(msgspec.Struct, frozen=True, gc=False):
    call_id: str
    content: str
    is_error: bool


class Attachment(msgspec.Struct, frozen=True, gc=False):
    """A blob, which is read only when its message is encoded."""

    blob_id: str
    withheld: bool = False
    """If it is an image or a PDF, the model gets only its name."""


class Media(msgspec.Struct, frozen=True, gc=False):
    """An attached image or PDF, once read."""

    name: str
    media_type: str
    base64: str
    tokens: int


Block = str | Thought | Call | Result | Attachment | Media
Role = Literal["user", "assistant"]


class Message(msgspec.Struct, frozen=True, gc=False):
    """Never empty. The results of a message's calls begin the next message."""

    role: Role
    blocks: tuple[Block, ...]

    @property
    def answers_calls(self) -> bool:
        return isinstance(self.blocks[0], Result)


class ToolSpec(msgspec.Struct, frozen=True, gc=False):
    name: str
    description: str
    schema: bytes


def text_of_block(block: Block) -> str:
    match block:
        case str():
            return block
        case Thought():
            return block.text + block.seal
        case Call():
            return block.arguments
        case Result():
            return block.content
    return ""


def is_json_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False


def object_json(arguments: str) -> str:
    """Providers take back only an object as a call's arguments, so anything else goes in one."""
    if is_json_object(arguments):
        return arguments
    return msgspec.json.encode({"unparsed": mend(arguments)}).decode()


def truncate(text: str, limit: int) -> str:
    """Keep about `limit` bytes of a text's start and end, and say what is missing."""
    data = text.encode()
    if len(data) <= limit:
        return text
    half = max(limit // 2, 1)
    start, end = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    return f"{start}\n[truncated: {len(data) - 2 * half:,} bytes are left out here]\n{end}"


def fair_share(texts: Sequence[str], limit: int) -> int | None:
    """The size to cut the longest texts to so that all fit. None if they do already."""
    if sum(map(len, texts)) * 4 <= limit:
        return None
    sizes = sorted(len(text.encode()) for text in texts)
    for done, size in enumerate(sizes):
        share = limit // (len(sizes) - done)
        if size > share:
            return share
        limit -= size
    return None
