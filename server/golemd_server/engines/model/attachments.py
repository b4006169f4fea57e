"""Reads an attached blob into a block that a model can take."""

import base64
import re
from collections.abc import Awaitable, Callable

import msgspec

from golemd import v1 as pb
from golemd_server.engines.model.messages import Media

ReadBlob = Callable[[str], Awaitable[tuple[pb.Blob, bytes]]]

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDFS = frozenset({"application/pdf"})
_TEXT = re.compile(
    r"text/.+|.+\+(json|xml|yaml)"
    r"|application/(x-)?(json|jsonl|ndjson|xml|yaml|toml|javascript|sql|sh)"
)
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_TOKENS_PER_PICTURE = 1600


class Unreadable(msgspec.Struct, frozen=True):
    label: str
    problem: str

    @property
    def note(self) -> str:
        return f"[{self.label} is attached, but not shown]"


def open_attachment(
    blob: pb.Blob, data: bytes, media_types: frozenset[str]
) -> str | Media | Unreadable:
    kind = blob.media_type.partition(";")[0].strip().lower()
    kind = "image/jpeg" if kind == "image/jpg" else kind
    name = msgspec.json.encode(blob.name).decode()
    label = f"the file {name} ({kind})"
    # Names such as Dockerfile or x.toml tell an upload nothing of their type.
    if _TEXT.fullmatch(kind) or (kind == "application/octet-stream" and b"\0" not in data):
        try:
            return f"<file name={name}>\n{data.decode('utf-8-sig')}\n</file>"
        except UnicodeDecodeError:
            return Unreadable(label, "is not UTF-8 text")
    if kind not in media_types:
        takes = ", ".join(["text", *sorted(media_types)])
        return Unreadable(label, f"is of a type that this model cannot take: it takes {takes}")
    if not data:
        return Unreadable(label, "is empty")
    pictures = max(len(_PDF_PAGE.findall(data)), 1) if kind in PDFS else 1
    return Media(blob.name, kind, base64.b64encode(data).decode(), pictures * _TOKENS_PER_PICTURE)
