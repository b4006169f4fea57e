"""Each interface, and the commands that it offers. A command answers with what a user would see.

chat KEY            a turn's text, thinking and tool arguments
tools KEY           the same, while it answers each call of the tool `t` with "answered"
watch KEY N         opens N watchers, and reads one event of each. A # in KEY is a watcher's number
drain - N           the text that each watcher reads up to its Nth completion
heartbeat           reads each watcher up to a heartbeat
history KEY         every message
reset KEY
list                each session's key, on a line
upload KEY PATH     the blob's id
download KEY ID     the blob's SHA-256
patch KEY N         the stored body of a reply of N marks, each appended once the last is stored

"pause" is no command: it says that watchers read nothing between `watch` and `drain`.
"""

import sys
from contextlib import asynccontextmanager
from functools import partial

from tests.benchmarks.width import kept, screens
from tests.benchmarks.width.programs import Program

CHANNEL = {"chat", "tools", "watch", "drain", "history"}
LIBRARY = CHANNEL | {"pause", "reset", "upload", "download"}
CLIENT = LIBRARY | {"list", "patch"}


def python(bench):
    program = sys.executable, "-m", "tests.benchmarks.width.python"
    return Program.start(*program, bench.name, bench.server.address, bench.directory)


@asynccontextmanager
async def compiled(language, bench):
    project = await kept.project(language)
    address = bench.url if bench.name == "web" else bench.server.address
    command = *project.command("width"), address, bench.name
    async with Program.start(*command, cwd=project.dir) as program:
        yield program


INTERFACES = {
    "grpc": (python, CLIENT | {"heartbeat"}),
    "python": (python, CLIENT),
    "python-channel": (python, CHANNEL),
    "python-blocking": (python, CLIENT - {"watch", "drain", "pause", "patch"}),
    "typescript": (partial(compiled, "typescript"), CLIENT),
    "typescript-channel": (partial(compiled, "typescript"), CHANNEL),
    "go": (partial(compiled, "go"), CLIENT),
    "java": (partial(compiled, "java"), CLIENT),
    "web": (partial(compiled, "typescript"), CLIENT),
    "console": (screens.Console.start, {"chat", "history", "reset"}),
    "cli": (screens.Piped.start, {"chat", "reset", "upload"}),
    "cli-terminal": (screens.OnTerminal.start, {"chat"}),
    "library": (python, LIBRARY),  # Last, since it stops the server.
}
