"""Queues one reply's writes, merges them, and sends them in order until each is stored."""

import asyncio
import uuid
from collections import deque
from contextlib import aclosing
from dataclasses import dataclass, field

from golemd import errors
from golemd import v1 as pb
from golemd.backoff import Backoff
from golemd.connection import Connection
from golemd.errors import CallError

QUEUE_BYTES = 32 * 1024 * 1024
MERGE_BYTES = 1024 * 1024
# About what a patch takes in memory beside its content.
_PATCH_BYTES = 1024


class QueueFullError(Exception):
    """Too much awaits the server. The write was not made: `await reply.flush()` first."""


@dataclass(slots=True)
class _Patch:
    request: pb.PatchReplyRequest
    text: list[str] = field(default_factory=list)
    size: int = _PATCH_BYTES

    def seal(self) -> pb.PatchReplyRequest:
        """Give the patch its key. From then on it never changes, so a retry is safe."""
        if not self.request.operation_key:
            self.request.operation_key = uuid.uuid4().hex
            if self.text:
                self.request.append.text = "".join(self.text)
                self.text.clear()
        return self.request


class PatchQueue:
    """Writes merge only where the order in which a patch applies its fields is theirs too."""

    def __init__(self, connection: Connection, address: pb.PatchReplyRequest) -> None:
        self._connection = connection
        self._address = address
        self._patches: deque[_Patch] = deque()
        self._size = 0
        self._sender: asyncio.Task[None] | None = None
        self.error: CallError | None = None
        """Why the server refused a patch. The writes behind it were dropped."""

    def append(self, text: str, size: int, offset: int) -> None:
        tail = self._tail()
        patch = self._take(size, tail if tail and not tail.request.add_parts else None)
        if not patch.text:
            patch.request.append.offset = offset
        patch.text.append(text)

    def set_body(self, body: str, size: int) -> None:
        tail = self._tail()
        self._take(size, None).request.set_body = body
        if tail and not tail.request.add_parts and not tail.request.HasField("replace_part"):
            del self._patches[-2]  # It holds only text, which this body replaces.
            self._size -= tail.size

    def add_part(self, part: pb.Part) -> None:
        self._take(part.ByteSize(), self._tail()).request.add_parts.append(part)

    def replace_part(self, index: int, part: pb.Part) -> None:
        tail = self._tail()
        if tail and tail.request.HasField("replace_part"):
            tail = tail if tail.request.replace_part.index == index else None
        replacement = pb.IndexedPart(index=index, part=part)
        self._take(part.ByteSize(), tail).request.replace_part.CopyFrom(replacement)

    def set_parts(self, parts: pb.PartList) -> None:
        self._take(parts.ByteSize(), None).request.set_parts.CopyFrom(parts)

    def finish(self, finish: pb.Finish) -> None:
        """Even a full queue has room for this."""
        self._take(0, None, check=False).request.finish.CopyFrom(finish)

    async def flush(self) -> None:
        if self._sender is not None:
            await asyncio.wait([self._sender])  # A cancelled caller leaves it running.
        if self.error is not None:
            raise self.error

    def _tail(self) -> _Patch | None:
        """The last patch, if it may still change."""
        tail = self._patches[-1] if self._patches else None
        if tail is None or tail.request.operation_key or tail.request.HasField("set_parts"):
            return None
        return tail

    def _take(self, size: int, patch: _Patch | None, *, check: bool = True) -> _Patch:
        """Find room for a write: in this patch, or else in a new one."""
        if size > QUEUE_BYTES:
            raise errors.too_large("one write", QUEUE_BYTES)
        if check and self._size + size > QUEUE_BYTES:
            raise QueueFullError(f"over {QUEUE_BYTES:,} bytes are unsent: await flush() first")
        if patch is None or patch.size + size > MERGE_BYTES:
            patch = _Patch(pb.PatchReplyRequest())
            patch.request.CopyFrom(self._address)
            self._patches.append(patch)
            self._size += patch.size
        patch.size += size
        self._size += size
        if self._sender is None:
            self._sender = asyncio.create_task(self._send_all())
        return patch

    async def _send_all(self) -> None:
        backoff = Backoff(self._connection.clock)
        failed = False
        try:
            while self._patches:
                # gRPC can lose a stream's receipts and error while it is still writing, so the
                # patch that a failure stopped at is tried alone.
                alone = failed or len(self._patches) == 1
                try:
                    await (self._send_one() if alone else self._send_many())
                    failed = False
                    backoff.reset()
                except CallError as error:
                    if error.transient:
                        await backoff.wait()
                    elif alone:
                        self._drop_all(error)
                    failed = True
        finally:
            self._sender = None

    async def _send_one(self) -> None:
        request = self._patches[0].seal()
        await self._connection.attempt(self._connection.replies.PatchReply, request)
        self._stored()

    async def _send_many(self) -> None:
        """Pipeline the patches that could not merge, at the cost of one round trip."""
        requests = [pb.StreamReplyPatchesRequest(patch=patch.seal()) for patch in self._patches]
        call = self._connection.start(self._connection.replies.StreamReplyPatches, iter(requests))
        stored = 0
        async with aclosing(self._connection.read(call)) as responses:
            async for response in responses:
                for _ in response.receipts:
                    self._stored()
                    stored += 1
        if stored < len(requests):
            raise errors.dropped("the stream ended early")

    def _stored(self) -> None:
        self._size -= self._patches.popleft().size

    def _drop_all(self, error: CallError) -> None:
        refused = self._patches[0].request
        self._patches.clear()
        self._size = 0
        self.error = self.error or error
        has_text = refused.HasField("append") or refused.HasField("set_body")
        if has_text and (refused.add_parts or refused.HasField("replace_part")):
            # A bad part must not take along the text that it was merged with.
            for name in ("operation_key", "add_parts", "replace_part"):
                refused.ClearField(name)
            self._patches.append(_Patch(refused, size=0))
            self._patches[0].seal()
