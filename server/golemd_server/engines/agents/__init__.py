"""The engines that run a coding agent's CLI.

What happens in a turn: engine.py, with recall.py and prompt.py before it and report.py during it.
Where a CLI runs: workspace.py, child.py and warden.py, kept warm by pool.py.
How each is spoken to: agent.py is the contract, and each CLI has a module.
"""

from golemd_server.engines.agents.acp import Acp
from golemd_server.engines.agents.agent import Agent
from golemd_server.engines.agents.claude_code import ClaudeCode
from golemd_server.engines.agents.codex import Codex
from golemd_server.engines.agents.cursor import Cursor
from golemd_server.engines.agents.engine import AgentEngine
from golemd_server.engines.agents.opencode import OpenCode
from golemd_server.engines.contract import Engine, EngineSetup

AGENTS: dict[str, type[Agent]] = {
    "claude-code": ClaudeCode,
    "codex": Codex,
    "opencode": OpenCode,
    "cursor": Cursor,
    "acp": Acp,
}


def create_engine(setup: EngineSetup) -> Engine:
    return AgentEngine(setup, AGENTS[setup.directory.config.engine])
