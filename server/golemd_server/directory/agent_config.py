"""The section of golem.yaml for agent CLIs."""

from golemd_server.directory.section import Section


class AgentConfig(Section):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
