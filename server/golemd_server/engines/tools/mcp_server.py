"""One MCP server of golem.yaml, as a list of tools."""

import asyncio
import base64
import hashlib
import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import msgspec
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.engines.tools.contract import Tool, ToolContext, ToolOutput
from golemd_server.engines.tools.mcp_connection import Connection
from golemd_server.engines.tools.mcp_transport import Transport
from golemd_server.errors import SetupError
from golemd_server.limits import MIB

logger = logging.getLogger(__name__)

# Anthropic refuses a larger one.
_IMAGE_BASE64_BYTES = 5 * MIB


class McpServer:
    """A server that has died is started again by the next call. No call is sent twice."""

    def __init__(self, name: str, directory: AssistantDirectory, changed: Callable[[], None]):
        self.tools: list[Tool] = []
        self._name = name
        self._directory = directory
        self._config = directory.config.mcp[name]
        self._allowed = set(self._config.allow)
        self._changed = changed
        self._offered: list[tuple[str, str, dict[str, Any]]] = []
        self._restart: asyncio.Task[None] | None = None
        self._closed = False
        self._connection = self._connect()

    async def start(self) -> None:
        try:
            await self._connection.client()
        except Exception as error:
            # No message has reached the child yet, so its own words are safe to show.
            said = self._without_secrets(self._connection.transport.stderr.decode(errors="replace"))
            cause = self._explain(error) + (f"; it said: {said[-400:]}" if said else "")
            fix = "url and headers" if self._config.url else "command, args and env"
            raise SetupError(
                f"golem.yaml: mcp.{self._name} did not start; check its {fix} ({cause})"
            ) from None
        if unknown := self._allowed - {"*"} - {name for name, _, _ in self._offered}:
            names = ", ".join(sorted(unknown))
            logger.warning("golem.yaml: mcp.%s.allow: the server has no %s", self._name, names)

    async def close(self) -> None:
        self._closed = True
        await self._connection.close()
        if self._restart:
            await self._restart

    def _connect(self) -> Connection:
        return Connection(Transport(self._config, self._directory.path), self._offer)

    def _offer(self, listed: list[types.Tool]) -> None:
        # Sorted, because a change of order would miss the provider's cache.
        offered = [
            (tool.name, tool.description or "", {"properties": {}, **tool.input_schema})
            for tool in sorted(listed, key=lambda tool: tool.name)
        ]
        if offered != self._offered:
            self._offered = offered
            self.tools = [
                Tool(
                    _provider_name(f"{self._name}__{name}"),
                    description,
                    schema,
                    toolset=self._name,
                    needs_approval=self._allowed.isdisjoint((name, "*")),
                    call=partial(self._call, name),
                )
                for name, description, schema in offered
            ]
            self._changed()

    async def _call(self, name: str, arguments_json: str, context: ToolContext) -> ToolOutput:
        try:
            arguments = msgspec.json.decode(arguments_json or "{}", type=dict[str, Any])
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            return ToolOutput(f"Invalid arguments: {error}", is_error=True)
        try:
            connection = await self._working_connection()
            client = await connection.client()
        except Exception as error:
            return self._failed(
                f"is not available, so the tool did not run: {self._explain(error)}"
            )

        fields = ("tenant", "session_key", "turn_id", "user_id")
        meta = {f"golemd/{field}": getattr(context, field) for field in fields}
        connection.calls += 1
        try:
            result = await client.call_tool(
                name, arguments, meta=cast(types.RequestParamsMeta, meta)
            )
        except ConnectionClosedError:
            return self._failed("was lost during the call, which may or may not have taken effect")
        except Exception as error:
            return self._failed(f"refused the call: {self._explain(error)}")
        finally:
            connection.calls -= 1
        return _output(result)

    async def _working_connection(self) -> Connection:
        connection = self._connection
        if not await connection.works() and connection is self._connection:
            # Callers share one restart, and a cancelled caller does not break it off.
            self._restart = self._restart or asyncio.create_task(self._reconnect())
            await asyncio.shield(self._restart)
        return self._connection

    async def _reconnect(self) -> None:
        await self._connection.close()
        if not self._closed:
            logger.warning("mcp.%s stopped answering: starting it again", self._name)
            self._connection = self._connect()
        self._restart = None

    def _failed(self, what: str) -> ToolOutput:
        return ToolOutput(f"The MCP server {self._name!r} {what}", is_error=True)

    def _explain(self, error: Exception) -> str:
        words = str(error.__cause__ or error) or type(error).__name__
        status = self._connection.transport.status
        return self._without_secrets(f"HTTP {status}: {words}" if status else words)

    def _without_secrets(self, text: str) -> str:
        config = self._config
        given = [*config.env.values(), *config.headers.values(), config.url or ""]
        expanded = " ".join([*given, *config.args])
        given += [value for value in self._directory.variables.values() if value in expanded]
        for value in sorted(given, key=len, reverse=True):
            # Short values and paths are settings, and the reader needs to see them.
            if len(value) >= 6 and not value.startswith("/"):
                text = text.replace(value, "***").replace(repr(value)[1:-1], "***")
        return " ".join(text.split())


def _provider_name(name: str) -> str:
    """Providers take only 64 letters, digits, _ and -. A hash keeps changed names apart."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= 64:
        return name
    return f"{plain[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _output(result: types.CallToolResult) -> ToolOutput:
    lines, images = [], []
    for block in result.content:
        if isinstance(block, types.ImageContent) and (data := _image_bytes(block)):
            images.append((block.mime_type, data))
            lines.append(f"[{block.mime_type} image]")
        else:
            lines.append(_text(block))
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        lines.append(msgspec.json.encode(result.structured_content).decode())
    return ToolOutput("\n".join(lines), result.is_error, tuple(images))


def _image_bytes(image: types.ImageContent) -> bytes | None:
    try:
        return base64.b64decode(image.data) if len(image.data) <= _IMAGE_BASE64_BYTES else None
    except ValueError:
        return None


def _text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink():
            return f"[{block.name}]({block.uri})"
        case types.EmbeddedResource():
            return f"[{block.resource.uri} was left out]"
        case _:
            return f"[{block.mime_type} content was left out]"
