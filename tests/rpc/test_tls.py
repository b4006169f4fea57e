import json

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from golemd import v1 as pb
from golemd.v1.assistant_pb2_grpc import AssistantServiceStub
from golemd_server import SetupError, start_server
from tests.harness.credentials import Authority
from tests.harness.events import completion, refused
from tests.harness.servers import read_all

OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


@pytest.fixture
def serve_tls(open_assistant, cleanup):
    async def start(tls, listen="127.0.0.1:0", **keys):
        assistant = await open_assistant(tls=tls, **keys)
        server = await start_server(assistant, listen, health_listen="127.0.0.1:0")
        return await cleanup.enter_async_context(server)

    return start


def channel_to(server, trusted=None, shown=None):
    if trusted is None:
        return grpc.aio.insecure_channel(server.address, OPTIONS)
    cert, key = shown.issue() if shown else (None, None)
    credentials = grpc.ssl_channel_credentials(trusted.pem, key, cert)
    return grpc.aio.secure_channel(server.address, credentials, OPTIONS)


async def chat(channel, session_key="s"):
    request = pb.ChatRequest(message="hi", session_key=session_key)
    return completion(await read_all(AssistantServiceStub(channel).Chat(request))).text


async def connects(server, trusted=None, shown=None):
    async with channel_to(server, trusted, shown) as channel:
        try:
            return await chat(channel) == "hi"
        except grpc.aio.AioRpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE
            return False


async def test_the_api_speaks_only_tls_and_the_health_port_never_does(serve_tls, tmp_path):
    authority = Authority()
    server = await serve_tls(authority.install(tmp_path))
    assert await connects(server, authority)
    assert not await connects(server)
    async with grpc.aio.insecure_channel(server.health_address, OPTIONS) as channel:
        answer = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == answer.SERVING


async def test_mutual_tls_lets_in_only_the_current_authoritys_clients(serve_tls, tmp_path):
    ours, clients, next_clients = Authority(), Authority("clients"), Authority("next")
    (tmp_path / "ca.crt").write_bytes(clients.pem)
    server = await serve_tls({**ours.install(tmp_path), "clientCa": "ca.crt"}, dir=tmp_path)
    assert await connects(server, ours, clients)
    assert not await connects(server, ours)
    assert not await connects(server, ours, next_clients)
    async with channel_to(server, ours, clients) as channel:
        with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
            await chat(channel, session_key="")

    (tmp_path / "ca.crt").write_bytes(next_clients.pem)
    assert await connects(server, ours, next_clients)
    assert not await connects(server, ours, clients)
    assert not await connects(server, ours)


async def test_a_rotated_certificate_is_used_and_open_connections_stay(serve_tls, tmp_path):
    old, new = Authority("old"), Authority("new")
    old.install(tmp_path / "1")
    new.install(tmp_path / "2")
    # Kubernetes updates a mounted secret by swapping a link.
    (tmp_path / "data").symlink_to("1")
    server = await serve_tls({"cert": "data/tls.crt", "key": "data/tls.key"}, dir=tmp_path)
    async with channel_to(server, old) as channel:
        await chat(channel)
        (tmp_path / "next").symlink_to("2")
        (tmp_path / "next").replace(tmp_path / "data")
        assert await connects(server, new)
        assert not await connects(server, old)
        assert await chat(channel) == "hi"


async def test_a_half_written_rotation_keeps_the_last_certificate(serve_tls, tmp_path, caplog):
    old, new = Authority("old"), Authority("new")
    server = await serve_tls(old.install(tmp_path))
    cert, key = new.issue()
    (tmp_path / "tls.crt").write_bytes(cert)
    assert await connects(server, old)
    (tmp_path / "tls.key").unlink()
    assert await connects(server, old)
    assert await connects(server, old)
    assert caplog.text.count("the last certificate stays in use") == 2
    (tmp_path / "tls.key").write_bytes(key)
    assert await connects(server, new)


async def test_one_file_saved_on_windows_may_hold_both(serve_tls, tmp_path):
    authority = Authority()
    both = b"".join(authority.issue()).decode()
    (tmp_path / "both.pem").write_text(both, "utf-8-sig", newline="\r\n")
    server = await serve_tls({"cert": "both.pem", "key": "both.pem"}, dir=tmp_path)
    assert await connects(server, authority)


async def test_a_failed_handshake_leaves_the_log_all_json(spawn, tmp_path):
    authority = Authority()
    server = await spawn(engine="worker", tls=authority.install(tmp_path))
    assert not await connects(server)
    assert not await connects(server, Authority("other"))
    assert await server.terminate() == 0
    assert all(json.loads(line)["level"] for line in server.log.read_text().splitlines())


async def test_a_unix_socket_has_no_tls(serve_tls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert await connects(await serve_tls(Authority().install(tmp_path), "unix:socket"))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"cert": "nowhere.crt"}, r"tls\.cert names .*nowhere\.crt, which is missing"),
        ({"cert": "tls.key"}, r"tls\.cert holds no PEM certificate"),
        ({"key": "tls.crt"}, r"tls\.key is not a PEM private key"),
        ({"key": "other/tls.key"}, r"tls\.key does not belong"),
        ({"key": "-----BEGIN PRIVATE KEY-----"}, r"tls\.key must be the path of a file"),
        ({"clientCa": "tls.key"}, r"tls\.clientCa holds no PEM certificate"),
        ({"clientCa": ""}, "must not be empty"),
    ],
)
async def test_unusable_files_stop_the_start(serve_tls, tmp_path, change, problem):
    Authority().install(tmp_path / "other")
    with pytest.raises(SetupError, match=problem):
        await serve_tls(Authority().install(tmp_path) | change, dir=tmp_path)
