"""The sections of golem.yaml that name tools."""

from typing import Literal

from golemd_server.directory.section import Section


class McpServerConfig(Section):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    allow: tuple[str, ...] | Literal["*"] = ()
    """The tools that run without approval. "*" means all."""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if self.url and (self.args or self.env):
            raise ValueError("`args` and `env` go with `command`, not with `url`")
        if self.command and self.headers:
            raise ValueError("`headers` goes with `url`, not with `command`")
