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
from golemd_server.engines.model.transcript import Note, Pictured, Transcript
from golemd_server.engines.tools.contract import Tool, ToolContext, ToolOutput
from golemd_server.errors import invalid
from golemd_server.limits import BLOBS_PER_MESSAGE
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


def _spec(name: str, description: str, schema: Mapping[str, Any]) -> ToolSpec:
    whole = {"type": "object", "properties": {}, **schema}
    return ToolSpec(name, description, msgspec.json.encode(whole))


class ToolRunner:
    """Runs the calls of one turn."""

    def __init__(self, turn: Turn, offer: Offer, note: Callable[[Note], None]) -> None:
        self._turn, self._own, self._note = turn, offer.own, note
        # A summary frees ids in the transcript, but a turn's events never repeat one.
        self._used_ids: set[str] = set()

    async def run(self, calls: Sequence[Call], transcript: Transcript) -> None:
        """Report all of a reply's calls, run them side by side, and end that reply."""
        reported, answers = [], []
        for call in calls:
            usable = transcript.is_free_id(call.id) and call.id not in self._used_ids
            report = self._report(call, call.id if usable else f"call_{secrets.token_hex(12)}")
            self._used_ids.add(report.id)
            reported.append(report)
            if report.actor == pb.ACTOR_NOBODY:
                self._turn.tool_call(report)
            answers.append(None if report.actor == pb.ACTOR_NOBODY else self._turn.ask(report))
        async with asyncio.TaskGroup() as group:
            tasks = list(map(group.create_task, map(self._finish, calls, reported, answers)))
        transcript.end_reply(reported, [task.result() for task in tasks])

    def _report(self, call: Call, call_id: str) -> pb.ToolCall:
        tool, actor = self._own.get(call.name), pb.ACTOR_NOBODY
        if is_json_object(call.arguments):
            if tool and tool.needs_approval:
                actor = pb.ACTOR_APPROVER
            elif not tool and any(each.name == call.name for each in self._turn.request.tools):
                actor = pb.ACTOR_CALLER
        return pb.ToolCall(
            id=call_id,
            name=mend(call.name)[:256],
            arguments_json=object_json(call.arguments),
            actor=actor,
            toolset=tool.toolset if tool else "",
        )

    async def _finish(
        self, call: Call, report: pb.ToolCall, answer: Awaitable[pb.ToolResult | None] | None
    ) -> pb.ToolResult:
        if answer is not None and (result := await answer) is not None:
            return result
        turn, output = self._turn, await self._output(call, report)
        if images := output.images[:BLOBS_PER_MESSAGE]:
            name = f"image from {report.name}"
            self._note(Pictured(report.id, tuple(turn.add_blob(name, *i).id for i in images)))
        content = mend(output.content)
        return turn.tool_result(
            pb.ToolResult(tool_call_id=report.id, content=content, is_error=output.is_error)
        )

    async def _output(self, call: Call, report: pb.ToolCall) -> ToolOutput:
        if not is_json_object(call.arguments):
            return ToolOutput("The arguments are not a JSON object.", is_error=True)
        if call.name not in self._own:
            return ToolOutput(f"There is no tool named {report.name!r}.", is_error=True)
        turn, request = self._turn, self._turn.request
        # The call, and its approval, are on disk before it can have any effect.
        await turn.flush()
        context = ToolContext(
            turn.tenant, turn.session_key, turn.id, request.user_id, request.payload_json
        )
        return await self._own[call.name].call(call.arguments, context)
