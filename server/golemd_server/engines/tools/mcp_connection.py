"""One connection to an MCP server, from its handshake to its end."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version

import anyio
from mcp import Client, MCPError, types
from mcp.shared.exceptions import SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from golemd_server.engines.tools.mcp_transport import Transport

# These loggers quote what they cannot parse, and URLs, which may hold a secret.
for _name in ("mcp.client", "client", "httpx2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

# Long enough for npx or uvx to download a server on its first run.
START_SECONDS = 60
PROBE_SECONDS = 10


class Connection:
    """The SDK's client must be entered and left in one task, which this owns."""

    def __init__(self, transport: Transport, on_tools: Callable[[list[types.Tool]], None]) -> None:
        self.transport = transport
        self.calls = 0
        """How many calls are under way."""
        self._on_tools = on_tools
        self._changed = asyncio.Event()
        self._client: Client | None = None
        self._failure: Exception = ConnectionError("the connection was closed")
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._task = asyncio.create_task(self._run())

    async def client(self) -> Client:
        """Wait for the handshake. Raises whatever ended the connection, if it has ended."""
        await self._settled.wait()
        if self._client is None:
            raise self._failure
        return self._client

    async def works(self) -> bool:
        """Ask the server something harmless, so that no call is sent to a dead one."""
        try:
            client = await self.client()
            # A server that is busy with a call may be slow to answer, and is left to finish.
            async with asyncio.timeout(None if self.calls else PROBE_SECONDS):
                if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    await client.session.send_discover(client.protocol_version)
                else:
                    await client.session.send_request(types.PingRequest(), types.EmptyResult)
        except TimeoutError:
            return self.calls > 0
        except SessionNotFoundError:
            return False
        except MCPError as error:
            return error.code == types.METHOD_NOT_FOUND
        except Exception:
            return False
        return True

    async def close(self) -> None:
        # Unlike Task.cancel(), a scope lets the SDK finish stopping its child.
        self._scope.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    await self._serve(stack)
            if anyio.current_time() >= self._scope.deadline:
                self._failure = TimeoutError(f"no answer in {START_SECONDS} seconds")
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._failure = error
        finally:
            self._client = None
            self._settled.set()

    async def _serve(self, stack: AsyncExitStack) -> None:
        client = Client(
            self.transport.open(),
            client_info=types.Implementation(name="golemd", version=version("golemd")),
            message_handler=self._on_message,
            cache=None,
            # The tool has run by then, and the model is better off with what it returned.
            validate_tool_results=False,
        )
        await stack.enter_async_context(client)
        offered = client.server_capabilities.tools
        if offered and offered.list_changed and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            with suppress(MCPError):
                await stack.enter_async_context(client.listen(tools_list_changed=True))
        self._on_tools(await _list_tools(client) if offered else [])
        self._scope.deadline = math.inf
        self._client = client
        self._settled.set()
        while True:
            await self._changed.wait()
            self._changed.clear()
            with suppress(MCPError):
                self._on_tools(await _list_tools(client))

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed.set()


async def _list_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools
