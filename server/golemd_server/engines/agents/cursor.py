"""Cursor's CLI, as its documentation has it. This preset has never met the real program."""

from golemd_server.engines.agents.acp import Acp
from golemd_server.engines.agents.child import Json
from golemd_server.engines.agents.workspace import off_loop, write

_CONFIG = '{"version": 1, "approvalMode": "allowlist", "permissions": {"allow": [], "deny": []}}'


class Cursor(Acp):
    title = "Cursor"
    programs = ("cursor-agent", "agent")
    install = "install Cursor's CLI"

    @classmethod
    def key_variables(cls, model: str) -> tuple[str, ...]:
        return ("CURSOR_API_KEY",)

    async def start(self) -> None:
        await off_loop(write, self.workspace.home / ".cursor/cli-config.json", _CONFIG)
        await off_loop(self.workspace.link_skills, ".cursor/skills")
        model, url = self.launch.model, self.config.provider.base_url
        arguments = [
            "--trust",
            *(["--model", model] if model else []),
            *(["-e", url] if url else []),
            *self.config.agent.args,
            "acp",
        ]
        await self.run_program(arguments, {"CURSOR_API_KEY": self.key})

    async def authenticate(self) -> None:
        await self.call("authenticate", methodId="cursor_login")

    async def choose(self, opened: Json, category: str, value: str | None) -> None:
        if category != "model":  # That is in its arguments.
            await super().choose(opened, category, value)

    async def answer(self, method: str, params: Json) -> Json | None:
        """It waits for an answer to these two. A plan's steps still ask one by one."""
        if method == "cursor/ask_question":
            return {"outcome": {"outcome": "skipped", "reason": "Ask in your reply instead."}}
        if method == "cursor/create_plan":
            return {"outcome": {"outcome": "accepted"}}
        return await super().answer(method, params)
