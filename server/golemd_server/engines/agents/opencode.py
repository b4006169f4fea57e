"""OpenCode, over ACP."""

import asyncio
import json
import secrets
from collections import defaultdict
from pathlib import Path

from golemd_server.engines.agents.acp import Acp
from golemd_server.engines.agents.agent import Launch, safe_name
from golemd_server.engines.agents.child import Json, engine_unavailable
from golemd_server.engines.agents.opencode_feed import Feed
from golemd_server.engines.agents.prompt import Prompt
from golemd_server.engines.agents.report import ENDED, Report
from golemd_server.engines.agents.rpc import RpcError
from golemd_server.engines.agents.workspace import off_loop, write
from golemd_server.engines.contract import Outcome
from golemd_server.errors import EngineError

_KEY = "GOLEMD_PROVIDER_KEY"
_PASSWORD = "OPENCODE_SERVER_PASSWORD"
_SETTINGS = "OPENCODE_CONFIG_DIR"
_INPUT_SECONDS = 5
_OFF = (
    *("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "EMBEDDED_WEB_UI"),
    # These would read settings and skills from the folders above its directory.
    *("PROJECT_CONFIG", "EXTERNAL_SKILLS", "CLAUDE_CODE"),
)
_OWN_CLIENT = ("anthropic", "openai", "openrouter", "google", "mistral", "groq")
_UNASKED = ("read", "glob", "grep", "skill", "todowrite")


class OpenCode(Acp):
    title = "OpenCode"
    programs = ("opencode",)
    install = "run `npm install -g opencode-ai`"
    rereads_instructions = True
    approvals_variable = _SETTINGS

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._feed = Feed(self, secrets.token_hex(16))
        self._has_input = defaultdict[str, asyncio.Event](asyncio.Event)

    @classmethod
    def key_variables(cls, model: str) -> tuple[str, ...]:
        match provider := _split(model)[0]:
            case "opencode" | "amazon-bedrock":
                return ()
            case "google":
                return ("GOOGLE_GENERATIVE_AI_API_KEY",)
        return (f"{safe_name(provider).upper().replace('-', '_')}_API_KEY",)

    def secret_variables(self) -> tuple[str, ...]:
        return (_KEY, _PASSWORD)

    def briefing(self) -> list[str]:
        return []

    async def start(self) -> None:
        if self.config.provider.base_url and not self.launch.model:
            raise engine_unavailable("with provider.baseUrl, OpenCode needs `model` in golem.yaml")
        folder = self.workspace.home / ".config/opencode"
        await off_loop(self._write_files, folder)
        variables = {f"OPENCODE_DISABLE_{name}": "1" for name in _OFF}
        variables |= {"OPENCODE_PURE": "1", _KEY: self.key, _PASSWORD: self._feed.password}
        # Without its settings it runs commands unasked, and agent.env may give another HOME.
        variables[_SETTINGS] = str(folder)
        await self.run_program(["acp", "--hostname=127.0.0.1", *self.config.agent.args], variables)

    async def open(self, session: str | None, spent: float) -> None:
        await super().open(session, spent)
        await self._feed.connect()

    async def choose(self, opened: Json, category: str, value: str | None) -> None:
        if category == "model" and value:
            value = "/".join(_split(value, self.config.provider.base_url))
        await super().choose(opened, category, value)

    async def converse(self, prompt: Prompt, report: Report) -> Outcome:
        self._has_input.clear()
        self._feed.begin()
        outcome: Outcome | EngineError
        try:
            outcome = await super().converse(prompt, report)
        except RpcError as error:
            outcome = error
        await self._feed.caught_up()
        ending = self._feed.ending or outcome
        if isinstance(ending, EngineError):
            raise ending
        return ending

    def count(self, usage: Json, report: Report) -> None:
        """This is only its last model call's. The feed has them all."""

    def count_cost(self, total: float, report: Report) -> None:
        """The feed has this too."""

    def name_of(self, call: Json) -> tuple[str, str]:
        name = call["firstTitle"] or "tool"
        return self.split_tool(name, "{}_") if call.get("kind") == "other" else ("", name)

    def started(self, call_id: str, report: Report) -> None:
        """It says "in progress" of a call that may yet ask."""
        self._has_input[call_id].set()

    async def denial(self, asked: Json, report: Report) -> str | None:
        """Its request may overtake the call's input, and describes the permission, not the call."""
        call_id = asked["toolCallId"]
        try:
            async with asyncio.timeout(_INPUT_SECONDS):
                await self._has_input[call_id].wait()
        except TimeoutError:
            return await super().denial(asked, report)
        allowed = report.allowed(*self.name_of(self.calls[call_id]))
        denial = await report.denial(call_id, allowed=allowed)
        if denial and denial != ENDED:
            await self._feed.reject(call_id, denial)
        return denial

    def failed(self, call: Json) -> bool:
        output = call.get("rawOutput") or {}
        return super().failed(call) or bool((output.get("metadata") or {}).get("exit"))

    def _write_files(self, folder: Path) -> None:
        write(folder / "opencode.json", json.dumps(self._settings()))
        write(folder / "AGENTS.md", self.workspace.instructions)
        # It reads unasked in all of the repository around its directory, so that ends here.
        repository = self.workspace.files / ".git"
        if not repository.exists():
            write(repository / "HEAD", "ref: refs/heads/main\n")
            for name in ("objects", "refs"):
                (repository / name).mkdir()
        # Unless it looks installed, it fetches its plugin package from npm at every start.
        (folder / "node_modules").mkdir(exist_ok=True)
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        write(folder / "package-lock.json", json.dumps(lock))

    def _settings(self) -> Json:
        config = self.config.provider
        provider, model = _split(self.launch.model, config.base_url)
        options = {"apiKey": f"{{env:{_KEY}}}"} if self.key else {}
        entry: Json = {"options": options, "models": {model: {}} if model else {}}
        if config.base_url:
            options["baseURL"] = config.base_url
            entry |= {} if provider in _OWN_CLIENT else {"npm": "@ai-sdk/openai-compatible"}
        if config.context_window and model:
            output = min(32_000, config.context_window // 4)
            entry["models"][model] = {"limit": {"context": config.context_window, "output": output}}
        if model and provider not in _OWN_CLIENT and config.base_url:
            entry["models"][model]["modalities"] = {"input": ["text", "image"], "output": ["text"]}
        outside = {"*": "ask", f"{self.workspace.files}/*": "allow"}
        return {
            **({"model": f"{provider}/{model}"} if model else {}),
            # Otherwise a model that it cannot find is replaced by a hosted one of its maker's.
            "enabled_providers": [provider],
            "provider": {provider: entry},
            # The last rule that matches wins.
            "permission": {"*": "ask", **dict.fromkeys(_UNASKED, "allow")}
            | {"external_directory": outside, "question": "deny", "task": "deny"},
            "experimental": {"continue_loop_on_deny": True},
            "skills": {"paths": [str(self.workspace.skills)]},
            "agent": {"title": {"disable": True}},
            "share": "disabled",
            "snapshot": False,
            "formatter": False,
            "lsp": False,
        }


def _split(model: str, base_url: str | None = None) -> tuple[str, str]:
    """OpenCode names a model "provider/model". As in GolemBot, the default is OpenRouter."""
    provider, slash, name = model.partition("/")
    return (provider, name) if slash else ("custom" if base_url else "openrouter", model)
