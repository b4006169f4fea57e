import asyncio
import logging
import secrets
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn
from aiohttp import web
from mcp.server.mcpserver import Context, MCPServer

from golemd_server.engines.tools.contract import ToolOutput
from golemd_server.errors import SetupError
from tests.engines.tools import plain_server
from tests.harness.events import eventually


@asynccontextmanager
async def sdk_server(port=0):
    """The SDK's own server, which speaks the newest protocol."""
    server = MCPServer("sdk", log_level="CRITICAL")

    @server.tool(structured_output=False)
    def who(ctx: Context) -> str:
        return f"{ctx.headers['authorization']} {ctx.request_context.meta['golemd/user_id']}"

    @server.tool(structured_output=False)
    async def large(ctx: Context) -> str:
        await ctx.report_progress(1)
        return "x" * 3_000_000

    @server.tool()
    async def grow(ctx: Context) -> None:
        server.add_tool(who, name="grown")
        await ctx.notify_tools_changed()

    config = uvicorn.Config(server.streamable_http_app(), log_config=None, ws="none")
    config.timeout_graceful_shutdown = 0
    running = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port)) as listener:
        task = asyncio.create_task(running.serve([listener]))
        await eventually(lambda: running.started)
        yield listener.getsockname()[1]
        running.should_exit = True
        await task


@pytest.fixture
async def session_server():
    """plain_server over HTTP, with the sessions of the 2025 protocol."""
    sessions, calls = set(), []

    async def post(request):
        if request.headers.get("Authorization") != "Bearer right-token":
            return web.Response(status=401)
        message, session = await request.json(), request.headers.get("Mcp-Session-Id")
        if message["method"] == "initialize":
            sessions.add(session := secrets.token_hex())
        if session not in sessions:
            return web.Response(status=404 if session else 400)
        if "id" not in message:
            return web.Response(status=202)
        if message["method"] == "tools/call":
            calls.append(message["params"]["name"])
            if calls[-1] == "crash":
                request.transport.abort()
                return web.Response()
        answer = {"jsonrpc": "2.0", **plain_server.answer(message)}
        return web.json_response(answer, headers={"Mcp-Session-Id": session})

    app = web.Application()
    app.router.add_post("/mcp", post)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield runner.addresses[0][1], sessions, calls
    await runner.cleanup()


def config(port, token="right-token"):
    url = f"http://127.0.0.1:{port}/mcp?key=url-secret"
    return {"web": {"url": url, "headers": {"Authorization": f"Bearer {token}"}}}


async def test_tools_work_over_http_and_outlast_an_outage(open_toolbox):
    async with sdk_server() as port:
        box = await open_toolbox(mcp=config(port))
        assert await box.call("web__who") == ToolOutput("Bearer right-token user-7")
        assert len((await box.call("web__large")).content) == 3_000_000
        await box.call("web__grow")
        await eventually(lambda: "web__grown" in box.tools)
    output = await box.call("web__who")
    assert output.is_error
    assert "did not run" in output.content
    async with sdk_server(port):
        assert not (await box.call("web__who")).is_error
        assert "web__grown" not in box.tools
        await box.close()


async def test_a_forgotten_session_is_opened_again_and_no_call_repeats(
    open_toolbox, session_server
):
    port, sessions, calls = session_server
    box = await open_toolbox(mcp=config(port))
    sessions.clear()
    assert await box.call("web__say", content=[]) == ToolOutput("")
    assert "may or may not" in (await box.call("web__crash")).content
    assert await box.call("web__say", content=[]) == ToolOutput("")
    assert calls == ["say", "crash", "say"]


async def test_a_refused_token_is_named_by_its_status_alone(open_toolbox, session_server, caplog):
    caplog.set_level(logging.INFO)
    with pytest.raises(SetupError, match=r"mcp\.web did not start.*HTTP 401") as raised:
        await open_toolbox(mcp=config(session_server[0], "wrong-token"))
    for secret in ["wrong-token", "url-secret"]:
        assert secret not in f"{raised.value} {caplog.text}"
