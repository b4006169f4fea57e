import asyncio
import json

from golemd import v1 as pb
from golemd_server.engines.tools.contract import ToolContext
from tests.engines.model.reading import all_of, completed, failed, results, warnings
from tests.harness.events import read_until
from tests.harness.servers import read_all
from tests.provider import Call, Thinking


async def answer(server, call_id, **fields):
    request = pb.AnswerToolCallRequest(tool_call_id=call_id, **fields)
    return (await server.stub.AnswerToolCall(request)).accepted


async def test_calls_run_side_by_side_and_usage_is_summed(start, provider, engine):
    both = asyncio.Barrier(2)

    async def meet(name: str, context: ToolContext) -> str:
        await both.wait()
        return f"{name} for {context.user_id} {context.payload_json}"

    server = await start(engine, tools=[meet], skipPermissions=True)
    calls = [Call("meet", {"name": name}) for name in "ab"]
    provider.script([Thinking("hm"), "Wait. ", *calls], "Done.")
    events = await server.chat(user_id="u", payload_json="7")
    end = completed(events)
    assert (end.text, end.usage.model_calls, end.usage.output_tokens) == ("Wait. Done.", 2, 5)
    assert [call.id for call in all_of(events, "tool_call")] == [call.id for call in calls]
    assert results(provider.requests[1]) == ["a for u 7", "b for u 7"]


async def test_a_call_is_stored_before_its_tool_runs(start, provider):
    async def peek() -> str:
        return (await server.history())[1].parts[0].tool_call.name

    server = await start(tools=[peek], skipPermissions=True)
    provider.script(Call("peek"))
    assert completed(await server.chat()).text == "peek"


async def test_a_tool_runs_only_if_it_is_approved(start, provider, engine):
    erased = []

    def erase(path: str) -> str:
        erased.append(path)
        return "gone"

    server = await start(engine, tools=[erase])
    provider.script([Call("erase", {"path": name}, id=name) for name in ("yes", "no")], "ok")
    call = server.start_chat()
    events = await read_until(call, "tool_call")
    assert (events[-1].tool_call.actor, events[-1].tool_call.pending) == (pb.ACTOR_APPROVER, True)
    assert erased == []
    assert await answer(server, "no", approve=False, reason="it is in use")
    assert await answer(server, "yes", approve=True)
    completed(events + await read_all(call))
    assert erased == ["yes"]
    approved, denied = results(provider.requests[1])
    assert approved == "gone"
    assert "it is in use" in denied


async def test_the_caller_runs_the_tools_that_it_declares(start, provider, engine):
    server = await start(engine)
    provider.script(Call("locate", {"id": 2**70}, id="c1"))
    schema = '{"type":"object","properties":{"id":{"type":"integer"}}}'
    call = server.start_chat(tools=[pb.Tool(name="locate", input_schema_json=schema)])
    events = await read_until(call, "tool_call")
    assert events[-1].tool_call.actor == pb.ACTOR_CALLER
    assert json.loads(events[-1].tool_call.arguments_json) == {"id": 2**70}
    await answer(server, "c1", result="Oslo")
    assert completed(events + await read_all(call)).text == "Oslo"
    completed(await server.chat())
    assert "tools" not in provider.requests[-1].body


async def test_whatever_goes_wrong_with_a_call_is_a_result_for_the_model(start, provider, engine):
    def broken():
        raise OSError("no disk")

    def silent():
        return ""

    server = await start(engine, tools=[broken, silent], skipPermissions=True)
    calls = [Call("broken"), Call("no such tool!"), Call("silent", "{oops"), Call("silent", "[1]")]
    provider.script([*calls, Call("silent", "")], "Sorry.")
    events = await server.chat()
    completed(events)
    errors = {each.tool_call_id: each.is_error for each in all_of(events, "tool_result")}
    assert [errors[call.id] for call in all_of(events, "tool_call")] == [True] * 4 + [False]
    assert "no tool named" in results(provider.requests[1])[1]
    completed(await server.chat())


async def test_ids_that_a_server_repeats_are_made_unique(start, provider, engine):
    server = await start(engine)
    for _ in range(2):
        provider.script([Call("f", id="call_0"), Call("g", id="call_0")], Call("f", id="a.b"), "ok")
        events = await server.chat()
        completed(events)
        assert len({call.id for call in all_of(events, "tool_call")}) == 3


async def test_the_steps_are_bounded(start, provider, engine):
    server = await start(engine, options={"maxSteps": 3})
    provider.respond = lambda request: Call("again")
    events = await server.chat()
    assert "maxSteps" in failed(events, "TOO_MANY_STEPS").message
    assert (len(provider.requests), len(all_of(events, "tool_result"))) == (3, 2)
    provider.respond = lambda request: "ok"
    completed(await server.chat())


async def test_a_huge_result_reaches_the_model_as_a_marked_preview(start, provider):
    def dump():
        return "x" * 26_000_000

    server = await start(tools=[dump], skipPermissions=True)
    provider.script(Call("dump"), "Big.")
    completed(await server.chat())
    completed(await server.chat())
    (result,) = results(provider.requests[-1])
    assert len(result) < 40_000
    assert "truncated" in result
    assert len(await server.history()) == 4


async def test_results_share_what_room_a_small_window_has(start, provider, engine):
    def read(size: int):
        return "word " * size

    server = await start(engine, window=2048, tools=[read], skipPermissions=True)
    provider.script([Call("read", {"size": size}) for size in (2, 9000, 9000)], "Read.")
    events = await server.chat()
    completed(events)
    assert "tool's result" in warnings(events)[0]
    sent = results(provider.requests[1])
    assert ["truncated" in result for result in sent] == [False, True, True]
    assert sum(map(len, sent)) < 2500


async def test_a_skill_is_read_on_demand(start, provider, engine, tmp_path):
    (tmp_path / "skills/refunds").mkdir(parents=True)
    skill = "---\nname: refunds\ndescription: How to refund.\n---\nAsk for the receipt."
    (tmp_path / "skills/refunds/SKILL.md").write_text(skill)
    server = await start(engine, dir=tmp_path)
    provider.script(Call("read_skill", {"name": "refunds"}))
    assert "Ask for the receipt." in completed(await server.chat()).text
