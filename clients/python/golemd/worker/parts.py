"""Makes parts, and recognises them in a stored reply."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from golemd import v1 as pb
from golemd.encoding import to_json, well_formed

_KINDS = {
    pb.Thinking: "thinking",
    pb.ToolCall: "tool_call",
    pb.ToolResult: "tool_result",
    pb.File: "file",
    pb.Custom: "custom",
}
# For each kind, the fields that name a part and the field with its content.
_FIELDS = {
    "thinking": ((), "content"),
    "tool_call": (("id", "name", "toolset"), "arguments_json"),
    "tool_result": (("tool_call_id", "is_error"), "content"),
    "file": ((), "blob_id"),
    "custom": (("type",), "value_json"),
}


def to_part(value: object) -> pb.Part:
    """Take a `Part`, one of its kinds, or any JSON value, which becomes a custom part."""
    if isinstance(value, pb.Part):
        if value.WhichOneof("kind") is None:
            raise ValueError("the part has no kind")
        return value
    part = pb.Part()
    if type(value) in _KINDS:
        getattr(part, _KINDS[type(value)]).CopyFrom(value)
    else:
        name = value.get("type") if isinstance(value, Mapping) else None
        part.custom.type = well_formed(name) if name and isinstance(name, str) else "json"
        part.custom.value_json = to_json(value)
    return part


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """Stands for a part, so that the writer need not keep its content."""

    names: tuple[object, ...]
    size: int | None
    digest: bytes | None

    @classmethod
    def of(cls, part: pb.Part) -> "Fingerprint":
        """What the server has shortened is left unknown."""
        kind = part.WhichOneof("kind")
        if kind is None:  # One that a newer server knows.
            return cls((), None, None)
        value, (name_fields, content_field) = getattr(part, kind), _FIELDS[kind]
        names = (kind, *(getattr(value, field) for field in name_fields))
        if kind != "file" and value.HasField("overflow"):
            return cls(names, value.overflow.size, None)
        if part.clipped:
            return cls(names, None, None)
        content = getattr(value, content_field).encode()
        return cls(names, len(content), hashlib.sha256(content).digest())

    def matches(self, other: "Fingerprint") -> bool:
        pairs = (self.names, other.names), (self.size, other.size), (self.digest, other.digest)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)
