"""Keeps each part small: large content becomes a preview and a blob."""

from dataclasses import dataclass

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.journal.rows import new_id
from golemd_server.unicode import clip

Content = pb.Thinking | pb.ToolCall | pb.ToolResult | pb.Custom

_FIELDS = {
    pb.Thinking: ("content", "text/plain"),
    pb.ToolCall: ("arguments_json", "application/json"),
    pb.ToolResult: ("content", "text/plain"),
    pb.Custom: ("value_json", "application/json"),
}


@dataclass(frozen=True, slots=True)
class Spill:
    """A blob to store in the same commit as the part that points to it."""

    blob: pb.Blob
    data: bytes


def spill(content: Content) -> list[Spill]:
    """Cut the content down to its preview if it is large, and return the blob to store."""
    content.ClearField("overflow")
    field, media_type = _FIELDS[type(content)]
    whole: str = getattr(content, field)
    data = whole.encode()
    if len(data) <= limits.PART_BYTES:
        return []
    if len(data) > limits.BLOB_BYTES:
        data = clip(whole, limits.BLOB_BYTES).encode()
    blob = pb.Blob(id=new_id(), media_type=media_type, size=len(data))
    setattr(content, field, clip(whole, limits.PREVIEW_BYTES))
    content.overflow.CopyFrom(pb.Overflow(blob_id=blob.id, size=blob.size))
    return [Spill(blob, data)]
