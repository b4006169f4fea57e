"""An engine for tests of programs that use golemd."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from golemd import v1 as pb
from golemd_server.engines.contract import Engine, Outcome, Turn

Step = (
    str
    | pb.Thinking
    | pb.ToolCall
    | pb.ToolResult
    | pb.Process
    | pb.Usage
    | asyncio.Event
    | Outcome
    | Exception
    | Callable[[Turn], Awaitable[object]]
)
Script = Step | list[Step]


class ScriptedEngine(Engine):
    """Plays one script a turn, and echoes the message once none is left.

    A script is a step or a list of steps. A string is text, and a protobuf message is
    reported as it is; a tool call with an `actor` waits for its answer. An `asyncio.Event`
    holds the turn until it is set, an exception is raised, an `Outcome` ends the turn,
    and an async function is called with the turn.

    >>> gate = asyncio.Event()
    >>> engine = ScriptedEngine(["Hel", gate, "lo"], RuntimeError("the second turn fails"))
    """

    def __init__(self, *scripts: Script) -> None:
        self.scripts = deque(scripts)
        self.requests: list[pb.ChatRequest] = []
        """The request of each turn that has run."""

    async def run(self, turn: Turn) -> Outcome | None:
        self.requests.append(turn.request)
        script = self.scripts.popleft() if self.scripts else turn.request.message
        for step in script if isinstance(script, list) else [script]:
            if isinstance(step, Outcome):
                return step
            await _play(step, turn)
            await turn.flush()
        return None


async def _play(step: Step, turn: Turn) -> None:
    match step:
        case str():
            turn.text(step)
        case pb.Thinking():
            turn.thinking(step.content)
        case pb.ToolCall() if step.actor in (pb.ACTOR_APPROVER, pb.ACTOR_CALLER):
            await turn.ask(step)
        case pb.ToolCall():
            turn.tool_call(step)
        case pb.ToolResult():
            turn.tool_result(step)
        case pb.Process():
            turn.process(step)
        case pb.Usage():
            turn.add_usage(step)
        case asyncio.Event():
            await step.wait()
        case Exception():
            raise step
        case _ if callable(step):
            await step(turn)
        case _:
            raise TypeError(f"{step!r} is not a step of a script")
