import asyncio

import pytest

from golemd import v1 as pb
from golemd_server.journal import erasure
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, eventually, kinds, read_until, refused
from tests.harness.servers import read_all


async def rows_in(server, table):
    async with server.runtime.journal.read() as connection:
        return (await connection.fetch(f"SELECT count(*) FROM {table}"))[0][0]


async def test_reset_aborts_every_turn_and_nothing_comes_back(serve):
    gate = asyncio.Event()
    seen = []

    async def look_back(turn):
        seen.extend([past async for past in turn.past()])

    server = await serve(ScriptedEngine("old", ["part", gate, "late"], look_back))
    await server.chat()
    await read_until(running := server.start_chat(), "text")
    await read_until(queued := server.start_chat(), "accepted")
    await server.reset()
    gate.set()
    for call in (running, queued):
        assert (await read_all(call))[-1].completion.abort_reason == pb.ABORT_REASON_RESET
    assert await server.history() == []
    await server.chat("fresh")
    assert seen == []
    assert [message.body for message in await server.history()] == ["fresh", ""]


async def test_old_cursors_and_retries_still_get_an_answer(serve):
    engine = ScriptedEngine()
    server = await serve(engine)
    old = await server.chat("secret", request_id="r")
    await server.reset()
    new = await server.chat("new")
    assert new[0].sequence == old[-1].sequence + 2

    assert kinds(await read_until(server.watch(), "accepted")) == ["reset", "accepted"]
    resumed = await read_until(server.watch(after_sequence=old[1].sequence), "accepted")
    assert kinds(resumed) == ["completion", "reset", "accepted"]
    [watched] = await read_all(server.watch(turn_id=old[0].turn_id))
    [retried] = await server.chat("secret", request_id="r")
    for event in (resumed[0], watched, retried):
        assert event.sequence == old[-1].sequence
        end = event.completion
        assert (end.status, end.text, end.erased) == (pb.COMPLETION_STATUS_COMPLETED, "", True)
    assert len(engine.requests) == 2


async def test_chat_can_reset_with_or_without_a_message(serve):
    engine = ScriptedEngine()
    server = await serve(engine)
    await server.chat("old")
    events = await server.chat("new", reset=True)
    assert kinds(events)[:3] == ["reset", "accepted", "started"]
    assert [message.body for message in await server.history()] == ["new", "new"]

    events = await server.chat("", reset=True, request_id="r")
    assert kinds(events) == ["reset", "completion"]
    assert completion(events).status == pb.COMPLETION_STATUS_COMPLETED
    assert await server.history() == []
    await server.chat("kept")
    assert (await server.chat("", reset=True, request_id="r"))[0].replayed
    assert [message.body for message in await server.history()] == ["kept", "kept"]
    assert len(engine.requests) == 3


async def test_resetting_an_unknown_session_does_not_create_it(serve):
    server = await serve()
    await server.reset(session_key="nobody")
    assert await rows_in(server, "sessions") == 0


async def test_the_engine_is_told_to_forget(open_assistant):
    class Forgetful(ScriptedEngine):
        held = frozenset()

        async def run(self, turn):
            self.held |= {turn.conversation}

        async def forget(self, conversation):
            self.held -= {conversation}

    assistant = await open_assistant(engine := Forgetful())
    for key in "ab":
        [event async for event in assistant.chat("hi", session_key=key)]
    await assistant.reset_session("a")
    assert len(engine.held) == 1


async def test_a_large_session_is_deleted_down_to_its_completions(serve):
    async def many(turn):
        for number in range(1500):
            turn.warning(str(number))
        turn.tool_result(pb.ToolResult(content="x" * 5_000_000))

    server = await serve(ScriptedEngine(many, many))
    await server.chat("other", session_key="other")
    kept = [await rows_in(server, table) for table in ("events", "chunks")]
    await server.chat(context="private")
    await server.reset()
    assert [await rows_in(server, table) for table in ("events", "chunks")] == [
        kept[0] + 2,
        kept[1],
    ]


async def test_after_a_week_only_the_sequence_is_left(serve, monkeypatch):
    monkeypatch.setattr(erasure, "KEEP_TURNS_SECONDS", 0)
    server = await serve()
    old = await server.chat(request_id="r")
    await server.reset()

    async def purged():
        return await rows_in(server, "erasures") == 0

    await eventually(purged)
    assert (await rows_in(server, "turns"), await rows_in(server, "events")) == (0, 1)
    with refused("NOT_FOUND", "NOT_FOUND"):
        await read_all(server.watch(turn_id=old[0].turn_id))
    again = await server.chat(request_id="r")
    assert (again[0].replayed, again[0].sequence) == (False, old[-1].sequence + 2)


@pytest.mark.one_store
async def test_erased_text_leaves_the_files(serve):
    server = await serve()
    await server.chat("zebra-secret " * 1000, context="zebra-secret")

    def on_disk():
        return any(b"zebra-secret" in file.read_bytes() for file in server.dir.glob(".golem/*"))

    assert on_disk()
    await server.reset()
    await eventually(lambda: not on_disk())


async def test_retention_erases_idle_sessions_but_not_busy_ones(serve):
    gate = asyncio.Event()
    server = await serve(ScriptedEngine(["busy", gate]), retentionDays=0.5 / 86_400)
    await read_until(busy := server.start_chat(session_key="busy"), "text")
    await server.chat(session_key="idle")

    async def erased():
        return await server.history(session_key="idle") == []

    await eventually(erased)
    assert len(await server.history(session_key="busy")) == 2
    gate.set()
    assert (await read_all(busy))[-1].completion.text == "busy"
