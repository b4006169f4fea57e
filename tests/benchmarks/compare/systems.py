"""How to start each system, and how to have one turn with it.

`chat` hands each piece of the reply to `on_text` as it arrives, and returns whether the
server said that the turn succeeded.
"""

import json
import sys

import aiohttp
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from golemd import v1 as pb
from tests.benchmarks.compare.channel import Channel
from tests.benchmarks.compare.environments import PEERS, install

API_KEY = "not-a-real-key"


class System:
    variables = ()
    """What switches its telemetry and chatter off, as pairs."""
    likely_capacity = 30
    """Where the search for its capacity begins."""

    def __init__(self, port):
        self.port = port

    def command(self, directory, provider_url):
        return [install(self.name) / "python", PEERS / self.script, str(self.port)]


class GrpcSystem(System):
    async def connect(self):
        self.channel = await Channel.open(self.port)

    async def close(self):
        self.channel.close()

    async def healthy(self):
        """Ask on a new connection, as Kubernetes does."""
        channel = await Channel.open(self.port)
        serving = b"\x08\x01"
        try:
            return await channel.unary("/grpc.health.v1.Health/Check", b"") == serving
        finally:
            channel.close()


class HttpSystem(System):
    async def connect(self):
        self.http = aiohttp.ClientSession(
            f"http://127.0.0.1:{self.port}",
            # Dropping idle connections before uvicorn does avoids a race with it.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
        )

    async def close(self):
        await self.http.close()

    async def healthy(self):
        async with aiohttp.request("GET", f"http://127.0.0.1:{self.port}{self.health}") as response:
            return response.ok

    async def events(self, path, **request):
        """The name and data of each server-sent event."""
        async with self.http.post(path, raise_for_status=True, **request) as response:
            name, rest = None, b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"event:"):
                        name = line[6:].strip().decode()
                    elif line.startswith(b"data:"):
                        yield name, line[5:]


class Golemd(GrpcSystem):
    name = "golemd"
    likely_capacity = 1000

    def command(self, directory, provider_url):
        config = {
            "engine": "anthropic",
            "model": "claude-sonnet-5-6",
            "provider": {"baseUrl": provider_url, "apiKey": API_KEY},
            "maxConcurrent": 100_000,
        }
        (directory / "golem.yaml").write_text(json.dumps(config))
        serve = [sys.executable, "-m", "golemd_server", "serve"]
        return [*serve, "--dir", directory, "--listen", f"127.0.0.1:{self.port}"]

    async def chat(self, session, prompt, on_text):
        statuses = []

        def on_message(data):
            event = pb.StreamEvent.FromString(data)
            if text := event.text.content:
                on_text(text)
            elif event.HasField("completion"):
                statuses.append(event.completion.status)

        request = pb.ChatRequest(message=prompt, session_key=session).SerializeToString()
        await self.channel.stream("/golemd.v1.AssistantService/Chat", request, on_message)
        return statuses == [pb.COMPLETION_STATUS_COMPLETED]

    async def cancel(self, session):
        request = pb.CancelRequest(session_key=session).SerializeToString()
        response = await self.channel.unary("/golemd.v1.AssistantService/Cancel", request)
        return pb.CancelResponse.FromString(response).cancelled


def field(number, data):
    """A protobuf field of under 128 bytes. A2A's own types are in another environment."""
    return bytes([number << 3 | 2, len(data)]) + data


def find(data, *path):
    """The value at a path of protobuf field numbers, or nothing."""
    for number in path:
        fields = UnknownFieldSet(Empty.FromString(data))
        data = next((each.data for each in fields if each.field_number == number), b"")
    return data


class A2a(GrpcSystem):
    name = "a2a-sdk"
    script = "serve_a2a.py"
    likely_capacity = 90
    variables = (("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false"),)

    TEXT = (4, 3, 4, 1)  # StreamResponse.artifact_update.artifact.parts.text
    STATE = (3, 3, 1)  # StreamResponse.status_update.status.state
    COMPLETED = 3
    FROM_USER = b"\x20\x01"

    async def chat(self, session, prompt, on_text):
        states = []

        def on_message(data):
            if text := find(data, *self.TEXT):
                on_text(text.decode())
            else:
                states.append(find(data, *self.STATE))

        message_id, context_id = field(1, session.encode()), field(2, session.encode())
        parts = field(5, field(1, prompt.encode()))
        request = field(2, message_id + context_id + self.FROM_USER + parts)
        await self.channel.stream("/lf.a2a.v1.A2AService/SendStreamingMessage", request, on_message)
        return self.COMPLETED in states


class Agno(HttpSystem):
    name = "agno"
    script = "serve_agno.py"
    variables = (("AGNO_TELEMETRY", "false"),)
    health = "/health"

    async def chat(self, session, prompt, on_text):
        form = {"message": prompt, "session_id": session, "stream_events": "false"}
        succeeded = True
        async for name, data in self.events("/agents/bench/runs", data=form):
            if name == "RunContent" and (text := json.loads(data).get("content")):
                on_text(text)
            succeeded &= name != "RunError"
        return succeeded


class LangGraph(HttpSystem):
    name = "langgraph"
    script = "serve_langgraph.py"
    variables = (
        ("LANGSMITH_TRACING", "false"),
        ("LANGGRAPH_NO_VERSION_CHECK", "true"),
        ("LOG_LEVEL", "warning"),
    )
    health = "/ok"

    async def chat(self, session, prompt, on_text):
        run = {
            "assistant_id": "bench",
            "input": {"prompt": prompt},
            "stream_mode": "custom",
            "durability": "exit",
            "if_not_exists": "create",
        }
        succeeded = True
        async for name, data in self.events(f"/threads/{session}/runs/stream", json=run):
            if name == "custom":
                on_text(json.loads(data))
            succeeded &= name != "error"
        return succeeded


SYSTEMS = {system.name: system for system in (Golemd, A2a, Agno, LangGraph)}
