"""Finds the skills in skills/*/SKILL.md. A faulty skill is a warning and stops nothing."""

import re
from collections.abc import Callable
from pathlib import Path

from golemd_server.directory.contents import SkillInfo
from golemd_server.directory.files import read_text
from golemd_server.directory.setting import parse_yaml
from golemd_server.errors import SetupError

MAX_SKILLS = 1000
DESCRIPTION_CHARACTERS = 1024

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)


def load_skills(path: Path, warn: Callable[[str], None]) -> tuple[SkillInfo, ...]:
    files = sorted(path.glob("[!.]*/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"))
    if len(files) > MAX_SKILLS:
        raise SetupError(f"{path} is over its limit of {MAX_SKILLS:,} skills")
    skills = []
    for file in files:
        try:
            skills.append(_skill(file, warn))
        except SetupError as error:
            warn(f"{error}; the skill is left out")
    return tuple(skills)


def _skill(file: Path, warn: Callable[[str], None]) -> SkillInfo:
    if file.name != "SKILL.md":
        raise SetupError(f"{file} must be named SKILL.md")
    text = read_text(file)
    # As in GolemBot, the folder names the skill, so two skills never share a name.
    name = file.parent.name
    try:
        description = _description(text, file)
    except SetupError as error:
        warn(f"{error}; the model is told only the skill's name")
        description = name
    if len(description) > DESCRIPTION_CHARACTERS:
        warn(f"{file}: description is cut to {DESCRIPTION_CHARACTERS:,} characters")
    return SkillInfo(name, description[:DESCRIPTION_CHARACTERS], file.parent)


def _description(text: str, file: Path) -> str:
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    if not closing:
        raise SetupError(f"{file} does not begin with front matter between two --- lines")
    description = parse_yaml(text[: closing.start()], file).get("description").value
    if not isinstance(description, str) or not description.strip():
        raise SetupError(f"{file} has no description in its front matter")
    return " ".join(description.split())
