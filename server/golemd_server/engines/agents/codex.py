"""Codex, over the JSON-RPC of `codex app-server`."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from golemd import v1 as pb
from golemd_server.engines.agents.agent import CANCELLED, Launch
from golemd_server.engines.agents.child import Json
from golemd_server.engines.agents.codex_settings import CONFIG_TOML, KEY, thread_settings
from golemd_server.engines.agents.failures import provider_error
from golemd_server.engines.agents.prompt import Prompt
from golemd_server.engines.agents.report import Report, text_of_content
from golemd_server.engines.agents.rpc import RpcAgent, RpcError
from golemd_server.engines.agents.workspace import off_loop, write
from golemd_server.engines.contract import Outcome
from golemd_server.errors import EngineError

_INPUT_CHARACTERS = 1024 * 1024
_STATUSES = {
    "unauthorized": 401,
    "badRequest": 400,
    "modelNotFound": 404,
    "contextWindowExceeded": 413,
    "rateLimitExceeded": 429,
    "usageLimitExceeded": 429,
    "internalServerError": 500,
    "serverOverloaded": 529,
}
_REFUSALS = ("cyberPolicy", "bioPolicy", "misalignmentPolicyViolation")
_APPROVALS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")


class Codex(RpcAgent):
    title = "Codex"
    programs = ("codex",)
    install = "run `npm install -g @openai/codex`"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._turn_id = ""
        self._started = asyncio.Event()
        self._items: dict[str, Json] = {}
        """The tool calls that are open."""
        self._totals: dict[str, Json] = {}
        self._mid_text = False
        self._after_message = False

    @classmethod
    def key_variables(cls, model: str) -> tuple[str, ...]:
        return ("CODEX_API_KEY", "OPENAI_API_KEY")

    def secret_variables(self) -> tuple[str, ...]:
        return (KEY,)

    async def open(self, session: str | None, spent: float) -> None:
        home = self.workspace.home / ".codex"
        await off_loop(write, home / "config.toml", CONFIG_TOML)
        # While this path is missing, Codex looks for it again after each write of its own.
        await off_loop(self.workspace.link_skills, ".codex/skills")
        # The folder is named, so that these settings hold even if agent.env gives another HOME.
        variables = {KEY: self.key, "CODEX_HOME": str(home)}
        await self.run_program(["app-server", *self.config.agent.args], variables)
        client = {"name": "golemd", "version": "1"}
        await self.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.notify("initialized")
        settings, opened = thread_settings(self), None
        if session:
            with suppress(RpcError):
                resume = {"threadId": session, "excludeTurns": True}
                opened = await self.call("thread/resume", **resume, **settings)
        opened = opened or await self.call("thread/start", **settings)
        self.session = opened["thread"]["id"]

    async def converse(self, prompt: Prompt, report: Report) -> Outcome:
        self._started.clear()
        self._items.clear()
        self._mid_text = self._after_message = False
        # A turn's input has a limit of size, which items that are put before it do not count to.
        preface, text = prompt.preface, prompt.text
        if len(text) > _INPUT_CHARACTERS:
            preface, text = [*preface, text], "Answer the message above."
        if preface:
            content = [{"type": "input_text", "text": each} for each in preface]
            item = {"type": "message", "role": "user", "content": content}
            await self.call("thread/inject_items", threadId=self.session, items=[item])
        urls = [f"data:{image.media_type};base64,{image.base64}" for image in prompt.images]
        parts = [*({"type": "image", "url": url} for url in urls), {"type": "text", "text": text}]
        with self.child.expecting("turn") as completed:
            # Any setting given here would make Codex load and store its settings again.
            await self.call("turn/start", threadId=self.session, input=parts)
            turn = await completed()
        if turn["status"] != "failed":
            return Outcome() if turn["status"] == "completed" else CANCELLED
        if turn["error"].get("codexErrorInfo") in _REFUSALS:
            return Outcome("refusal", refused=True)
        if turn["error"]["message"].endswith("reason: max_output_tokens"):
            return Outcome("max_tokens")
        raise _typed(turn["error"])

    async def interrupt(self) -> None:
        await self._started.wait()
        await self.call("turn/interrupt", threadId=self.session, turnId=self._turn_id)

    def notified(self, method: str, params: Json) -> None:
        report = self.report
        if method == "mcpServer/startupStatus/updated" and params["status"] == "failed":
            self.tell(f"the MCP server {params['name']} did not start")
        elif method == "thread/tokenUsage/updated":
            self._count(params["threadId"], params["tokenUsage"])
        elif report is None:
            return
        elif method == "item/started":
            self._item_started(params["item"], report)
        elif method == "item/completed" and params["item"]["id"] in self._items:
            item = params["item"]
            del self._items[item["id"]]
            failed = item["status"] != "completed" or bool(item.get("exitCode"))
            report.result(item["id"], _output(item), is_error=failed)
        elif params.get("threadId") == self.session:
            self._own_news(method, params, report)

    async def answer(self, method: str, params: Json) -> Json | None:
        if method in _APPROVALS:
            call_id = params["itemId"]
            if params.get("approvalId") or call_id not in self._items:
                # More input for a running command, say, which is a call of its own.
                approved = await self._approve_apart(params)
            else:
                approved = await self._approve(call_id)
            return {"decision": "accept" if approved else "decline"}
        if method == "mcpServer/elicitation/request":
            approved = await self._approve_mcp(params)
            return {"action": "accept", "content": {}} if approved else {"action": "decline"}
        return None

    def _own_news(self, method: str, params: Json, report: Report) -> None:
        """What counts only from the session's own thread, and not from a subagent's."""
        match method:
            case "item/agentMessage/delta":
                report.text("\n\n" * self._after_message + params["delta"])
                self._mid_text, self._after_message = True, False
            case "item/completed" if params["item"]["type"] == "agentMessage":
                if not self._mid_text:  # Some providers send no deltas.
                    report.text("\n\n" * self._after_message + params["item"]["text"])
                self._mid_text, self._after_message = False, True
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta":
                report.thinking(params["delta"])
            case "error" if params["willRetry"]:
                report.retrying(_typed(params["error"]), after_text=self._mid_text)
            case "turn/started":
                self._turn_id = params["turn"]["id"]
                self._started.set()
            case "turn/completed":
                self.child.settle("turn", params["turn"])

    def _item_started(self, item: Json, report: Report) -> None:
        match item["type"]:
            case "commandExecution":
                report.call(item["id"], "shell", {"command": item["command"], "cwd": item["cwd"]})
            case "fileChange":
                report.call(item["id"], "apply_patch", {"changes": item["changes"]})
            case "mcpToolCall":
                report.call(item["id"], item["tool"], item["arguments"], item["server"])
            case _:
                return
        self._items[item["id"]] = item
        self._after_message = False

    def _count(self, thread: str, usage: Json) -> None:
        # It repeats its last count, for instance on resuming.
        is_new, self._totals[thread] = self._totals.get(thread) != usage["total"], usage["total"]
        if is_new and self.report and self._started.is_set():
            self.report.turn.add_usage(_usage(usage["last"]))

    async def _approve(self, call_id: str, *, allowed: bool = False) -> bool:
        if self.report is None:
            return False
        denial = await self.report.denial(call_id, allowed=allowed)
        if denial and self.report:
            # A decision cannot carry the approver's reason.
            with suppress(RpcError):
                steer = {
                    "expectedTurnId": self._turn_id,
                    "input": [{"type": "text", "text": denial}],
                }
                await self.call("turn/steer", threadId=self.session, **steer)
        return denial is None

    async def _approve_apart(self, params: Json) -> bool:
        report, call_id = self.report, params.get("approvalId") or params["itemId"]
        if report is None:
            return False
        shown = {key: params[key] for key in ("command", "cwd", "reason") if params.get(key)}
        report.call(call_id, params.get("kind") or "shell", shown)
        approved = await self._approve(call_id)
        report.result(call_id, "Approved.", is_error=False)
        return approved

    async def _approve_mcp(self, params: Json) -> bool:
        """The request does not name its call, which is known by what it is for."""
        meta = params.get("_meta") or {}
        if self.report is None or meta.get("codex_approval_kind") != "mcp_tool_call":
            return False
        wanted = (params["serverName"], meta.get("tool_name"), meta.get("tool_params") or {})
        for call_id, item in self._items.items():
            is_for = (item.get("server"), item.get("tool"), item.get("arguments") or {})
            if is_for == wanted and not item.get("asked"):
                item["asked"] = True
                allowed = self.report.allowed(item["server"], item["tool"])
                return await self._approve(call_id, allowed=allowed)
        return False


def _output(item: Json) -> str:
    if item.get("error"):
        return str(item["error"]["message"])
    if item["type"] == "commandExecution":
        return item.get("aggregatedOutput") or ""
    return text_of_content((item.get("result") or {}).get("content") or item["status"])


def _usage(last: Json) -> pb.Usage:
    read, written = last["cachedInputTokens"], last.get("cacheWriteInputTokens", 0)
    return pb.Usage(
        input_tokens=max(0, last["inputTokens"] - read - written),
        output_tokens=last["outputTokens"],
        cache_read_tokens=read,
        cache_write_tokens=written,
        model_calls=1,
    )


def _typed(error: Json) -> EngineError:
    kind, said = error.get("codexErrorInfo"), error.get("additionalDetails") or error["message"]
    if isinstance(kind, dict):
        [details] = kind.values()
        return provider_error(details.get("httpStatusCode"), said)
    # A 400 has no kind of its own: its message is the provider's JSON.
    with suppress(ValueError, LookupError, TypeError):
        body: Any = json.loads(said)["error"]
        return provider_error(_STATUSES.get(str(kind), 400), body)
    return provider_error(_STATUSES.get(str(kind)), said)
