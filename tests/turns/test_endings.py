"""Every way that a turn ends, and the last events of each."""

import asyncio
from contextlib import suppress

import pytest

from golemd import v1 as pb
from golemd_server import Engine, EngineError, Outcome, limits
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, eventually, kinds, read_until, text
from tests.harness.servers import read_all


async def test_success_ends_with_done_and_completion(serve):
    usage = pb.Usage(input_tokens=3, model_calls=1)
    script = ["Hel", usage, "lo", usage, Outcome("max_tokens")]
    server = await serve(ScriptedEngine(script))
    events = await server.chat()
    assert kinds(events) == ["accepted", "started", "text", "done", "completion"]
    end = completion(events)
    assert (end.status, end.stop_reason) == (pb.COMPLETION_STATUS_COMPLETED, "max_tokens")
    assert end.text == text(events) == (await server.history())[1].body == "Hello"
    assert (end.usage.input_tokens, end.usage.model_calls) == (6, 2)
    assert end.usage.HasField("duration")
    assert not end.usage.HasField("output_tokens")


async def test_a_silent_word_sends_no_text(serve):
    scripts = [
        ["[PASS]"],
        ["[SK", "IP", "]"],
        ["\n [PASS]", " \n"],
        [pb.Thinking(content="hm"), "[PASS]"],
    ]
    server = await serve(ScriptedEngine(*scripts))
    for _ in scripts:
        events = await server.chat()
        assert "text" not in kinds(events)
        assert kinds(events)[-2:] == ["done", "completion"]
        assert completion(events).status == pb.COMPLETION_STATUS_SILENT
    assert {message.body for message in (await server.history())[1::2]} == {""}


async def test_text_that_only_resembles_a_silent_word_arrives_whole(serve):
    scripts = [["[PASS]", " it on"], ["[PA"], ["[PA", "RK]"], ["I say ", "[PASS]"], [" "]]
    server = await serve(ScriptedEngine(*scripts))
    for script in scripts:
        end = completion(await server.chat())
        assert (end.status, end.text) == (pb.COMPLETION_STATUS_COMPLETED, "".join(script))


async def test_a_refusal_has_no_done(serve):
    server = await serve(ScriptedEngine(["No.", Outcome("refusal", refused=True)]))
    events = await server.chat()
    assert kinds(events)[-2:] == ["text", "completion"]
    assert completion(events).status == pb.COMPLETION_STATUS_REFUSED
    assert (await server.history())[1].state == pb.MESSAGE_STATE_REFUSED


async def test_an_engine_error_keeps_the_text_and_says_when_to_retry(serve):
    error = EngineError(pb.ERROR_CODE_PROVIDER_OVERLOADED, "busy", retryable=True, retry_after=2)
    server = await serve(ScriptedEngine(["so far", error]))
    events = await server.chat()
    assert kinds(events)[-2:] == ["error", "completion"]
    sent = events[-2].error
    assert (sent.code, sent.retryable, sent.retry_after.seconds) == (error.code, True, 2)
    assert (completion(events).status, text(events)) == (pb.COMPLETION_STATUS_FAILED, "so far")
    assert (await server.session()).last_error == events[-2]
    assert (await server.history())[1].error == sent
    assert completion(await server.chat("next")).text == "next"


@pytest.mark.parametrize(
    "error",
    [KeyError("secret"), asyncio.CancelledError(), SystemExit(1), EngineError("no code", "secret")],
)
async def test_a_stray_exception_fails_the_turn_without_its_message(serve, error):
    async def explode(turn):
        raise error

    events = await (await serve(ScriptedEngine(explode))).chat()
    assert events[-2].error.code == pb.ERROR_CODE_INTERNAL
    assert "secret" not in events[-2].error.message
    assert completion(events).status == pb.COMPLETION_STATUS_FAILED


async def test_a_failed_task_group_is_not_taken_for_a_cancel(serve):
    async def group_fails(turn):
        async def child():
            raise KeyError

        async with asyncio.TaskGroup() as group:
            group.create_task(child())

    async def group_fails_and_goes_on(turn):
        with suppress(ExceptionGroup):
            await group_fails(turn)

    engine = ScriptedEngine(group_fails, [group_fails_and_goes_on, "on", asyncio.Event()])
    server = await serve(engine)
    assert completion(await server.chat()).status == pb.COMPLETION_STATUS_FAILED
    await read_until(server.start_chat(), "text")
    assert await server.cancel()
    assert completion(await server.chat("next")).text == "next"


async def test_a_timeout_aborts_with_an_error_and_counts_from_the_start_of_the_run(serve):
    engine = ScriptedEngine(["slow", asyncio.Event()], ["slower", asyncio.Event()])
    server = await serve(engine, timeout=1)
    first = server.start_chat()
    head = await read_until(first, "started")
    second = await server.chat()
    for events in (head + await read_all(first), second):
        assert kinds(events)[-3:] == ["text", "error", "completion"]
        assert events[-2].error.code == pb.ERROR_CODE_TIMEOUT
        end = completion(events)
        assert end.status == pb.COMPLETION_STATUS_ABORTED
        assert end.abort_reason == pb.ABORT_REASON_TIMEOUT


@pytest.mark.parametrize("cause", ["USER", "RESET", "SHUTDOWN"])
async def test_an_abort_ends_with_only_a_completion(serve, cause):
    server = await serve(ScriptedEngine(["part", asyncio.Event()]))
    call = server.start_chat()
    events = await read_until(call, "text")
    await {"USER": server.cancel, "RESET": server.reset, "SHUTDOWN": lambda: server.server.stop(0)}[
        cause
    ]()
    events += await read_all(call)
    assert kinds(events) == ["accepted", "started", "text", "completion"]
    end = completion(events)
    assert end.status == pb.COMPLETION_STATUS_ABORTED
    assert pb.AbortReason.Name(end.abort_reason) == f"ABORT_REASON_{cause}"


async def test_open_calls_and_steps_are_ended_with_the_turn(serve):
    script = [
        pb.Process(id="p", name="search"),
        pb.ToolCall(id="a", name="x"),
        pb.ToolResult(tool_call_id="a", content="ok"),
        pb.ToolCall(id="b", name="x"),
        "waiting",
        asyncio.Event(),
    ]
    server = await serve(ScriptedEngine(script))
    call = server.start_chat()
    await read_until(call, "text")
    await server.cancel()
    result, step, _ = await read_all(call)
    assert (result.tool_result.tool_call_id, result.tool_result.is_error) == ("b", True)
    assert step.process == pb.Process(id="p", name="search", ended=True)


async def test_a_body_past_its_limit_fails_the_turn_and_keeps_what_fits(serve):
    server = await serve(ScriptedEngine(["a", "é" * limits.BODY_BYTES, "never"]))
    events = await server.chat()
    assert events[-2].error.code == pb.ERROR_CODE_REPLY_TOO_LARGE
    assert completion(events).text == "a" + "é" * (limits.BODY_BYTES // 2 - 1)
    assert (await server.history())[1].body == completion(events).text


async def test_an_engine_that_ignores_its_cancel_cannot_write_or_overlap_the_next(serve):
    log = []
    release = asyncio.Event()

    class Stubborn(Engine):
        async def run(self, turn):
            log.append(f"start {turn.request.message}")
            turn.text("x")
            if turn.request.message == "first":
                try:
                    await asyncio.Event().wait()
                except asyncio.CancelledError:
                    turn.text("late")
                    log.append("cancelled")
                    await release.wait()
            log.append(f"end {turn.request.message}")

    server = await serve(Stubborn())
    await read_until(first := server.start_chat("first"), "text")
    assert await server.cancel()
    await read_until(second := server.start_chat("second"), "started")
    await eventually(lambda: "cancelled" in log)
    release.set()
    await asyncio.gather(read_all(first), read_all(second))
    assert log == ["start first", "cancelled", "end first", "start second", "end second"]
    assert [message.body for message in await server.history()] == ["first", "x", "second", "x"]


async def test_flush_returns_while_another_task_keeps_writing(serve):
    async def start(turn):
        turn.text("x")
        flushing = asyncio.ensure_future(turn.flush())
        while not flushing.done():
            turn.text("x")
            await asyncio.sleep(0)

    events = await (await serve(ScriptedEngine(start))).chat()
    assert completion(events).status == pb.COMPLETION_STATUS_COMPLETED


async def test_odd_text_survives_in_every_field(serve):
    odd = "nul\0 \1\1 \ufeff \U0010ffff ' ; -- $1 %s \n"
    script = ["\ud83d", "\ude00", odd, "\ude00", pb.Thinking(content=odd), "\ud83d"]
    server = await serve(ScriptedEngine(script))
    fields = {"session_key": odd, "request_id": odd, "user_id": odd, "context": odd}
    events = await server.chat(odd, **fields)
    assert completion(events).text == f"😀{odd}\ufffd\ufffd"
    asked, reply = await server.history(session_key=odd)
    assert (asked.body, asked.sender_id, asked.request_id) == (odd, odd, odd)
    assert reply.parts[0].thinking.content == odd
    assert (await server.session(session_key=odd)).session_key == odd
    assert (await server.chat(odd, **fields))[0].replayed


async def test_usage_is_stored_though_no_text_follows_it(serve):
    class Counting(Engine):
        async def run(self, turn):
            turn.text("Hel")
            for _ in range(200):  # Some of these fall inside a commit, and some between two.
                turn.add_usage(pb.Usage(input_tokens=1))
                await asyncio.sleep(0)
            await turn.flush()
            turn.add_usage(pb.Usage(input_tokens=1))
            await asyncio.Event().wait()

    server = await serve(Counting())
    head = await read_until(call := server.start_chat(), "text")

    async def stored():
        async with server.runtime.journal.read() as connection:
            [(total,)] = await connection.fetch("SELECT usage FROM turns")
        return pb.Usage.FromString(total).input_tokens == 201

    await eventually(stored)
    await server.cancel()
    assert completion(head + await read_all(call)).usage.input_tokens == 201
