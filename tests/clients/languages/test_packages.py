"""Each package, installed outside the checkout, against a real server."""

import re

import pytest

from golemd import v1 as pb
from golemd_server import start_server
from tests.clients.languages.projects import CLIENTS, shell
from tests.harness.events import completion, text
from tests.provider import Call, Gate, HttpError

pytestmark = pytest.mark.external

AUTH = {
    "tokens": [
        {"token": "client-token-for-this-test", "role": "client"},
        {"token": "worker-token-for-this-test", "role": "worker"},
    ]
}
CLIENT_KEY, WORKER_KEY = (entry["token"] for entry in AUTH["tokens"])


async def test_it_checks_health_chats_cancels_resets_and_patches(project, spawn, provider):
    server = await spawn(**provider.config("anthropic"), auth=AUTH)
    provider.script(["Grüße, ", "世界 😀"], ["partial", Gate()])

    printed = await project.run("tour", server.address, CLIENT_KEY, WORKER_KEY)

    assert printed.splitlines() == [
        "serving true",
        "without a key UNAUTHENTICATED",
        "chat Grüße, 世界 😀",
        "cancelled true",
        "aborted true partial",
        "messages 4",
        "messages after the reset 0",
        "patched héllo world",
    ]
    assert len(provider.requests) == 2


async def test_the_chat_example_prints_a_reply_and_fails_with_its_turn(project, spawn, provider):
    server = await spawn(**provider.config("anthropic"), auth=AUTH)
    provider.script(["Hel", "lo"], HttpError(400, "no such model"))
    chat = "chat", server.address, "Hi"

    assert await project.run(*chat, GOLEMD_TOKEN=CLIENT_KEY) == "Hello\n"
    assert "no such model" in await project.run(*chat, succeeds=False, GOLEMD_TOKEN=CLIENT_KEY)


async def test_the_chat_example_runs_its_tool(resuming, spawn, provider):
    server = await spawn(**provider.config("anthropic"))
    provider.script(Call("clock"))

    # With no script left, the provider repeats the tool's result.
    assert re.search(r"\d\d:\d\d:\d\d", await resuming.run("chat", server.address, "The time?"))


async def test_the_worker_example_patches_a_reply_and_stops_cleanly(resuming, serve):
    server = await serve("worker")

    async with resuming.start("worker", server.address) as worker:
        events = await server.chat("héllo wide 世界")
        worker.terminate()
        assert await worker.wait() == 0

    assert completion(events).status == pb.COMPLETION_STATUS_COMPLETED
    assert text(events) == "HÉLLO WIDE 世界"


async def test_a_unix_socket_is_an_address(resuming, open_assistant, cleanup, tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('s')}/golemd"
    server = await start_server(await open_assistant(), address)
    cleanup.push_async_callback(server.stop, 0)

    assert await resuming.run("chat", address, "echo") == "echo\n"


def test_the_go_programs_of_these_tests_pass_the_linter(installed):
    shell(installed("go").dir, "golangci-lint", "run", "--config", CLIENTS / "go/.golangci.yml")
