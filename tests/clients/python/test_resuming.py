import asyncio

import grpc
import pytest

from golemd import CallError, connection
from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.clients.python.reading import collect, survive_a_failed_task_group, until
from tests.harness.events import completion, eventually, kinds, text
from tests.provider import Gate

WORDS = [f"{number} é世😀 " for number in range(60)]
ACCEPTED = pb.StreamEvent(sequence=1, turn_id="t", accepted=pb.Accepted())
COMPLETED = pb.StreamEvent(sequence=2, turn_id="t", completion=pb.Completion())


@pytest.mark.parametrize("seed", [1, 3, 4])
async def test_text_is_exact_through_random_cuts_and_the_model_is_called_once(
    serve, connect, proxy_to, provider, seed
):
    server = await serve(**provider.config("anthropic"))
    proxy = await proxy_to(server, seed=seed, cut_between=(300, 3500))
    provider.script(WORDS)

    events = await collect(connect(proxy).chat("Count"))

    assert text(events) == completion(events).text == "".join(WORDS)
    assert len(provider.requests) == 1
    assert proxy.cuts > 0


async def test_a_request_whose_answer_was_lost_is_replayed_and_not_run_again(
    serve, connect, proxy_to
):
    engine = ScriptedEngine("Once")
    proxy = await proxy_to(await serve(engine))
    client = connect(proxy)
    await client.get_assistant()
    proxy.swallow(requests=False)
    chat = asyncio.create_task(collect(client.chat("Hi")))
    await eventually(lambda: engine.requests)
    proxy.cut()

    events = await chat
    assert events[0].replayed and completion(events).text == "Once"
    assert len(engine.requests) == 1


async def test_a_chat_outlives_a_killed_server(spawn, connect, provider):
    server = await spawn(**provider.config("anthropic"))
    provider.script(["So far", Gate()])
    chat = connect(server).chat("Hi")
    events = await until(chat, "text")
    rest = asyncio.create_task(collect(chat))

    await server.restart()

    events += await rest
    assert (completion(events).status, text(events)) == (pb.COMPLETION_STATUS_FAILED, "So far")
    assert len(provider.requests) == 1


async def test_a_chat_that_was_away_during_a_reset_still_completes(serve, connect, proxy_to):
    server = await serve(ScriptedEngine(["So", asyncio.Event()]))
    proxy = await proxy_to(server)
    chat = connect(proxy).chat("Hi")
    await until(chat, "text")
    proxy.swallow()
    await server.reset()
    proxy.cut()

    [last] = await collect(chat)
    assert last.completion.abort_reason == pb.ABORT_REASON_RESET


async def test_a_chat_raises_once_the_server_has_been_away_too_long(serve, connect, proxy_to):
    proxy = await proxy_to(await serve(ScriptedEngine(["So", asyncio.Event()])))
    chat = connect(proxy, retry_for=0.2).chat("Hi")
    await until(chat, "text")
    proxy.refusing = True
    proxy.cut()

    with pytest.raises(CallError) as caught:
        await collect(chat)
    assert caught.value.status is grpc.StatusCode.UNAVAILABLE


async def test_a_watch_of_a_session_resumes_with_no_gap(serve, connect, proxy_to):
    server = await serve()
    proxy = await proxy_to(server)
    watch = connect(proxy).watch()
    sent = await server.chat("one")
    seen = await until(watch, "completion")
    proxy.cut()
    sent += await server.chat("two")

    assert seen + await until(watch, "completion") == sent
    await watch.aclose()
    finished = connect(server).watch(after_sequence=sent[-1].sequence, turn_id=sent[-1].turn_id)
    assert await collect(finished) == []


async def test_pings_replace_a_connection_that_died_silently(serve, connect, proxy_to):
    gate = asyncio.Event()
    proxy = await proxy_to(await serve(ScriptedEngine(["a", gate, "b"])))
    client = connect(proxy)
    for name in ("keepalive_time_ms", "keepalive_timeout_ms", "http2.ping_timeout_ms"):
        client.connection.channel_options[f"grpc.{name}"] = 500
    chat = client.chat("Hi")
    events = await until(chat, "text")
    proxy.swallow()
    gate.set()

    assert text(events + await collect(chat)) == "ab"


@pytest.mark.parametrize("silent", [True, False], ids=["falls silent", "ends OK too soon"])
async def test_a_stream_with_no_completion_is_resumed(imitate, connect, monkeypatch, silent):
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 0.3)
    watches = []

    async def chat(request, context):
        yield ACCEPTED
        yield pb.StreamEvent(heartbeat=pb.Heartbeat())
        if silent:
            await asyncio.Event().wait()

    async def watch(request, context):
        watches.append(request)
        yield COMPLETED

    client = connect(await imitate(Chat=chat, Watch=watch))
    await survive_a_failed_task_group()
    assert await collect(client.chat("Hi", "s")) == [ACCEPTED, COMPLETED]
    assert watches[0] == pb.WatchRequest(session_key="s", after_sequence=1, turn_id="t")


async def test_half_a_refusal_is_not_shown_when_the_retry_is_admitted(imitate, connect):
    requests = []

    async def chat(request, context):
        requests.append(request)
        if len(requests) == 1:
            yield pb.StreamEvent(error=pb.Error(code=pb.ERROR_CODE_QUEUE_FULL))
            await context.abort(grpc.StatusCode.UNAVAILABLE, "cut")
        yield ACCEPTED
        yield COMPLETED

    events = await collect(connect(await imitate(Chat=chat)).chat("Hi"))
    assert kinds(events) == ["accepted", "completion"]
    assert requests[0] == requests[1]
