import asyncio
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import grpc
import pytest

from golemd import CallError, Tool
from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.clients.python.reading import collect, until
from tests.harness.events import completion, kind
from tests.provider import Call


def call_of(name, actor=pb.ACTOR_CALLER, **arguments):
    return pb.ToolCall(id=name, name=name, arguments_json=json.dumps(arguments), actor=actor)


def results(events):
    return [
        (event.tool_result.content, event.tool_result.is_error)
        for event in events
        if kind(event) == "tool_result"
    ]


def test_a_function_describes_itself():
    def find(
        query: Annotated[str, "What to look for"],
        order: Literal["new", "old"] = "new",
        tags: list[str] | None = None,
        **more,
    ):
        """Search the notes."""

    declaration = Tool(find).declaration
    assert (declaration.name, declaration.description) == ("find", "Search the notes.")
    assert json.loads(declaration.input_schema_json) == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What to look for"},
            "order": {"enum": ["new", "old"]},
            "tags": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
        },
        "required": ["query"],
    }


def test_a_hint_that_is_not_json_asks_for_a_schema():
    def read(path: Path): ...

    with pytest.raises(TypeError, match="schema="):
        Tool(read)
    assert Tool(read, schema={"type": "object"}).declaration.name == "read"


async def test_the_model_gets_the_result_of_a_tool_that_ran_here(serve, connect, provider):
    def add(a: int, b: int):
        return {"sum": a + b}

    client = connect(await serve(**provider.config("anthropic")))
    provider.script(Call("add", {"a": 1, "b": 2}))

    assert await client.ask("Add", tools=[add]) == '{"sum": 3}'
    assert provider.requests[0].body["tools"][-1]["name"] == "add"


async def test_a_tool_that_raises_or_gets_wrong_arguments_gives_an_error_result(serve, connect):
    async def divide(by: int):
        return 1 / by

    engine = ScriptedEngine(call_of("divide", by=0), call_of("divide", bye=1))
    client = connect(await serve(engine))

    events = await collect(client.chat("Go", tools=[divide]))
    assert results(events) == [("ZeroDivisionError: division by zero", True)]
    [(content, is_error)] = results(await collect(client.chat("Go", tools=[divide])))
    assert is_error and "'bye'" in content


async def test_a_tool_gets_large_arguments_whole(serve, connect):
    def measure(text: str):
        return len(text)

    client = connect(await serve(ScriptedEngine(call_of("measure", text="x" * 400_000))))
    assert results(await collect(client.chat("Go", tools=[measure]))) == [("400000", False)]


async def test_a_tool_runs_once_across_a_cut_and_a_replay(serve, connect, proxy_to):
    runs = []

    async def pay():
        runs.append(1)
        proxy.cut()
        return "paid"

    proxy = await proxy_to(await serve(ScriptedEngine([call_of("pay"), "Done"])))
    client = connect(proxy)
    for _ in range(2):
        events = await collect(client.chat("Pay", request_id="r", tools=[pay]))
        assert results(events) == [("paid", False)]
    assert runs == [1]


async def test_cancelling_the_turn_cancels_its_tool(serve, connect):
    stopped = asyncio.Event()

    async def wait():
        try:
            await client.cancel()
            await asyncio.Event().wait()
        finally:
            stopped.set()

    client = connect(await serve(ScriptedEngine(call_of("wait"))))
    events = await collect(client.chat("Go", tools=[wait]))
    assert completion(events).status == pb.COMPLETION_STATUS_ABORTED
    await stopped.wait()


@pytest.mark.parametrize(
    ("approve", "approved", "reason"),
    [
        (lambda call: call.name == "wipe", True, ""),
        (lambda call: "not today", False, "not today"),
        (lambda call: None, False, ""),
        (lambda call: 1 / 0, False, ""),
    ],
)
async def test_only_true_approves_a_call(serve, connect, approve, approved, reason):
    client = connect(await serve(ScriptedEngine(call_of("wipe", pb.ACTOR_APPROVER))))
    events = await collect(client.chat("Go", approve=approve))

    [answer] = [event.tool_answer for event in events if kind(event) == "tool_answer"]
    assert (answer.approved, answer.reason) == (approved, reason)


async def test_a_tool_that_is_only_declared_is_left_to_the_caller(serve, connect):
    client = connect(await serve(ScriptedEngine(call_of("ask_user"))))
    chat = client.chat("Go", "s", tools=[pb.Tool(name="ask_user")])
    await until(chat, "tool_call")

    assert await client.answer_tool_call("s", "ask_user", result="")
    assert results(await collect(chat)) == [("", False)]


async def test_a_chat_raises_when_its_answer_is_refused(imitate, connect):
    async def chat(request, context):
        call = pb.ToolCall(id="c", actor=pb.ACTOR_APPROVER, pending=True)
        yield pb.StreamEvent(sequence=1, turn_id="t", tool_call=call)
        await asyncio.Event().wait()

    async def answer(request, context):
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, "not yours")

    client = connect(await imitate(Chat=chat, AnswerToolCall=answer))
    with pytest.raises(CallError, match="not yours"):
        await client.ask("Go", approve=lambda call: True)


async def test_the_approver_sees_large_arguments_whole(serve, connect):
    call, seen = call_of("wipe", pb.ACTOR_APPROVER, command=" " * 400_000 + "rm"), []
    await connect(await serve(ScriptedEngine(call))).ask("Go", approve=seen.append)
    assert [each.arguments_json for each in seen] == [call.arguments_json]


async def test_a_denial_whose_reason_is_too_long_still_denies(serve, connect):
    client = connect(await serve(ScriptedEngine(call_of("wipe", pb.ACTOR_APPROVER))))
    events = await collect(client.chat("Go", approve=lambda call: "no" * 1_000_000))

    [answer] = [event.tool_answer for event in events if kind(event) == "tool_answer"]
    assert not answer.approved and "refused" in answer.reason


@pytest.mark.parametrize("actor", [pb.ACTOR_CALLER, pb.ACTOR_APPROVER])
async def test_a_call_is_answered_though_its_function_awaited_something_cancelled(
    serve, connect, actor
):
    async def broken(*_):
        (future := asyncio.Future()).cancel()
        await future

    client = connect(await serve(ScriptedEngine(call_of("broken", actor)), timeout=5))
    events = await collect(client.chat("Go", tools=[broken], approve=broken))
    assert [is_error for _, is_error in results(events)] == [True]
    assert completion(events).status == pb.COMPLETION_STATUS_COMPLETED


async def test_a_reset_that_erases_a_calls_arguments_ends_the_chat_with_its_completion(
    serve, connect
):
    async def download_too_late(*arguments):
        await server.reset()
        try:
            return await download(*arguments)
        finally:
            refused.set()

    server = await serve(ScriptedEngine(call_of("measure", text="x" * 400_000)))
    client, refused = connect(server), asyncio.Event()
    download, client.download_file = client.download_file, download_too_late
    chat = client.chat("Go", tools=[Tool(len, name="measure", schema={"type": "object"})])
    await until(chat, "tool_call")
    await refused.wait()

    assert completion(await collect(chat)).abort_reason == pb.ABORT_REASON_RESET


@pytest.mark.parametrize("how", ["answer", "result", "reset"])
async def test_a_watchers_tool_is_stopped_once_its_call_waits_no_more(
    serve, connect, proxy_to, how
):
    started, stopped, give_up = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def wait():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async def ask(turn):
        asking = asyncio.ensure_future(turn.ask(call_of("wait")))
        try:
            await give_up.wait()
        finally:
            asking.cancel()
        turn.tool_result(pb.ToolResult(tool_call_id="wait", is_error=True))

    server = await serve(ScriptedEngine([ask, asyncio.Event()]))
    proxy = await proxy_to(server)
    client = connect(proxy)
    watching = asyncio.create_task(collect(client.watch(tools=[wait])))
    await server.start_chat().read()
    await started.wait()

    if how == "answer":
        await client.answer_tool_call("", "wait", result="mine")
    elif how == "result":
        give_up.set()
    else:
        # A watcher that was away sees none of the erased turn's events.
        proxy.swallow()
        await server.reset()
        proxy.cut()
    await asyncio.wait_for(stopped.wait(), 5)
    assert watching.cancel()
    with suppress(asyncio.CancelledError):
        await watching
