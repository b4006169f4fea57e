"""The resuming chat and the tool helper of TypeScript and Go.

Each language's `events` program prints the events of one chat as JSON, or how the chat failed.
"""

import asyncio
import json
from contextlib import asynccontextmanager

import grpc
import pytest
from google.protobuf.json_format import ParseDict

from golemd import v1 as pb
from golemd.v1 import assistant_pb2_grpc as stubs
from golemd_server.testing import ScriptedEngine
from tests.harness.credentials import Authority
from tests.harness.events import completion, eventually, kind, kinds, text
from tests.harness.proxy import Proxy
from tests.provider import Gate

pytestmark = pytest.mark.external


class Chat:
    def __init__(self, process):
        self.process = process
        self.events = []
        self.failure = None

    async def until(self, wanted=None):
        """Read up to an event of this kind, or else until the program has ended by itself."""
        async for line in self.process.stdout:
            printed = json.loads(line)
            if "failure" in printed:
                self.failure = printed["failure"]
                continue
            self.events.append(ParseDict(printed, pb.StreamEvent()))
            if kind(self.events[-1]) == wanted:
                return self.events
        assert (await self.process.stderr.read(), await self.process.wait()) == (b"", 0)
        assert wanted is None, (kinds(self.events), self.failure)
        return self.events


@pytest.fixture
def chat(resuming):
    @asynccontextmanager
    async def start(address, *, message="hi", request=None, **env):
        request = json.dumps({"message": message, **(request or {})})
        async with resuming.start("events", address, request, **env) as process:
            yield Chat(process)

    return start


def results(events):
    found = (event.tool_result for event in events if kind(event) == "tool_result")
    return {result.tool_call_id: (result.content, result.is_error) for result in found}


def call(name, arguments=None, actor=pb.ACTOR_CALLER):
    return pb.ToolCall(id=name, name=name, arguments_json=json.dumps(arguments or {}), actor=actor)


async def test_cuts_at_random_bytes_give_the_exact_text_from_one_request(chat, spawn, provider):
    server = await spawn(**provider.config("anthropic"))
    words = [f"\ufeff{number}é😀\0 " for number in range(30)]
    gates = [Gate() for _ in words]
    provider.script([step for pair in zip(words, gates, strict=True) for step in pair])

    async with (
        Proxy(server.address, seed=1, cut_between=(100, 1600)) as proxy,
        chat(proxy.address, CONNECT_MS="60000") as client,
    ):
        for gate in gates:
            await client.until("text")
            gate.release()
        events = await client.until()

    assert text(events) == completion(events).text == "".join(words)
    assert kinds(events) == ["accepted", "started", "text", "done", "completion"]
    assert proxy.cuts >= 5
    assert len(provider.requests) == 1


async def test_a_request_whose_answer_was_lost_is_not_run_again(chat, serve):
    engine = ScriptedEngine("once")
    server = await serve(engine)

    async with (
        Proxy(server.address, round_trip=0.4) as proxy,
        chat(proxy.address, CONNECT_MS="60000") as client,
    ):
        await eventually(lambda: engine.requests)
        proxy.cut()
        proxy.round_trip = 0
        events = await client.until()

    assert completion(events).text == "once"
    assert len(engine.requests) == 1


async def test_a_restart_ends_the_turn_with_the_text_that_it_had(chat, spawn, provider):
    server = await spawn(**provider.config("anthropic"))
    provider.script(["partial", Gate()])

    async with chat(server.address) as client:
        await client.until("text")
        await server.restart()
        events = await client.until()

    assert (completion(events).status, text(events)) == (pb.COMPLETION_STATUS_FAILED, "partial")
    assert events[-2].error.code == pb.ERROR_CODE_OWNER_LOST
    assert len(provider.requests) == 1


async def test_a_silent_stream_counts_as_dropped(chat, serve):
    gate = asyncio.Event()
    server = await serve(ScriptedEngine(["Hel", gate, "lo"]))

    async with Proxy(server.address) as proxy, chat(proxy.address, SILENCE_MS="300") as client:
        await client.until("text")
        proxy.swallow(requests=False)
        proxy.refusing = True
        gate.set()
        # With its connection still open, only the silence can make the client give up.
        await client.until()

    assert (text(client.events), client.failure["status"]) == ("Hel", "Unavailable")
    assert proxy.cuts == 0


async def test_a_server_that_never_answers_is_a_quick_error(chat):
    async with Proxy("unused") as proxy:
        proxy.refusing = True
        async with chat(proxy.address, CONNECT_MS="200") as client:
            assert await client.until() == []

    assert client.failure == {"status": "Unavailable", "reason": ""}


async def test_tls_takes_only_a_certificate_from_the_given_authority(chat, serve, tmp_path):
    authority = Authority()
    server = await serve(tls=authority.install(tmp_path / "tls"))

    async with chat(server.address, CA=authority.pem.decode()) as client:
        assert text(await client.until()) == "hi"
    async with chat(server.address, CA=Authority("other").pem.decode(), CONNECT_MS="1") as client:
        assert await client.until() == []
    assert client.failure["status"] == "Unavailable"


async def test_a_wrong_request_is_an_error_with_its_reason(chat, serve):
    server = await serve()

    async with chat(server.address, request={"sessionKey": "k" * 513}) as client:
        assert await client.until() == []

    assert client.failure == {"status": "InvalidArgument", "reason": "TOO_LARGE"}


async def test_a_refusal_by_a_limit_is_an_error_event_and_a_completion(chat, serve):
    engine = ScriptedEngine(asyncio.Event())
    server = await serve(engine)
    await server.start_chat().read()

    async with chat(server.address, request={"onBusy": "ON_BUSY_REJECT"}) as client:
        events = await client.until()

    assert kinds(events) == ["error", "completion"]
    assert events[0].error.code == pb.ERROR_CODE_SESSION_BUSY


class Awkward(stubs.AssistantServiceServicer):
    """Ends streams at the places that a real server's rarely end."""

    def __init__(self):
        self.requests = []

    async def Chat(self, request, context):
        self.requests.append(request)
        if len(self.requests) == 1:
            yield pb.StreamEvent(error=pb.Error(code=pb.ERROR_CODE_QUEUE_FULL))
            await context.abort(grpc.StatusCode.UNAVAILABLE, "cut before the completion")
        yield pb.StreamEvent(sequence=7, turn_id="t", accepted=pb.Accepted())
        yield pb.StreamEvent(heartbeat=pb.Heartbeat())

    async def Watch(self, request, context):
        self.requests.append(request)
        yield pb.StreamEvent(sequence=8, turn_id="t", completion=pb.Completion())
        await context.abort(grpc.StatusCode.UNAVAILABLE, "cut after the completion")


async def test_half_a_refusal_a_heartbeat_and_an_early_ok_do_not_show(chat, cleanup):
    server, awkward = grpc.aio.server(), Awkward()
    stubs.add_AssistantServiceServicer_to_server(awkward, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    cleanup.push_async_callback(server.stop, 0)

    async with chat(f"127.0.0.1:{port}", request={"sessionKey": "s"}) as client:
        events = await client.until()

    assert (kinds(events), client.failure) == (["accepted", "completion"], None)
    first, again, watch = awkward.requests
    assert first.request_id
    assert again == first
    assert watch == pb.WatchRequest(session_key="s", turn_id="t", after_sequence=7)


async def test_leaving_the_loop_cancels_the_call(chat, serve):
    server = await serve(ScriptedEngine(["partial", asyncio.Event()]))

    # The program keeps its connection after it leaves, so only a cancel can end the turn.
    async with chat(server.address, request={"cancelOnDisconnect": True}, LEAVE="1") as client:
        turn_id = (await client.until("text"))[0].turn_id
        events = [event async for event in server.watch(turn_id=turn_id)]
        assert client.process.returncode is None

    assert completion(events).abort_reason == pb.ABORT_REASON_USER


async def test_tools_run_and_their_failures_reach_the_model(chat, serve):
    large = {"text": "é" * 200_000}
    steps = [call("add", {"a": 1, "b": 2}), call("fail"), call("flood"), call("measure", large)]
    engine = ScriptedEngine(steps)
    server = await serve(engine)

    async with chat(server.address) as client:
        answers = results(await client.until())

    assert (answers["add"], answers["measure"]) == (("3", False), ("200000", False))
    assert "out of order" in answers["fail"][0]
    assert (answers["fail"][1], answers["flood"][1]) == (True, True)
    declared = engine.requests[0].tools[0]
    assert (declared.name, json.loads(declared.input_schema_json)) == ("add", {"type": "object"})


async def test_the_approver_approves_and_denies_with_a_reason(chat, serve):
    asks = [call(name, actor=pb.ACTOR_APPROVER) for name in ("read", "delete")]
    server = await serve(ScriptedEngine(asks))

    async with chat(server.address) as client:
        events = await client.until()

    answers = [event.tool_answer for event in events if kind(event) == "tool_answer"]
    assert [(a.approved, a.reason) for a in answers] == [(True, ""), (False, "not today")]


async def test_a_cancel_stops_a_running_tool(chat, serve):
    server = await serve(ScriptedEngine(call("wait")))

    async with chat(server.address) as client:
        await client.until("tool_call")
        await server.cancel()
        events = await client.until()  # The program does not end until its tool has.

    assert completion(events).status == pb.COMPLETION_STATUS_ABORTED
    assert client.failure is None


@pytest.mark.parametrize("how", ["answer", "result"])
async def test_a_tool_is_stopped_once_its_call_waits_no_more(chat, serve, how):
    give_up = asyncio.Event()

    async def ask(turn):
        asking = asyncio.ensure_future(turn.ask(call("wait")))
        await give_up.wait()
        if how == "answer":
            await asking
        elif asking.cancel():
            turn.tool_result(pb.ToolResult(tool_call_id="wait", content="mine"))

    # "stopped" returns only once "wait" has.
    server = await serve(ScriptedEngine([ask, call("stopped")]), timeout=5)
    async with chat(server.address) as client:
        await client.until("tool_call")
        if how == "answer":
            answer = pb.AnswerToolCallRequest(tool_call_id="wait", result="mine")
            await server.stub.AnswerToolCall(answer)
        give_up.set()
        events = await client.until()

    assert results(events) == {"wait": ("mine", False), "stopped": ("yes", False)}
    assert client.failure is None


async def test_a_tool_runs_once_through_cuts_and_a_replay(chat, serve):
    counts = [pb.ToolCall(id=f"c{n}", name="count", actor=pb.ACTOR_CALLER) for n in range(8)]
    server = await serve(ScriptedEngine(counts))
    request = {"requestId": "same"}

    async with Proxy(server.address, seed=2, cut_between=(500, 2500)) as proxy:
        async with chat(proxy.address, request=request, CONNECT_MS="60000") as client:
            first = await client.until()
        async with chat(server.address, request=request) as client:
            replay = await client.until()

    assert list(results(first).values()) == [(str(n + 1), False) for n in range(8)]
    assert proxy.cuts > 0
    assert results(replay) == results(first)
    assert not any(event.tool_call.pending for event in replay)
