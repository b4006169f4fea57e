"""Files of a session, stored in chunks so that none is ever held or written whole.

A blob's `sequence` is where its session stood when it was finished, so a later reset
erases it with the events around it. It is NULL while the upload is under way.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Collection
from contextlib import suppress
from functools import partial

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import RequestError, not_found, too_large
from golemd_server.journal import reading
from golemd_server.journal.database import Connection
from golemd_server.journal.group import Group, LockedSession
from golemd_server.journal.journal import Journal
from golemd_server.journal.rows import SessionRow

_CHUNK_BYTES = limits.MIB
UPLOAD_SECONDS = 3600


async def find(connection: Connection, session: SessionRow | None, blob_id: str) -> pb.Blob:
    found = session and await connection.fetch(
        "SELECT name, media_type, size FROM blobs"
        " WHERE id = $1 AND session_id = $2 AND sequence >= $3",
        *(blob_id, session.id, session.reset_sequence),
    )
    if not found:
        raise not_found("blob", blob_id)
    name, media_type, size = found[0]
    return pb.Blob(id=blob_id, name=name, media_type=media_type, size=size)


async def require(session: LockedSession, blob_ids: Collection[str]) -> None:
    for blob_id in blob_ids:
        await find(session.group.transaction, session.row, blob_id)


async def keep(session: LockedSession, blob_ids: Collection[str]) -> None:
    """Carry blobs over the reset that was just appended."""
    if blob_ids:
        await session.group.transaction.execute(
            "UPDATE blobs SET sequence = $1 WHERE session_id = $2 AND id = ANY($3)",
            *(session.row.sequence, session.row.id, list(blob_ids)),
        )


async def store(session: LockedSession, blob: pb.Blob, data: bytes) -> None:
    """Write a whole blob in this commit."""
    *starts, last = range(0, len(data) + 1, _CHUNK_BYTES)
    for start in starts:
        await _add_chunk(blob.id, start, data[start : start + _CHUNK_BYTES], session.group)
    await _finish(blob, last, data[last:], session)


async def upload(journal: Journal, path: str, blob: pb.Blob, pieces: AsyncIterable[bytes]) -> None:
    """Write a blob as it arrives, a commit for each chunk, and fill in its size."""
    buffer = bytearray()
    stored = 0
    try:
        async for piece in pieces:
            blob.size += len(piece)
            if blob.size > limits.BLOB_BYTES:
                raise too_large("data", limits.BLOB_BYTES)
            buffer += piece
            while len(buffer) >= _CHUNK_BYTES:
                chunk = bytes(buffer[:_CHUNK_BYTES])
                del buffer[:_CHUNK_BYTES]
                start, stored = stored, stored + len(chunk)
                await journal.write(partial(_add_chunk, blob.id, start, chunk))
        await journal.change(path, partial(_finish, blob, stored, bytes(buffer)))
    except BaseException:
        if stored:
            with suppress(RequestError):  # Then it is swept once it is overdue.
                await journal.write(partial(_abandon, blob.id))
        raise


async def download(
    journal: Journal, path: str, blob_id: str
) -> AsyncGenerator[tuple[pb.Blob, bytes]]:
    start = 0
    while True:
        async with journal.read() as connection:
            blob = await find(connection, await reading.find_session(connection, path), blob_id)
            [(data,)] = await connection.fetch(
                "SELECT data FROM chunks WHERE blob_id = $1 AND start = $2", blob_id, start
            )
        yield blob, data
        start += _CHUNK_BYTES
        if start >= blob.size:
            return
        await asyncio.sleep(0)


async def delete_some(blob_id: str, group: Group) -> None:
    """Delete a few chunks of a blob that nobody can read, and at last the blob."""
    deleted = await group.transaction.fetch(
        "DELETE FROM chunks WHERE blob_id = $1 AND start IN"
        " (SELECT start FROM chunks WHERE blob_id = $1 LIMIT 2) RETURNING start",
        blob_id,
    )
    if len(deleted) < 2:
        await group.transaction.execute("DELETE FROM blobs WHERE id = $1", blob_id)


async def _add_chunk(blob_id: str, start: int, data: bytes, group: Group) -> None:
    if start == 0:
        await group.transaction.execute(
            "INSERT INTO blobs VALUES ($1, 0, NULL, '', '', 0, $2)", blob_id, group.now
        )
    elif not await group.transaction.fetch(
        "SELECT 1 FROM blobs WHERE id = $1 AND create_time > $2",
        *(blob_id, group.now - UPLOAD_SECONDS),
    ):
        raise too_large("upload", UPLOAD_SECONDS, "seconds")
    await group.transaction.execute("INSERT INTO chunks VALUES ($1, $2, $3)", blob_id, start, data)


async def _finish(blob: pb.Blob, start: int, rest: bytes, session: LockedSession) -> None:
    await _add_chunk(blob.id, start, rest, session.group)
    await session.group.transaction.execute(
        "UPDATE blobs SET session_id = $2, sequence = $3, name = $4, media_type = $5, size = $6"
        " WHERE id = $1",
        *(blob.id, session.row.id, session.row.sequence, blob.name, blob.media_type, blob.size),
    )
    session.touch()


async def _abandon(blob_id: str, group: Group) -> None:
    await group.transaction.execute(
        "UPDATE blobs SET create_time = 0 WHERE id = $1 AND sequence IS NULL", blob_id
    )
