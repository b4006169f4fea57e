"""Server CPU for turn 500 of a session against turn 10. The target is at most twice.

Sessions take their turns one at a time, and the figures are means over neighbouring turns.
"""

import asyncio
import tempfile
from pathlib import Path

import psutil

from golemd import v1 as pb
from tests.harness.servers import ServerProcess, write_config
from tests.provider import Provider

MESSAGE = "What would you say to a question of about this length, if it came up?"
REPLY = ["word "] * 20
TURNS = 200
"""Measured at each depth: enough that the clock's 10 ms steps do not matter."""


async def talk(server, session_key, turns):
    for _ in range(turns):
        events = await server.chat(MESSAGE, session_key=session_key)
        if events[-1].completion.status != pb.COMPLETION_STATUS_COMPLETED:
            raise RuntimeError(events[-2])


async def cpu_per_turn(server, provider, depth, span):
    """Milliseconds for each of the `span` turns around `depth`, over as many sessions as needed."""
    keys = [f"{depth}-{number}" for number in range(TURNS // span)]
    await asyncio.gather(*(talk(server, key, depth - span // 2) for key in keys))
    process = psutil.Process(server.pid)
    before = sum(process.cpu_times()[:2])
    for key in keys:
        await talk(server, key, span)
    return (sum(process.cpu_times()[:2]) - before) / TURNS * 1000, len(provider.requests[-1].raw)


async def measure(engine, directory):
    with Provider() as provider:
        provider.strict = False

        def respond(request):
            del provider.requests[:-1]
            return REPLY

        provider.respond = respond
        write_config(directory, provider.config(engine) | {"maxConcurrent": 100})
        server = ServerProcess(directory)
        await server.start()
        try:
            early, _ = await cpu_per_turn(server, provider, 10, span=10)
            late, size = await cpu_per_turn(server, provider, 500, span=TURNS)
        finally:
            await server.disconnect()
            await server.terminate()
    print(f"{engine:<10}{early:>12.2f}{late:>13.2f}{late / early:>8.2f}{size / 1000:>13.0f}")


async def main():
    print(f"{'engine':<10}{'turn 10, ms':>12}{'turn 500, ms':>13}{'ratio':>8}{'request, kB':>13}")
    for engine in "anthropic", "openai":
        with tempfile.TemporaryDirectory() as directory:
            await measure(engine, Path(directory))


if __name__ == "__main__":
    asyncio.run(main())
