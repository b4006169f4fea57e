import asyncio
import json

import grpc
import pytest

from golemd import v1 as pb
from golemd_server import SetupError, start_server
from golemd_server.testing import ScriptedEngine
from tests.harness.events import eventually, refused

SERVICE = "golemd.v1.AssistantService"


async def test_health_answers_for_the_server_and_each_service(serve):
    server = await serve()
    for name in ("", SERVICE, "golemd.v1.ReplyService", "liveness"):
        assert await server.health(name) == "SERVING"


@pytest.mark.parametrize("urgent", ["cancel", "reset"])
async def test_cancel_and_reset_pass_a_crowd_of_new_calls(serve, urgent):
    server = await serve()
    await server.health()
    crowd = [server.watch(session_key=str(number)) for number in range(3000)]
    await eventually(lambda: server.runtime.journal.feed.readers)
    await getattr(server, urgent)()
    assert len(server.runtime.journal.feed.readers) < len(crowd)


async def test_two_servers_never_share_a_port(serve, open_assistant):
    server = await serve()
    with pytest.raises(SetupError, match="in use"):
        await start_server(await open_assistant(), server.address)


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0", "50051", "127.0.0.1:port"])
async def test_an_open_or_malformed_address_is_refused(open_assistant, listen):
    with pytest.raises(SetupError, match="listen"):
        await start_server(await open_assistant(), listen)


async def test_get_assistant_gives_its_skills_and_limits(serve, make_directory):
    skill = make_directory(name="support", timeout=1.5) / "skills/refunds/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: refunds\ndescription: How to refund.\n---\nSteps.")
    server = await serve(dir=skill.parents[2])
    about = await server.stub.GetAssistant(pb.GetAssistantRequest())
    assert (about.name, about.max_concurrent, about.timeout.ToMilliseconds()) == (
        "support",
        10,
        1500,
    )
    assert about.skills == [pb.Skill(name="refunds", description="How to refund.")]


@pytest.mark.external
async def test_grpcurl_needs_no_proto_files(serve):
    server = await serve(ScriptedEngine("Hello", ["part", asyncio.Event()]))

    async def grpcurl(*words, data=None, code=0):
        options = ["-plaintext", *(["-d", json.dumps(data)] if data is not None else [])]
        process = await asyncio.create_subprocess_exec(
            *("grpcurl", *options, server.address, *words),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await process.communicate())[0].decode()
        assert process.returncode == code, output
        return output

    assert {SERVICE, "grpc.health.v1.Health"} < set((await grpcurl("list")).split())
    assert "// Stops the running turn." in await grpcurl("describe", SERVICE)
    assert "// Makes a retry safe" in await grpcurl("describe", "golemd.v1.ChatRequest")
    assert '"SERVING"' in await grpcurl("grpc.health.v1.Health/Check")
    assert '"text": "Hello"' in await grpcurl(f"{SERVICE}/Chat", data={"message": "hi"})
    assert '"reason": "INVALID_FIELD"' in await grpcurl(f"{SERVICE}/Chat", data={}, code=64 + 3)

    chat = asyncio.create_task(grpcurl(f"{SERVICE}/Chat", data={"message": "hi"}))
    await eventually(lambda: server.runtime.scheduler.held)
    assert '"cancelled": true' in await grpcurl(f"{SERVICE}/Cancel", data={})
    assert "ABORT_REASON_USER" in await chat


async def test_an_engines_own_grpc_error_is_not_taken_for_a_caller_that_left(serve):
    class CallsOut(ScriptedEngine):
        def check(self, request):
            raise grpc.RpcError

    call = (await serve(CallsOut([]))).start_chat()
    with refused("INTERNAL", "INTERNAL"):
        await call.read()
