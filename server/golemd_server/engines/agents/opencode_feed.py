"""Talks to the HTTP server that `opencode acp` always runs, for what ACP leaves out.

Over ACP, OpenCode keeps quiet about retries and broken MCP servers, gives no status with a
provider's error, counts only a turn's last model call, and takes no reason with a denial.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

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
_OUTCOMES = {
    "stop": None,
    "length": Outcome("max_tokens"),
    "content-filter": Outcome("refusal", refused=True),
}
_NO_FAILURES = ("MessageAbortedError", "MessageOutputLengthError", "ContentFilterError")
# A notice of a retry has only words.
_STATUSES_BY_WORD = {"overloaded": 529, "rate limit": 429, "too many requests": 429}


class Feed:
    def __init__(self, agent: Agent, password: str) -> None:
        self.password = password
        self.ending: Outcome | EngineError | None = None
        """How the turn ended, unless that was in the usual way."""
        self._agent = agent
        self._idle = asyncio.Event()
        self._mid_text = False
        self._port = 0
        self._permissions: dict[str, str] = {}
        """The id of each call's latest permission request."""

    async def connect(self) -> None:
        child = self._agent.child
        self._port = await asyncio.to_thread(child.listening_port)
        with child.expecting("feed") as connected:
            child.spawn(self._follow())
            await connected()
        async with self._request("GET", "/mcp") as response:
            for name, server in (await response.json()).items():
                if server["status"] != "connected":
                    self._agent.tell(f"the MCP server {name} did not start")

    async def reject(self, call_id: str, reason: str) -> None:
        """If this fails, the denial that follows over ACP still counts."""
        if request := self._permissions.pop(call_id, None):
            body = {"reply": "reject", "message": reason}
            with suppress(EngineError):
                async with self._request("POST", f"/permission/{request}/reply", body):
                    pass

    def begin(self) -> None:
        self._idle.clear()
        self._permissions.clear()
        self.ending, self._mid_text = None, False

    async def caught_up(self) -> None:
        """Wait for the feed to reach the end of the turn."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAG_SECONDS):
                await self._idle.wait()

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Json | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = f"http://127.0.0.1:{self._port}{path}"
        headers = {"authorization": aiohttp.encode_basic_auth("opencode", self.password)}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), headers=headers) as http,
                http.request(method, url, json=body, raise_for_status=True) as response,
            ):
                yield response
        except aiohttp.ClientError as error:
            raise engine_unavailable(f"lost touch with OpenCode: {error}") from error

    async def _follow(self) -> None:
        agent = self._agent
        async with self._request("GET", "/event") as response:
            while line := await response.content.readline(max_line_length=LINE_BYTES):
                event = json.loads(line[5:]) if line.startswith(b"data:") else {}
                details = event.get("properties") or {}
                if event.get("type") == "server.connected":
                    agent.child.settle("feed", event)
                elif agent.report and details.get("sessionID") == agent.session:
                    self._take(event["type"], details, agent.report)
        raise engine_unavailable("OpenCode's event feed ended")

    def _take(self, kind: str, details: Json, report: Report) -> None:
        part, status = details.get("part") or {}, details.get("status") or {}
        if kind == "session.idle":
            self._idle.set()
        elif kind == "session.error":
            self._fail(details["error"])
        elif kind == "permission.asked" and "tool" in details:
            self._permissions[details["tool"]["callID"]] = details["id"]
        elif status.get("type") == "busy":
            self._idle.clear()
        elif status.get("type") == "retry":
            said = status["message"]
            found = (n for word, n in _STATUSES_BY_WORD.items() if word in said.lower())
            error = provider_error(next(found, None), said)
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
            self._mid_text = False
            # After an error it may still get to an answer, say by compacting.
            self.ending = _OUTCOMES.get(part["reason"], self.ending)

    def _fail(self, error: Json) -> None:
        name, data = error["name"], error.get("data") or {}
        if name not in _NO_FAILURES:
            status = data.get("statusCode") or _STATUSES.get(name)
            self.ending = provider_error(status, data.get("message") or name)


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
