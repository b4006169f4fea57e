"""Runs a turn on the conversation's CLI process, starting one if need be."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Collection

from golemd import v1 as pb
from golemd_server.directory.config import GolemConfig
from golemd_server.directory.server_config import AuthConfig
from golemd_server.engines.agents.agent import Agent, Launch
from golemd_server.engines.agents.child import engine_unavailable
from golemd_server.engines.agents.pool import Pool, Seat
from golemd_server.engines.agents.prompt import PromptBuilder, filter_message
from golemd_server.engines.agents.recall import Link, Standing
from golemd_server.engines.agents.report import Report
from golemd_server.engines.agents.workspace import Workspaces, erase, off_loop
from golemd_server.engines.contract import Engine, EngineSetup, Outcome, RefusedError, Turn
from golemd_server.engines.model.filtering import filter_of
from golemd_server.engines.model.options import Defaults
from golemd_server.errors import EngineError, RequestError, SetupError

log = logging.getLogger(__name__)

START_SECONDS = 90
_SESSION_TTL_DAYS = 30
_SHORTEST_SECRET = 8
_PASSED_OPTIONS = ("model", "effort", "mode")


class AgentEngine(Engine):
    def __init__(self, setup: EngineSetup, kind: type[Agent]) -> None:
        self._setup, self._kind = setup, kind
        self._directory, self._config = setup.directory, setup.directory.config
        self._defaults = Defaults(self._config, "")
        self.models = self._defaults.models
        self._filter = filter_of(setup)
        self._workspaces = Workspaces(setup.directory)
        agent = self._config.agent
        self._pool = Pool(agent.max_processes or self._config.max_concurrent, agent.idle_seconds)
        self._secrets = self._find_secrets()
        self._erasing = asyncio.Lock()
        self._program = ""

    async def start(self) -> None:
        self._check_config()
        self._program = self._find_program()
        self._workspaces.create()
        if advice := self._kind.missing_key(self._directory, self._config.model or ""):
            log.warning("%s", advice)
        shared = self._workspaces.shared
        if shared and self._directory.path.resolve().is_relative_to(shared):
            log.warning("agent.sharedDir holds .env and the journal, which agents can now read")

    async def close(self) -> None:
        await self._pool.close()

    def check(self, request: pb.ChatRequest) -> None:
        if request.tools or request.options.output_schema_json:
            field = "tools" if request.tools else "options.output_schema_json"
            message = f"the {self._config.engine} engine cannot take {field}"
            raise RequestError(pb.ERROR_REASON_UNSUPPORTED, message)
        self._defaults.check(request.options)

    async def remembered(self) -> Collection[str]:
        on_disk = await off_loop(self._workspaces.conversations)
        return {*on_disk, *self._pool.conversations()}

    async def forget(self, conversation: str) -> None:
        await self._pool.discard(conversation)
        # A reset and the periodic check may both get here, and neither may return early.
        async with self._erasing:
            await off_loop(erase, self._workspaces.of(conversation).folder)

    async def run(self, turn: Turn) -> Outcome:
        try:
            text = await filter_message(turn, self._filter)
        except RefusedError as refusal:
            if str(refusal):
                turn.warning(str(refusal))
            return Outcome("refusal", refused=True)
        given = [field.name for field, _ in turn.request.options.ListFields()]
        if ignored := [name for name in given if name not in _PASSED_OPTIONS]:
            turn.warning(f"{self._kind.title} does not take the options {', '.join(ignored)}")
        try:
            async with self._pool.seat(turn.conversation) as seat:
                return await self._run_in(seat, turn, text)
        except EngineError as error:
            error.args = (self._redact(str(error)),)
            raise
        except OSError as error:
            raise engine_unavailable(f"cannot prepare the session's directory: {error}") from error

    async def _run_in(self, seat: Seat, turn: Turn, text: str) -> Outcome:
        standing, report = seat.standing, Report(turn, self._config, self._redact)
        await standing.catch_up(turn)
        agent, heard = await self._ready(seat, turn)
        link = Link(self._config.engine, agent.session, seat.process, self._workspaces.digest)
        link.store(turn)
        prompt = await PromptBuilder(turn, agent.workspace, self._filter).build(
            text,
            turn.request.options.mode or self._config.options.mode,
            heard if heard < standing.place else None,
        )
        if link != standing.link:  # Otherwise an earlier turn has put it on disk.
            await turn.flush()
        agent.report = report
        try:
            outcome = await agent.reply(prompt, report)
            seat.keep = True
            return outcome
        except asyncio.CancelledError:
            # Only the end of the process is sure to end the commands that it has started.
            # It may start its first while it winds down.
            seat.keep = not report.used_tools and await agent.wind_down() and not report.used_tools
            raise
        finally:
            agent.report = None
            report.close()

    async def _ready(self, seat: Seat, turn: Turn) -> tuple[Agent, int]:
        """The process for this turn, and the place up to which it knows the conversation."""
        launch, standing = self._launch(turn), seat.standing
        link, obstacle = standing.link, self._obstacle(standing)
        session = link.session if link and not obstacle else None
        agent = seat.agent
        is_current = link and session and link.process == seat.process
        if not (agent and is_current and agent.launch == launch and agent.child.usable):
            await self._pool.empty(turn.conversation, seat)
            await off_loop(launch.workspace.prepare, self._directory)
            seat.place(agent := self._kind(launch))
            await self._open(agent, session, standing.spent if session else 0)
        if agent.session == session:
            return agent, standing.heard or 0
        if standing.place:
            reason = obstacle or "its session is not on this server"
            turn.warning(f"{agent.title} starts a new session from the history, as {reason}")
        return agent, 0

    async def _open(self, agent: Agent, session: str | None, spent: float) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                with agent.child.reading():
                    await agent.open(session, spent)
        except TimeoutError:
            message = f"{agent.title} did not get ready in {START_SECONDS} s"
            raise engine_unavailable(message) from None

    def _obstacle(self, standing: Standing) -> str | None:
        """Why the conversation's session cannot go on."""
        days = self._config.session_ttl_days or _SESSION_TTL_DAYS
        if not standing.link or standing.link.engine != self._config.engine:
            return "it has none for the earlier turns"
        if standing.spoiled:
            return "the provider turned its last one down"
        if standing.heard is None:
            return "its last one never got an answer"
        if time.time() - standing.used_at > days * 86_400:
            return "its last one was idle for longer than sessionTtlDays"
        is_outdated = standing.link.instructions != self._workspaces.digest
        if is_outdated and not self._kind.rereads_instructions:
            return "the instructions or skills have changed"
        return None

    def _launch(self, turn: Turn) -> Launch:
        request = turn.request
        settings = self._defaults.settings(request.task, request.options)
        if advice := self._kind.missing_key(self._directory, settings.model):
            raise EngineError(pb.ERROR_CODE_PROVIDER_AUTH, advice)
        chosen = request.options.effort or request.task or self._config.options.effort
        workspace = self._workspaces.of(turn.conversation)
        effort = settings.effort if chosen else None
        return Launch(self._directory, self._program, workspace, settings.model, effort)

    def _check_config(self) -> None:
        config = self._config
        if self._setup.tools:
            raise SetupError(f"the {config.engine} engine takes no Python tools: use an MCP server")
        if config.options.output_schema_json:
            raise SetupError(f"golem.yaml: options: the {config.engine} engine takes no schema")
        if (name := self._kind.approvals_variable) in config.agent.env:
            raise SetupError(f"golem.yaml: agent.env.{name} would let tools run unasked: remove it")
        if isinstance(config.auth, AuthConfig) and config.auth.several_tenants:
            check_shared_host(config, "auth has several tenants")

    def _find_program(self) -> str:
        agent, kind = self._config.agent, self._kind
        names = (agent.command,) if agent.command else kind.programs
        if not names:
            raise SetupError("golem.yaml: agent.command must name the ACP agent's program")
        for name in map(os.path.expanduser, names):
            place = self._directory.path / name if os.sep in name else name
            if found := shutil.which(place, path=agent.env.get("PATH")):
                return os.path.abspath(found)  # noqa: PTH100
        if agent.command:
            raise SetupError(
                f"golem.yaml: agent.command: cannot find the program {agent.command!r}"
                " (its arguments go in agent.args)"
            )
        raise SetupError(
            f"cannot find `{names[0]}` on PATH: {kind.install}, or set agent.command in golem.yaml"
        )

    def _find_secrets(self) -> list[str]:
        """The longest first, so that one inside another cannot leave the rest of it showing."""
        found = {self._kind.find_key(self._directory, model) for model in ("", *self.models)}
        found |= {self._config.oauth_token or ""}
        settings = [self._config.agent.env]
        for server in self._config.mcp.values():
            settings += [server.env, server.headers]
        found |= {value for each in settings for name, value in each.items() if _secret(name)}
        return sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text


def check_shared_host(config: GolemConfig, cause: str) -> None:
    """Raises `SetupError` unless the agents may serve several tenants."""
    agent = config.agent
    if not agent.shared_host:
        raise SetupError(
            f"golem.yaml: {cause}, whose {config.engine} agents would run as one user of one"
            " host: run a server for each, or set agent.sharedHost: true"
        )
    if agent.shared_dir or "HOME" in agent.env:
        key = "agent.sharedDir" if agent.shared_dir else "agent.env.HOME"
        raise SetupError(f"golem.yaml: {key} would be shared by several tenants: remove it")


def _secret(name: str) -> bool:
    return any(word in name.upper() for word in ("KEY", "TOKEN", "SECRET", "PASS", "AUTH"))
