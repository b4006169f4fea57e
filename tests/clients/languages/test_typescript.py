"""Runs the tests that are written in TypeScript, and gives them a server."""

import asyncio

import pytest

from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.clients.languages.projects import CLIENTS

pytestmark = pytest.mark.external


class ByMessage(ScriptedEngine):
    """Plays the script that a message names, and echoes any other message."""

    async def run(self, turn):
        scripts = {
            "hold": ["partial", asyncio.Event()],
            "fail": ["partial", RuntimeError("broken")],
            "ask": [pb.ToolCall(id="c", name="delete", actor=pb.ACTOR_APPROVER), "went on"],
            "steps": [
                pb.Process(id="p", name="search"),
                pb.Process(id="p", name="search", ended=True),
                pb.ToolCall(id="c", name="add"),
                pb.ToolResult(tool_call_id="c", content="3"),
                "done",
            ],
        }
        return await ScriptedEngine(scripts.get(turn.request.message, turn.request.message)).run(
            turn
        )


async def test_conversation(installed):
    cases = CLIENTS / "conversation-cases.json"
    await installed("typescript").run("conversation.test", CASES=str(cases))


@pytest.mark.parametrize("subject", ["client", "channel"])
async def test_against_a_server(subject, installed, serve):
    server = await serve(ByMessage(), maxConcurrent=50)
    await installed("typescript").run(f"{subject}.test", ADDRESS=server.address)
