"""The section of golem.yaml for agent CLIs."""

from golemd_server.directory.section import Positive, Seconds, Section


class AgentConfig(Section):
    command: str | None = None
    """The program: a name on PATH, or a path. Each engine but `acp` has a default."""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    state_dir: str | None = None
    """Holds each session's directory and HOME."""
    shared_dir: str | None = None
    """Where all sessions work, instead of each in a directory of its own."""
    shared_host: bool = False
    """Accepts that the agents of several tenants run as one user of one host."""
    max_processes: Positive | None = None
    idle_seconds: Seconds = 300

    def __post_init__(self) -> None:
        texts = [self.command, self.state_dir, self.shared_dir, *self.args, *self.env.values()]
        if any("\0" in text for text in texts if text):
            raise ValueError("a value holds a NUL character")
        if any(not name or "=" in name or "\0" in name for name in self.env):
            raise ValueError("`env` has a key that cannot name a variable")
