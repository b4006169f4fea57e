import grpc
import pytest

from golemd import CallError, Client
from golemd import v1 as pb
from tests.harness.credentials import Authority


async def test_the_key_and_metadata_go_with_a_call(imitate, connect):
    seen = []

    async def get_assistant(request, context):
        seen.append(dict(context.invocation_metadata()))
        return pb.GetAssistantResponse()

    server = await imitate(GetAssistant=get_assistant)
    await connect(server, api_key="k1\r\n", metadata={"X-Team": "red"}).get_assistant()
    [headers] = seen
    assert (headers["authorization"], headers["x-team"]) == ("Bearer k1", "red")


async def test_tls_takes_only_a_certificate_from_the_given_authority(serve, connect, tmp_path):
    authority, key = Authority(), "c" * 32
    server = await serve(tls=authority.install(tmp_path / "tls"), auth={"tokens": [{"token": key}]})
    (tmp_path / "ours.pem").write_bytes(authority.pem)
    (tmp_path / "other.pem").write_bytes(Authority("other").pem)

    for tls in (True, tmp_path / "other.pem"):
        with pytest.raises(CallError, match=r"(?i)handshake|certificate"):
            await connect(server, tls=tls, api_key=key, connect_timeout=0).get_assistant()
    assert await connect(server, tls=tmp_path / "ours.pem", api_key=key).ask("Hi", "s") == "Hi"


async def test_a_client_and_a_worker_pass_mutual_tls_only_with_a_certificate(
    serve, connect, start_worker, tmp_path
):
    async def answer(prompt, reply):
        reply.append_body("Welcome")

    authority, ca = Authority(), tmp_path / "ca.pem"
    ca.write_bytes(authority.pem)
    server = await serve("worker", tls={**authority.install(tmp_path / "tls"), "clientCa": str(ca)})
    certificate, key = authority.issue()
    tls = grpc.ssl_channel_credentials(authority.pem, key, certificate)

    with pytest.raises(CallError, match="UNAVAILABLE"):
        await connect(server, tls=ca, connect_timeout=0).ask("Hi", "s")
    await start_worker(server, answer, tls=tls)
    assert await connect(server, tls=tls).ask("Hi", "s") == "Welcome"


async def test_a_client_and_a_worker_each_need_their_own_key(serve, connect, start_worker):
    async def answer(prompt, reply):
        reply.append_body("Welcome")

    client_key, worker_key = "c" * 32, "w" * 32
    tokens = [{"token": client_key}, {"token": worker_key, "role": "worker"}]
    server = await serve("worker", auth={"tokens": tokens})

    with pytest.raises(CallError, match="UNAUTHENTICATED"):
        await connect(server, api_key="wrong").ask("Hi", "s")
    with pytest.raises(CallError, match="PERMISSION_DENIED"):
        await start_worker(server, answer, api_key=client_key)
    await start_worker(server, answer, api_key=worker_key)
    assert await connect(server, api_key=client_key).ask("Hi", "s") == "Welcome"


async def test_a_server_that_never_answered_is_given_up_soon(tmp_path):
    async with Client(f"unix:{tmp_path}/none", connect_timeout=0.1, retry_for=3600) as client:
        for call in (client.ask, client.cancel, client.history):
            with pytest.raises(CallError, match=r"UNAVAILABLE.*none"):
                await call("x")


async def test_a_given_channel_is_used_and_left_open(serve):
    server = await serve()
    async with Client(channel=server.channel) as client:
        assert await client.ask("Hi") == "Hi"
    assert len(await server.history()) == 2


async def test_only_a_call_that_cannot_hit_another_turn_is_repeated(imitate, connect):
    requests = []

    async def fail_once(request, context):
        requests.append(request)
        if requests.count(request) == 1:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the answer was lost")
        return pb.CancelResponse()

    client = connect(await imitate(Cancel=fail_once, ResetSession=fail_once))
    for call in (client.cancel, client.reset_session):
        with pytest.raises(CallError, match="the answer was lost"):
            await call("s")
    assert len(requests) == 2

    await client.cancel("s", turn_id="t")
    assert len(requests) == 4
