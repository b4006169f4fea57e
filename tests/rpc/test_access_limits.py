import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from golemd import v1 as pb
from golemd.v1.assistant_pb2_grpc import AssistantServiceStub
from golemd_server.rpc.shares import STREAMS_PER_USER
from golemd_server.testing import ScriptedEngine
from tests.harness.credentials import bearer
from tests.harness.events import eventually, kind, read_until, refused
from tests.harness.servers import read_all

AUTH = {
    "tokens": [
        {"token": "a", "tenant": "a"},
        {"token": "b", "tenant": "b"},
        {"token": "a-worker", "tenant": "a", "role": "worker"},
        {"token": "ann", "tenant": "a", "user": "ann"},
    ]
}


class Stuck(ScriptedEngine):
    completing = 0

    async def run(self, turn):
        await asyncio.Event().wait()

    async def complete(self, request):
        self.completing += 1
        await asyncio.Event().wait()

    async def count_tokens(self, request):
        return pb.CountTokensResponse(input_tokens=1)


async def opened(call):
    """A stream and its first event. A call that nothing refers to gets cancelled."""
    return call, await call.read()


def chat(server, token, key):
    request = pb.ChatRequest(message="hi", session_key=key)
    return opened(server.stub.Chat(request, metadata=bearer(token)))


def watch(server, token, key):
    return opened(server.stub.Watch(pb.WatchRequest(session_key=key), metadata=bearer(token)))


async def test_among_several_tenants_one_gets_half_of_the_turns(serve):
    server = await serve(Stuck(), auth=AUTH, maxConcurrent=4)
    chats = [await chat(server, token, str(n)) for n, token in enumerate("aaabb")]
    firsts = [first for _, first in chats]
    assert list(map(kind, firsts)) == ["accepted", "accepted", "error", "accepted", "accepted"]
    assert "maxConcurrentPerTenant" in firsts[2].error.message


async def test_a_lone_tenant_or_a_stated_limit_is_not_halved(serve):
    for keys in {"auth": {"tokens": [{"token": "a"}]}}, {"auth": AUTH, "maxConcurrentPerTenant": 3}:
        server = await serve(Stuck(), maxConcurrent=3, **keys)
        chats = [await chat(server, "a", key) for key in "123"]
        assert [kind(first) for _, first in chats] == ["accepted"] * 3


async def test_one_tenant_cannot_take_all_one_off_calls(serve):
    engine = Stuck()
    server = await serve(engine, auth=AUTH, maxConcurrent=2)
    messages = [pb.Message(body="hi")]
    held = server.stub.Complete(pb.CompleteRequest(messages=messages), metadata=bearer("a"))
    await eventually(lambda: engine.completing)
    count = pb.CountTokensRequest(messages=messages)
    with refused("RESOURCE_EXHAUSTED", "TOO_MANY_CALLS"):
        await server.stub.CountTokens(count, metadata=bearer("a"))
    assert (await server.stub.CountTokens(count, metadata=bearer("b"))).input_tokens == 1
    held.cancel()


async def test_a_tenant_at_its_limit_of_streams_stops_no_other_and_no_worker(serve):
    server = await serve(Stuck(), auth=AUTH, maxStreamsPerTenant=2)
    streams = [await chat(server, "a", "s"), await watch(server, "a", "s")]
    with refused("RESOURCE_EXHAUSTED", "TOO_MANY_CALLS") as seen:
        await watch(server, "a", "s")
    assert "maxStreamsPerTenant" in seen.message
    assert kind((await chat(server, "b", "s"))[1]) == "accepted"
    upload = [pb.UploadBlobRequest(session_key="s", data=b"x")]
    assert (await server.stub.UploadBlob(upload, metadata=bearer("a-worker"))).blob.size == 1

    async def has_room():
        try:
            return await watch(server, "a", "s")
        except grpc.aio.AioRpcError:
            return False

    streams[1][0].cancel()
    await eventually(has_room)


@pytest.mark.parametrize("last_read", ["accepted", "done"])
async def test_a_chat_counts_until_it_is_read_and_may_leave_quietly(serve, caplog, last_read):
    server = await serve(ScriptedEngine(["x" * 1_900_000], ["short"]), maxStreamsPerTenant=1)
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 16384)]

    async def has_room():
        try:
            return await server.chat(session_key="other")
        except grpc.aio.AioRpcError:
            return False

    options = [*small_window, ("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(server.address, options) as channel:
        call = AssistantServiceStub(channel).Chat(pb.ChatRequest(message="hi"))
        await read_until(call, last_read)
        with refused("RESOURCE_EXHAUSTED", "TOO_MANY_CALLS"):
            await server.chat(session_key="other")
        call.cancel()
        await eventually(has_room)
    assert [record.name for record in caplog.records if record.levelname == "ERROR"] == []


async def test_streams_that_ended_or_were_refused_take_no_room(serve):
    server = await serve(maxStreamsPerTenant=1)
    for _ in range(3):
        assert kind((await server.chat("hi"))[-1]) == "completion"
        with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
            await server.chat("")


async def test_one_end_user_cannot_take_all_of_its_tenants_streams(serve):
    server = await serve(Stuck(), auth=AUTH)
    streams = [await chat(server, "ann", "ann/1")]
    streams += [await watch(server, "ann", "ann/1") for _ in range(STREAMS_PER_USER - 1)]
    with refused("RESOURCE_EXHAUSTED", "TOO_MANY_CALLS"):
        await watch(server, "ann", "ann/1")
    assert kind((await watch(server, "a", "ann/1"))[1]) == "accepted"


async def test_health_cancel_and_reset_answer_when_the_server_is_full(serve):
    engine = Stuck()
    server = await serve(engine, maxConcurrent=2, maxStreamsPerTenant=50)
    chats = [server.start_chat(session_key=key) for key in "ab"]
    for call in chats:
        await read_until(call, "started")
    assert (await server.chat(session_key="c"))[0].error.code == pb.ERROR_CODE_MAX_CONCURRENT
    request = pb.CompleteRequest(messages=[pb.Message(body="hi")])
    held = [server.stub.Complete(request) for _ in range(2)]
    await eventually(lambda: engine.completing == 2)
    held += [await opened(server.watch(session_key="a")) for _ in range(48)]
    with refused("RESOURCE_EXHAUSTED", "TOO_MANY_CALLS"):
        await server.chat(session_key="c")

    health = health_pb2_grpc.HealthStub(server.channel)
    for answer in (
        await health.Check(health_pb2.HealthCheckRequest()),
        await health.Watch(health_pb2.HealthCheckRequest()).read(),
    ):
        assert answer.status == answer.SERVING
    assert await server.cancel(session_key="a")
    await server.reset(session_key="b")
    reasons = [(await read_all(call))[-1].completion.abort_reason for call in chats]
    assert reasons == [pb.ABORT_REASON_USER, pb.ABORT_REASON_RESET]
