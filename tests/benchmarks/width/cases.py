"""The cases. Each checks its result, so that nothing is fast by being wrong."""

import asyncio

from golemd import v1 as pb
from golemd_server import create_assistant
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, read_until, text
from tests.harness.servers import read_all
from tests.harness.workers import BareWorker
from tests.provider import Call, Thinking

CASES = {}


class CallInTokens(Call):
    @property
    def pieces(self):
        return [self.json[start : start + 5] for start in range(0, len(self.json), 5)]


def case(size):
    def register(function):
        CASES[function.__name__] = function, size
        return function

    return register


async def fill(bench, sessions, turns):
    """Store turns through the library, many at a time."""
    bench.configure(maxQueuePerSession=100)
    todo = (str(key) for _ in range(turns) for key in range(sessions))

    async def chat(assistant):
        for key in todo:
            [event async for event in assistant.chat("some words " * 20, session_key=key)]

    async with create_assistant(bench.directory, ScriptedEngine()) as assistant:
        await asyncio.gather(*(chat(assistant) for _ in range(100 if sessions > 1 else 4)))


@case(2000)
async def tokens(bench):
    for engine in ("anthropic", "openai"):
        server = await bench.serve(engine)
        await server.chat(session_key="warm")
        for label, steps in {
            "text": ["word "] * bench.size,
            "non-Latin text": ["語😀é"] * bench.size,
            "thinking": [Thinking(*["word "] * bench.size), "done"],
        }.items():
            bench.provider.script(steps)
            async with bench.timed(f"{engine}: tokens of {label}"):
                end = completion(await server.chat(session_key=engine + label))
            assert end.status == pb.COMPLETION_STATUS_COMPLETED
        bench.provider.script(CallInTokens("t", {"words": "word " * bench.size}))
        async with bench.timed(f"{engine}: tokens of tool arguments"):
            await read_until(
                server.start_chat(session_key=engine, tools=[{"name": "t"}]), "tool_call"
            )
        await server.cancel(session_key=engine)
        await server.terminate()


@case(10)
async def tool_loop(bench):
    server = await bench.serve(options={"maxSteps": 1000})
    await server.chat(session_key="warm")
    bench.provider.script(*[Call("t", {"n": number}) for number in range(bench.size)], "done")
    async with bench.timed("steps of a tool loop"):
        async for event in server.start_chat(tools=[{"name": "t"}]):
            if event.tool_call.pending:
                answer = pb.AnswerToolCallRequest(tool_call_id=event.tool_call.id, result="r" * 500)
                await server.stub.AnswerToolCall(answer)
    assert event.completion.text == "done"


@case(100)
async def watchers(bench):
    worker = await BareWorker.start(server := await bench.serve("worker"))
    await worker.open(reply_id="r")
    calls = [server.watch(turn_id="r") for _ in range(bench.size)]
    await asyncio.gather(*(call.read() for call in calls))
    async with bench.timed("watchers of one turn of 100 tokens"):
        reading = asyncio.gather(*map(read_all, calls))
        for offset in range(100):
            await asyncio.gather(
                worker.patch("r", append={"text": "x", "offset": offset}), asyncio.sleep(0.02)
            )
        await worker.patch("r", finish={})
        assert {text(events) for events in await reading} == {"x" * 100}


@case(1000)
async def idle_watchers(bench):
    server = await bench.serve()
    await server.chat()
    async with bench.timed("idle watchers: open"):
        calls = [server.watch(session_key=str(number)) for number in range(bench.size)]
        await server.cancel()
    async with bench.timed("idle watchers: until their first heartbeat"):
        await asyncio.gather(*(read_until(call, "heartbeat") for call in calls))


@case(10)
async def stalled_reader(bench):
    worker = await BareWorker.start(server := await bench.serve("worker"))
    stalled = server.watch()
    async with bench.timed("1 MB replies past a reader that never reads"):
        for number in range(bench.size):
            await worker.send(body=f"{number:10}" * 100_000)
    stalled.cancel()


@case(1000)
async def history(bench):
    await fill(bench, sessions=1, turns=bench.size // 2)
    server = await bench.serve()
    await server.chat(session_key="warm")
    async with bench.timed("messages of history: read all"):
        assert len(await server.history(session_key="0")) == bench.size
    async with bench.timed("messages of history: replay all"):
        watch = server.watch(session_key="0")
        for _ in range(bench.size // 2):
            await read_until(watch, "completion")
    watch.cancel()
    async with bench.timed("messages of history: first turn after a start"):
        assert completion(await server.chat(session_key="0")).text
    async with bench.timed("messages of history: reset"):
        await server.reset(session_key="0")


@case(10_000)
async def sessions(bench):
    await fill(bench, sessions=bench.size, turns=1)
    server = await bench.serve()
    bench.rows["sessions: start-up"] = bench.start_seconds, 0, 0, 0
    async with bench.timed("sessions: 100 first pages, each order and state"):
        for number in range(100):
            request = pb.ListSessionsRequest(state=number % 4, newest_first=number // 4 % 2)
            await server.stub.ListSessions(request)
    async with bench.timed("sessions: list all"):
        request, count = pb.ListSessionsRequest(page_size=1000), 0
        while count == 0 or request.page_token:
            page = await server.stub.ListSessions(request)
            count, request.page_token = count + len(page.sessions), page.next_page_token
    assert count == bench.size


@case(3200)
async def blobs(bench):
    server, piece = await bench.serve(), bytes(range(256)) * 400
    async with bench.timed("KiB of a blob: upload"):
        pieces = (pb.UploadBlobRequest(data=piece) for _ in range(bench.size // 100))
        blob = (await server.stub.UploadBlob(pieces)).blob
    async with bench.timed("KiB of a blob: download"):
        got = await read_all(server.stub.DownloadBlob(pb.DownloadBlobRequest(blob_id=blob.id)))
    assert sum(len(each.data) for each in got) == bench.size * 1024
    async with bench.timed("KiB of a blob: reset"):
        await server.reset()
