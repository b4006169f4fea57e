"""How Codex is configured. What is secret goes over its input, and is never in a file."""

from golemd_server.directory.tool_config import McpServerConfig
from golemd_server.engines.agents.agent import RETRIES, Agent
from golemd_server.engines.agents.child import Json

KEY = "GOLEMD_PROVIDER_KEY"
CONFIG_TOML = """\
check_for_update_on_startup = false
web_search = "disabled"
model_reasoning_summary = "auto"
project_doc_max_bytes = 0
project_root_markers = []
allow_login_shell = false
analytics.enabled = false
feedback.enabled = false
skills.bundled.enabled = false
# A subagent would go on working after the turn has ended.
agents.enabled = false

[features]
apps = false
plugins = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
goals = false
image_generation = false
skill_mcp_dependency_install = false
unbounded_connection_retries = false
# Without this the model is not told what a skill is for.
omit_skill_descriptions = false
# A snapshot would put the environment, and so the key, on disk.
shell_snapshot = false
# This tool reads files anywhere without asking.
view_image = false
"""


def thread_settings(agent: Agent) -> Json:
    provider = agent.config.provider
    ours = {
        "name": "golemd",
        "base_url": provider.base_url or "https://api.openai.com/v1",
        "wire_api": "responses",
        "request_max_retries": 0,
        "stream_max_retries": RETRIES,
    } | ({"env_key": KEY} if agent.key else {})
    config: Json = {
        "model_providers.golemd": ours,
        "mcp_servers": {name: _server(agent, each) for name, each in agent.config.mcp.items()},
        "shell_environment_policy.exclude": [KEY],
    }
    if provider.context_window:
        config["model_context_window"] = provider.context_window
    if agent.launch.effort:
        config["model_reasoning_effort"] = agent.launch.effort
    return {
        "cwd": str(agent.workspace.work),
        "model": agent.launch.model or None,
        "modelProvider": "golemd",
        "developerInstructions": agent.workspace.instructions,
        # Every command and change asks first, and then runs as it would in the other CLIs.
        "approvalPolicy": "untrusted",
        "approvalsReviewer": "user",
        "sandbox": "danger-full-access",
        "config": config,
    }


def _server(agent: Agent, server: McpServerConfig) -> Json:
    always_ask = {"default_tools_approval_mode": "prompt"}
    if server.url:
        return always_ask | {"url": server.url, "http_headers": server.headers}
    command, *arguments = agent.mcp_command(server)
    return always_ask | {"command": command, "args": arguments, "env": server.env}
