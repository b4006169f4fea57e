"""The built-in tool with which the model reads a skill."""

import asyncio
from pathlib import Path

import msgspec

from golemd_server import limits
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.engines.tools.contract import Tool, ToolContext, ToolOutput

_DESCRIPTION = "Read a skill's instructions before you use it, or a file that they mention."


class _Arguments(msgspec.Struct):
    name: str
    path: str | None = None


def skill_tool(directory: AssistantDirectory) -> Tool:
    folders = {skill.name: skill.path for skill in directory.skills}

    async def call(arguments_json: str, context: ToolContext) -> ToolOutput:
        try:
            arguments = msgspec.json.decode(arguments_json or "{}", type=_Arguments)
            if arguments.name not in folders:
                raise ValueError(f"there is no such skill; the skills are {', '.join(folders)}")
            folder, path = folders[arguments.name], arguments.path or "SKILL.md"
            return ToolOutput(await asyncio.to_thread(_read, directory.path, folder, path))
        except OSError as error:
            return ToolOutput(f"Cannot read that: {error.strerror}", is_error=True)
        except (ValueError, RuntimeError, msgspec.DecodeError) as error:
            return ToolOutput(f"Cannot read that: {error}", is_error=True)

    schema = {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The skill's name."},
            "path": {
                "type": "string",
                "description": "A file or folder inside the skill. The default is SKILL.md.",
            },
        },
        "required": ["name"],
    }
    return Tool("read_skill", _DESCRIPTION, schema, "skills", False, call)


def _read(assistant: Path, skill: Path, path: str) -> str:
    target = (skill / path).resolve()
    # A skill's folder may itself be a link that its owner made. Links inside it get no such trust.
    if not any(target.is_relative_to(root.resolve()) for root in (skill, assistant / "skills")):
        raise ValueError("the path leads out of skills/")
    if target.is_dir():
        return "\n".join(sorted(entry.name + "/" * entry.is_dir() for entry in target.iterdir()))
    if not target.is_file():
        raise ValueError("the skill has no such file")
    if target.stat().st_size > limits.PART_BYTES:
        raise ValueError(f"the file is over the limit of {limits.PART_BYTES:,} bytes")
    return target.read_text(encoding="utf-8-sig")
