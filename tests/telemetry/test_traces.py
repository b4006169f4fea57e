"""The real exporter sends OTLP to a collector on loopback."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from golemd import v1 as pb
from golemd_server import EngineError, SetupError
from golemd_server.testing import ScriptedEngine
from tests.harness.events import read_until
from tests.harness.servers import read_all
from tests.provider import Gate

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SECRET = "what the user said"
CHAT = "golemd.v1.AssistantService/Chat"


@pytest.fixture
async def collector(monkeypatch):
    seen = SimpleNamespace(spans={}, raw=b"", resource=None)

    async def receive(request):
        seen.raw += await request.read()
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            seen.resource = attributes(batch.resource)
            seen.spans |= {span.name: span for scope in batch.scope_spans for span in scope.spans}
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", receive)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{runner.addresses[0][1]}")
    yield seen
    await runner.cleanup()


def attributes(holder):
    def plain(value):
        found = getattr(value, value.WhichOneof("value"))
        return [plain(each) for each in found.values] if value.HasField("array_value") else found

    return {pair.key: plain(pair.value) for pair in holder.attributes}


def chat(server, traceparent=f"00-{TRACE}-{PARENT}-01", **fields):
    request = pb.ChatRequest(message=SECRET, session_key="s", **fields)
    return server.stub.Chat(request, metadata=(("traceparent", traceparent),))


async def test_a_turn_continues_the_callers_trace_by_the_genai_conventions(serve, collector):
    script = [
        pb.Process(id="p", name="compaction"),
        pb.Process(id="p", name="compaction", ended=True),
        pb.ToolCall(id="c", name="search", arguments_json=f'"{SECRET}"'),
        pb.ToolResult(tool_call_id="c", content=SECRET, is_error=True),
        SECRET,
        pb.Usage(input_tokens=7, output_tokens=3, cache_read_tokens=100, cache_write_tokens=20),
    ]
    server = await serve(ScriptedEngine(script))
    events = await read_all(chat(server, options=pb.Options(model="small", max_tokens=9)))
    await server.server.stop()

    names = [CHAT, "invoke_agent test", "compaction", "execute_tool search"]
    call, turn, step, tool = spans = [collector.spans[name] for name in names]
    assert {span.trace_id.hex() for span in spans} == {TRACE} == {events[0].accepted.trace_id}
    parents = [bytes.fromhex(PARENT), call.span_id, turn.span_id, turn.span_id]
    assert [span.parent_span_id for span in spans] == parents
    assert call.kind == Span.SPAN_KIND_SERVER
    assert attributes(call)["rpc.status_code"] == "OK"
    assert attributes(turn) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "ScriptedEngine",
        "gen_ai.agent.name": "test",
        "gen_ai.conversation.id": "s",
        "gen_ai.request.model": "small",
        "gen_ai.request.max_tokens": 9,
        "gen_ai.response.finish_reasons": ["end_turn"],
        "gen_ai.usage.input_tokens": 127,
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "gen_ai.usage.cache_write.input_tokens": 20,
        "golemd.tenant": "default",
        "golemd.turn.id": events[0].turn_id,
        "golemd.turn.status": "completed",
    }
    assert attributes(tool)["gen_ai.tool.call.id"] == "c"
    assert [span.status.code for span in spans] == [0, 0, 0, Status.STATUS_CODE_ERROR]
    assert turn.start_time_unix_nano <= step.end_time_unix_nano <= tool.start_time_unix_nano
    assert tool.start_time_unix_nano < tool.end_time_unix_nano <= turn.end_time_unix_nano
    assert collector.resource["service.name"] == "golemd"
    assert SECRET.encode() not in collector.raw


@pytest.mark.parametrize("traceparent", ["", f"00-{'0' * 32}-{PARENT}-01", "nonsense"])
async def test_with_no_valid_parent_the_journal_has_the_new_traces_id(
    serve, collector, monkeypatch, traceparent
):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "support")
    server = await serve(ScriptedEngine(EngineError(pb.ERROR_CODE_PROVIDER_REJECTED, SECRET)))
    await read_all(chat(server, traceparent))
    stored = {message.trace_id for message in await server.history(session_key="s")}
    await server.server.stop()
    turn = collector.spans["invoke_agent test"]
    assert stored == {turn.trace_id.hex()} == {collector.spans[CHAT].trace_id.hex()}
    assert not collector.spans[CHAT].parent_span_id
    assert attributes(turn)["error.type"] == "provider_rejected"
    assert collector.resource["service.name"] == "support"
    assert SECRET.encode() not in collector.raw


async def test_a_trace_that_the_caller_did_not_sample_is_not_sent(serve, collector):
    server = await serve()
    events = await read_all(chat(server, f"00-{TRACE}-{PARENT}-00"))
    await server.cancel()
    await server.server.stop()
    assert events[0].accepted.trace_id == TRACE
    assert list(collector.spans) == ["golemd.v1.AssistantService/Cancel"]


async def test_a_one_off_call_is_a_chat_span(serve, collector, provider):
    server = await serve(**provider.config("anthropic"))
    answer = await server.stub.Complete(pb.CompleteRequest(messages=[pb.Message(body=SECRET)]))
    await server.server.stop()
    span = collector.spans[f"chat {answer.model}"]
    assert span.parent_span_id == collector.spans["golemd.v1.AssistantService/Complete"].span_id
    assert span.kind == Span.SPAN_KIND_CLIENT
    assert attributes(span)["gen_ai.provider.name"] == "anthropic"
    assert attributes(span)["gen_ai.usage.output_tokens"] == answer.usage.output_tokens


async def test_a_turn_whose_server_was_killed_still_gets_its_span(spawn, collector, provider):
    provider.script(["partial", Gate()])
    server = await spawn(**provider.config("anthropic"))
    call = chat(server)
    turn_id = (await read_until(call, "text"))[0].turn_id
    await server.restart()
    await read_all(server.watch(session_key="s", turn_id=turn_id))
    assert await server.terminate() == 0
    turn = collector.spans["invoke_agent test"]
    assert (turn.trace_id.hex(), attributes(turn)["error.type"]) == (TRACE, "owner_lost")


async def test_a_collector_that_never_answers_holds_up_no_turn_and_no_exit(spawn, provider):
    connections = []
    async with await asyncio.start_server(lambda _, w: connections.append(w), "127.0.0.1") as mute:
        url = f"http://127.0.0.1:{mute.sockets[0].getsockname()[1]}"
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
        server = await spawn(**provider.config("anthropic"), env=env)
        assert (await server.chat("hi"))[-1].completion.text == "hi"
        assert await server.terminate() == 0
        assert connections
        for connection in connections:
            connection.close()


async def test_a_protocol_that_is_not_spoken_is_an_error(serve, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(SetupError, match="must be http/protobuf"):
        await serve()
