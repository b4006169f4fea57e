"""Gathers an assistant's tools: Python functions, `read_skill` and MCP servers."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from golemd_server.engines.contract import EngineSetup
from golemd_server.engines.tools.contract import Tool
from golemd_server.engines.tools.skills import skill_tool
from golemd_server.errors import SetupError

if TYPE_CHECKING:
    from golemd_server.engines.tools.mcp_server import McpServer

logger = logging.getLogger(__name__)


class Toolbox:
    def __init__(self, setup: EngineSetup) -> None:
        self.tools: Mapping[str, Tool] = {}
        """In a stable order. It stays the same object until an MCP server's tools change."""
        self._setup = setup
        self._own: dict[str, Tool] = {}
        self._servers: list[McpServer] = []

    async def start(self) -> None:
        """Raises `SetupError`, with nothing left running, if a tool cannot be offered."""
        directory = self._setup.directory
        own = [skill_tool(directory)] if directory.skills else []
        # pydantic and the MCP SDK are slow to import, so only those who use them pay.
        if self._setup.tools:
            from golemd_server.engines.tools.functions import function_tool

            own += map(function_tool, self._setup.tools)
        for tool in own:
            if self._own.setdefault(tool.name, tool) is not tool:
                raise SetupError(
                    f"two tools are named {tool.name!r}: rename one with tool(name=...)"
                )
        if directory.config.mcp:
            from golemd_server.engines.tools.mcp_server import McpServer

            self._servers = [
                McpServer(name, directory, self._gather) for name in sorted(directory.config.mcp)
            ]
        try:
            await asyncio.gather(*(server.start() for server in self._servers))
        except BaseException:
            await self.close()
            raise
        self._gather()

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))

    def _gather(self) -> None:
        tools = dict(self._own)
        for server in self._servers:
            for tool in server.tools:
                if tools.setdefault(tool.name, tool) is not tool:
                    logger.warning("mcp.%s: the tool name %s is taken", tool.toolset, tool.name)
        if self._setup.directory.config.skip_permissions:
            tools = {name: replace(tool, needs_approval=False) for name, tool in tools.items()}
        self.tools = tools
