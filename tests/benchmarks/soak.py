"""Memory over many turns with cancels and disconnects, and the disk that a turn takes.

Run as `python -m tests.benchmarks.soak [TURNS]`.
"""

import asyncio
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import uvloop

from tests.benchmarks.compare import provider
from tests.benchmarks.compare.processes import DISK, pin, start_provider
from tests.harness.events import completion
from tests.harness.servers import ServerProcess, read_all, write_config


async def serve(folder, url):
    model = {"engine": "anthropic", "provider": {"baseUrl": url, "apiKey": "not-a-real-key"}}
    write_config(folder, model | {"maxConcurrent": 1000})
    server = ServerProcess(folder)
    pin(-1)
    await server.start()
    pin(0)
    return server


async def turn(server, number):
    """Of ten turns, one is cancelled, one is dropped, one is dropped and cancels, one resets."""
    kind, key = number % 10, str(number // 3)
    fields = {"request_id": str(number), "cancel_on_disconnect": kind == 2, "reset": kind == 3}
    call = server.start_chat(provider.prompt(20, paced=kind < 3), session_key=key, **fields)
    if kind >= 3:
        await read_all(call)
        return
    await call.read()
    if kind == 0:
        await server.cancel(session_key=key)
    call.cancel()


async def run(work, numbers):
    async def caller():
        for number in numbers:
            await work(number)

    await asyncio.gather(*(caller() for _ in range(32)))


async def memory(folder, url, turns):
    server = await serve(folder, url)
    try:
        for end in range(turns // 10, turns + 1, turns // 10):
            await run(lambda n: turn(server, n), iter(range(end - turns // 10, end)))
            print(f"{end:7} turns: {psutil.Process(server.pid).memory_info().rss / 1e6:4.0f} MB")
    finally:
        await server.disconnect()
        await server.kill()


async def disk(folder, url, tokens):
    server, sizes = await serve(folder, url), []

    async def plain(_):
        prompt, fresh = provider.prompt(tokens, paced=False), str(uuid.uuid4())
        events = await server.chat(prompt, session_key=fresh, request_id=fresh)
        sizes.append(len(prompt + completion(events).text))

    await run(plain, iter(range(1000)))
    await server.disconnect()
    await server.terminate()
    stored = sum(file.stat().st_size for file in folder.glob(".golem/*")) / len(sizes)
    print(f"a turn of {sizes[0]:6} bytes, in a session of its own, takes {stored:6.0f} on disk")


async def main(url, turns):
    with tempfile.TemporaryDirectory(dir=DISK) as folder:
        for tokens in (5, 100, 200, 1000):
            await disk(Path(folder, str(tokens)), url, tokens)
        await memory(Path(folder, "memory"), url, turns)


if __name__ == "__main__":
    DISK.mkdir(parents=True, exist_ok=True)
    with start_provider() as address:
        uvloop.run(main(address, int(sys.argv[1]) if len(sys.argv) > 1 else 100_000))
