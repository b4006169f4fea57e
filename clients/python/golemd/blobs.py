"""Uploads and downloads."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path
from typing import BinaryIO

from golemd import errors
from golemd import v1 as pb
from golemd.connection import Connection
from golemd.encoding import well_formed

BLOB_BYTES = 32 * 1024 * 1024
PIECE_BYTES = 1024 * 1024

File = str | os.PathLike[str] | bytes | BinaryIO
"""A path, the content itself, or a file open for binary reading."""


async def upload(
    connection: Connection, file: File, session_key: str, name: str, media_type: str
) -> pb.Blob:
    own_name, data = await asyncio.to_thread(_read, file)
    if len(data) > BLOB_BYTES:
        raise errors.too_large("the file", BLOB_BYTES)
    head = pb.UploadBlobRequest(
        session_key=session_key,
        name=well_formed(name or own_name),
        media_type=media_type,
        data=data[:PIECE_BYTES],
    )

    def pieces() -> Iterator[pb.UploadBlobRequest]:
        yield head
        for start in range(PIECE_BYTES, len(data), PIECE_BYTES):
            yield pb.UploadBlobRequest(data=data[start : start + PIECE_BYTES])

    method = connection.assistant.UploadBlob
    return (await connection.retry(lambda: connection.attempt(method, pieces()))).blob


async def download(connection: Connection, blob_id: str, session_key: str) -> tuple[pb.Blob, bytes]:
    request = pb.DownloadBlobRequest(session_key=session_key, blob_id=blob_id)

    async def attempt() -> tuple[pb.Blob, bytes]:
        call = connection.start(connection.assistant.DownloadBlob, request)
        async with aclosing(connection.read(call)) as responses:
            pieces = [piece async for piece in responses]
        return pieces[0].blob, b"".join(piece.data for piece in pieces)

    return await connection.retry(attempt)


def _read(file: File) -> tuple[str, bytes]:
    """Reads one byte past the limit at most, so a huge file is refused quickly."""
    if isinstance(file, bytes):
        return "", file
    if isinstance(file, str | os.PathLike):
        with Path(file).open("rb") as opened:
            return _read(opened)
    return Path(str(getattr(file, "name", ""))).name, file.read(BLOB_BYTES + 1)
