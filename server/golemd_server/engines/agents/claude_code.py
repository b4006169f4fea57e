"""Claude Code, over its stream-json protocol."""

import json
import uuid
from collections import Counter
from typing import Any

from golemd import v1 as pb
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.tool_config import McpServerConfig
from golemd_server.engines.agents.agent import CANCELLED, RETRIES, Agent, Launch, as_plain_text
from golemd_server.engines.agents.child import Child, Json, engine_unavailable
from golemd_server.engines.agents.failures import provider_error
from golemd_server.engines.agents.prompt import Prompt
from golemd_server.engines.agents.report import ENDED, Report, text_of_content
from golemd_server.engines.agents.workspace import off_loop
from golemd_server.engines.contract import Outcome
from golemd_server.errors import EngineError

# The rest need a person at a terminal, or go on working after the turn has ended.
_TOOLS = "Agent,Bash,Edit,Glob,Grep,NotebookEdit,Read,Skill,ToolSearch,WebFetch,WebSearch,Write"
_MCP_PREFIX = "mcp__{}__"
_ARGUMENTS = (
    *("-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose"),
    *("--include-partial-messages", "--thinking-display=summarized", f"--tools={_TOOLS}"),
    *("--permission-prompt-tool=stdio", "--permission-mode=manual"),
    *("--setting-sources=user", "--strict-mcp-config", "--system-prompt-snapshot=off"),
)
_SWITCHES = (
    *("DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING"),
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    # A second try would add its text to that of the first.
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK",
    *("CLAUDE_CODE_DISABLE_REFUSAL_RETRY", "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK"),
    # Otherwise "@/a/path" in a user's message reads that file unasked.
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS",
)
_SIDE_MODELS = (
    "ANTHROPIC_SMALL_FAST_MODEL",
    *(f"ANTHROPIC_DEFAULT_{name}_MODEL" for name in ("HAIKU", "SONNET", "OPUS")),
)
_TOKENS = {
    "input_tokens": ("input_tokens", "inputTokens"),
    "output_tokens": ("output_tokens", "outputTokens"),
    "cache_read_tokens": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_write_tokens": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
}
"""Our name for a count, then the API's and that in a result."""


class ClaudeCode(Agent):
    title = "Claude Code"
    programs = ("claude",)
    install = "run `npm install -g @anthropic-ai/claude-code`"
    rereads_instructions = True

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._streamed = ""  # The id of the last message that came in pieces.
        self._mid_text = self._out_of_tokens = False
        self._usage: Json = {}
        self._counted = Counter[str]()

    @classmethod
    def key_variables(cls, model: str) -> tuple[str, ...]:
        return ("ANTHROPIC_API_KEY",)

    @classmethod
    def missing_key(cls, directory: AssistantDirectory, model: str) -> str | None:
        return None if _oauth_token(directory) else super().missing_key(directory, model)

    def secret_variables(self) -> tuple[str, ...]:
        return ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")

    async def open(self, session: str | None, spent: float) -> None:
        await off_loop(self.workspace.link_skills, ".claude/skills")
        try:
            await self._start(session)
        except EngineError:
            if not session:
                raise
            # It exits if it cannot read the session. Nothing has been sent to a model yet.
            await self.child.stop()
            self.child = Child(self.title, self.receive, self._pace)
            await self._start(None)
        if servers := {name: self._server(each) for name, each in self.config.mcp.items()}:
            answer = await self._control("mcp_set_servers", servers=servers)
            for name in answer["errors"]:
                self.tell(f"the MCP server {name} did not start")

    async def converse(self, prompt: Prompt, report: Report) -> Outcome:
        content: list[Json] = [{"type": "text", "text": text} for text in prompt.preface]
        for image in prompt.images:
            source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
            content.append({"type": "image", "source": source})
        content.append({"type": "text", "text": as_plain_text(prompt.text)})
        self._counted.clear()
        self._mid_text = self._out_of_tokens = False
        message = {"type": "user", "message": {"role": "user", "content": content}}
        result = await self.child.exchange(message, "result")
        self._count_the_rest(result, report)
        stop_reason = result.get("stop_reason") or "end_turn"
        if stop_reason == "refusal":
            return Outcome(stop_reason, refused=True)
        if result.get("terminal_reason", "").startswith("aborted"):
            return CANCELLED
        if self._out_of_tokens and not result.get("api_error_status"):
            return Outcome("max_tokens")
        if result.get("is_error"):
            said = result.get("result") or "; ".join(result.get("errors", []))
            raise provider_error(result.get("api_error_status"), said)
        return Outcome(stop_reason)

    async def interrupt(self) -> None:
        await self._control("interrupt")

    def receive(self, message: Json) -> None:
        report = self.report
        match message.get("type"):
            case "stream_event" if report and not message.get("parent_tool_use_id"):
                self._stream_event(message["event"], report)
            case "assistant" if report:
                self._assistant(message, report)
            case "user" if report:
                for block in _blocks(message, "tool_result"):
                    content, failed = text_of_content(block.get("content")), block.get("is_error")
                    report.result(block["tool_use_id"], content, is_error=bool(failed))
            case "system" if report and message.get("subtype") == "api_retry":
                error = provider_error(message.get("error_status"), message.get("error"))
                report.retrying(error, after_text=self._mid_text)
            case "result":
                self.child.settle("result", message)
            case "control_response":
                self.child.settle(message["response"]["request_id"], message["response"])
            case "control_request":
                self.child.spawn(self._answer(message["request_id"], message["request"]))

    async def _start(self, session: str | None) -> None:
        launch, provider = self.launch, self.config.provider
        self.session = session or str(uuid.uuid4())
        # Left to itself, it runs the commands that it thinks only read, such as printenv.
        settings = {"permissions": {"ask": ["Bash"]}}
        arguments = [
            *_ARGUMENTS,
            f"--resume={session}" if session else f"--session-id={self.session}",
            f"--settings={json.dumps(settings)}",
            f"--add-dir={self.workspace.files}",
            f"--add-dir={self.workspace.home / '.claude/skills'}",
            *([f"--effort={launch.effort}"] if launch.effort else []),
            *self.config.agent.args,
        ]
        # A server of one's own may need no key, but Claude Code does not start without one.
        key = self.key or ("none" if provider.base_url else "")
        token = _oauth_token(launch.directory)
        variables = dict.fromkeys(_SWITCHES, "1") | {
            "ANTHROPIC_API_KEY": "" if token else key,
            "CLAUDE_CODE_OAUTH_TOKEN": token,
            "ANTHROPIC_BASE_URL": provider.base_url or "",
            "ANTHROPIC_MODEL": launch.model,
            "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
            "CLAUDE_CODE_TMPDIR": str(self.workspace.temporary),
        }
        if provider.base_url:
            variables |= dict.fromkeys(_SIDE_MODELS, launch.model)
        await self.run_program(arguments, variables)
        await self._control("initialize", appendSystemPrompt=self.workspace.instructions)

    def _server(self, server: McpServerConfig) -> Json:
        if server.url:
            return {"type": "http", "url": server.url, "headers": server.headers}
        command, *arguments = self.mcp_command(server)
        return {"type": "stdio", "command": command, "args": arguments, "env": server.env}

    async def _control(self, subtype: str, **fields: Any) -> Json:
        key = uuid.uuid4().hex
        request = {"subtype": subtype, **fields}
        message = {"type": "control_request", "request_id": key, "request": request}
        answer = await self.child.exchange(message, key)
        if answer.get("subtype") != "success":
            raise engine_unavailable(f"{self.title} failed {subtype}: {answer.get('error')}")
        return answer.get("response") or {}

    async def _answer(self, key: str, request: Json) -> None:
        response: Json = {"subtype": "error", "error": "not supported"}
        if request["subtype"] == "can_use_tool":
            denial = await self._denial(request, self.report) if self.report else ENDED
            allow = {"behavior": "allow", "updatedInput": request["input"]}
            verdict = {"behavior": "deny", "message": denial} if denial else allow
            response = {"subtype": "success", "response": verdict}
        self.child.send({"type": "control_response", "response": {"request_id": key, **response}})

    async def _denial(self, request: Json, report: Report) -> str | None:
        call_id = request["tool_use_id"]
        server, tool = self.split_tool(request["tool_name"], _MCP_PREFIX)
        report.call(call_id, tool, request["input"], server)
        return await report.denial(call_id, allowed=report.allowed(server, tool))

    def _stream_event(self, event: Json, report: Report) -> None:
        match event["type"], event.get("delta", {}).get("type"):
            case "content_block_delta", "text_delta":
                self._mid_text = True
                report.text(event["delta"]["text"])
            case "content_block_delta", "thinking_delta":
                report.thinking(event["delta"]["thinking"])
            case "message_start", _:
                if self._mid_text:
                    report.retrying(provider_error(None, "its stream ended"), after_text=True)
                self._streamed, self._usage = event["message"]["id"], event["message"]["usage"]
            case "message_delta", _:
                self._mid_text = False
                self._out_of_tokens = event["delta"].get("stop_reason") == "max_tokens"
                usage = self._usage | {k: n for k, n in event.get("usage", {}).items() if n}
                counts: Json = {ours: usage.get(api) or 0 for ours, (api, _) in _TOKENS.items()}
                self._counted.update(counts)
                report.turn.add_usage(pb.Usage(model_calls=1, **counts))

    def _assistant(self, message: Json, report: Report) -> None:
        inner = message["message"]
        if message.get("error") == "authentication_failed":
            # If it found no key it made no call, so the result would have no status.
            raise provider_error(401, text_of_content(inner["content"]))
        # Its own errors come as messages too, and the result repeats them.
        is_reply = not message.get("parent_tool_use_id") and inner.get("model") != "<synthetic>"
        if is_reply and inner["id"] != self._streamed:
            for block in _blocks(message, "text"):
                report.text(block["text"])
        for block in _blocks(message, "tool_use"):
            server, tool = self.split_tool(block["name"], _MCP_PREFIX)
            report.call(block["id"], tool, block["input"], server)
            if block["name"] == "Agent":
                report.running(block["id"])

    def _count_the_rest(self, result: Json, report: Report) -> None:
        """The result adds the cost, and the calls that did not stream, such as a subagent's."""
        if models := result.get("model_usage_since_last_result", {}).values():
            counts: Json = {
                ours: max(0, sum(model[theirs] for model in models) - self._counted[ours])
                for ours, (_, theirs) in _TOKENS.items()
            }
            cost = sum(model["costUSD"] for model in models)
            report.turn.add_usage(pb.Usage(cost_usd=cost, **counts))


def _oauth_token(directory: AssistantDirectory) -> str:
    """A subscription's token. As in GolemBot, a configured provider outranks it."""
    config = directory.config
    if config.provider.api_key or config.provider.base_url:
        return ""
    return config.oauth_token or directory.variables.get("CLAUDE_CODE_OAUTH_TOKEN", "")


def _blocks(message: Json, kind: str) -> list[Json]:
    content = message["message"]["content"]
    return [block for block in content if block["type"] == kind] if type(content) is list else []
