"""The sections of golem.yaml that name tools."""

from golemd_server.directory.section import Section


class McpServerConfig(Section):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    allow: tuple[str, ...] = ()
    """The tools that run without approval. "*" means all."""
