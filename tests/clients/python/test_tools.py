import asyncio
import json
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
