"""A later turn's time to its first token, with a warm process and with a process per turn.

Needs the CLIs that .ci/steps/50-agents installs. The model is scripted and answers at once.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from golemd_server import create_assistant
from tests.engines.agents.observing import none_left, reply
from tests.engines.agents.real_clis import CLIS
from tests.harness.servers import write_config
from tests.provider import Provider
from tests.provider.responses import Responses

TARGET = 4


async def first_token_seconds(assistant):
    start, first, events = time.perf_counter(), None, []
    async for event in assistant.chat("Hello"):
        events.append(event)
        if event.text.content and first is None:
            first = time.perf_counter() - start
    assert reply(events) == "Hi."
    return first


async def later_turns(cli, provider, *, warm):
    """The median. Without `warm`, each turn starts a process that resumes the session."""
    with tempfile.TemporaryDirectory() as name:
        directory, state = Path(name).resolve() / "assistant", Path(name).resolve() / "state"
        write_config(directory, cli.keys(provider, state, idleSeconds=60 if warm else 0.001))
        seconds = []
        async with create_assistant(directory) as assistant:
            for _ in range(10 if warm else 4):
                seconds.append(await first_token_seconds(assistant))
                if not warm:
                    await none_left(state)
        return statistics.median(seconds[1:])


async def main():
    print(f"{'engine':<12} {'process per turn':>16} {'warm':>8} {'sooner':>7}")
    ratios = []
    with Provider(Responses) as provider:
        provider.strict = False
        provider.respond = lambda request: "Hi."
        for cli in CLIS:
            cold, warm = [await later_turns(cli, provider, warm=warm) for warm in (False, True)]
            ratios.append(cold / warm)
            print(f"{cli.engine:<12} {cold * 1e3:13.0f} ms {warm * 1e3:5.0f} ms {ratios[-1]:6.1f}x")
    return min(ratios) < TARGET


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
