"""Any agent that speaks the Agent Client Protocol, version 1."""

import json
from collections import defaultdict
from contextlib import suppress
from typing import ClassVar

from golemd import v1 as pb
from golemd_server.directory.tool_config import McpServerConfig
from golemd_server.engines.agents.agent import Launch, as_plain_text
from golemd_server.engines.agents.child import Json, engine_unavailable
from golemd_server.engines.agents.prompt import Prompt
from golemd_server.engines.agents.report import ENDED, Report, text_of_content
from golemd_server.engines.agents.rpc import RpcAgent, RpcError
from golemd_server.engines.contract import Outcome
from golemd_server.errors import EngineError

_AUTH_REQUIRED = -32000
_NO_CHOICE = {"outcome": {"outcome": "cancelled"}}


class Acp(RpcAgent):
    """A preset overrides `start`, and whatever else its CLI does in a way of its own."""

    title = "the ACP agent"
    programs: ClassVar[tuple[str, ...]] = ()
    install = ""

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self.calls: defaultdict[str, Json] = defaultdict(dict)
        """What is known so far of each open tool call."""
        self._abilities: Json = {}
        self._is_briefed = False
        self._spent = 0.0

    @classmethod
    def key_variables(cls, model: str) -> tuple[str, ...]:
        return ()

    async def start(self) -> None:
        if self.config.provider.base_url or self.config.provider.api_key:
            self.tell("ACP has no place for `provider`: set the agent's own variables in agent.env")
        await self.run_program(list(self.config.agent.args), {})

    def briefing(self) -> list[str]:
        """ACP has no system prompt, so a new session's first prompt begins with this."""
        skills = [
            f"- {self.workspace.skills / skill.name / 'SKILL.md'}: {skill.description}"
            for skill in self.launch.directory.skills
        ]
        heading = "Skills. Read one before doing what it covers:"
        return [self.workspace.instructions, *(["\n".join([heading, *skills])] if skills else [])]

    async def open(self, session: str | None, spent: float) -> None:
        await self.start()
        client = {"name": "golemd", "version": "1"}
        hello = await self.call(
            "initialize", protocolVersion=1, clientCapabilities={}, clientInfo=client
        )
        if hello.get("protocolVersion") != 1:
            raise engine_unavailable(f"{self.title} does not speak version 1 of ACP")
        self._abilities = hello.get("agentCapabilities") or {}
        try:
            await self.authenticate()
            opened = await self._open_session(session)
        except RpcError as error:
            raise self.typed(error) from None
        self._is_briefed = self.session == session
        self._spent = spent if self.session == session else 0
        await self.choose(opened, "model", self.launch.model)
        await self.choose(opened, "thought_level", self.launch.effort)

    async def authenticate(self) -> None:
        """Most agents find their key in the environment, and need no such step."""

    async def choose(self, opened: Json, category: str, value: str | None) -> None:
        """Set the session's option of this category."""
        offered = [o for o in opened.get("configOptions") or [] if o.get("category") == category]
        if value and not offered:
            self.tell(f"{self.title} has no option for the {category}, so {value} is not used")
        elif value and offered[0].get("currentValue") != value:
            choice = {"configId": offered[0]["id"], "value": value}
            await self.call("session/set_config_option", sessionId=self.session, **choice)

    async def converse(self, prompt: Prompt, report: Report) -> Outcome:
        self.calls.clear()
        preface = prompt.preface if self._is_briefed else [*self.briefing(), *prompt.preface]
        self._is_briefed = True
        blocks = [{"type": "text", "text": text} for text in preface]
        if self._can("promptCapabilities", "image"):
            for image in prompt.images:
                blocks.append({"type": "image", "mimeType": image.media_type, "data": image.base64})
        blocks.append({"type": "text", "text": as_plain_text(prompt.text)})
        try:
            result = await self.call("session/prompt", sessionId=self.session, prompt=blocks)
        except RpcError as error:
            raise self.typed(error) from None
        if result.get("usage"):
            self.count(result["usage"], report)
        stop_reason = str(result.get("stopReason") or "end_turn")
        return Outcome(stop_reason, refused=stop_reason == "refusal")

    async def interrupt(self) -> None:
        self.notify("session/cancel", sessionId=self.session)

    def typed(self, error: RpcError) -> EngineError:
        if error.error.get("code") == _AUTH_REQUIRED:
            error.code = pb.ERROR_CODE_PROVIDER_AUTH
        return error

    def count(self, usage: Json, report: Report) -> None:
        fresh = usage.get("inputTokens")
        read, written = usage.get("cachedReadTokens"), usage.get("cachedWriteTokens")
        report.turn.add_usage(
            pb.Usage(
                input_tokens=fresh and max(0, fresh - (read or 0) - (written or 0)),
                output_tokens=usage.get("outputTokens"),
                cache_read_tokens=read,
                cache_write_tokens=written,
            )
        )

    def count_cost(self, total: float, report: Report) -> None:
        """The total is the session's, though an agent may start it again on resuming."""
        before, self._spent = self._spent, total
        report.turn.add_usage(pb.Usage(cost_usd=total - before if total >= before else total))

    def notified(self, method: str, params: Json) -> None:
        # Between turns, `session/load` replays the whole conversation.
        report = self.report
        if method != "session/update" or report is None:
            return
        update, is_own = params["update"], params.get("sessionId") == self.session
        match update["sessionUpdate"]:
            case "agent_message_chunk" if is_own:
                report.text(update["content"].get("text", ""))
            case "agent_thought_chunk" if is_own:
                report.thinking(update["content"].get("text", ""))
            case "tool_call" | "tool_call_update":
                self._tool_update(update, report)
            case "usage_update" if (update.get("cost") or {}).get("currency") == "USD":
                self.count_cost(update["cost"]["amount"], report)

    async def answer(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        report = self.report
        denial = await self.denial(params["toolCall"], report) if report else ENDED
        if denial == ENDED:
            return _NO_CHOICE
        # "Always" would answer for calls that the approver has not seen.
        wanted = "reject_once" if denial else "allow_once"
        for option in params["options"]:
            if option["kind"] == wanted:
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        return _NO_CHOICE

    async def denial(self, asked: Json, report: Report) -> str | None:
        self.note_call(asked, report)
        return await report.denial(asked["toolCallId"])

    def note_call(self, update: Json, report: Report) -> Json:
        call = self.calls[update["toolCallId"]]
        call.setdefault("firstTitle", update.get("title"))
        call |= {key: value for key, value in update.items() if value is not None}
        server, name = self.name_of(call)
        # An approver needs something to judge by, even where the agent gives no input.
        described = {key: call[key] for key in ("title", "locations", "content") if call.get(key)}
        report.call(update["toolCallId"], name, call.get("rawInput", described), server)
        return call

    def name_of(self, call: Json) -> tuple[str, str]:
        """A call's MCP server, where that can be known, and its tool's name."""
        return "", call.get("name") or call.get("title") or call.get("kind") or "tool"

    def started(self, call_id: str, report: Report) -> None:
        report.running(call_id)

    def failed(self, call: Json) -> bool:
        return bool(call["status"] == "failed")

    def _tool_update(self, update: Json, report: Report) -> None:
        call_id, call = update["toolCallId"], self.note_call(update, report)
        status = call.get("status")
        if status == "in_progress":
            self.started(call_id, report)
        elif status in ("completed", "failed"):
            del self.calls[call_id]
            blocks = [_block(each) for each in call.get("content") or []]
            content = text_of_content(blocks or call.get("rawOutput"))
            report.result(call_id, content, is_error=self.failed(call))

    async def _open_session(self, session: str | None) -> Json:
        servers = [self._server(name, each) for name, each in self.config.mcp.items()]
        place = {"cwd": str(self.workspace.work), "mcpServers": list(filter(None, servers))}
        resumes = self._can("sessionCapabilities", "resume")
        if session and (resumes or self._abilities.get("loadSession")):
            with suppress(RpcError):
                method = "session/resume" if resumes else "session/load"
                opened = await self.call(method, sessionId=session, **place)
                self.session = session
                return opened
        opened = await self.call("session/new", **place)
        self.session = str(opened["sessionId"])
        return opened

    def _server(self, name: str, server: McpServerConfig) -> Json | None:
        def pairs(mapping: dict[str, str]) -> list[Json]:
            return [{"name": key, "value": value} for key, value in mapping.items()]

        if not server.url:
            command, *arguments = self.mcp_command(server)
            return {"name": name, "command": command, "args": arguments, "env": pairs(server.env)}
        if not self._can("mcpCapabilities", "http"):
            self.tell(f"{self.title} cannot reach the MCP server {name}, which has a URL")
            return None
        return {"type": "http", "name": name, "url": server.url, "headers": pairs(server.headers)}

    def _can(self, group: str, ability: str) -> bool:
        return (self._abilities.get(group) or {}).get(ability) not in (None, False)


def _block(content: Json) -> Json:
    if content["type"] == "content":
        return dict(content["content"])
    return {"text": json.dumps(content, ensure_ascii=False)}
