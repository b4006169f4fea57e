"""The three CLIs that .ci/steps/50-agents installs, and how each differs to a scripted model."""

from dataclasses import dataclass
from pathlib import Path

from tests.provider import Call

INSTALLED = Path(__file__).parents[3] / ".tools/agents/node_modules"


@dataclass
class Cli:
    engine: str
    program: str
    api: str
    model: str
    mcp_tool: str
    shell_tool: tuple
    """Its name, and that of its argument. Likewise the next two, which Codex lacks."""
    read_tool: tuple | None = None
    write_tool: tuple | None = None
    skill_call: tuple | None = None

    def keys(self, provider, state, **agent):
        [program] = INSTALLED.glob(self.program)
        agent = {"command": str(program), "stateDir": str(state), **agent}
        ours = {"engine": self.engine, "model": self.model, "agent": agent}
        return provider.config(self.api) | ours

    def shell(self, command):
        name, argument = self.shell_tool
        return Call(name, {argument: command})

    def read(self, path):
        if not self.read_tool:
            return self.shell(f"cat {path}")
        name, argument = self.read_tool
        return Call(name, {argument: str(path)})

    def write(self, path):
        if not self.write_tool:
            patch = f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"
            return self.shell(f"apply_patch <<'END'\n{patch}\nEND")
        name, argument = self.write_tool
        return Call(name, {argument: str(path), "content": "x"})

    def mcp(self, server, tool, **arguments):
        return Call(self.mcp_tool.format(server, tool), arguments)


CLIS = [
    Cli(
        engine="claude-code",
        program="claude/claude",
        api="anthropic",
        model="claude-sonnet-5-6",
        mcp_tool="mcp__{}__{}",
        shell_tool=("Bash", "command"),
        read_tool=("Read", "file_path"),
        write_tool=("Write", "file_path"),
        skill_call=("Skill", {"skill": "tides"}),
    ),
    Cli(
        engine="codex",
        program="codex/vendor/*/bin/codex",
        api="openai",
        model="gpt-5.5",
        mcp_tool="mcp__{}.{}",
        shell_tool=("exec_command", "cmd"),
    ),
    Cli(
        engine="opencode",
        program="opencode/bin/opencode",
        api="openai",
        model="scripted",
        mcp_tool="{}_{}",
        shell_tool=("bash", "command"),
        read_tool=("read", "filePath"),
        write_tool=("write", "filePath"),
        skill_call=("skill", {"name": "tides"}),
    ),
]
