"""Where a conversation's agent lives: one folder, which holds its HOME and its directory."""

import asyncio
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

from golemd import v1 as pb
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.files import read_text
from golemd_server.engines.model.system_prompt import persona_of
from golemd_server.errors import SetupError
from golemd_server.unicode import clip, mend

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Workspace:
    folder: Path
    shared: Path | None
    instructions: str

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def temporary(self) -> Path:
        return self.folder / "tmp"

    @property
    def files(self) -> Path:
        """Holds the skills and attachments. The agent may read it unasked."""
        return self.folder / "work"

    @property
    def skills(self) -> Path:
        return self.files / "skills"

    @property
    def work(self) -> Path:
        return self.shared or self.files

    def prepare(self, directory: AssistantDirectory) -> None:
        """Make the folder, with fresh copies of the skills and instructions."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        for folder in (self.home, self.temporary, self.files):
            folder.mkdir(exist_ok=True)
        erase(self.skills)
        self.skills.mkdir()
        for skill in directory.skills:
            shutil.copytree(skill.path, self.skills / skill.name, symlinks=True)
        write(self.files / "AGENTS.md", self.instructions)
        if directory.notes and not (self.files / "notes.md").exists():
            write(self.files / "notes.md", directory.notes)

    def link_skills(self, place: str) -> None:
        """Make the skills appear at this path in HOME."""
        link = self.home / place
        erase(link)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(self.skills)

    def attach(self, blob: pb.Blob, data: bytes) -> Path:
        # The name is the user's, and is going to be typed into shells.
        name = re.sub(r"[^\w.-]", "_", blob.name)
        stem, suffix = os.path.splitext(name)  # noqa: PTH122
        path = self.files / "attachments" / f"{blob.id}-{clip(stem, 100)}{clip(suffix, 20)}"
        write(path, data)
        return path


class Workspaces:
    def __init__(self, directory: AssistantDirectory) -> None:
        agent, path = directory.config.agent, directory.path.resolve()
        usual = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "golemd"
        base = path / os.path.expanduser(agent.state_dir or usual)  # noqa: PTH111
        # Assistants may share the base, and their conversations' names would collide.
        self.root = base.resolve() / f"agents-{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
        self.shared = None
        if agent.shared_dir:
            self.shared = (path / os.path.expanduser(agent.shared_dir)).resolve()  # noqa: PTH111
        self._directory = directory
        self._instructions = ""
        self.digest = ""
        """Changes with the instructions or the list of skills."""

    def create(self) -> None:
        advice = "set agent.stateDir in golem.yaml to a writable folder outside"
        assistant = self._directory.path.resolve()
        if self.root.is_relative_to(assistant):
            raise SetupError(f"agents must not work inside {assistant}: {advice} it")
        if self.shared and not self.shared.is_dir():
            raise SetupError(f"golem.yaml: agent.sharedDir: {self.shared} is not a directory")
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            self.root.chmod(0o700)
        except OSError as error:
            problem = f"cannot make {self.root}: {error.strerror}"
            raise SetupError(f"{problem}: {advice} the assistant directory") from error
        own = self.shared not in (None, assistant) and self.shared
        self._instructions = _instructions(
            self._directory, read_text(own / "AGENTS.md") if own else ""
        )
        skills = [(skill.name, skill.description) for skill in self._directory.skills]
        told = json.dumps([self._instructions, skills])
        self.digest = hashlib.sha256(told.encode()).hexdigest()[:16]

    def of(self, conversation: str) -> Workspace:
        return Workspace(self.root / conversation, self.shared, self._instructions)

    def conversations(self) -> list[str]:
        return [folder.name for folder in self.root.glob("[!.]*")]


def _instructions(directory: AssistantDirectory, project: str) -> str:
    notes = directory.notes.strip()
    sections = [
        persona_of(directory),
        notes and f"Your memory, from notes.md:\n{notes}",
        directory.config.system_prompt or "",
        directory.instructions,
        project,
    ]
    return mend("\n\n".join(filter(None, map(str.strip, sections))))


async def off_loop(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do file work on a thread. A cancel waits for it, or it would race the next turn's."""
    task = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.gather(task, return_exceptions=True)


def write(path: Path, content: str | bytes) -> None:
    """Replace a file, without following a link that the agent left in its place."""
    erase(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def erase(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        _unlock(path)
        shutil.rmtree(path)


def _unlock(folder: Path) -> None:
    """Tools such as Go leave folders that their owner may not write to."""
    folder.chmod(0o700)
    for inner in folder.iterdir():
        if inner.is_dir() and not inner.is_symlink():
            _unlock(inner)
