"""Reports what a CLI does to the turn, and takes its permission requests to the approver."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from golemd import v1 as pb
from golemd_server.directory.config import GolemConfig
from golemd_server.engines.contract import Turn
from golemd_server.engines.model.failures import unavailable
from golemd_server.errors import EngineError
from golemd_server.unicode import clip, mend

ENDED = "The turn ended before anyone answered."
_ID_BYTES = 200


@dataclass(slots=True)
class _Call:
    name: str
    arguments: Any
    toolset: str
    reported_as: str = ""
    verdict: "asyncio.Task[str | None] | None" = None
    judged: Any = None
    """The arguments that the verdict is on."""
    denied: bool = False


class Report:
    """A call is reported once, with who must act on it, so it is held until that is known."""

    def __init__(self, turn: Turn, config: GolemConfig, redact: Callable[[str], str]) -> None:
        self.turn = turn
        self.used_tools = False
        self._config = config
        self._redact = redact
        self._calls: dict[str, _Call] = {}
        self._ids: set[str] = set()
        self._streamed = False

    def text(self, content: str) -> None:
        self._streamed = True
        self.turn.text(content)

    def thinking(self, content: str) -> None:
        self._streamed = True
        self.turn.thinking(content)

    async def pace(self) -> None:
        """Await this after each read. One that gave no tokens must not hold up the first."""
        if self._streamed:
            self._streamed = False
            await self.turn.pace()

    def warning(self, message: str) -> None:
        self.turn.warning(self._redact(message))

    def retrying(self, error: EngineError, *, after_text: bool) -> None:
        """The CLI is about to repeat a model call. Raises if it must not."""
        if error.code == pb.ERROR_CODE_PROVIDER_AUTH:
            raise error
        if after_text:
            # The repeat would begin its text again, after what the caller has already seen.
            raise unavailable(f"the model's answer broke off: {error}")
        self.warning(f"{error}; trying again")

    def call(self, call_id: str, name: str, arguments: Any, toolset: str = "") -> None:
        """The model wants a tool. Calling again replaces what has not been reported yet."""
        self.used_tools = True
        call = self._calls.setdefault(call_id, _Call(name, arguments, toolset))
        call.name, call.arguments, call.toolset = name, arguments, toolset

    def running(self, call_id: str) -> None:
        """The CLI runs this call without asking."""
        call = self._calls[call_id]
        if not call.reported_as:
            self.turn.tool_call(self._event(call_id, call))

    def allowed(self, server: str, tool: str) -> bool:
        """Whether golem.yaml lets this tool of an MCP server run unasked."""
        allow = self._config.mcp[server].allow if server in self._config.mcp else ()
        return allow == "*" or tool in allow

    async def denial(self, call_id: str, *, allowed: bool = False) -> str | None:
        """The CLI asks for permission. Returns why not, or None if the call may run."""
        call = self._calls[call_id]
        # A CLI may ask twice about one call, say for the command and for where it reads.
        if call.verdict is None or (call.judged != call.arguments and not call.denied):
            call.judged = call.arguments
            call.verdict = asyncio.create_task(self._decide(call_id, call, allowed))
        await asyncio.wait([verdict := call.verdict])
        return ENDED if verdict.cancelled() else verdict.result()

    def result(self, call_id: str, content: str, *, is_error: bool) -> None:
        if call_id not in self._calls:
            return  # An earlier turn's, which the journal has closed.
        self.running(call_id)
        call = self._calls.pop(call_id)
        if not call.denied:
            content = self._redact(mend(content))
            result = pb.ToolResult(tool_call_id=call.reported_as, content=content)
            result.is_error = is_error
            self.turn.tool_result(result)

    def close(self) -> None:
        for call_id, call in self._calls.items():
            self.running(call_id)
            if call.verdict:
                call.verdict.cancel()

    async def _decide(self, call_id: str, call: _Call, allowed: bool) -> str | None:
        if allowed or self._config.skip_permissions:
            self.running(call_id)
            await self.turn.flush()
            return None
        if call.reported_as:
            # The CLI said that it was running the call, or has changed it since its approval.
            note = "The agent stopped to ask for approval. The call follows again."
            self.turn.tool_result(pb.ToolResult(tool_call_id=call.reported_as, content=note))
        denial = await self.turn.ask(self._event(call_id, call))
        call.denied = denial is not None
        return denial.content if denial else None

    def _event(self, call_id: str, call: _Call) -> pb.ToolCall:
        unique = clip(mend(call_id), _ID_BYTES)
        if not unique or unique in self._ids:
            unique = f"{unique}-{len(self._ids)}"
        self._ids.add(unique)
        call.reported_as = unique
        arguments = {} if call.arguments is None else call.arguments
        arguments = arguments if isinstance(arguments, dict) else {"input": arguments}
        return pb.ToolCall(
            id=unique,
            name=mend(f"{call.toolset}__{call.name}" if call.toolset else call.name),
            arguments_json=mend(json.dumps(arguments, ensure_ascii=False)),
            toolset=mend(call.toolset),
        )


def text_of_content(content: Any) -> str:
    """A tool's output, which every protocol gives as text or as a list of MCP's blocks."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else json.dumps(content) if content else ""
    return "\n".join(block.get("text", f"[{block.get('type')}]") for block in content)
