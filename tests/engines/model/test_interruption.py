"""Stops a thinking turn with two tools at every event, each in a session of its own."""

import asyncio
from contextlib import suppress

import grpc
import pytest

from golemd import v1 as pb
from tests.engines.model.reading import blocks, completed, said
from tests.harness.servers import read_all
from tests.provider import Call, Gate, Reply, Thinking

TOOLS = [pb.Tool(name="left"), pb.Tool(name="right")]
# The wire events of each of the turn's two model calls.
EVENTS = {"anthropic": (21, 13), "openai": (14, 8)}


class Session:
    def __init__(self, key, stage, position):
        self.key, self.stage, self.position = key, stage, position
        self.gate = Gate()
        self.replies = [
            self._reply("first", Thinking("a", "b"), "One ", "two.", Call("left"), Call("right")),
            self._reply("second", Thinking("c", "d"), "Three ", "four."),
        ]

    def _reply(self, stage, *steps):
        return Reply(*steps, hold=(self.position, self.gate) if stage == self.stage else None)

    async def drive(self, server):
        """Run the turn, answering tools up to the place where it is to be stopped."""
        answers = self.position if self.stage == "tools" else 2
        with suppress(grpc.aio.AioRpcError):
            call = server.start_chat(self.key, session_key=self.key, tools=TOOLS)
            while (event := await call.read()) is not grpc.aio.EOF:
                if event.HasField("tool_call") and answers:
                    answers -= 1
                    answer = {"tool_call_id": event.tool_call.id, "result": "fine"}
                    request = pb.AnswerToolCallRequest(session_key=self.key, **answer)
                    await server.stub.AnswerToolCall(request)
                if self.stage == "tools" and event.tool_call.name == "right":
                    self.gate.reached.set()

    async def check(self, server, provider, **fields):
        reply = (await server.history(session_key=self.key))[1]
        # On PostgreSQL, a killed server's turns end only once its lease has.
        await read_all(server.watch(session_key=self.key, turn_id=reply.id))
        reply = (await server.history(session_key=self.key))[1]
        assert reply.state in (pb.MESSAGE_STATE_CANCELLED, pb.MESSAGE_STATE_FAILED)
        completed(await server.chat(f"after {self.key}", session_key=self.key, **fields))
        sent = next(r for r in reversed(provider.requests) if said(r)[0][1].split()[0] == self.key)
        seen = "".join(text for role, text in said(sent) if role == "assistant")
        assert seen.replace("Resumed.", "") == reply.body
        return sent


@pytest.mark.parametrize("how", ["cancel", "timeout", "kill"])
async def test_no_interruption_breaks_a_session(spawn, serve, provider, engine, how):
    counts = dict(zip(("first", "second"), EVENTS[engine], strict=True), tools=2)
    sessions = {
        key: Session(key, stage, position)
        for stage, count in counts.items()
        for position in range(count)
        for key in (f"{stage}-{position}-same", f"{stage}-{position}-changed")
    }

    def respond(request):
        if "after" in request.prompt:
            return [Thinking("again"), "Resumed."]
        return sessions[said(request)[0][1]].replies[request.prompt == "fine"]

    provider.respond = respond
    config = provider.config(engine) | {"maxConcurrent": 200}
    launch = spawn if how == "kill" else serve
    server = await launch(**config, timeout=3 if how == "timeout" else 300)
    turns = asyncio.gather(*(session.drive(server) for session in sessions.values()))
    if how != "timeout":
        for session in sessions.values():
            await session.gate.reached
        # Once a later turn has ended, the server has read and stored all that came before.
        await server.chat("after all")
    if how == "cancel":
        assert all(await asyncio.gather(*(server.cancel(session_key=key) for key in sessions)))
    elif how == "kill":
        await server.kill()
    await turns
    if how != "kill":
        await server.server.stop()

    server = await serve(dir=server.dir, **config)
    same = [session for key, session in sessions.items() if key.endswith("same")]
    sent = await asyncio.gather(*(each.check(server, provider, tools=TOOLS) for each in same))
    assert engine == "openai" or any(blocks(request, "thinking") for request in sent)

    await server.server.stop()
    server = await serve(dir=server.dir, **config | {"model": "other", "systemPrompt": "New."})
    await asyncio.gather(*(session.check(server, provider) for session in sessions.values()))
    assert provider.refusals == []


async def test_the_counts_of_events_are_all_that_there_are(start, provider, engine):
    server = await start(engine)
    for stage, count in zip(("first", "second"), EVENTS[engine], strict=True):
        session = Session(stage, stage, count)
        provider.script(*session.replies)
        session.gate.release()
        await session.drive(server)
        assert not session.gate.reached.is_set()
