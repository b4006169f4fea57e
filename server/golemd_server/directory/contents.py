"""What an assistant directory holds, once it is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from golemd_server.directory.config import GolemConfig
from golemd_server.directory.setting import Setting


@dataclass(frozen=True, slots=True)
class SkillInfo:
    name: str
    description: str
    path: Path
    """The skill's folder, which holds its SKILL.md."""


@dataclass(frozen=True, slots=True)
class AssistantDirectory:
    path: Path
    config: GolemConfig = field(repr=False)
    skills: tuple[SkillInfo, ...] = ()
    instructions: str = ""
    """AGENTS.md."""
    notes: str = ""
    """notes.md."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The process's environment over .env. Never hand all of it to a child."""
    warnings: tuple[str, ...] = ()
    settings: Setting = field(default_factory=Setting, repr=False)
    """golem.yaml as it is written, for `read_section`."""

    @property
    def state(self) -> Path:
        """The one folder that golemd writes to."""
        return self.path / ".golem"
