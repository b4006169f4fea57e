"""The keys of golem.yaml."""

from typing import Annotated, Literal

import msgspec

from golemd_server.directory.agent_config import AgentConfig
from golemd_server.directory.model_config import ModelsConfig, OptionsConfig, ProviderConfig
from golemd_server.directory.section import Positive, Seconds, Section
from golemd_server.directory.server_config import AuthConfig, TlsConfig
from golemd_server.directory.tool_config import McpServerConfig

EngineName = Literal[
    "anthropic", "openai", "local", "worker", "claude-code", "codex", "opencode", "cursor", "acp"
]

# `golemd serve` does not use these. What does use one reads it with `read_section`.
ON_DEMAND_KEYS = ("channels", "gateway", "groupChat", "streaming")


class PersonaConfig(Section):
    display_name: str | None = None
    role: str | None = None
    tone: str | None = None
    boundaries: tuple[str, ...] = ()


class GolemConfig(Section):
    name: str = "assistant"
    engine: EngineName = "local"
    model: str | None = None
    models: ModelsConfig = msgspec.field(default_factory=ModelsConfig)
    provider: ProviderConfig = msgspec.field(default_factory=ProviderConfig)
    options: OptionsConfig = msgspec.field(default_factory=OptionsConfig)
    system_prompt: str | None = None
    persona: PersonaConfig = msgspec.field(default_factory=PersonaConfig)

    mcp: dict[str, McpServerConfig] = {}
    hooks: dict[str, str | tuple[str, ...]] = {}
    filter: str | None = None
    skip_permissions: bool = False
    agent: AgentConfig = msgspec.field(default_factory=AgentConfig)
    oauth_token: str | None = None
    session_ttl_days: Seconds | None = None

    max_concurrent: Positive = 10
    max_concurrent_per_tenant: Positive | None = None
    max_streams_per_tenant: Positive | None = None
    max_queue_per_session: Annotated[int, msgspec.Meta(ge=0)] = 3
    timeout: Seconds = 300
    lease_seconds: Seconds = 15
    drain_seconds: Annotated[float, msgspec.Meta(ge=0)] = 25

    database: str | None = None
    retention_days: Seconds | None = None
    auth: AuthConfig | Literal["none"] | None = None
    tls: TlsConfig | None = None
