"""The server's CPU for an event and for a turn through the web door, beside gRPC.

Events are those of a stored turn, read again, so only the reading and the transport count.
Turns are echoes, one after another on one connection. Each is run at two sizes.
"""

import asyncio
import json
import multiprocessing
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp
import psutil
import uvloop

from golemd import v1 as pb
from golemd_server import create_assistant, start_server
from golemd_server.testing import ScriptedEngine
from golemd_server.web.door import WebDoor
from tests.harness.servers import Endpoint, write_config
from tests.web.doors import frame

EVENTS = 1_000, 10_000
EVENTS_READ = 20_000
TURNS = 50, 500


async def many_events(count, turn):
    # The steps between the words keep the server from merging them.
    for number in range(count // 4):
        for ended in False, True:
            turn.text("word ")
            turn.process(pb.Process(id=str(number), name="step", ended=ended))


async def serve(directory, pipe):
    engine = ScriptedEngine(*(partial(many_events, count) for count in EVENTS))
    assistant = create_assistant(directory, engine)
    door = WebDoor(assistant.directory, "127.0.0.1:0")
    async with await start_server(assistant, "127.0.0.1:0", doors=[door]) as server:
        pipe.send((server.address, door.url))
        await asyncio.to_thread(pipe.recv)


def run_server(directory, pipe):
    uvloop.run(serve(directory, pipe))


async def over_grpc(endpoint, **fields):
    assert (await endpoint.chat(**fields))[-1].HasField("completion")


async def over_http(http, url, media_type, ending, **fields):
    as_json = media_type == "application/json"
    body = json.dumps(fields) if as_json else frame(pb.ChatRequest(**fields))
    call = f"{url}golemd.v1.AssistantService/Chat"
    async with http.post(call, data=body, headers={"content-type": media_type}) as response:
        assert response.status == 200
        assert (await response.read()).endswith(ending)


async def measure(process, calls, units):
    """The server's CPU and the time that passed, in µs for each unit."""
    cpu, start = sum(process.cpu_times()[:2]), time.perf_counter()
    for call in calls:
        await call()
    spent = sum(process.cpu_times()[:2]) - cpu, time.perf_counter() - start
    return "{:.0f} ({:.0f})".format(*(seconds / units * 1e6 for seconds in spent))


async def compare(process, address, url):
    endpoint = Endpoint()
    await endpoint.connect(address)
    stored = {n: {"message": "Hi", "session_key": str(n), "request_id": "r"} for n in EVENTS}
    for fields in stored.values():
        assert len(await endpoint.chat(**fields)) > int(fields["session_key"])
    heads = [f"event of {n:,}" for n in EVENTS] + [f"turn of {n:,}" for n in TURNS]
    print(f"{'µs of CPU (of time)':20}" + "".join(f"{head:>18}" for head in heads))
    async with aiohttp.ClientSession() as http:
        web = partial(over_http, http, url)
        ways = {
            "gRPC": partial(over_grpc, endpoint),
            "Connect": partial(web, "application/connect+proto", b"{}"),
            "gRPC-Web": partial(web, "application/grpc-web", b"grpc-status: 0\r\n"),
            "JSON lines": partial(web, "application/json", b"}}\n"),
        }
        for name, chat in ways.items():
            await chat(message="Hi")
            cells = []
            for count, fields in stored.items():
                calls = [partial(chat, **fields)] * (EVENTS_READ // count)
                cells.append(await measure(process, calls, EVENTS_READ))
            for count in TURNS:
                calls = [partial(chat, message="Hi", session_key=f"{name}{count}")] * count
                cells.append(await measure(process, calls, count))
            print(f"{name:20}" + "".join(f"{cell:>18}" for cell in cells))
    await endpoint.disconnect()


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_config(Path(folder), {})
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        child = context.Process(target=run_server, args=(folder, theirs))
        child.start()
        theirs.close()
        try:
            uvloop.run(compare(psutil.Process(child.pid), *ours.recv()))
        finally:
            ours.send("stop")
            child.join()


if __name__ == "__main__":
    main()
