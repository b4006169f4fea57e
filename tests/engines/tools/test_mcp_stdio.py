import asyncio
import json
import logging
import os
import re
import signal
import sys

import psutil
import pytest

from golemd_server.engines.tools import mcp_connection
from golemd_server.engines.tools.contract import ToolOutput
from golemd_server.errors import SetupError
from tests.harness.events import eventually


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def facts(box, tool="p__who"):
    output = await box.call(tool)
    assert not output.is_error, output
    return json.loads(output.content)


@pytest.fixture
async def box(open_toolbox, plain_server):
    return await open_toolbox(mcp={"p": plain_server})


@pytest.fixture
def calls(tmp_path):
    (log := tmp_path / "calls.log").touch()
    return lambda: log.read_text().split()


async def test_every_page_of_tools_gets_names_that_providers_take(box):
    assert len(box.tools) == 9
    assert all(re.fullmatch(r"p__[\w-]{1,61}", name, re.ASCII) for name in box.tools)
    assert {tool.toolset for tool in box.tools.values()} == {"p"}
    changed = [name for name in box.tools if re.search("_[0-9a-f]{8}$", name)]
    assert [(await facts(box, name))["name"] for name in changed] == ["a.b", "a/b", "x" * 70]


async def test_tools_need_approval_unless_allowed(open_toolbox, plain_server, caplog):
    allows = {"none": [], "some": ["say", "sya"], "all": "*", "listed": ["*"]}
    box = await open_toolbox(mcp={k: plain_server | {"allow": v} for k, v in allows.items()})
    free = {name for name, tool in box.tools.items() if not tool.needs_approval}
    assert free == {"some__say", *(n for n in box.tools if n.startswith(("all", "listed")))}
    assert "mcp.some.allow: the server has no sya" in caplog.text

    box = await open_toolbox(mcp={"p": plain_server}, skipPermissions=True)
    assert {tool.needs_approval for tool in box.tools.values()} == {False}


async def test_a_child_gets_the_caller_and_only_its_own_secrets(
    open_toolbox, plain_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("OTHER_SECRET", "hidden")
    (tmp_path / ".env").write_text("MINE='a b;$c'\nTHEIRS=hidden\n")
    box = await open_toolbox(mcp={"p": plain_server | {"env": {"TOKEN": "${MINE}"}}})
    seen = await facts(box)
    assert seen["env"]["TOKEN"] == "a b;$c"
    assert seen["env"]["PATH"] == os.environ["PATH"]
    assert not {"OTHER_SECRET", "MINE", "THEIRS"} & set(seen["env"])
    assert seen["meta"] == {
        "golemd/tenant": "acme",
        "golemd/session_key": "session-1",
        "golemd/turn_id": "turn-1",
        "golemd/user_id": "user-7",
    }


async def test_results_become_text_and_stay_out_of_the_logs(box, caplog, capfd):
    caplog.set_level(logging.INFO)
    content = [
        {"type": "text", "text": "private"},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
    ]
    assert await box.call("p__say", content=content, isError=True) == ToolOutput(
        "private\n[image/png image]\n[audio/wav content was left out]\ninside\n[b](file:///b)",
        is_error=True,
        images=(("image/png", bytes(3)),),
    )
    assert await box.call("p__say", content=[], structuredContent={"n": 1}) == ToolOutput('{"n":1}')
    assert (await box.call("p__say", content="malformed")).is_error
    assert (await box.tools["p__say"].call("[1]", box.context)).is_error
    assert (caplog.text, capfd.readouterr().err) == ("", "")


async def test_a_call_that_kills_its_server_is_not_sent_again(box, calls):
    tools = box.tools
    output = await box.call("p__crash")
    assert output.is_error
    assert "may or may not have taken effect" in output.content
    await facts(box)
    assert calls() == ["crash", "who"]
    assert box.tools is tools


async def test_a_server_killed_while_idle_is_restarted_once_and_leaves_no_child(box):
    first = await facts(box, "p__spawn")
    os.kill(first["pid"], signal.SIGKILL)
    later = await asyncio.gather(*(facts(box) for _ in range(5)))
    assert len({seen["pid"] for seen in later} - {first["pid"]}) == 1
    await eventually(lambda: gone(first["child"]))


async def test_a_frozen_server_is_replaced(box, monkeypatch):
    monkeypatch.setattr(mcp_connection, "PROBE_SECONDS", 0.1)
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.1)
    monkeypatch.setattr("mcp.client.stdio.FORCE_KILL_TIMEOUT", 0.1)
    frozen = (await facts(box))["pid"]
    os.kill(frozen, signal.SIGSTOP)
    assert (await facts(box))["pid"] != frozen
    await eventually(lambda: gone(frozen))


async def test_a_failed_restart_is_an_error_result_and_is_tried_again(
    open_toolbox, plain_server, tmp_path
):
    (link := tmp_path / "run me").symlink_to(os.path.realpath(sys.executable))
    box = await open_toolbox(mcp={"p": plain_server | {"command": "./run me"}})
    await box.call("p__crash")
    link.rename(tmp_path / "away")
    output = await box.call("p__who")
    assert output.is_error
    assert "did not run" in output.content
    (tmp_path / "away").rename(link)
    await facts(box)


async def test_a_cancelled_call_is_cancelled_on_the_server(box, calls):
    hanging = asyncio.create_task(box.call("p__hang"))
    await eventually(calls)
    before = await facts(box)
    hanging.cancel()
    with pytest.raises(asyncio.CancelledError):
        await hanging
    assert (await facts(box))["pid"] == before["pid"]
    assert calls() == ["hang", "who", "cancelled", "who"]


async def test_tools_that_a_server_adds_are_picked_up(box):
    before = box.tools
    await facts(box, "p__grow")
    await eventually(lambda: box.tools is not before)
    assert set(box.tools) - set(before) == {"p__grown"}


@pytest.mark.parametrize("flags", [[], ["--stubborn"]])
async def test_close_leaves_no_process(open_toolbox, plain_server, monkeypatch, flags):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.3)
    monkeypatch.setattr("mcp.client.stdio.FORCE_KILL_TIMEOUT", 0.1)
    box = await open_toolbox(mcp={"p": plain_server | {"args": plain_server["args"] + flags}})
    seen = await facts(box, "p__spawn")
    await box.close()
    await eventually(lambda: gone(seen["pid"]) and gone(seen["child"]))
    assert (await box.call("p__who")).is_error


async def test_a_server_that_cannot_start_says_why_and_stops_the_others(open_toolbox, plain_server):
    children = set(psutil.Process().children())
    with pytest.raises(SetupError, match=r"mcp\.bad did not start.*no-such-program.*not found"):
        await open_toolbox(mcp={"good": plain_server, "bad": {"command": "no-such-program"}})
    assert set(psutil.Process().children()) <= children


async def test_a_start_up_error_is_one_line_without_secrets(open_toolbox, tmp_path):
    (tmp_path / ".env").write_text("PASSWORD=hunter2-arg\n")
    program = "import os, sys; sys.exit(f'bad login\\n{sys.argv[1]} {os.environ[\"KEY\"]}')"
    server = {"command": sys.executable, "args": ["-c", program, "me:${PASSWORD}"]}
    with pytest.raises(SetupError, match=r"bad login me:\*\*\* \*\*\*\)$"):
        await open_toolbox(mcp={"p": server | {"env": {"KEY": "hunter2-env"}}})


async def test_a_server_that_never_answers_fails_the_start(open_toolbox, monkeypatch):
    monkeypatch.setattr(mcp_connection, "START_SECONDS", 0.1)
    silent = {"command": sys.executable, "args": ["-S", "-c", "import sys; sys.stdin.read()"]}
    with pytest.raises(SetupError, match="no answer in"):
        await open_toolbox(mcp={"p": silent})


@pytest.mark.parametrize(
    "server",
    [{"args": ["a"]}, {"command": "a", "url": "b"}, {"command": "a", "headers": {"b": "c"}}],
)
async def test_a_server_is_either_a_command_or_a_url(open_toolbox, server):
    with pytest.raises(SetupError, match=r"mcp\.p.*`url`"):
        await open_toolbox(mcp={"p": server})
