"""The life of a CLI's process, shown with the small agent."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import aclosing, suppress
from pathlib import Path

import psutil
import pytest

from golemd import v1 as pb
from golemd_server.engines.agents import child, engine, warden
from golemd_server.turns.pace import Pace
from tests.engines.agents.observing import (
    chat,
    facts,
    failure,
    folders,
    none_left,
    processes,
    reply,
)
from tests.harness.events import completion, eventually, read_until, text

RUNNING = {"update": "tool_call", "toolCallId": "1", "title": "sh", "status": "in_progress"}
STUCK = [{"daemon": "meek"}, RUNNING, {"wait": "for ever"}]
# The warden looks once while the command has its parent, which then exits.
WITHOUT_ADOPTING = f"""
import os, runpy, sys
parent = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True).pid)"
family = runpy.run_path({warden.__file__!r})["Family"](
    [sys.executable, "-Suc", parent + "; import os, signal; os.kill(os.getpid(), signal.SIGSTOP)"]
)
stopped, _ = os.waitpid(-1, os.WUNTRACED)
family.look()
os.kill(stopped, 9)
os.waitpid(stopped, 0)
family.end()
"""


async def until_stuck(assistant, steps, **fields):
    stream = assistant.chat(json.dumps(steps), **fields)
    async for event in stream:
        if event.HasField("tool_call"):
            return stream
    raise AssertionError("the turn ended")


async def ending(stream):
    return [event async for event in stream][-1].completion


async def test_a_session_keeps_its_process_and_shares_it_with_no_other(open_assistant, small):
    assistant = await open_assistant(**small())
    first, other, again = [await facts(assistant, session_key=key) for key in "aba"]
    assert (first["pid"], first["session"]) == (again["pid"], again["session"])
    assert first["pid"] != other["pid"]
    assert first["cwd"] != other["cwd"]
    assert first["env"]["HOME"] != other["env"]["HOME"]


async def test_a_full_pool_stops_the_process_that_was_idle_longest(open_assistant, small):
    assistant = await open_assistant(**small(maxProcesses=2))
    a, b, _, _ = [await facts(assistant, session_key=key) for key in "abac"]
    assert (psutil.pid_exists(a["pid"]), psutil.pid_exists(b["pid"])) == (True, False)
    back = await facts(assistant, session_key="b")
    assert (back["session"], back["warnings"]) == (b["session"], [])


async def test_turns_wait_for_a_process_and_never_exceed_the_limit(open_assistant, small, state):
    assistant = await open_assistant(**small(maxProcesses=2))

    async def count_agents(key):
        await facts(assistant, session_key=key)
        return sum(process.info["ppid"] == os.getpid() for process in processes(state))

    assert max(await asyncio.gather(*map(count_agents, "abcdef"))) == 2


async def test_a_turn_that_waits_for_a_process_can_be_cancelled(open_assistant, small):
    assistant = await open_assistant(**small(maxProcesses=1))
    stream = await until_stuck(assistant, [RUNNING, {"wait": "cancel"}], session_key="a")
    async for event in assistant.chat("hi", session_key="b"):
        if event.HasField("started"):
            await assistant.cancel("b")
    assert event.completion.abort_reason == pb.ABORT_REASON_USER
    await assistant.cancel("a")
    await ending(stream)
    assert (await facts(assistant, session_key="b"))["pid"]


async def test_an_idle_process_is_stopped_and_its_session_resumed(open_assistant, small, state):
    assistant = await open_assistant(**small(idleSeconds=0.01))
    first = await facts(assistant)
    await none_left(state)
    second = await facts(assistant)
    assert (second["session"], second["warnings"]) == (first["session"], [])
    assert second["told"] == "hi"


async def test_a_cancel_before_any_tool_keeps_the_process(open_assistant, small):
    assistant = await open_assistant(**small())
    async for event in assistant.chat(json.dumps([{"pid": True}, {"wait": "cancel"}])):
        if event.text.content:
            pid = int(event.text.content)
            await assistant.cancel()
    assert (await facts(assistant))["pid"] == pid


async def test_a_cancel_ends_a_command_that_started_just_after_it(open_assistant, small, state):
    assistant = await open_assistant(**small())
    steps = [{"pid": True}, {"wait": "a line"}, RUNNING, {"daemon": "meek"}]
    async for event in assistant.chat(json.dumps(steps)):
        if event.text.content:
            await assistant.cancel()
    await none_left(state)


async def test_a_busy_server_paces_tokens_but_not_what_comes_before_them(
    open_assistant, small, monkeypatch
):
    paced = asyncio.Event()

    async def never_ticks(*_):
        paced.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(Pace, "tick", never_ticks)
    assistant = await open_assistant(timeout=10, **small())
    steps = [{"request": "anything"}, {"wait": "for ever"}]
    async with aclosing(assistant.chat(json.dumps(steps))) as events:
        first = await anext(e async for e in events if e.text.content or e.HasField("completion"))
    assert "Method not found" in first.text.content
    assert paced.is_set()
    await assistant.reset_session()


@pytest.mark.parametrize("how", ["cancel", "reset_session", "close"])
async def test_nothing_is_left_of_an_agent_that_ignores_its_stop(open_assistant, small, state, how):
    assistant = await open_assistant(drainSeconds=0, **small())
    stubborn = [{"daemon": "stubborn"}, *STUCK[1:]]
    stream = await until_stuck(assistant, stubborn if how == "reset_session" else STUCK)
    assert len(processes(state)) == 3
    await getattr(assistant, how)()
    if how == "cancel":
        await none_left(state)
    assert processes(state) == []
    assert bool(folders(state)) == (how != "reset_session")
    await stream.aclose()


async def test_a_timeout_ends_an_agent_that_never_gets_ready(open_assistant, small, state):
    events = await chat(await open_assistant(timeout=0.5, **small("--mute")))
    assert completion(events).abort_reason == pb.ABORT_REASON_TIMEOUT
    await none_left(state)


async def test_an_agent_that_never_gets_ready_fails(open_assistant, small, state, monkeypatch):
    monkeypatch.setattr(engine, "START_SECONDS", 0.2)
    error = failure(await chat(await open_assistant(**small("--mute"))))
    assert "did not get ready" in error.message
    await none_left(state)


async def test_kill_9_of_the_server_leaves_nothing_and_the_session_goes_on(spawn, small, state):
    server = await spawn(**small())
    call = server.start_chat(json.dumps(STUCK))
    await read_until(call, "tool_call")
    assert len(processes(state)) == 3
    await server.kill()
    call.cancel()
    await none_left(state)
    await server.restart()
    known = json.loads(reply(await server.chat()))
    assert known["received"][1]["method"] == "session/resume"
    assert len(known["received"]) == 2


async def test_a_crash_fails_the_turn_and_takes_its_commands_along(open_assistant, small, state):
    assistant = await open_assistant(**small(env={"MY_TOKEN": "a-long-secret"}))
    events = await chat(assistant, [{"daemon": "meek"}, {"exit": "out of luck: a-long-secret"}])
    assert failure(events).code == pb.ERROR_CODE_ENGINE_UNAVAILABLE
    assert failure(events).message.endswith("exited with status 1: out of luck: [redacted]")
    assert not psutil.pid_exists(int(text(events)))
    assert (await facts(assistant))["warnings"] == []


async def test_a_process_that_died_while_idle_is_replaced(open_assistant, small):
    assistant = await open_assistant(**small())
    first = await facts(assistant)
    agent = psutil.Process(first["pid"])
    its_warden = agent.ppid()
    agent.kill()
    await eventually(lambda: not psutil.pid_exists(its_warden))
    assert (await facts(assistant))["session"] == first["session"]


async def test_a_program_that_cannot_run_fails_the_turn(open_assistant, small, tmp_path):
    program = tmp_path / "agent"
    program.write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    error = failure(await chat(await open_assistant(**small(command=str(program)))))
    assert error.code == pb.ERROR_CODE_ENGINE_UNAVAILABLE
    assert f"cannot run {program}" in error.message


async def test_stray_output_is_passed_over(open_assistant, small):
    stray = [{"raw": line} for line in ("Welcome!", "", "\xff\xfe{", "[1]", "{}", '{"id": 99}')]
    assert reply(await chat(await open_assistant(**small()), ["a", *stray, "b"])) == "ab"


@pytest.mark.parametrize(
    "step",
    [
        {"update": "agent_message_chunk", "content": 5},
        {"update": "tool_call"},
        {"raw": "x", "times": 2_000_000},
        {"raw": "[", "times": 100_000},
        {"end": {"result": "done"}},
        {"end": {"result": {"stopReason": "end_turn", "usage": {"outputTokens": "many"}}}},
        {"end": {"error": "no"}},
    ],
)
async def test_output_that_breaks_the_protocol_fails_the_turn(
    open_assistant, small, monkeypatch, step
):
    monkeypatch.setattr(child, "LINE_BYTES", 1_000_000)
    assistant = await open_assistant(**small())
    events = await chat(assistant, ["a", step, {"wait": "for ever"}])
    assert failure(events).code == pb.ERROR_CODE_ENGINE_UNAVAILABLE
    assert reply(await chat(assistant, ["b"])) == "b"


async def test_no_file_or_task_outlives_its_process(open_assistant, small, state):
    assistant = await open_assistant(**small())

    async def held():
        await facts(assistant)
        await assistant.reset_session()
        pipes = sum(path.is_fifo() for path in Path("/dev/fd").iterdir())
        return pipes, sum("Child" in repr(task) for task in asyncio.all_tasks())

    pipes, _ = await held()
    assert await held() == (pipes, 0)


def test_a_warden_that_cannot_adopt_orphans_remembers_them():
    """This is how it works on macOS."""
    with subprocess.Popen([sys.executable, "-c", WITHOUT_ADOPTING], stdout=-1) as process:
        pid = int(process.stdout.readline())
    assert process.returncode == 0
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
