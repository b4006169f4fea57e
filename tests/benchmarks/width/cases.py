"""The cases. Each checks its result, so that nothing is fast by being wrong."""

import asyncio
import hashlib
import random
import re

from golemd import Client
from golemd import v1 as pb
from golemd.worker import Worker
from tests.benchmarks.width import kept
from tests.benchmarks.width.marks import check, mark, marks
from tests.harness.events import refused
from tests.harness.workers import BareWorker
from tests.provider import Call, Thinking

CASES = {}
PROSE = "has **bold** words, `code` and a [link](http://127.0.0.1/), and goes on for a while. "
# A head, and what is then repeated.
MARKDOWN = {
    "blocks": ("", "{}" + PROSE + "\n\n- one\n- two\n\n```python\nprint(1)\n```\n\n"),
    "one list": ("", "- {}" + PROSE + "\n"),
    "one code block": ("```python\n", "total = add(total, 1) # {}\n"),
}


class CallInTokens(Call):
    @property
    def pieces(self):
        return re.findall(".{1,7}", self.json)


def case(size):
    def register(function):
        CASES[function.__name__] = function, size
        return function

    return register


async def chat(bench, client, label, count, *, command="chat", key=None, word="w"):
    """Time a turn that must show this many marks, by default in a session of its own."""
    key = key or f"{bench.name}-{sum(map(len, bench.rows.values()))}"
    async with bench.timed(label):
        shown = await client.do(command, key)
    check(shown, range(count), word)


@case(2000)
async def tokens(bench):
    size, script = bench.size, bench.provider.script
    for engine in ("anthropic", "openai"):
        async for client in bench.clients("chat", engine=engine):
            script(marks(size))
            await chat(bench, client, f"tokens of text, {engine}", size)
            script(marks(size, "語😀é"))
            await chat(bench, client, f"tokens of non-Latin text, {engine}", size, word="語😀é")
            script([Thinking(*marks(size - 1)), mark(size - 1)])
            await chat(bench, client, f"tokens of thinking, {engine}", size)
            if "tools" in bench.commands:
                script(CallInTokens("t", {"words": "".join(marks(size - 1))}), mark(size - 1))
                await chat(bench, client, f"tokens of arguments, {engine}", size, command="tools")


@case(10)
async def tool_loop(bench):
    """Where the caller can have no tools, the model is told so at each step."""
    async for client in bench.clients("chat"):
        calls = [Call("t", {"n": each}) for each in marks(bench.size)]
        bench.provider.script(*calls, mark(bench.size))
        command = "tools" if "tools" in bench.commands else "chat"
        await chat(bench, client, "steps of a tool loop", bench.size + 1, command=command)
        answers = str(bench.provider.requests[-1].body).count("'answered'")
        assert answers == (bench.size if command == "tools" else 0)


@case(100)
async def markdown(bench):
    """Each piece is stored before the next is written, so that it is an event of its own."""

    async def write(_, reply):
        reply.append_body(head)
        for each in marks(bench.size):
            reply.append_body(piece.format(each))
            await reply.flush()

    async for client in bench.clients("chat", engine="worker"):
        async with Worker(write, bench.server.address):
            for name in MARKDOWN:
                head, piece = MARKDOWN[name]
                await chat(bench, client, f"pieces of Markdown, {name}", bench.size)


@case(500)
async def parts(bench):
    async def write(_, reply):
        for each in marks(bench.size):
            reply.append_body(each)
            reply.add_part({"found": "something"})

    async for client in bench.clients("chat", engine="worker"):
        async with Worker(write, bench.server.address):
            await chat(bench, client, "words and parts from a worker, read", bench.size)


@case(100)
async def patches(bench):
    async for client in bench.clients("patch", engine="worker"):
        async with bench.timed("patches of a worker, written one by one"):
            body = await client.do("patch", bench.name, bench.size)
        check(body, range(bench.size))


@case(100)
async def watchers(bench):
    async for client in bench.clients("watch", engine="worker"):
        async with Worker(None, bench.server.address) as worker:
            reply = await worker.start_reply(bench.name)
            await client.do("watch", bench.name, bench.size)
            async with bench.timed("watchers of one turn of 100 tokens"):
                reading = asyncio.create_task(client.do("drain", argument=1))
                for each in marks(100):
                    reply.append_body(each)
                    await asyncio.gather(reply.flush(), asyncio.sleep(0.01))
                await reply.finalize()
                shown = await reading
        check(shown, [*range(100)] * bench.size)


@case(1000)
async def idle_watchers(bench):
    store = await kept.store(sessions=bench.size, turns=1)
    async for client in bench.clients("watch", store=store, spoils=True):
        async with bench.timed("idle watchers: open, and read one turn each"):
            await client.do("watch", "#", bench.size)
            shown = await client.do("drain", argument=1)
        check(shown, [0] * bench.size)
        bench.provider.script(marks(100))
        await chat(bench, client, "idle watchers: a turn beside them", 100)
        if "heartbeat" in bench.commands:
            async with bench.timed("idle watchers: until their first heartbeat"):
                assert not await client.do("heartbeat")


@case(10)
async def stalled_reader(bench):
    bodies = [each.ljust(10**6) for each in marks(bench.size)]
    async for client in bench.clients("pause", engine="worker", spoils=True):
        worker, key = await BareWorker.start(bench.server), {"session_key": "s"}
        await worker.open(reply_id="0", **key)
        await client.do("watch", "s", 1)
        async with bench.timed("replies of 1 MB past a reader that never reads"):
            for number, body in enumerate(bodies):
                await worker.open(reply_id=str(number), **key)
                await worker.patch(str(number), append={"text": body}, finish={}, **key)
        assert await client.do("drain", argument=bench.size) == "".join(bodies)


@case(1000)
async def history(bench):
    turns = bench.size // 2
    store = await kept.store(sessions=1, turns=turns)
    async for client in bench.clients("chat", store=store, spoils=True):
        if "history" in bench.commands:
            async with bench.timed("messages of history: read"):
                shown = await client.do("history", "0")
            numbers = [number // 2 for number in range(bench.size)]
            check(shown, numbers[-(client.messages_shown or bench.size) :])
        bench.provider.respond = lambda _: marks(100)
        await chat(bench, client, "messages of history: first turn after a start", 100, key="0")
        if "reset" in bench.commands:
            async with bench.timed("messages of history: reset"):
                await client.do("reset", "0")
            assert not await bench.server.history(session_key="0")


@case(1000)
async def replay(bench):
    turns = bench.size // 2
    async for client in bench.clients("watch", store=await kept.store(sessions=1, turns=turns)):
        async with bench.timed("messages of history: replay"):
            await client.do("watch", "0", 1)
            shown = await client.do("drain", argument=turns)
        check(shown, range(turns))


@case(10_000)
async def sessions(bench):
    async for client in bench.clients("list", store=await kept.store(bench.size, turns=1)):
        async with bench.timed("sessions: list all"):
            listed = await client.do("list")
        assert sorted(listed.split()) == sorted(["warm", *map(str, range(bench.size))])
        if bench.name == "grpc":
            bench.rows["sessions: start-up"]["grpc"] = bench.start_up
            async with bench.timed("sessions: 100 first pages, each order and state"):
                for number in range(100):
                    request = pb.ListSessionsRequest(state=number % 4, newest_first=number // 4 % 2)
                    page = await bench.server.stub.ListSessions(request)
                    assert bool(page.sessions) == (request.state <= pb.SESSION_STATE_IDLE)


@case(2**25 // 10 + 1)
async def blobs(bench):
    data, label = random.randbytes(min(bench.size, 2**25)), "bytes of a blob, cut to 32 MiB"
    (path := bench.directory / "blob.bin").write_bytes(data)

    async def thank(_, reply):  # The CLI sends its file in a turn.
        reply.append_body("Thanks")

    async for client in bench.clients("upload", engine="worker"):
        async with Worker(thank, bench.server.address), bench.timed(f"{label}: upload"):
            blob_id = await client.do("upload", bench.name, path)
        if "download" in bench.commands:
            async with bench.timed(f"{label}: download"):
                digest = await client.do("download", bench.name, blob_id)
            assert digest == hashlib.sha256(data).hexdigest()
        else:
            async with Client(bench.server.address) as other:
                assert (await other.download_file(blob_id, bench.name))[1] == data
        async with bench.timed(f"{label}: reset"):
            await client.do("reset", bench.name)
        with refused("NOT_FOUND", "NOT_FOUND"):
            request = pb.DownloadBlobRequest(session_key=bench.name, blob_id=blob_id)
            await bench.server.stub.DownloadBlob(request).read()
