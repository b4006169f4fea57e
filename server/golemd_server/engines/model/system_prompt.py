"""The system prompt. It stays the same through a session, so that providers can cache it."""

import platform
from functools import lru_cache

from golemd_server.directory.contents import AssistantDirectory
from golemd_server.unicode import mend


class SystemPrompt:
    def __init__(self, directory: AssistantDirectory) -> None:
        notes = directory.notes.strip()
        skills = [f"- {skill.name}: {skill.description}" for skill in directory.skills]
        self._before_tools = _join(
            persona_of(directory),
            f"Working directory: {directory.path}\nEnvironment: {platform.system()}",
            notes and f"Your memory, from notes.md:\n{notes}",
        )
        heading = "Skills. Read one with read_skill before doing what it covers:"
        self._skills = "\n".join([heading, *skills]) if skills else ""
        self._instructions = _join(directory.config.system_prompt, directory.instructions)
        self.parts = lru_cache(maxsize=32)(self._parts)

    def _parts(self, tools: tuple[str, ...], mode: str | None, began: str) -> tuple[str, ...]:
        """The part that sessions share, then the session's own. `tools` are names."""
        shared = [
            self._before_tools,
            f"Your tools: {', '.join(tools)}." if tools else "",
            self._skills,
            f"You are in {mode} mode." if mode else "",
            self._instructions,
        ]
        date = f"Today's date is {began} (UTC), unless a message gives a later one."
        return "\n\n".join(filter(None, shared)), date


def persona_of(directory: AssistantDirectory) -> str:
    persona = directory.config.persona
    name = persona.display_name or directory.config.name
    lines = [f"You are {name}, a helpful AI assistant."]
    lines += [f"Your role: {persona.role}"] if persona.role else []
    lines += [f"Your tone: {persona.tone}"] if persona.tone else []
    if persona.boundaries:
        lines += ["Your boundaries:", *(f"- {each}" for each in persona.boundaries)]
    return "\n".join(lines)


def _join(*sections: str | None) -> str:
    return mend("\n\n".join(each.strip() for each in sections if each and each.strip()))
