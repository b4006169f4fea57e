"""Engines for the tests of `golemd chat`."""

import asyncio

from golemd import v1 as pb
from golemd_server.engines.contract import Engine, Outcome
from golemd_server.errors import EngineError

ESCAPE = "\x1b]0;owned\x07"


class Obedient(Engine):
    """Does what the message says, or else echoes it with its attachments."""

    def __init__(self):
        self.go = asyncio.Event()
        self.messages = []

    async def run(self, turn):
        self.messages.append(turn.request.message)
        match turn.request.message:
            case "fail":
                turn.text("partial")
                raise EngineError(pb.ERROR_CODE_PROVIDER_OVERLOADED, "too busy")
            case "refuse":
                return Outcome("refusal", refused=True)
            case "pass":
                turn.text("[PASS]")
            case "hang":
                turn.text("waiting\n")
                await asyncio.Future()
            case "work":
                turn.thinking(f"Let me look.{ESCAPE}")
                turn.warning("retrying")
                turn.tool_call(pb.ToolCall(id="1", name="look", arguments_json='{"at": 1}'))
                turn.tool_result(pb.ToolResult(tool_call_id="1", content=f"found{ESCAPE}"))
                turn.text(f"It is **here**.{ESCAPE}")
            case "erase" | "erase later":
                if "later" in turn.request.message:
                    turn.text("soon\n\n")
                    await self.go.wait()
                call = pb.ToolCall(
                    id="1", name="erase", arguments_json='{"all": true}', actor=pb.ACTOR_APPROVER
                )
                denial = await turn.ask(call)
                if denial is None:
                    turn.tool_result(pb.ToolResult(tool_call_id="1", content="ok"))
                turn.text("erased" if denial is None else f"kept: {denial.content}")
            case message:
                turn.text(f"heard {message}")
                for blob_id in turn.request.blob_ids:
                    blob, data = await turn.blob(blob_id)
                    turn.text(f" {blob.name}={data.decode()}")
        return None
