"""Real processes that are killed, drained and started again."""

import asyncio
import signal

import grpc
import pytest

from golemd import v1 as pb
from golemd_server.assistant.runtime import open_database
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, eventually, kinds, read_until, refused, text
from tests.harness.servers import read_all
from tests.provider import Gate


async def test_after_kill_the_running_turn_fails_with_its_text_and_the_queue_goes_on(
    spawn, provider
):
    provider.script(["seen by ", "the client", Gate()])
    server = await spawn(**provider.config("anthropic"))
    running = server.start_chat("first", request_id="r")
    seen = []
    while text(seen) != "seen by the client":
        seen += await read_until(running, "text")
    [queued] = await read_until(server.start_chat("second", context="kept"), "accepted")
    [fragile] = await read_until(server.start_chat("x", cancel_on_disconnect=True), "accepted")
    await server.restart()

    rest = await read_all(server.watch(turn_id=seen[0].turn_id, after_sequence=seen[-1].sequence))
    assert rest[-2].error.code == pb.ERROR_CODE_OWNER_LOST
    end = completion(seen + rest)
    assert (end.status, end.text) == (pb.COMPLETION_STATUS_FAILED, "seen by the client")
    assert completion(await server.chat("first", request_id="r")) == end

    events = await read_all(server.watch(turn_id=queued.turn_id))
    assert completion(events).status == pb.COMPLETION_STATUS_COMPLETED
    end = completion(await read_all(server.watch(turn_id=fragile.turn_id)))
    assert end.abort_reason == pb.ABORT_REASON_SHUTDOWN
    assert len(provider.requests) == 2
    assert b"seen by the client" in provider.requests[1].raw
    assert b"kept" in provider.requests[1].raw


async def test_a_kill_in_full_flow_loses_nothing_that_any_client_saw(spawn, provider):
    provider.script(*[[f"{n} " for n in range(5000)] + [Gate()]] * 4)
    server = await spawn(**provider.config("anthropic"))
    seen = {str(number): [] for number in range(4)}

    async def read(key):
        with pytest.raises(grpc.aio.AioRpcError):
            async for event in server.start_chat(session_key=key):
                seen[key].append(event)

    readers = asyncio.gather(*map(read, seen))
    await eventually(lambda: all(map(text, seen.values())))
    await server.kill()
    await readers
    await server.start()
    for key, events in seen.items():
        cursor = {"turn_id": events[0].turn_id, "after_sequence": events[-1].sequence}
        whole = completion(events + await read_all(server.watch(session_key=key, **cursor))).text
        assert "".join(f"{n} " for n in range(5000)).startswith(whole)


async def test_a_turn_that_was_queued_over_an_hour_ago_is_aborted(serve):
    server = await serve(ScriptedEngine(asyncio.Event()))
    turns = [(await read_until(server.start_chat(m), "accepted"))[0] for m in ("a", "old", "new")]
    await server.server.stop(0)
    database = await open_database(server.assistant.directory)
    async with database.transaction() as store:
        await store.execute(
            "UPDATE turns SET create_time = create_time - 3601 WHERE id = $1", turns[1].turn_id
        )
    await database.close()

    server = await serve(dir=server.dir)
    old, new = [completion(await read_all(server.watch(turn_id=t.turn_id))) for t in turns[1:]]
    assert (old.status, old.text) == (pb.COMPLETION_STATUS_ABORTED, "")
    assert (new.status, new.text) == (pb.COMPLETION_STATUS_COMPLETED, "new")


async def test_sigterm_lets_running_turns_finish_and_keeps_the_queue(spawn, provider):
    provider.script(["Hel", gate := Gate(), "lo"], ["other", Gate()])
    server = await spawn(**provider.config("anthropic"))
    head = await read_until(running := server.start_chat(), "text")
    [turn] = await read_until(queued := server.start_chat("later"), "accepted")
    await read_until(other := server.start_chat(session_key="b"), "text")
    await read_until(busy_watch := server.watch(), "text")
    idle_watch = server.watch(session_key="idle")
    await server.cancel(session_key="idle")

    server.signal(signal.SIGTERM)
    for call in (queued, idle_watch):
        with refused("UNAVAILABLE", "SHUTTING_DOWN"):
            await read_all(call)
    with refused("UNAVAILABLE", "SHUTTING_DOWN"):
        await server.chat(session_key="new")
    assert (await server.health(), await server.health("liveness")) == ("NOT_SERVING", "SERVING")
    assert await server.cancel(session_key="b")
    assert (await read_all(other))[-1].completion.abort_reason == pb.ABORT_REASON_USER
    gate.release()
    assert completion(head + await read_all(running)).text == "Hello"
    assert (await read_until(busy_watch, "completion"))[-1].completion.text == "Hello"
    assert await server.wait() == 0

    await server.start()
    events = await read_all(server.watch(turn_id=turn.turn_id))
    assert kinds(events) == ["accepted", "started", "text", "done", "completion"]


async def test_tool_answers_work_during_the_drain(serve):
    call = pb.ToolCall(id="c", name="pay", actor=pb.ACTOR_APPROVER)
    server = await serve(ScriptedEngine([call, pb.ToolResult(tool_call_id="c"), "paid"]))
    head = await read_until(running := server.start_chat(), "tool_call")
    stopping = asyncio.create_task(server.server.stop(60))
    await eventually(lambda: server.runtime.scheduler.draining)
    await server.stub.AnswerToolCall(pb.AnswerToolCallRequest(tool_call_id="c", approve=True))
    assert completion(head + await read_all(running)).text == "paid"
    await stopping
