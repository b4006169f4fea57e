"""Real servers for tests: in this process, or as `golemd serve`."""

import asyncio
import os
import signal
import sys

import grpc
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from golemd import v1 as pb
from golemd.v1.assistant_pb2_grpc import AssistantServiceStub
from golemd.v1.reply_pb2_grpc import ReplyServiceStub


def write_config(directory, keys):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "golem.yaml").write_text(yaml.safe_dump({"name": "test", **keys}))


class Endpoint:
    """Stubs for one address, and short forms of the calls that most tests make."""

    channel = None

    async def connect(self, address):
        await self.disconnect()
        self.address = address
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.aio.insecure_channel(address, options)
        self.stub = AssistantServiceStub(self.channel)
        self.replies = ReplyServiceStub(self.channel)

    async def disconnect(self):
        if self.channel:
            await self.channel.close()

    def start_chat(self, message="hi", **fields):
        return self.stub.Chat(pb.ChatRequest(message=message, **fields))

    async def chat(self, message="hi", **fields):
        return await read_all(self.start_chat(message, **fields))

    def watch(self, **fields):
        return self.stub.Watch(pb.WatchRequest(**fields))

    async def cancel(self, **fields):
        return (await self.stub.Cancel(pb.CancelRequest(**fields))).cancelled

    async def reset(self, **fields):
        await self.stub.ResetSession(pb.ResetSessionRequest(**fields))

    async def history(self, **fields):
        request, messages = pb.GetHistoryRequest(**fields), []
        while True:
            page = await self.stub.GetHistory(request)
            messages += page.messages
            request.page_token = page.next_page_token
            if not page.next_page_token:
                return messages

    async def session(self, **fields):
        return (await self.stub.GetSession(pb.GetSessionRequest(**fields))).session

    async def health(self, service=""):
        request = health_pb2.HealthCheckRequest(service=service)
        response = await health_pb2_grpc.HealthStub(self.channel).Check(request)
        return health_pb2.HealthCheckResponse.ServingStatus.Name(response.status)


class LocalServer(Endpoint):
    def __init__(self, assistant, server):
        self.assistant = assistant
        self.server = server
        self.dir = assistant.directory.path


class ServerProcess(Endpoint):
    def __init__(self, directory, env=None, args=()):
        self.dir = directory
        self.env = {**os.environ, **(env or {})}
        self.args = args
        self.address = "127.0.0.1:0"
        self.log = directory / "server.log"
        self.process = None

    @property
    def pid(self):
        return self.process.pid

    async def start(self):
        command = ["serve", "--dir", str(self.dir), "--listen", self.address, *self.args]
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "golemd_server", *command),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                env=self.env,
            )
        line = (await self.process.stdout.readline()).decode()
        if not line:
            await self.wait()
            raise RuntimeError(f"golemd serve did not start:\n{self.log.read_text()}")
        await self.connect(line.split()[-1])

    def signal(self, number):
        if self.process.returncode is None:
            os.kill(self.pid, number)

    async def wait(self):
        await self.process.communicate()
        return self.process.returncode

    async def kill(self):
        self.signal(signal.SIGKILL)
        return await self.wait()

    async def terminate(self):
        self.signal(signal.SIGTERM)
        return await self.wait()

    async def restart(self):
        """Start again on the same port, after `kill -9` if it is still running."""
        await self.kill()
        await self.start()


async def read_all(call):
    events = []
    while (event := await call.read()) is not grpc.aio.EOF:
        events.append(event)
    return events
