"""2,000 appends over a 20 ms round trip (under 1 s), and a part's cost as parts pile up."""

import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from golemd import v1 as pb
from golemd.worker import Worker
from tests.harness.servers import ServerProcess, write_config

APPENDS = 2000
WORD = "word "
RUNS = 5


@asynccontextmanager
async def worker_server():
    with tempfile.TemporaryDirectory() as folder:
        write_config(Path(folder), {"engine": "worker"})
        server = ServerProcess(Path(folder))
        await server.start()
        try:
            yield server
        finally:
            await server.disconnect()
            await server.terminate()


@asynccontextmanager
async def distant(address):
    command = ("-m", "tests.harness.proxy", address, "--round-trip", "0.02")
    proxy = await asyncio.create_subprocess_exec(
        sys.executable, *command, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield (await proxy.stdout.readline()).decode().strip()
    finally:
        proxy.terminate()
        await proxy.wait()


async def through_the_sdk(worker, reply):
    for _ in range(APPENDS):
        reply.append_body(WORD)
        await asyncio.sleep(0)
    await reply.flush()


async def unmerged_stream(worker, reply):
    requests = (
        pb.StreamReplyPatchesRequest(
            patch=pb.PatchReplyRequest(
                lease_id=worker.lease.id,
                session_key=reply.session_key,
                reply_id=reply.id,
                operation_key=str(number),
                append=pb.Append(text=WORD, offset=number * len(WORD)),
            )
        )
        for number in range(APPENDS)
    )
    call = worker.client.connection.replies.StreamReplyPatches(requests)
    assert sum([len(response.receipts) async for response in call]) == APPENDS


async def time_appends(worker, write):
    reply = await worker.start_reply("appends")
    start = time.perf_counter()
    await write(worker, reply)
    seconds = time.perf_counter() - start
    assert (await worker.get_message("appends", reply.id)).body == WORD * APPENDS
    return seconds


async def time_parts(worker):
    reply = await worker.start_reply("parts")
    for count in (10, 1000, 9000):
        while reply.part_count < count:
            reply.add_part({"step": reply.part_count})
        await reply.flush()
        times = []
        for _ in range(200):
            start = time.perf_counter()
            reply.add_part({"step": reply.part_count})
            await reply.flush()
            times.append(time.perf_counter() - start)
        print(f"{f'one more part after {count:,}':36}{statistics.median(times) * 1000:8.2f} ms")


async def main():
    print("medians")
    async with worker_server() as server:
        async with distant(server.address) as address, Worker(address=address) as worker:
            for name, write in (("SDK", through_the_sdk), ("unmerged stream", unmerged_stream)):
                seconds = statistics.median(
                    [await time_appends(worker, write) for _ in range(RUNS)]
                )
                print(f"{f'{APPENDS:,} appends, {name}':36}{seconds * 1000:8.0f} ms")
        async with Worker(address=server.address) as worker:
            await time_parts(worker)


if __name__ == "__main__":
    asyncio.run(main())
