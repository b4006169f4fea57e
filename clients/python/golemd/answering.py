"""Answers a turn's pending tool calls: runs the caller's tools and asks its approver."""

import asyncio
import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Iterable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from golemd import v1 as pb
from golemd.encoding import to_json
from golemd.errors import CallError
from golemd.listeners import run_apart
from golemd.tools import Tool

if TYPE_CHECKING:
    from golemd.client import Client

logger = logging.getLogger(__name__)

Approver = Callable[[pb.ToolCall], bool | str | Awaitable[bool | str]]
"""Returns True to approve a call. Anything else denies it, and a string says why."""


class Answerer:
    """Each call gets a task, so the stream is still read and a cancel stops the work."""

    def __init__(
        self,
        client: "Client",
        session_key: str,
        tools: Iterable[Tool],
        approve: Approver | None,
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self._client = client
        self._session_key = session_key
        self._tools = {tool.declaration.name: tool for tool in tools}
        self._approve = approve
        self._on_failure = on_failure
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}

    def see(self, kind: str, event: pb.StreamEvent) -> None:
        if kind == "tool_call" and event.tool_call.pending:
            task = asyncio.create_task(self._answer(event.turn_id, event.tool_call))
            self._tasks[event.turn_id, event.tool_call.id] = task
        elif kind in ("tool_answer", "tool_result"):
            # Someone else may have answered first, or the turn was stopped.
            key = event.turn_id, getattr(event, kind).tool_call_id
            if key in self._tasks:
                self._tasks.pop(key).cancel()
        elif kind == "reset":
            self.close()  # It may have erased the results before they were seen.

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        self._tasks.clear()

    async def _answer(self, turn_id: str, call: pb.ToolCall) -> None:
        send = partial(self._client.answer_tool_call, self._session_key, call.id, turn_id=turn_id)
        try:
            if call.actor == pb.ACTOR_APPROVER and self._approve is not None:
                answer = await _decide(self._approve, await self._whole(call))
            elif call.actor == pb.ACTOR_CALLER and call.name in self._tools:
                answer = await _run(self._tools[call.name], await self._whole(call))
            else:
                return
            try:
                await send(**answer)
            except CallError as error:
                if error.transient:
                    raise
                # Too large, say. The model is told so, or the turn would wait until it times out.
                why = f"The answer was refused: {error.message}"
                if "result" in answer:
                    await send(result=why, is_error=True)
                else:
                    await send(approve=False, reason=why)
        except CallError as error:
            # NOT_FOUND means that a reset erased the turn, which its completion will say.
            if error.reason != "NOT_FOUND":
                self._on_failure(error)

    async def _whole(self, call: pb.ToolCall) -> pb.ToolCall:
        """The call with all its arguments, where the event has only a preview."""
        if call.HasField("overflow"):
            _, data = await self._client.download_file(call.overflow.blob_id, self._session_key)
            call = copy(call)
            call.arguments_json = data.decode()
            call.ClearField("overflow")
        return call


async def _run(tool: Tool, call: pb.ToolCall) -> dict[str, Any]:
    try:
        result = await _invoke(partial(tool.function, **json.loads(call.arguments_json or "{}")))
        return {"result": result if isinstance(result, str) else to_json(result)}
    except Exception as error:
        logger.warning("the tool %s raised %s", call.name, type(error).__name__)
        return {"result": f"{type(error).__name__}: {error}", "is_error": True}


async def _decide(approve: Approver, call: pb.ToolCall) -> dict[str, Any]:
    try:
        verdict = await _invoke(partial(approve, call))
    except Exception:
        logger.exception("the approver raised, so the call of %s is denied", call.name)
        verdict = False
    return {"approve": verdict is True, "reason": verdict if isinstance(verdict, str) else ""}


async def _invoke(function: Callable[[], object]) -> object:
    """A plain function runs in a thread, as it may block."""
    if inspect.iscoroutinefunction(function):
        return await run_apart(function())
    result = await asyncio.to_thread(function)
    return await run_apart(result) if inspect.isawaitable(result) else result
