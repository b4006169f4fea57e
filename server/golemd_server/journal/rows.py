"""The rows of the sessions, turns and events tables."""

import hashlib
import os

import msgspec
from google.protobuf.message import Message

from golemd import v1 as pb
from golemd_server.records import Entry, Record

# An event row's kind, for the statements that must pick rows without parsing them.
OTHER, TEXT, THINKING, COMPLETION, RECORD = range(5)


def new_id() -> str:
    return os.urandom(12).hex()


def digest(request: Message) -> bytes:
    """Tells a retry from another request with the same id."""
    return hashlib.sha256(request.SerializeToString(deterministic=True)).digest()[:16]


def session_path(tenant: str, key: str) -> str:
    """A session's one name in the store. No tenant's name holds a line break."""
    return f"{tenant}\n{key}"


def split_path(path: str) -> tuple[str, str]:
    tenant, _, key = path.partition("\n")
    return tenant, key


class SessionRow(msgspec.Struct, gc=False):
    id: int
    path: str
    tenant: str
    create_time: float
    update_time: float
    sequence: int = 0
    reset_sequence: int = 0
    """The last `reset` event. All before it counts as erased, even if it is not yet deleted."""
    error_sequence: int = 0
    records: int = 0
    """How many private records it has had. They take this as their ordinal, and no sequence."""

    @property
    def conversation(self) -> str:
        return f"{self.id:x}-{self.reset_sequence:x}"


class TurnRow(msgspec.Struct, gc=False):
    session_id: int
    position: int
    """The sequence of its first event: its order in the queue and in the history."""
    id: str
    """Also the id of its reply."""
    request_id: str | None = None
    request_hash: bytes | None = None
    traceparent: str = ""
    prompted: bool = True
    """False if a worker opened it, outside the queue."""
    cancel_on_disconnect: bool = False
    for_worker: bool = False
    """A worker writes it, so it outlives its owner."""
    owner: str | None = None
    """The process that holds it."""
    epoch: int = 0
    """Rises with each change of owner. A write that knows another epoch is refused."""
    lease_id: str | None = None
    create_time: float = 0
    start_time: float | None = None
    deadline: float | None = None
    place: int | None = None
    """Its order in the transcript: where it started, or else where it ended."""
    end_sequence: int | None = None
    compacted: int = 0
    """Its text is merged up to this sequence."""
    body_bytes: int = 0
    thinking_bytes: int = 0
    event_bytes: int = 0
    part_count: int = 0
    thinking_at: int | None = None
    """The body offset of the last part, if that is thinking which may still grow."""
    pending: bytes | None = None
    usage: bytes | None = None

    @property
    def running(self) -> bool:
        """Whether an open turn is the one that its session's queue waits for."""
        return self.prompted and self.start_time is not None

    @property
    def pending_calls(self) -> dict[str, pb.Actor.ValueType]:
        """The tool calls that await an answer, and who must give it."""
        return msgspec.msgpack.decode(self.pending) if self.pending else {}

    def set_pending_calls(self, calls: dict[str, pb.Actor.ValueType]) -> None:
        self.pending = msgspec.msgpack.encode(calls) if calls else None


SESSION_COLUMNS = ", ".join(f"sessions.{name}" for name in SessionRow.__struct_fields__)
TURN_COLUMNS = ", ".join(f"turns.{name}" for name in TurnRow.__struct_fields__)


def decode_entry(kind: int, data: bytes) -> Entry:
    if kind == RECORD:
        return Record(*msgspec.msgpack.decode(data))
    return pb.StreamEvent.FromString(data)


def encode_record(record: Record) -> bytes:
    return msgspec.msgpack.encode((record.kind, record.data))
