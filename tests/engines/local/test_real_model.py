"""SmolLM2, in the local engine and behind llama.cpp's own server."""

import asyncio
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from golemd import v1 as pb
from golemd_server import tool
from golemd_server.engines.local.weights import DEFAULT_MODEL, find_weights
from tests.harness.events import completion, eventually, kinds, read_until
from tests.harness.servers import read_all
from tests.provider import Call, Thinking

pytestmark = pytest.mark.external

SHORT = {"maxTokens": 24, "temperature": 0}
STORY = {"message": "Write a long story about a fox.", "options": pb.Options(max_tokens=2000)}


def answer(events):
    ended = completion(events)
    assert ended.status == pb.COMPLETION_STATUS_COMPLETED, events[-2]
    return ended.text


async def converse(server):
    """Two turns, of which the second needs the first."""
    first = await server.chat("What is the capital of France?")
    assert "Paris" in answer(first)
    second = await server.chat("And of Italy?")
    assert "Rome" in answer(second)
    usage = completion(second).usage
    assert min(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) > 0


async def cancel_and_go_on(server):
    call = server.start_chat(session_key="story", **STORY)
    events = await read_until(call, "text")
    assert await server.cancel(session_key="story")
    assert completion(events + await read_all(call)).abort_reason == pb.ABORT_REASON_USER
    assert "Madrid" in answer(
        await server.chat("What is the capital of Spain?", session_key="story")
    )


async def test_the_default_model_chats_cancels_and_stops_with_no_network(spawn):
    await asyncio.to_thread(find_weights, DEFAULT_MODEL, Path())
    server = await spawn(engine="local", options=SHORT, drainSeconds=0, env={"HF_HUB_OFFLINE": "1"})
    await converse(server)
    await cancel_and_go_on(server)

    # Both have text before either has ended, so they run side by side.
    calls = [server.start_chat(session_key=key, **STORY) for key in "ab"]
    begun = [await read_until(call, "text") for call in calls]
    server.signal(signal.SIGINT)
    for events, call in zip(begun, calls, strict=True):
        assert completion(events + await read_all(call)).abort_reason == pb.ABORT_REASON_SHUTDOWN
    assert await server.wait() == 0
    log = server.log.read_text().splitlines()
    assert all("golemd_server." in line for line in log), log
    assert not any(word in line for line in log for word in ("France", "fox"))


@pytest.mark.one_store
async def test_history_that_outgrows_the_window_is_summarised_and_goes_on(spawn):
    server = await spawn(engine="local", options=SHORT, provider={"contextWindow": 512})
    note = "The harbour was quiet, and the boats came in one by one with the evening tide. " * 4
    turns, events = 0, []
    while "process" not in kinds(events):
        assert (turns := turns + 1) < 9
        answer(events := await server.chat(f"Here is a note. {note}"))
    assert {event.process.name for event in events} == {"", "compaction"}
    assert "warning" not in kinds(events)
    # What so small a model says after its own summary varies with the date and the directory.
    assert answer(await server.chat("What is the capital of France?"))
    assert len(await server.history()) == 2 * (turns + 1)
    assert await server.terminate() == 0


@pytest.fixture
async def llama_server():
    weights = await asyncio.to_thread(find_weights, DEFAULT_MODEL, Path())
    command = ["llama-server", "--model", weights, "--host", "127.0.0.1", "--port", "0"]
    command += ["--api-key", "test-key", "--ctx-size", "4096", "--parallel", "1", "--threads", "1"]
    process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    try:
        while b"server is listening" not in (line := await process.stderr.readline()):
            assert line, "llama-server did not start"
        draining = asyncio.create_task(process.stderr.read())
        [connection] = await eventually(psutil.Process(process.pid).net_connections)
        yield f"http://127.0.0.1:{connection.laddr.port}"
    finally:
        process.kill()
        await process.wait()
    await draining


@pytest.mark.parametrize(("engine", "path"), [("anthropic", ""), ("openai", "/v1")])
async def test_both_engines_run_against_llama_server(serve, provider, llama_server, engine, path):
    @tool(needs_approval=False)
    def add(a: int, b: int):
        return a + b

    # This model calls no tools, so a scripted one leaves a history that has them.
    provider.script([Thinking("Hm."), Call("add", {"a": 1, "b": 2})], "It is 3.")
    earlier = await serve(tools=[add], **provider.config(engine))
    answer(await earlier.chat("Add 1 and 2.", session_key="story"))
    await earlier.server.stop(0)

    keys = {"engine": engine, "model": "smollm2", "options": SHORT}
    reach = {"baseUrl": llama_server + path, "apiKey": "test-key", "contextWindow": 4096}
    server = await serve(dir=earlier.dir, tools=[add], provider=reach, **keys)
    await converse(server)
    await cancel_and_go_on(server)

    cut = await server.assistant.complete(STORY["message"])
    assert (cut.stop_reason, cut.usage.output_tokens) == ("max_tokens", SHORT["maxTokens"])
    assert await server.assistant.count_tokens(STORY["message"]) > 5

    stranger = await serve(provider=reach | {"apiKey": "wrong-key"}, **keys)
    assert (await stranger.chat())[-2].error.code == pb.ERROR_CODE_PROVIDER_AUTH
