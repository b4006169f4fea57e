import random

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.testing import ScriptedEngine
from tests.harness.events import eventually, refused
from tests.harness.servers import read_all


async def upload(server, data, piece=700_000, **fields):
    pieces = [pb.UploadBlobRequest(data=data[:piece], **fields)]
    pieces += [
        pb.UploadBlobRequest(data=data[n : n + piece]) for n in range(piece, len(data), piece)
    ]
    return (await server.stub.UploadBlob(iter(pieces))).blob


async def download(server, blob_id, **fields):
    call = server.stub.DownloadBlob(pb.DownloadBlobRequest(blob_id=blob_id, **fields))
    pieces = await read_all(call)
    return pieces[0].blob, b"".join(piece.data for piece in pieces)


async def chunks(server):
    async with server.runtime.journal.read() as connection:
        return (await connection.fetch("SELECT count(*) FROM chunks"))[0][0]


async def test_blobs_of_every_size_come_back_exactly(serve):
    server = await serve()
    for size in (0, 1, limits.MIB, limits.MIB + 1, limits.BLOB_BYTES):
        data = random.Random(size).randbytes(size)
        blob = await upload(server, data, name="../../a.pdf")
        assert (blob.size, blob.name, blob.media_type) == (size, "../../a.pdf", "application/pdf")
        assert await download(server, blob.id) == (blob, data)


async def test_an_upload_that_is_too_large_or_cut_off_leaves_nothing(serve):
    server = await serve()
    call = server.stub.UploadBlob()
    await call.write(pb.UploadBlobRequest(data=bytes(3_000_000)))
    await eventually(lambda: chunks(server))
    call.cancel()
    with refused("INVALID_ARGUMENT", "TOO_LARGE"):
        await upload(server, bytes(limits.BLOB_BYTES + 1), piece=limits.BLOB_BYTES + 1)

    async def swept():
        return not await chunks(server)

    await eventually(swept)


async def test_a_blob_belongs_to_its_session_and_goes_with_it(serve):
    server = await serve()
    blob = await upload(server, b"mine", session_key="a")
    await server.chat(session_key="b")
    with refused("NOT_FOUND", "NOT_FOUND"):
        await download(server, blob.id, session_key="b")
    with refused("NOT_FOUND", "NOT_FOUND"):
        await server.chat(session_key="b", blob_ids=[blob.id], reset=True)
    assert len(await server.history(session_key="b")) == 2
    await server.reset(session_key="a")
    with refused("NOT_FOUND", "NOT_FOUND"):
        await download(server, blob.id, session_key="a")
    assert await chunks(server) == 0


async def test_an_attachment_survives_the_reset_of_its_own_chat(serve):
    async def read_back(turn):
        turn.text((await turn.blob(turn.request.blob_ids[0]))[1].decode())

    server = await serve(ScriptedEngine(read_back))
    kept, other = await upload(server, b"kept"), await upload(server, b"other")
    events = await server.chat("", blob_ids=[kept.id], reset=True)
    assert events[-1].completion.text == "kept"

    async def swept():
        return await chunks(server) == 1

    await eventually(swept)
    assert (await download(server, kept.id))[1] == b"kept"
    with refused("NOT_FOUND", "NOT_FOUND"):
        await download(server, other.id)
