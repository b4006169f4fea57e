"""The tools that a turn offers the model, and running the calls of one reply."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec

from golemd import v1 as pb
from golemd_server.engines.contract import Turn
from golemd_server.engines.model.messages import (
    Call,
    ToolSpec,
    is_json_object,
    object_json,
)
from golemd_server.engines.tools.contract import Tool, ToolContext, ToolOutput
from golemd_server.errors import invalid
from golemd_server.unicode import mend


class Offer:
    """The assistant's own tools, and those that a request declares."""

    def __init__(self, own: Mapping[str, Tool]) -> None:
        self.own = own
        self._specs = tuple(_spec(t.name, t.description, t.input_schema) for t in own.values())

    def specs(self, declared: Sequence[pb.Tool]) -> tuple[ToolSpec, ...]:
        """Raises RequestError for a declared tool that a provider would refuse."""
        if not declared:
            return self._specs
        specs = list(self._specs)
        for index, tool in enumerate(declared):
            if tool.name in self.own:
                raise invalid(f"tools[{index}].name", "names one of the assistant's own tools")
            text = tool.input_schema_json or "{}"
            schema = msgspec.json.decode(text) if is_json_object(text) else None
            if schema is None or schema.get("type", "object") != "object":
                raise invalid(f"tools[{index}].input_schema_json", "must describe an object")
            specs.append(_spec(tool.name, tool.description, schema))
        return tuple(specs)

    async def run(
        self, turn: Turn, calls: Sequence[Call], is_free_id: Callable[[str], bool], used: set[str]
    ) -> tuple[list[pb.ToolCall], list[pb.ToolResult]]:
        """Report all calls, then run them side by side. `used` holds the turn's call ids."""
        reported, work = [], []
        for call in calls:
            usable = is_free_id(call.id) and call.id not in used
            tool = self.own.get(call.name)
            report = pb.ToolCall(
                id=call.id if usable else f"call_{secrets.token_hex(12)}",
                name=mend(call.name)[:256],
                arguments_json=object_json(call.arguments),
                actor=pb.ACTOR_NOBODY,
                toolset=tool.toolset if tool else "",
            )
            used.add(report.id)
            reported.append(report)
            work.append(_begin(turn, report, tool, is_json_object(call.arguments)))
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_finish(turn, *each)) for each in work]
        return reported, [task.result() for task in tasks]


def _spec(name: str, description: str, schema: Mapping[str, Any]) -> ToolSpec:
    whole = {"type": "object", "properties": {}, **schema}
    return ToolSpec(name, description, msgspec.json.encode(whole))


_Answer = Awaitable[pb.ToolResult | None] | None


def _begin(
    turn: Turn, call: pb.ToolCall, tool: Tool | None, parsed: bool
) -> tuple[pb.ToolCall, Tool | ToolOutput, _Answer]:
    missing = ToolOutput(f"There is no tool named {call.name!r}.", is_error=True)
    if not parsed:
        turn.tool_call(call)
        return call, ToolOutput("The arguments are not a JSON object.", is_error=True), None
    if tool is None and any(declared.name == call.name for declared in turn.request.tools):
        call.actor = pb.ACTOR_CALLER
    elif tool and tool.needs_approval:
        call.actor = pb.ACTOR_APPROVER
    else:
        turn.tool_call(call)
        return call, tool or missing, None
    return call, tool or missing, turn.ask(call)


async def _finish(
    turn: Turn, call: pb.ToolCall, tool: Tool | ToolOutput, answer: _Answer
) -> pb.ToolResult:
    if answer is not None and (result := await answer) is not None:
        return result
    if isinstance(tool, Tool):
        # The call, and its approval, are on disk before it can have any effect.
        await turn.flush()
        request = turn.request
        context = ToolContext(
            turn.tenant, turn.session_key, turn.id, request.user_id, request.payload_json
        )
        tool = await tool.call(call.arguments_json, context)
    content = mend(tool.content)
    return turn.tool_result(
        pb.ToolResult(tool_call_id=call.id, content=content, is_error=tool.is_error)
    )
