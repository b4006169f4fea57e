"""The sections of golem.yaml that say how to call a model."""

from typing import Annotated, Literal

import msgspec

from golemd_server.directory.section import Positive, Section


class ProviderConfig(Section):
    base_url: str | None = None
    api_key: str | None = None
    context_window: Positive | None = None


class ModelsConfig(Section):
    compact: str | None = None
    routine: str | None = None
    complex: str | None = None


class OptionsConfig(Section):
    max_tokens: Positive | None = None
    stop_sequences: tuple[Annotated[str, msgspec.Meta(min_length=1)], ...] = ()
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    thinking: bool = True
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    token_budget: Positive | None = None
    mode: str | None = None
    output_schema_json: str | None = None
    max_steps: Positive = 100
