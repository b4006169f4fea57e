"""The engine around a tiny random model, which needs no download."""

import asyncio
import signal
import socket
import subprocess
import sys

import aiohttp
import psutil
import pytest

from golemd import v1 as pb
from golemd_server import SetupError
from golemd_server.engines.local.convert import convert
from tests.engines.local.tiny_model import write_model
from tests.harness.events import completion
from tests.harness.servers import ServerProcess


@pytest.fixture
def keys(tmp_path):
    write_model(tmp_path / "tiny")
    convert(tmp_path / "tiny", tmp_path / "tiny.gguf")
    options = {"maxTokens": 8, "temperature": 0}
    return {"engine": "local", "model": "../tiny.gguf", "options": options}


def listening():
    return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}


async def test_more_sessions_than_slots_are_all_answered(open_assistant, keys):
    assistant = await open_assistant(**keys)

    async def chat(key):
        return completion([event async for event in assistant.chat("hi", session_key=key)])

    for ended in await asyncio.gather(*map(chat, "abcdefgh")):
        assert (ended.status, ended.usage.output_tokens) == (pb.COMPLETION_STATUS_COMPLETED, 8)


async def test_one_off_calls_reach_the_model(open_assistant, keys):
    assistant = await open_assistant(**keys)
    answer = await assistant.complete("hi")
    streamed = [event async for event in assistant.stream("hi")]
    assert answer.usage.output_tokens == streamed[-1].completion.usage.output_tokens == 8
    assert await assistant.count_tokens("hi") > 0


async def test_the_port_is_on_loopback_needs_a_key_and_closes(open_assistant, keys):
    before = listening()
    assistant = await open_assistant(**keys)
    [(host, port)] = listening() - before
    assert host == "127.0.0.1"
    async with aiohttp.request("POST", f"http://{host}:{port}/completion", json={}) as response:
        assert response.status == 401
    await assistant.close()
    assert listening() <= before


def test_llama_cpp_can_be_stopped_as_soon_as_it_has_loaded(keys, tmp_path):
    script = (
        "import sys; from golemd_server.engines.local.llama import LlamaServer\n"
        "for _ in range(3): LlamaServer(sys.argv[1], 256).close()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "tiny.gguf"], check=True, timeout=60)


async def test_the_window_is_never_more_than_the_model_was_trained_on(open_assistant, keys):
    assistant = await open_assistant(provider={"contextWindow": 8192}, **keys)
    events = [event async for event in assistant.chat("hi", context="word " * 2000)]
    assert events[-2].error.code == pb.ERROR_CODE_BUDGET_EXCEEDED


async def test_a_model_that_cannot_call_tools_is_named(open_assistant, keys, caplog):
    def noop(): ...

    await open_assistant(tools=[noop], **keys)
    assert "tiny.gguf cannot call tools" in caplog.text


async def test_a_broken_file_is_one_line_and_nothing_else(open_assistant, keys, tmp_path, capfd):
    (tmp_path / "tiny.gguf").write_bytes((tmp_path / "tiny.gguf").read_bytes()[:-5000])
    with pytest.raises(SetupError, match=r"cannot load .*tiny\.gguf: check that it is a whole"):
        await open_assistant(**keys)
    assert capfd.readouterr() == ("", "")


async def test_a_second_model_is_refused(open_assistant):
    with pytest.raises(SetupError, match="runs one model"):
        await open_assistant("local", models={"compact": "other.gguf"})


async def test_a_missing_extra_says_what_to_install(open_assistant, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(SetupError, match=r"^[^\n]*pip install '\.\[local\]'$"):
        await open_assistant("local")


async def test_ctrl_c_during_a_download_exits_cleanly(make_directory, tmp_path, cleanup):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.setblocking(False)
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "XDG_CACHE_HOME": str(tmp_path),
        }
        server = ServerProcess(make_directory(engine="local"), env)
        starting = asyncio.create_task(server.start())
        cleanup.push_async_callback(server.kill)
        connection, _ = await asyncio.get_running_loop().sock_accept(silent_hub)
        with connection:
            server.signal(signal.SIGINT)
            with pytest.raises(RuntimeError, match="did not start"):
                await starting
    assert server.process.returncode == 0
    assert "small model" in server.log.read_text()
    assert "Traceback" not in server.log.read_text()
