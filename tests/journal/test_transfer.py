"""`golemd backup` and `golemd copy`."""

import asyncio
import sys

import pytest

from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, read_until
from tests.harness.servers import read_all, write_config

pytestmark = pytest.mark.one_store


async def golemd(*args):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "golemd_server", *map(str, args)),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def test_a_backup_of_a_store_that_is_being_written_restores_whole(serve, make_directory):
    async def count_for_ever(turn):
        for number in range(100_000):
            turn.text(f"{number} ")
            await turn.flush()

    server = await serve(ScriptedEngine("done", count_for_ever))
    await server.chat()
    head = await read_until(server.start_chat(), "text")
    target = make_directory() / ".golem/journal.db"
    target.parent.mkdir()
    assert (await golemd("backup", "--dir", server.dir, target))[0] == 0
    code, output = await golemd("backup", "--dir", server.dir, target)
    assert (code, "already exists" in output) == (1, True)

    restored = await serve(dir=target.parent.parent)
    assert (await restored.history())[1].body == "done"
    end = completion(await read_all(restored.watch(turn_id=head[0].turn_id)))
    assert end.status == pb.COMPLETION_STATUS_FAILED
    assert end.text.split() == [str(number) for number in range(len(end.text.split()))] != []


@pytest.mark.external
async def test_a_copy_into_postgresql_keeps_everything(serve, postgres):
    server = await serve(ScriptedEngine("erased", "nul\0", asyncio.Event()))
    await server.chat(session_key="k\0")
    blob = await server.assistant.upload_blob(bytes(3_000_000), session_key="k\0")
    fields = {"session_key": "k\0", "request_id": "r", "blob_ids": [blob.id], "reset": True}
    events = await server.chat(**fields)
    await read_until(server.start_chat(), "started")
    [queued] = await read_until(server.start_chat("queued"), "accepted")
    history = await server.history(session_key="k\0")

    write_config(server.dir, {"database": postgres.create_database()})
    assert "another process" in (await golemd("copy", "--dir", server.dir))[1]
    await server.server.stop(0)
    assert "Copied 2 sessions" in (await golemd("copy", "--dir", server.dir))[1]
    assert "already holds sessions" in (await golemd("copy", "--dir", server.dir))[1]

    moved = await serve(dir=server.dir)
    assert moved.runtime.journal.database.shared
    assert await moved.history(session_key="k\0") == history
    assert completion(await moved.chat(**fields)) == completion(events)
    assert await moved.assistant.download_blob(blob.id, session_key="k\0") == bytes(3_000_000)
    assert completion(await read_all(moved.watch(turn_id=queued.turn_id))).text == "queued"
