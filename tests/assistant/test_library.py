import asyncio
import subprocess
import sys

import pytest

import golemd_server
from golemd import v1 as pb
from golemd_server import RequestError, SetupError, create_assistant
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, kinds


async def collect(stream):
    return [event async for event in stream]


async def test_init_then_chat_watch_history_and_reset(tmp_path):
    assistant = create_assistant(tmp_path / "new", ScriptedEngine())
    await assistant.init(name="helper")
    with pytest.raises(SetupError, match=r"golem\.yaml"):
        await assistant.init()
    try:
        events = await collect(assistant.chat("half \ud83d", session_key="u"))
        assert completion(events).text == "half \ufffd"
        assert await collect(assistant.watch("u", turn_id=events[0].turn_id)) == events
        assert [message.role for message in await assistant.history("u")] == [1, 2]
        assert not await assistant.cancel("u")
        await assistant.reset_session("u")
        assert await assistant.history("u") == []
        assert assistant.directory.config.name == "helper"
    finally:
        await assistant.close()
    with pytest.raises(RequestError, match="is closed"):
        await collect(assistant.chat("after close"))


async def test_arguments_override_the_file(make_directory, provider):
    directory = make_directory(engine="local", provider={"baseUrl": provider.url}, timeout=9)
    model = provider.config("anthropic")["model"]
    async with create_assistant(directory, "anthropic", model, provider.key, 2, 0, 30_000) as bot:
        assert completion(await collect(bot.chat("hi"))).status == pb.COMPLETION_STATUS_COMPLETED
        config = bot.directory.config
        assert (config.max_concurrent, config.max_queue_per_session, config.timeout) == (2, 0, 30)


async def test_changing_an_event_changes_nothing_for_other_readers(open_assistant):
    assistant = await open_assistant()
    watch = assistant.watch()
    first = asyncio.ensure_future(anext(watch))
    async for event in assistant.chat("hi"):
        event.Clear()
    events = [await first, *[await anext(watch) for _ in range(4)]]
    await watch.aclose()
    assert completion(events).text == "hi"


async def test_closing_aborts_a_running_turn_for_its_reader(open_assistant):
    assistant = await open_assistant(ScriptedEngine(asyncio.Event()))
    stream = assistant.chat("hi")
    await anext(stream)
    await assistant.close()
    rest = await collect(stream)
    assert kinds(rest) == ["started", "completion"]
    assert rest[-1].completion.abort_reason == pb.ABORT_REASON_SHUTDOWN


async def test_calls_and_hooks_still_work_while_it_closes(open_assistant):
    ask = pb.ToolCall(id="c", actor=pb.ACTOR_APPROVER)
    assistant = await open_assistant(ScriptedEngine([ask, "paid"]))
    read_by_hook = []

    async def hook(event):
        read_by_hook.append((await assistant.history())[1].body)

    assistant.on("completion", hook)
    async for event in assistant.chat("hi"):
        if event.tool_call.pending:
            closing = asyncio.create_task(assistant.close(grace=60))
            await asyncio.sleep(0)
            assert await assistant.answer_tool_call("c", approve=True)
    await closing
    assert read_by_hook == ["paid"]


@pytest.mark.one_store
async def test_a_short_run_that_resets_leaves_no_erased_text(open_assistant):
    assistant = await open_assistant()
    await collect(assistant.chat("zebra-secret"))
    await collect(assistant.chat(reset=True))
    await assistant.close()
    files = assistant.directory.state.iterdir()
    assert not any(b"zebra-secret" in file.read_bytes() for file in files)


async def test_misuse_is_named(open_assistant):
    with pytest.raises(TypeError, match="instance of Engine"):
        create_assistant(".", ScriptedEngine)
    for engine in (ScriptedEngine(), "worker"):
        with pytest.raises(SetupError, match="would ignore"):
            await open_assistant(engine, filter=str.upper)
    assistant = await open_assistant()
    with pytest.raises(SetupError, match="another event loop"):
        await asyncio.to_thread(asyncio.run, assistant.history())


def test_every_export_resolves():
    names = dir(golemd_server)
    assert {"create_assistant", "start_server", "StreamEvent", "GolemConfig", "SkillInfo"} < set(
        names
    )
    assert all(getattr(golemd_server, name) for name in names)


@pytest.mark.one_store
def test_the_library_loads_no_grpc(make_directory):
    program = """
import asyncio, sys
from golemd_server import create_assistant
from golemd_server.testing import ScriptedEngine

async def main():
    async with create_assistant(sys.argv[1], ScriptedEngine()) as assistant:
        print([event async for event in assistant.chat("hi")][-1].completion.text)

asyncio.run(main())
print("grpc" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program, make_directory()], capture_output=True)
    assert (done.stdout.split(), done.stderr) == ([b"hi", b"False"], b"")
