"""The store itself: its lock, its schema, its groups and a full disk."""

import asyncio
import gc
import resource
import stat
import weakref

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from golemd import v1 as pb
from golemd_server import Engine, RequestError, SetupError, StoreLockedError
from golemd_server.errors import invalid
from golemd_server.journal import migrations
from tests.harness.events import completion, eventually, read_until, refused
from tests.harness.servers import read_all
from tests.provider import Call, Gate


@pytest.mark.one_store
async def test_a_second_process_is_refused_until_the_first_is_gone(spawn, open_assistant):
    server = await spawn(engine="worker")
    with pytest.raises(StoreLockedError, match="another process is using the assistant"):
        await open_assistant(dir=server.dir)
    await server.kill()
    await open_assistant(dir=server.dir)
    with pytest.raises(RuntimeError, match="another process is using the assistant"):
        await server.start()


@pytest.mark.one_store
async def test_only_its_owner_can_read_the_store(serve):
    server = await serve()
    await server.chat()
    state = server.dir / ".golem"
    for path in (state, *state.glob("journal.db*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


@pytest.mark.one_store
async def test_a_file_that_is_no_journal_is_named_and_left_alone(make_directory, open_assistant):
    path = make_directory() / ".golem/journal.db"
    path.parent.mkdir()
    path.write_text("my notes " * 100)
    with pytest.raises(SetupError, match=r"journal\.db: file is not a database"):
        await open_assistant(dir=path.parent.parent)
    assert path.read_text() == "my notes " * 100


async def test_a_migration_keeps_the_data_and_an_older_release_then_refuses(serve, monkeypatch):
    server = await serve()
    await server.chat("kept")
    await server.server.stop()
    with monkeypatch.context() as patch:
        step = "ALTER TABLE labels ADD COLUMN colour TEXT"
        patch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, step])
        newer = await serve(dir=server.dir)
        assert [message.body for message in await newer.history()] == ["kept", "kept"]
        await newer.server.stop()
    with pytest.raises(SetupError, match="upgrade golemd"):
        await serve(dir=server.dir)


async def test_a_refused_or_faulty_write_does_not_fail_its_group(open_assistant, caplog):
    journal = (await (await open_assistant()).start()).journal

    def write(outcome):
        async def apply(session):
            if isinstance(outcome, RequestError):
                raise outcome
            session.touch()
            if outcome == "fault":
                await session.group.transaction.execute("INSERT INTO missing VALUES (1)")
            return outcome

        return journal.change(f"default\n{outcome}", apply)

    refusal = invalid("x", "is wrong")
    writes = [write(outcome) for outcome in ("a", refusal, "b", "fault", "c")]
    a, refused_write, b, fault, c = await asyncio.gather(*writes, return_exceptions=True)
    assert (a, refused_write, b, c) == ("a", refusal, "b", "c")
    assert "missing" in str(fault)
    async with journal.read() as connection:
        stored = await connection.fetch("SELECT path FROM sessions ORDER BY path")
    assert [path[-1] for (path,) in stored] == ["a", "b", "c"]


@pytest.mark.external  # Only Linux can set another process's limits.
@pytest.mark.one_store
async def test_on_a_full_disk_nothing_uncommitted_is_delivered_and_room_heals_it(spawn, provider):
    provider.script(["before ", gate := Gate(), "after"])
    server = await spawn(**provider.config("anthropic"))
    health = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest())
    statuses = health_pb2.HealthCheckResponse
    assert (await health.read()).status == statuses.SERVING
    seen = await read_until(call := server.start_chat(), "text")

    unlimited = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
    gate.release()
    with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
        await call.read()
    assert (await health.read()).status == statuses.NOT_SERVING
    assert await server.health("liveness") == "SERVING"
    with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
        await server.chat(session_key="other", request_id="r")
    assert (await server.history())[1].body == "before "

    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, unlimited)
    assert (await health.read()).status == statuses.SERVING
    rest = await read_all(server.watch(turn_id=seen[0].turn_id, after_sequence=seen[-1].sequence))
    end = completion(seen + rest)
    assert (end.status, end.text) == (pb.COMPLETION_STATUS_COMPLETED, "before after")
    assert not (await server.chat(session_key="other", request_id="r"))[0].replayed


@pytest.mark.external
@pytest.mark.one_store
async def test_a_reply_too_large_for_the_room_left_fails_alone(spawn, provider):
    provider.script(["kept", gate := Gate(), Call("t", {"words": "x" * 4_000_000})])
    server = await spawn(**provider.config("anthropic"))
    seen = await read_until(server.start_chat(tools=[{"name": "t"}]), "text")
    _, most = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (2_000_000, most))
    gate.release()

    async def failed():
        return (await server.history())[1].state == pb.MESSAGE_STATE_FAILED

    await eventually(failed)
    assert completion(await read_all(server.watch(turn_id=seen[0].turn_id))).text == "kept"
    assert completion(await server.chat("small", session_key="other")).text == "small"


async def test_a_commit_is_freed_without_the_cycle_collector(open_assistant):
    journal = (await (await open_assistant()).start()).journal

    async def note(session):
        return weakref.ref(session)

    gc.disable()
    try:
        session = await journal.change("default\nkey", note)
        await eventually(lambda: session() is None, seconds=5)
    finally:
        gc.enable()


async def test_text_in_a_commit_that_is_undone_and_repeated_is_kept_once(serve):
    async def fault(session):
        await session.group.transaction.execute("INSERT INTO missing VALUES (1)")

    class Unlucky(Engine):
        async def run(self, turn):
            for word in "one", "two":
                turn.text(word)
                failing = server.runtime.journal.change("default\nother", fault)
                await asyncio.gather(failing, turn.flush(), return_exceptions=True)

    server = await serve(Unlucky())
    assert completion(await server.chat()).text == (await server.history())[1].body == "onetwo"
