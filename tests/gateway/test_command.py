"""`golemd gateway`, as a process."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE

import pytest

from golemd_server.testing import ScriptedEngine
from tests.harness.events import eventually
from tests.provider import Gate


@pytest.fixture
def run(cleanup):
    async def end(process):
        if process.returncode is None:
            process.kill()
        await process.communicate()

    async def run(*words):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "golemd_server", "gateway", *map(str, words)),
            env={"PATH": os.defpath},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
        )
        cleanup.push_async_callback(end, process)
        return process

    return run


async def test_with_no_server_it_is_the_server_and_sigterm_lets_a_reply_finish(
    run, make_directory, provider, telegram
):
    provider.script(["Hel", gate := Gate(), "lo"])
    directory = make_directory(
        **provider.config("openai"), channels={"telegram": telegram.config()}
    )
    process = await run("--dir", directory)
    assert await process.stdout.readline() == b"golemd is answering as test on telegram\n"
    telegram.say("hi")
    await gate.reached
    process.send_signal(signal.SIGTERM)
    gate.release()
    _, log = await process.communicate()
    assert (process.returncode, telegram.texts) == (0, ["Hello"]), log
    assert b"secret" not in log
    assert b'"error"' not in log


async def test_after_kill_9_the_next_run_finishes_the_same_post(run, serve, slack, gate):
    engine = ScriptedEngine(["Hel", gate, "lo"])
    server = await serve(
        engine,
        channels={"slack": slack.config()},
        streaming={"mode": "streaming"},
        auth={"tokens": [{"token": "client-secret"}]},
    )
    first = await run("--dir", server.dir)
    await first.stdout.readline()
    sent = await slack.say("hi")
    await slack.shows("Hel")
    # A post is recorded just after it is made, and the kill must not fall in between.
    inbox, post_id = server.dir / ".golem" / "gateway.db", next(iter(slack.posts)).encode()
    await eventually(lambda: post_id in inbox.read_bytes())
    await slack.event(sent)
    first.kill()
    await first.communicate()
    gate.set()

    second = await run("--dir", server.dir, "--address", server.address, "--token", "client-secret")
    await second.stdout.readline()
    await slack.event(sent, retry_attempt=1)
    await slack.shows("Hello")
    second.send_signal(signal.SIGINT)
    _, log = await second.communicate()
    assert (second.returncode, slack.texts, len(engine.requests)) == (0, ["Hello"], 1), log


async def test_an_unsupported_channel_is_reported_before_the_engine_starts(run, make_directory):
    keys = {"engine": "acp", "agent": {"command": "absent"}, "channels": {"feishu": {"appId": "a"}}}
    process = await run("--dir", make_directory(**keys))
    _, log = await process.communicate()
    [line] = log.decode().splitlines()
    assert process.returncode == 1
    assert "channels.feishu is not supported: golemd ships slack and telegram" in line


async def test_the_exports_need_no_sdk():
    program = (
        "import sys; sys.modules.update(slack_sdk=None, telegram=None);"
        "from golemd_server import ChannelAdapter, ChannelsConfig, start_gateway, strip_mention;"
        "import golemd_server.cli.gateway"
    )
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, stderr=PIPE)
    assert (await process.communicate(), process.returncode) == ((None, b""), 0)
