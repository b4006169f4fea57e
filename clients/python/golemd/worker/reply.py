"""A STREAMING reply, as its worker writes it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import grpc

from golemd import errors
from golemd import v1 as pb
from golemd.connection import Connection
from golemd.encoding import well_formed
from golemd.errors import CallError
from golemd.worker.parts import Fingerprint, to_part
from golemd.worker.patches import PatchQueue

BODY_BYTES = 2 * 1024 * 1024
PARTS = 10_000


class SnapshotMismatchError(Exception):
    """A stored reply is not what its worker wrote."""


class Reply:
    """Writes return at once and are stored in order, whatever the connection does.

    If the server refuses one, the next write, `flush` or `finalize` raises its error. The
    reply can then still be failed, refused or cancelled. As a context manager it finalizes
    itself, or fails if the block raises.
    """

    def __init__(
        self, connection: Connection, lease_id: str, session_key: str, snapshot: pb.Message
    ) -> None:
        if snapshot.state != pb.MESSAGE_STATE_STREAMING:
            raise _finished(snapshot.state, snapshot.stop_reason)
        self.id = snapshot.id
        self.session_key = session_key
        self._connection = connection
        self._snapshot = snapshot
        address = pb.PatchReplyRequest(lease_id=lease_id, session_key=session_key, reply_id=self.id)
        self._queue = PatchQueue(connection, address)
        self._body = bytearray(snapshot.body.encode())
        self._half = ""  # The first half of a surrogate pair, which waits for the second.
        self._parts = [Fingerprint.of(part) for part in snapshot.parts]
        self._finish: pb.Finish | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self.is_finished:
            try:
                await self.finalize()
            except CallError:
                await self.abandon()
                raise
        elif kind is not None:
            await self.abandon()

    @property
    def body(self) -> str:
        """The body, with the writes that are still queued."""
        return self._body.decode()

    @property
    def part_count(self) -> int:
        return len(self._parts)

    @property
    def is_finished(self) -> bool:
        """This worker has finished it, or is doing so."""
        return self._finish is not None

    @property
    def error(self) -> CallError | None:
        """Why the server refused a write, if it has."""
        return self._queue.error

    async def opened(self) -> pb.Message:
        """The reply as it was when it was bound or started."""
        return self._snapshot

    async def flush(self) -> None:
        """Wait until every write so far is on the server's disk."""
        await self._queue.flush()

    def append_body(self, text: str) -> None:
        self._check_writable()
        text, half = self._half + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, half = text[:-1], text[-1]
        if text:
            text = well_formed(text)
            data = _within_limit(text, len(self._body))
            self._queue.append(text, len(data), len(self._body))
            self._body += data
        self._half = half

    def set_body(self, body: str) -> None:
        self._check_writable()
        body = well_formed(body)
        data = _within_limit(body, 0)
        self._queue.set_body(body, len(data))
        self._body, self._half = bytearray(data), ""

    def add_part(self, part: object) -> int:
        """Add a `pb.Part`, one of its kinds such as `pb.ToolCall`, or any JSON value.

        Returns its index.
        """
        self._check_writable()
        if len(self._parts) >= PARTS:
            raise errors.too_large("parts", PARTS, "parts")
        added = to_part(part)
        self._queue.add_part(added)
        self._parts.append(Fingerprint.of(added))
        return len(self._parts) - 1

    add_tool_result = add_part

    def replace_part(self, index: int, part: object) -> None:
        self._check_writable()
        if not 0 <= index < len(self._parts):
            raise errors.refusal(
                grpc.StatusCode.OUT_OF_RANGE,
                "PART_INDEX_OUT_OF_RANGE",
                f"the reply has {len(self._parts)} parts, so none at index {index}",
                part_count=len(self._parts),
            )
        replacement = to_part(part)
        self._queue.replace_part(index, replacement)
        self._parts[index] = Fingerprint.of(replacement)

    def set_parts(self, parts: Iterable[object]) -> None:
        self._check_writable()
        replacements = pb.PartList(parts=map(to_part, parts))
        self._queue.set_parts(replacements)
        self._parts = [Fingerprint.of(part) for part in replacements.parts]

    async def finalize(self, *, stop_reason: str = "") -> pb.Message:
        """End the reply COMPLETED. Like the next three, returns the stored reply, checked."""
        return await self._end(pb.MESSAGE_STATE_COMPLETED, stop_reason)

    async def fail(self, *, body: str | None = None, stop_reason: str = "") -> pb.Message:
        """End the reply FAILED. It keeps its text unless `body` is given."""
        return await self._end(pb.MESSAGE_STATE_FAILED, stop_reason, body)

    async def refuse(self, *, stop_reason: str = "") -> pb.Message:
        return await self._end(pb.MESSAGE_STATE_REFUSED, stop_reason)

    async def cancel(self, *, stop_reason: str = "") -> pb.Message:
        return await self._end(pb.MESSAGE_STATE_CANCELLED, stop_reason)

    async def abandon(self) -> None:
        """Fail the reply because its writer broke, unless it has ended anyway."""
        if not self.is_finished:
            with suppress(*errors.REPLY_GONE):
                await self.fail(stop_reason="worker_error")

    def assert_terminal_snapshot(self, stored: pb.Message) -> None:
        """Raise unless a message has the state, stop reason, body and parts that were written."""
        if self._finish is None:
            raise SnapshotMismatchError(f"reply {self.id} has not been finished")
        parts = [Fingerprint.of(part) for part in stored.parts]
        same = {
            "id": stored.id == self.id,
            "state": stored.state == self._finish.state,
            "stop reason": stored.stop_reason == self._finish.stop_reason,
            "body": stored.body == self.body,
            "parts": len(parts) == len(self._parts)
            and all(map(Fingerprint.matches, parts, self._parts)),
        }
        if differences := [name for name, is_same in same.items() if not is_same]:
            raise SnapshotMismatchError(f"reply {self.id} differs in {', '.join(differences)}")

    async def _end(
        self, state: pb.MessageState.ValueType, stop_reason: str, body: str | None = None
    ) -> pb.Message:
        finish = pb.Finish(state=state, stop_reason=well_formed(stop_reason))
        if state != pb.MESSAGE_STATE_COMPLETED and not self.is_finished:
            await self._forgive_refusal()
        if self._finish != finish:
            if body is not None:
                self.set_body(body)
            self._check_writable()
            if self._half:
                self._half = ""
                self.append_body("\ufffd")
            self._queue.finish(finish)
            self._finish = finish
        try:
            await self.flush()
        except CallError:
            self._finish = None
            raise
        stored = await read_message(self._connection, self.session_key, self.id)
        self.assert_terminal_snapshot(stored)
        return stored

    async def _forgive_refusal(self) -> None:
        """Carry on from what is stored, unless the reply is no longer this worker's."""
        try:
            await self.flush()
        except errors.REPLY_GONE:
            raise
        except CallError:
            stored = await read_message(self._connection, self.session_key, self.id)
            self._body, self._half = bytearray(stored.body.encode()), ""
            self._parts = [Fingerprint.of(part) for part in stored.parts]
            self._queue.error = None

    def _check_writable(self) -> None:
        if self._queue.error is not None:
            raise self._queue.error
        if self._finish is not None:
            raise _finished(self._finish.state, self._finish.stop_reason)


async def read_message(connection: Connection, session_key: str, message_id: str) -> pb.Message:
    request = pb.GetMessageRequest(session_key=session_key, message_id=message_id)
    return (await connection.call(connection.replies.GetMessage, request)).message


def _within_limit(text: str, offset: int) -> bytes:
    data = text.encode()
    if offset + len(data) > BODY_BYTES:
        raise errors.too_large("body", BODY_BYTES)
    return data


def _finished(state: pb.MessageState.ValueType, stop_reason: str) -> CallError:
    name = pb.MessageState.Name(state)
    return errors.refusal(
        grpc.StatusCode.FAILED_PRECONDITION,
        "REPLY_FINISHED",
        f"the reply has already ended as {name}",
        state=name,
        stop_reason=stop_reason,
    )
