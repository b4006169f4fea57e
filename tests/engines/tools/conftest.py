import json
import sys
from pathlib import Path

import pytest

from golemd_server.directory.load import load_directory
from golemd_server.engines.contract import EngineSetup
from golemd_server.engines.tools.contract import ToolContext
from golemd_server.engines.tools.toolbox import Toolbox


class Box(Toolbox):
    context = ToolContext("acme", "session-1", "turn-1", "user-7", '{"plan": "pro"}')

    async def call(self, tool, /, **arguments):
        return await self.tools[tool].call(json.dumps(arguments), self.context)


@pytest.fixture
async def open_toolbox(tmp_path):
    """Starts a toolbox for these functions and golem.yaml keys."""
    opened = []

    async def open_toolbox(*functions, **keys):
        (tmp_path / "golem.yaml").write_text(json.dumps({"name": "test", **keys}))
        opened.append(Box(EngineSetup(load_directory(tmp_path), functions)))
        await opened[-1].start()
        return opened[-1]

    yield open_toolbox
    for box in opened:
        await box.close()


@pytest.fixture
def plain_server():
    """The golem.yaml keys that run plain_server.py."""
    return {
        "command": sys.executable,
        "args": ["-S", str(Path(__file__).parent / "plain_server.py")],
    }
