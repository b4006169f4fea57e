"""What authentication and telemetry add to the server's CPU: for a call, a turn and a token."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
from aiohttp import web

from golemd import v1 as pb
from tests.harness.credentials import Issuer, bearer
from tests.harness.servers import ServerProcess, read_all, write_config

ROUNDS = 3
CALLS, TURNS, TOKENS = 500, 80, 400


class Setup:
    def __init__(self, name, server, client=(), worker=()):
        self.name, self.server, self.client, self.worker = name, server, client, worker
        self.seconds = {}

    async def measure(self, work, count):
        process = psutil.Process(self.server.pid)
        before = sum(process.cpu_times()[:2])
        await work(self, count)
        spent = (sum(process.cpu_times()[:2]) - before) / count / ROUNDS
        self.seconds[work] = self.seconds.get(work, 0) + spent


async def calls(setup, count):
    request = pb.GetHistoryRequest(session_key="none")
    for _ in range(count):
        await setup.server.stub.GetHistory(request, metadata=setup.client)


async def turns(setup, count, tokens=1):
    """A worker sends each token as a commit of its own, which is telemetry's worst case."""
    replies, signed = setup.server.replies, {"metadata": setup.worker}
    lease = (await replies.AcquireLease(pb.AcquireLeaseRequest(worker_id="w"), **signed)).lease
    deliveries = replies.Subscribe(pb.SubscribeRequest(lease_id=lease.id), **signed)
    patches = replies.StreamReplyPatches(**signed)
    request = pb.ChatRequest(message="hi", session_key="s")
    for _ in range(count):
        chat = asyncio.create_task(read_all(setup.server.stub.Chat(request, metadata=setup.client)))
        while not (prompt := (await deliveries.read()).prompt).reply_id:
            pass
        for offset in range(tokens):
            patch = pb.PatchReplyRequest(
                lease_id=lease.id,
                session_key="s",
                reply_id=prompt.reply_id,
                append=pb.Append(text="x", offset=offset),
                finish=pb.Finish() if offset == tokens - 1 else None,
            )
            await patches.write(pb.StreamReplyPatchesRequest(patch=patch))
            await patches.read()
        assert (await chat)[-1].completion.text == "x" * tokens
    deliveries.cancel()
    patches.cancel()


async def tokens(setup, count):
    await turns(setup, 1, count)


async def start_collector(stack):
    async def receive(request):
        await request.read()
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", receive)
    runner = web.AppRunner(app)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def main():
    async with AsyncExitStack() as stack:

        async def start(env=None, args=(), **keys):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            write_config(folder, {"engine": "worker", **keys})
            server = ServerProcess(folder, env, args)
            await server.start()
            stack.push_async_callback(server.terminate)
            stack.push_async_callback(server.disconnect)
            return server

        issuer = await stack.enter_async_context(Issuer())
        roles = "client", "worker"
        plain = {"tokens": [{"token": role, "role": role} for role in roles]}
        jwts = [bearer(issuer.sign(role=role)) for role in roles]
        tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": await start_collector(stack)}
        setups = [
            Setup("nothing", await start()),
            Setup("tokens", await start(auth=plain), *map(bearer, roles)),
            Setup("JWTs", await start(auth={"jwt": issuer.config(roleClaim="role")}), *jwts),
            Setup("metrics", await start(args=["--metrics-listen", "127.0.0.1:0"])),
            Setup("traces", await start(env=tracing)),
        ]
        for _ in range(ROUNDS):
            for setup in setups:
                for work, count in (calls, CALLS), (turns, TURNS), (tokens, TOKENS):
                    await setup.measure(work, count)
        print(f"{'server CPU, µs':16}{'call':>8}{'turn':>8}{'token':>8}")
        for setup in setups:
            print(f"{setup.name:16}", *(f"{s * 1e6:8.0f}" for s in setup.seconds.values()), sep="")


if __name__ == "__main__":
    asyncio.run(main())
