"""What the engine needs of a CLI, and what all CLIs share."""

import asyncio
import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.tool_config import McpServerConfig
from golemd_server.engines.agents.child import Child, Json, engine_unavailable
from golemd_server.engines.agents.prompt import Prompt
from golemd_server.engines.agents.report import Report
from golemd_server.engines.agents.workspace import Workspace
from golemd_server.engines.contract import Outcome
from golemd_server.errors import EngineError

RETRIES = 3
"""How often a CLI may repeat a failed model call. Their own defaults look like a hang."""

CANCELLED = Outcome("cancelled")

_INTERRUPT_SECONDS = 2
_INHERITED = (
    *("PATH", "LANG", "LC_ALL", "TZ", "USER", "LOGNAME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)


@dataclass(frozen=True, slots=True)
class Launch:
    """What is fixed for the life of a process."""

    directory: AssistantDirectory
    program: str
    workspace: Workspace
    model: str
    """Empty leaves it to the CLI."""
    effort: str | None


class Agent(ABC):
    """One CLI process, with one session of its own."""

    title: ClassVar[str]
    programs: ClassVar[tuple[str, ...]]
    install: ClassVar[str]
    """How to get the program."""
    rereads_instructions: ClassVar[bool] = False
    """Whether a resumed session follows the present instructions, and not its first ones."""
    approvals_variable: ClassVar[str | None] = None
    """Leads the CLI to the settings that make it ask, so agent.env must not set it."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.config = launch.directory.config
        self.workspace = launch.workspace
        self.key = self.find_key(launch.directory, launch.model)
        self.session = ""
        self.report: Report | None = None
        """Where the running turn's events go. Between turns they are dropped."""
        self.child = Child(self.title, self.receive, self._pace)
        self._replying: asyncio.Task[Outcome] | None = None
        self._notices: list[str] = []

    @classmethod
    @abstractmethod
    def key_variables(cls, model: str) -> tuple[str, ...]:
        """The variables that may hold the key, the best first. Empty if none is needed."""

    @classmethod
    def find_key(cls, directory: AssistantDirectory, model: str) -> str:
        provider = directory.config.provider
        # A maker's key is never sent to someone else's address unasked.
        names = () if provider.base_url else cls.key_variables(model)
        keys = [provider.api_key, *map(directory.variables.get, names)]
        return next(filter(None, keys), "").strip()

    @classmethod
    def missing_key(cls, directory: AssistantDirectory, model: str) -> str | None:
        """What to do, if the CLI would have no way to authenticate."""
        config, names = directory.config, cls.key_variables(model)
        if not names or config.provider.base_url or config.agent.env:
            return None
        if cls.find_key(directory, model):
            return None
        return f"{cls.title} needs a key: set {names[0]} in .env, or provider.apiKey in golem.yaml"

    @abstractmethod
    async def open(self, session: str | None, spent: float) -> None:
        """Start, and resume `session`, which has cost `spent` dollars, or else begin another."""

    @abstractmethod
    def receive(self, message: Json) -> None:
        """Take a line of the CLI's output."""

    @abstractmethod
    async def converse(self, prompt: Prompt, report: Report) -> Outcome:
        """Send the prompt, and return when the CLI has finished with it."""

    @abstractmethod
    async def interrupt(self) -> None:
        """Ask the CLI to make `converse` return CANCELLED."""

    async def reply(self, prompt: Prompt, report: Report) -> Outcome:
        """If this is cancelled, call `wind_down`."""
        while self._notices:
            report.warning(self._notices.pop(0))

        async def converse() -> Outcome:
            with self.child.reading():
                return await self.converse(prompt, report)

        self._replying = asyncio.create_task(converse())
        await asyncio.wait([self._replying])
        if self._replying.result() == CANCELLED:
            raise engine_unavailable(f"{self.title} cancelled its own reply")
        return self._replying.result()

    async def wind_down(self) -> bool:
        """Stop a reply that was cancelled. Returns whether the CLI is ready for another."""
        if self._replying is None:
            return False
        try:
            async with asyncio.timeout(_INTERRUPT_SECONDS):
                if not self._replying.done():
                    await self.interrupt()
                await self._replying
        except (TimeoutError, EngineError):
            return False
        return True

    async def stop(self) -> None:
        await self.child.stop()
        if self._replying:
            await asyncio.gather(self._replying, return_exceptions=True)

    def tell(self, notice: str) -> None:
        """Warn the caller, now or when the next reply begins."""
        if self.report:
            self.report.warning(notice)
        else:
            self._notices.append(notice)

    async def run_program(self, arguments: list[str], variables: dict[str, str]) -> None:
        """Start the process. Whatever is secret or a user's must not be in `arguments`."""
        workspace, agent = self.workspace, self.config.agent
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= {"HOME": str(workspace.home), "TMPDIR": str(workspace.temporary)}
        environment |= {name: value for name, value in variables.items() if value}
        command = [self.launch.program, *arguments]
        await self.child.start(command, environment | agent.env, workspace.work)

    def mcp_command(self, server: McpServerConfig) -> list[str]:
        """Runs a server as the model engines do: in the assistant directory, without our keys."""
        hidden = {*self.secret_variables(), *self.config.agent.env} - {*_INHERITED, *server.env}
        unset = [part for name in sorted(hidden) for part in ("-u", name)]
        in_folder = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(self.launch.directory.path)]
        return ["/usr/bin/env", *unset, *in_folder, str(server.command), *server.args]

    def split_tool(self, name: str, pattern: str) -> tuple[str, str]:
        """A tool's MCP server, if it has one, and its own name. `pattern` makes the prefix."""
        for server in sorted(self.config.mcp, key=len, reverse=True):
            if name.startswith(prefix := pattern.format(safe_name(server))):
                tool, allow = name.removeprefix(prefix), self.config.mcp[server].allow
                # `allow` has the server's spelling, which may hold a dot.
                spellings = {} if allow == "*" else {safe_name(each): each for each in allow}
                return server, spellings.get(tool, tool)
        return "", name

    def secret_variables(self) -> tuple[str, ...]:
        return self.key_variables(self.launch.model)

    async def _pace(self) -> None:
        try:
            if self.report:
                await self.report.pace()
        except asyncio.CancelledError:
            # A turn that has ended raises this, but the process's reader outlives its turns.
            if (reader := asyncio.current_task()) and reader.cancelling():
                raise


def safe_name(name: str) -> str:
    """An MCP server's or tool's name, as the CLIs put it into the name that a model sees."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def as_plain_text(text: str) -> str:
    """A CLI would take a leading slash for one of its own commands, which change its settings."""
    return f"The user wrote:\n{text}" if text.lstrip().startswith("/") else text
