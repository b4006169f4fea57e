"""Reaches an MCP server: a child process on stdio, or a URL over streamable HTTP."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from golemd_server import limits
from golemd_server.directory.tool_config import McpServerConfig

# The SDK adds HOME, LOGNAME, PATH, SHELL, TERM and USER, and nothing else.
_INHERITED = ("LANG", "LC_ALL", "TMPDIR", "TZ")
# The SDK gives this shell a process group of its own. However the server ends, the shell
# then kills what it left behind. The command arrives as arguments, and is never parsed.
_RUN_THEN_SWEEP = '(exec "$@"); kill -s KILL -- -$$'


class Transport:
    """One attempt to reach a server."""

    def __init__(self, config: McpServerConfig, folder: Path) -> None:
        self.stderr = b""
        """The end of what the child wrote there. It may quote messages, so is never logged."""
        self.status: int | None = None
        """The HTTP status of the last request, if it was refused."""
        self._config = config
        self._folder = folder

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        config = self._config
        if config.url:
            async with (
                httpx2.AsyncClient(
                    headers=config.headers,
                    # The turn's timeout is what bounds a slow tool.
                    timeout=httpx2.Timeout(30, read=None),
                    limits=httpx2.Limits(max_connections=None),
                    event_hooks={"response": [self._note_status]},
                ) as http,
                streamable_http_client(
                    config.url,
                    http_client=http,
                    max_sse_event_size=2 * limits.BLOB_BYTES,
                    keep_open_on_network_error=True,
                ) as streams,
            ):
                yield streams
        else:
            inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
            child = StdioServerParameters(
                command="/bin/sh",
                args=["-c", _RUN_THEN_SWEEP, "sh", str(config.command), *config.args],
                env=inherited | config.env,
                cwd=self._folder,
            )
            with self._stderr_pipe() as stderr:
                async with stdio_client(child, errlog=stderr) as streams:
                    yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        self.status = response.status_code if response.is_error else None

    @contextmanager
    def _stderr_pipe(self) -> Iterator[TextIO]:
        loop = asyncio.get_running_loop()
        reader, writer = os.pipe()
        os.set_blocking(reader, False)

        def read() -> None:
            with suppress(BlockingIOError):
                self.stderr = (self.stderr + os.read(reader, 64 * limits.KIB))[-8 * limits.KIB :]

        loop.add_reader(reader, read)
        try:
            with os.fdopen(writer, "w") as file:
                yield file
        finally:
            loop.remove_reader(reader)
            read()
            os.close(reader)
