"""Follows the event feed of the HTTP server that `opencode acp` always runs.

Over ACP, OpenCode keeps quiet while it retries, gives no status with a provider's error, and
counts only the last model call of a turn. The feed has all three.
"""

import asyncio
import json
from collections.abc import AsyncIterator

import aiohttp

from golemd import v1 as pb
from golemd_server.engines.agents.agent import RETRIES, Agent
from golemd_server.engines.agents.child import LINE_BYTES, Json, engine_unavailable
from golemd_server.engines.agents.failures import provider_error
from golemd_server.engines.agents.report import Report
from golemd_server.engines.contract import Outcome
from golemd_server.errors import EngineError

_LAG_SECONDS = 5
_STATUSES = {"ProviderAuthError": 401, "ContextOverflowError": 413}
_OUTCOMES = {"length": Outcome("max_tokens"), "content-filter": Outcome("refusal", refused=True)}


class Feed:
    def __init__(self, agent: Agent, password: str) -> None:
        self.password = password
        self.outcome: Outcome | None = None
        self._agent = agent
        self._idle = asyncio.Event()
        self._failure: EngineError | None = None
        self._mid_text = False

    async def connect(self) -> None:
        child = self._agent.child
        port = await asyncio.to_thread(child.listening_port)
        with child.expecting("feed") as connected:
            child.spawn(self._follow(port))
            await connected()

    def begin(self) -> None:
        self._idle.clear()
        self.outcome, self._failure, self._mid_text = None, None, False

    async def end(self) -> EngineError | None:
        """Wait for the feed to reach the end of the turn. Returns its failure, if it had one."""
        try:
            async with asyncio.timeout(_LAG_SECONDS):
                await self._idle.wait()
        except TimeoutError:
            pass
        return self._failure

    async def _follow(self, port: int) -> None:
        agent = self._agent
        async for event in self._events(port):
            details = event.get("properties") or {}
            if event["type"] == "server.connected":
                agent.child.settle("feed", event)
            elif agent.report and details.get("sessionID") == agent.session:
                self._take(event["type"], details, agent.report)

    async def _events(self, port: int) -> AsyncIterator[Json]:
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http,
                http.get(
                    f"http://127.0.0.1:{port}/event",
                    headers={"authorization": aiohttp.encode_basic_auth("opencode", self.password)},
                    raise_for_status=True,
                ) as response,
            ):
                while line := await response.content.readline(max_line_length=LINE_BYTES):
                    if line.startswith(b"data:"):
                        yield json.loads(line.removeprefix(b"data:"))
        except aiohttp.ClientError as error:
            raise engine_unavailable(f"lost OpenCode's event feed: {error}") from error
        raise engine_unavailable("OpenCode's event feed ended")

    def _take(self, kind: str, details: Json, report: Report) -> None:
        part, status = details.get("part") or {}, details.get("status") or {}
        if kind == "session.idle":
            self._idle.set()
        elif kind == "session.error":
            self._fail(details["error"])
        elif status.get("type") == "retry":
            error = provider_error(None, status["message"])
            if status["attempt"] > RETRIES:
                raise error
            report.retrying(error, after_text=self._mid_text)
        elif part.get("type") == "text" and "time" in part:
            self._mid_text = True
        elif part.get("type") == "step-finish":
            report.turn.add_usage(_usage(part))
            if part["reason"] in ("unknown", "other") and self._mid_text:
                # The stream ended early, and OpenCode calls the model again.
                report.retrying(provider_error(None, "its stream ended"), after_text=True)
            self.outcome, self._mid_text = _OUTCOMES.get(part["reason"]), False

    def _fail(self, error: Json) -> None:
        name, data = error["name"], error.get("data") or {}
        if name not in ("MessageAbortedError", "MessageOutputLengthError"):
            status = data.get("statusCode") or _STATUSES.get(name)
            self._failure = provider_error(status, data.get("message") or name)


def _usage(step: Json) -> pb.Usage:
    tokens = step["tokens"]
    return pb.Usage(
        input_tokens=tokens["input"],
        output_tokens=tokens["output"] + tokens["reasoning"],
        cache_read_tokens=tokens["cache"]["read"],
        cache_write_tokens=tokens["cache"]["write"],
        model_calls=1,
        # It says 0 for a model whose price it does not know.
        cost_usd=step["cost"] or None,
    )
