"""What is slow to make, and so is kept between runs until its sources change."""

import asyncio
import hashlib
import shutil
from pathlib import Path
from subprocess import check_output

from golemd_server import create_assistant
from golemd_server.testing import ScriptedEngine
from tests.benchmarks.compare.processes import DISK
from tests.benchmarks.width.marks import mark
from tests.clients.languages.projects import LANGUAGES
from tests.harness.servers import write_config

ROOT = Path(__file__).parents[3]


async def project(language):
    """A fresh project that has installed this language's client."""
    kind = LANGUAGES[language]
    sources = "proto", f"clients/{language}", f"tests/clients/languages/{language}"
    return kind(await _kept(language, sources, lambda path: asyncio.to_thread(kind(path).install)))


async def store(sessions, turns):
    """A directory whose sessions are named by number. Each reply echoes its turn's mark."""
    sources = ["server/golemd_server/journal/migrations.py"]
    return await _kept(f"{sessions}x{turns}", sources, lambda path: _fill(path, sessions, turns))


async def _fill(path, sessions, turns):
    write_config(path, {"engine": "worker", "maxConcurrent": 200})
    keys = map(str, range(sessions))

    async def chat(assistant):
        for key in keys:
            for number in range(turns):
                message = mark(number) + "some words " * 20
                [event async for event in assistant.chat(message, session_key=key)]

    async with create_assistant(path, ScriptedEngine()) as assistant:
        await asyncio.gather(*(chat(assistant) for _ in range(100)))


async def _kept(name, sources, make):
    files = check_output(["git", "ls-files", "-co", "--exclude-standard", *sources], cwd=ROOT)
    content = b"".join((ROOT / file).read_bytes() for file in files.decode().splitlines())
    path = DISK / "width" / name
    made = path / hashlib.sha256(content).hexdigest()
    if not made.exists():
        shutil.rmtree(path, ignore_errors=True)
        await make(path)
        made.touch()
    return path
