"""Takes the commands of `interfaces` for one of the Python interfaces."""

import asyncio
import hashlib
import sys
from pathlib import Path

import grpc

from golemd import BlockingClient, Channel, Client, Conversation
from golemd import v1 as pb
from golemd.blobs import PIECE_BYTES
from golemd.v1.assistant_pb2_grpc import AssistantServiceStub
from golemd.v1.reply_pb2_grpc import ReplyServiceStub
from golemd.worker import Worker
from tests.benchmarks.width.marks import marks

NAME, ADDRESS, DIRECTORY = sys.argv[1:]


async def t(**_):
    return "answered"


def shown(event):
    return event.text.content + event.thinking.content + event.tool_call.arguments_json


def bodies(messages):
    return "".join(message.body for message in messages)


def keys(pattern, count):
    return (pattern.replace("#", str(number)) for number in range(int(count)))


def digest(data):
    return hashlib.sha256(data).hexdigest()


class Streams:
    """The commands that are alike wherever events come from `_chat` and `_watch`."""

    async def start(self):
        await self.history("none", 0)

    async def chat(self, key, _, **tools):
        return "".join([shown(event) async for event in self._chat(key, **tools)])

    async def tools(self, key, _):
        pieces = []
        async for event in self._chat(key, tools=[{"name": "t"}]):
            pieces.append(shown(event))
            if event.tool_call.pending:
                await self._answer(
                    tool_call_id=event.tool_call.id, session_key=key, result=await t()
                )
        return "".join(pieces)

    async def watch(self, key, count):
        self._watchers = [aiter(self._watch(each)) for each in keys(key, count)]
        await asyncio.gather(*map(anext, self._watchers))

    async def drain(self, _, count, until="completion"):
        async def read(events):
            pieces, left = [], int(count)
            while left:
                event = await anext(events)
                pieces.append(event.text.content)
                left -= event.HasField(until)
            return "".join(pieces)

        return "".join(await asyncio.gather(*map(read, self._watchers)))

    async def heartbeat(self, *_):
        return await self.drain("", 1, "heartbeat")

    async def list(self, *_):
        found, token = [], ""
        while token or not found:
            page = await self._list(page_size=1000, page_token=token)
            found += [f"{session.session_key}\n" for session in page.sessions]
            token = page.next_page_token
        return "".join(found)


class Stubs(Streams):
    async def start(self):
        channel = grpc.aio.insecure_channel(ADDRESS)
        self._stub, self._replies = AssistantServiceStub(channel), ReplyServiceStub(channel)
        await super().start()

    def _chat(self, key, **fields):
        return self._stub.Chat(pb.ChatRequest(message="hi", session_key=key, **fields))

    def _answer(self, **fields):
        return self._stub.AnswerToolCall(pb.AnswerToolCallRequest(**fields))

    def _watch(self, key):
        return self._stub.Watch(pb.WatchRequest(session_key=key))

    def _list(self, **fields):
        return self._stub.ListSessions(pb.ListSessionsRequest(**fields))

    async def history(self, key, _):
        request, messages = pb.GetHistoryRequest(session_key=key, page_size=1000), []
        while True:
            page = await self._stub.GetHistory(request)
            messages += page.messages
            request.page_token = page.next_page_token
            if not request.page_token:
                return bodies(messages)

    async def reset(self, key, _):
        await self._stub.ResetSession(pb.ResetSessionRequest(session_key=key))

    async def upload(self, key, path):
        with Path(path).open("rb") as file:
            pieces = iter(lambda: file.read(PIECE_BYTES), b"")
            requests = (pb.UploadBlobRequest(session_key=key, data=data) for data in pieces)
            return (await self._stub.UploadBlob(requests)).blob.id

    async def download(self, key, blob_id):
        pieces = self._stub.DownloadBlob(pb.DownloadBlobRequest(session_key=key, blob_id=blob_id))
        return digest(b"".join([piece.data async for piece in pieces]))

    async def patch(self, key, count):
        lease = (await self._replies.AcquireLease(pb.AcquireLeaseRequest(worker_id=key))).lease
        reply, offset = {"lease_id": lease.id, "session_key": key, "reply_id": "r"}, 0
        await self._replies.OpenReply(pb.OpenReplyRequest(**reply))
        for text in marks(int(count)):
            patch = pb.PatchReplyRequest(append={"text": text, "offset": offset}, **reply)
            offset = (await self._replies.PatchReply(patch)).body_bytes
        await self._replies.PatchReply(pb.PatchReplyRequest(finish={}, **reply))
        return await self.history(key, 0)


class Library(Streams):
    async def start(self):
        from golemd_server import create_assistant, start_server

        self._assistant = create_assistant(DIRECTORY)
        self._answer, self._watch = self._assistant.answer_tool_call, self._assistant.watch
        self._server = await start_server(self._assistant, ADDRESS)
        await super().start()

    def _chat(self, key, **fields):
        return self._assistant.chat("hi", session_key=key, **fields)

    async def history(self, key, _):
        return bodies(await self._assistant.history(key))

    async def reset(self, key, _):
        await self._assistant.reset_session(key)

    async def upload(self, key, path):
        return (await self._assistant.upload_blob(Path(path).read_bytes(), session_key=key)).id

    async def download(self, key, blob_id):
        return digest(await self._assistant.download_blob(blob_id, session_key=key))


class Asyncio(Streams):
    def __init__(self, client=None):
        self._client = client or Client(ADDRESS)
        self._watch, self._list = self._client.watch, self._client.list_sessions

    def _chat(self, key, **options):
        return self._client.chat("hi", key, **options)

    async def tools(self, key, _):
        return await self.chat(key, 0, tools=[t])

    async def history(self, key, _):
        return bodies((await self._client.full_history(key)).messages)

    async def reset(self, key, _):
        await self._client.reset_session(key)

    async def upload(self, key, path):
        return (await self._client.upload_file(path, key)).id

    async def download(self, key, blob_id):
        return digest((await self._client.download_file(blob_id, key))[1])

    async def patch(self, key, count):
        async with Worker(None, ADDRESS) as worker, await worker.start_reply(key) as reply:
            for text in marks(int(count)):
                reply.append_body(text)
                await reply.flush()
        return await self.history(key, 0)


class Screen:
    """Reads the newest message at each change, as a user interface would to draw it."""

    def __init__(self):
        self.ended, self.changed = 0, asyncio.Event()
        self._was_busy = False

    def __call__(self, state):
        self.messages = state.conversation.messages
        if self.messages:
            self.newest = self.messages[next(reversed(self.messages))]
            self.changed.set()
        self.ended += self._was_busy and not state.is_connecting
        self._was_busy = state.is_connecting

    def replies(self):
        return [message.message for message in self.messages.values() if message.type == "bot"]


class Channels(Asyncio):
    async def chat(self, key, _, **tools):
        async with await Channel.create(
            self._client, key, observer=(screen := Screen())
        ) as channel:
            await channel.send_message("hi", **tools)
        reply = screen.replies()[-1]
        parts = (part.thinking.content + part.tool_call.arguments_json for part in reply.parts)
        return "".join(parts) + reply.body

    async def history(self, key, _):
        async with await Channel.create(self._client, key) as channel:
            return "".join(message.text for message in channel.conversation.messages.values())

    async def watch(self, key, count):
        self._screens = {Screen(): each for each in keys(key, count)}
        options = {"conversation": Conversation(), "live": True}
        for screen, each in self._screens.items():
            screen.channel = await Channel.create(self._client, each, observer=screen, **options)
        for screen in self._screens:
            await screen.changed.wait()

    async def drain(self, _, count):
        for screen in self._screens:
            while screen.ended < int(count):
                screen.changed.clear()
                await screen.changed.wait()
        return "".join(bodies(screen.replies()) for screen in self._screens)


def answer(text):
    print(text or "", end="\0", flush=True)


async def serve(interface):
    answer(await interface.start())
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, *arguments = line.rstrip("\n").split(" ", 2)
        answer(await getattr(interface, command)(*arguments))


def serve_blocking(client):
    others = Asyncio(client.aio)
    answer(client.run(others.start()))
    for line in sys.stdin:
        command, key, argument = line.rstrip("\n").split(" ", 2)
        if command in ("chat", "tools"):
            events = client.chat("hi", key, tools=[t] if command == "tools" else [])
            answer("".join(map(shown, events)))
        else:
            answer(client.run(getattr(others, command)(key, argument)))


if NAME == "python-blocking":
    serve_blocking(BlockingClient(ADDRESS))
else:
    kinds = {"grpc": Stubs, "library": Library, "python": Asyncio, "python-channel": Channels}
    asyncio.run(serve(kinds[NAME]()))
