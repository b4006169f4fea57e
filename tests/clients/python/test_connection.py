import datetime
import ipaddress

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from golemd import CallError, Client
from golemd import v1 as pb


def self_signed():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(loopback, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(pem, *private), certificate.public_bytes(pem)


async def test_the_key_and_metadata_go_over_tls_to_a_trusted_server_only(
    imitate, connect, tmp_path
):
    seen = []

    async def get_assistant(request, context):
        seen.append(dict(context.invocation_metadata()))
        return pb.GetAssistantResponse(name="secure")

    key, certificate = self_signed()
    (tmp_path / "ca.pem").write_bytes(certificate)
    credentials = grpc.ssl_server_credentials([(key, certificate)])
    server = await imitate(credentials, GetAssistant=get_assistant)

    with pytest.raises(CallError, match=r"(?i)handshake|certificate"):
        await connect(server, tls=True, connect_timeout=0).get_assistant()
    client = connect(server, tls=tmp_path / "ca.pem", api_key="k1\r\n", metadata={"X-Team": "red"})
    assert (await client.get_assistant()).name == "secure"
    [headers] = seen
    assert (headers["authorization"], headers["x-team"]) == ("Bearer k1", "red")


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
