"""Loads and checks an assistant directory."""

import logging
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from golemd_server.directory import golembot
from golemd_server.directory.config import ON_DEMAND_KEYS, EngineName, GolemConfig
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.files import read_text
from golemd_server.directory.reader import Reader
from golemd_server.directory.setting import Setting, parse_yaml
from golemd_server.directory.skills import load_skills
from golemd_server.directory.variables import load_variables
from golemd_server.errors import SetupError

T = TypeVar("T")

log = logging.getLogger(__name__)

_UNUSED_KEYS = {
    "anthropic": ("agent",),
    "openai": ("agent",),
    "local": ("agent", "provider"),
    "worker": ("agent", "provider", "mcp"),
}


def load_directory(path: Path, overrides: Mapping[str, Any] = {}) -> AssistantDirectory:
    """Raises `SetupError`, naming the file and key, for what must be put right first.

    `overrides` has golem.yaml's keys and is merged over it. Its values are never expanded.
    """
    warnings: list[str] = []
    settings = parse_config(path)
    variables = load_variables(path / ".env", warnings.append)
    config = _read_config(settings, overrides, Reader(variables, warnings.append))
    instructions = read_text(path / "AGENTS.md")
    try:
        notes = read_text(path / "notes.md")
    except SetupError as error:
        # Agents write this file, and what they write must not stop the next start.
        notes = ""
        warnings.append(f"{error}; it is left out")
    skills = load_skills(path.absolute() / "skills", warnings.append)
    return AssistantDirectory(
        path=path.absolute(),
        config=config,
        skills=skills,
        instructions=golembot.without_generated_copies(instructions, config.system_prompt),
        notes=notes,
        variables=variables,
        warnings=tuple(warnings),
        settings=settings.overridden(overrides),
    )


def read_section(
    directory: AssistantDirectory,
    kind: type[T],
    *keys: str,
    warn: Callable[[str], None] = log.warning,
) -> T:
    """Expands and checks one of the `ON_DEMAND_KEYS`, or a part of one. It may be absent.

    >>> read_section(directory, SlackConfig, "channels", "slack")
    """
    reader = Reader(directory.variables, warn)
    section: T = reader.read(directory.settings.get(*keys), kind, ".".join(keys))
    return section


def parse_config(path: Path) -> Setting:
    file = path / "golem.yaml"
    text = read_text(file)
    if text or file.is_file():
        return parse_yaml(text, file)
    if path.is_file():
        raise SetupError(f"{path} is a file: give the directory that holds golem.yaml")
    for other in path.glob("[Gg][Oo][Ll][Ee][Mm].[Yy]*[Ll]"):
        raise SetupError(f"{other} must be a file named golem.yaml")
    raise SetupError(
        f"{file} does not exist: create it with `golemd init {shlex.quote(str(path))}`"
    )


def _read_config(file: Setting, overrides: Mapping[str, Any], reader: Reader) -> GolemConfig:
    named = file.overridden(overrides).get("engine")
    engine = reader.read(named, EngineName | None, "engine") or GolemConfig().engine
    settings = golembot.lift_provider_model(file, engine).overridden(overrides)
    reader = replace(reader, unused=_UNUSED_KEYS.get(engine, ()), skipped=ON_DEMAND_KEYS)
    config: GolemConfig = reader.read(settings, GolemConfig)
    return config
