"""Tools and hooks through whole turns."""

import asyncio
import json
import signal
import threading

import psutil
import pytest

from golemd import v1 as pb
from golemd_server import ToolContext, tool
from tests.engines.tools.test_mcp_stdio import gone
from tests.harness.events import completion, eventually, kinds, read_until
from tests.harness.servers import read_all
from tests.provider import Call, Thinking


def results(events):
    return [event.tool_result for event in events if event.HasField("tool_result")]


@pytest.mark.parametrize("approve", [True, False])
async def test_a_plain_function_runs_only_once_approved(open_assistant, provider, approve):
    refunded = []

    def refund(order: int, who: ToolContext):
        refunded.append((order, who))
        return "refunded"

    provider.script(Call("refund", {"order": 7}), "Done.")
    assistant = await open_assistant(tools=[refund], **provider.config("anthropic"))
    events = []
    async for event in assistant.chat("Refund 7", session_key="s", user_id="u", payload_json="1"):
        events.append(event)
        if event.tool_call.pending:
            assert (event.tool_call.actor, refunded) == (pb.ACTOR_APPROVER, [])
            await assistant.answer_tool_call(event.tool_call.id, session_key="s", approve=approve)
    assert completion(events).text == "Done."
    assert [result.is_error for result in results(events)] == [not approve]
    assert refunded == [(7, ToolContext("default", "s", events[0].turn_id, "u", "1"))] * approve


@pytest.mark.parametrize("engine", ["anthropic", "openai"])
async def test_every_source_of_tools_reaches_the_model(
    open_assistant, provider, plain_server, tmp_path, engine
):
    @tool(needs_approval=False)
    async def divide(a: int, b: int):
        return a / b

    (skill := tmp_path / "skills" / "maths").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Sums.\n---\nCarry the one.")
    say = Call("p__say", {"content": [{"type": "text", "text": "from MCP"}]})
    calls = [Call("read_skill", {"name": "maths"}), Call("divide", {"a": 1, "b": 0}), say]
    provider.script(calls, "Done.")
    mcp = {"p": plain_server | {"allow": ["say"]}}
    keys = provider.config(engine)
    assistant = await open_assistant(dir=tmp_path, tools=[divide], mcp=mcp, **keys)
    events = [event async for event in assistant.chat("Go")]
    assert completion(events).text == "Done."
    assert sorted(result.is_error for result in results(events)) == [False, False, True]
    for content in ["Carry the one.", "ZeroDivisionError", "from MCP"]:
        assert content in json.dumps(provider.requests[1].body)


async def test_hooks_see_the_whole_turn_while_others_block_and_fail(open_assistant, provider):
    never, seen, users = threading.Event(), [], set()
    provider.script([Thinking("Hm."), Call("abs", {})], ["Do", "ne."])
    assistant = await open_assistant(**provider.config("anthropic"))
    assistant.on("*", lambda event: never.wait())
    assistant.on("text", lambda event: event.Clear() / 0)
    assistant.on("*", seen.append)
    assistant.on("tool_use", lambda event, who: users.add((who.user_id, who.payload_json)))
    events = [event async for event in assistant.chat("Go", user_id="u", payload_json="[1]")]
    assert completion(events).status == pb.COMPLETION_STATUS_COMPLETED
    never.set()
    await assistant.close()
    assert (kinds(seen), completion(seen)) == (kinds(events), completion(events))
    assert {"thinking", "tool_call", "text"} <= set(kinds(seen))
    assert users == {("u", "[1]")}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_server_runs_its_hooks_and_takes_its_mcp_children_with_it(
    spawn, provider, plain_server, tmp_path, number
):
    (tmp_path / "audit.py").write_text(
        "import pathlib\n"
        "def note(event, who): pathlib.Path(__file__).with_name(who.user_id).touch()"
    )
    provider.script(Call("p__spawn", {}), "Done.")
    keys = provider.config("openai") | {"hooks": {"tool_result": "audit:note"}}
    server = await spawn(dir=tmp_path, mcp={"p": plain_server}, skipPermissions=True, **keys)
    assert completion(await server.chat(user_id="ann")).text == "Done."
    await eventually((tmp_path / "ann").exists)
    family = psutil.Process(server.pid).children(recursive=True)
    assert len(family) >= 2
    server.signal(number)
    assert await server.wait() == (0 if number == signal.SIGTERM else -number)
    await eventually(lambda: all(gone(process.pid) for process in family))


async def test_cancel_stops_a_running_function_and_the_session_goes_on(serve, provider):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def wait():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    provider.script(Call("wait", {}), "Again.")
    server = await serve(tools=[wait], skipPermissions=True, **provider.config("anthropic"))
    call = server.start_chat()
    await started.wait()
    assert await server.cancel()
    await stopped.wait()
    assert completion(await read_all(call)).status == pb.COMPLETION_STATUS_ABORTED
    assert completion(await server.chat()).text == "Again."


@pytest.mark.external
async def test_the_reference_time_server_runs_through_a_chat_with_approval(spawn, provider):
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    wrong = Call("time__get_current_time", {"timezone": "Nowhere/Land"})
    provider.script(Call("time__convert_time", arguments), wrong, "Nine at night.")
    mcp = {"time": {"command": "mcp-server-time", "allow": ["get_current_time"]}}
    server = await spawn(mcp=mcp, **provider.config("anthropic"))

    call = server.start_chat("What is noon UTC in Tokyo?")
    events = await read_until(call, "tool_call")
    asked = events[-1].tool_call
    assert (asked.actor, asked.pending, asked.toolset) == (pb.ACTOR_APPROVER, True, "time")
    await server.stub.AnswerToolCall(pb.AnswerToolCallRequest(tool_call_id=asked.id, approve=True))
    events += await read_all(call)

    assert completion(events).text == "Nine at night."
    converted, refused = results(events)
    assert json.loads(converted.content)["target"]["datetime"].endswith("T21:00:00+09:00")
    assert refused.is_error
    assert "Nowhere/Land" in refused.content
    assert "T21:00:00" in json.dumps(provider.requests[1].body)
    assert await server.terminate() == 0
