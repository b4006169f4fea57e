"""The scripted provider behind TLS, reached directly and through a proxy."""

import asyncio
import ssl
from base64 import b64encode
from contextlib import suppress

import pytest
from yarl import URL

from tests.engines.model.reading import completed, failed
from tests.harness.credentials import Authority
from tests.harness.events import read_until, text
from tests.harness.servers import read_all
from tests.provider import Gate


async def pump(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.transport.abort()


@pytest.fixture
def relay(cleanup):
    """Listens on loopback and passes bytes to a port. With `heads`, it is an HTTP proxy."""

    async def relay(port, tls=None, heads=None):
        running = []

        async def serve(reader, writer):
            running.append((asyncio.current_task(), writer))
            if heads is not None:
                heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

        async def stop():
            server.close()
            for task, writer in running:
                writer.transport.abort()
                await task

        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
        cleanup.push_async_callback(stop)
        return server.sockets[0].getsockname()[1]

    return relay


@pytest.fixture
def tls(tmp_path):
    authority, context = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.install(tmp_path / "tls").values())
    (tmp_path / "ca.pem").write_bytes(authority.pem)
    return context


@pytest.fixture
async def tls_port(relay, provider, tls):
    return await relay(URL(provider.url).port, tls)


@pytest.mark.parametrize("how", ["serve", "spawn"])
async def test_paced_streams_arrive_whole_over_tls_on_either_event_loop(
    serve, spawn, provider, tls_port, tmp_path, monkeypatch, how
):
    env = {"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "no_proxy": "*"}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    keys = provider.config(baseUrl=f"https://127.0.0.1:{tls_port}") | {"maxConcurrent": 30}
    server = await (serve(**keys) if how == "serve" else spawn(**keys, env=env))
    gates, rest = [Gate() for _ in range(30)], [f" {number}é" * 20 for number in range(300)]
    provider.script(*(["first", gate, *rest] for gate in gates))
    calls = [server.start_chat(session_key=str(key)) for key in range(len(gates))]
    starts = [await read_until(call, "text") for call in calls]
    for gate in gates:
        gate.release()
    for events, call in zip(starts, calls, strict=True):
        assert text(events + await read_all(call)) == "first" + "".join(rest)


@pytest.mark.parametrize(("scheme", "bypass"), [("", ""), ("https://", ""), ("", "127.0.0.1")])
async def test_a_proxy_sees_no_key_and_no_proxy_goes_round_it(
    spawn, provider, relay, tls, tls_port, tmp_path, scheme, bypass
):
    heads = []
    port = await relay(tls_port, tls if scheme else None, heads)
    proxy = f"{scheme}user:w%40rd@127.0.0.1:{port}"
    env = {"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "HTTPS_PROXY": proxy, "NO_PROXY": bypass}
    env |= {"https_proxy": proxy, "no_proxy": bypass}
    server = await spawn(**provider.config(baseUrl=f"https://127.0.0.1:{tls_port}"), env=env)
    provider.script(["a" * 100_000, "b"])
    assert len(completed(await server.chat()).text) == 100_001
    assert bool(heads) != bool(bypass)
    for head in heads:
        assert head.startswith(f"CONNECT 127.0.0.1:{tls_port} ")
        assert f"Proxy-Authorization: Basic {b64encode(b'user:w@rd').decode()}" in head
        assert provider.key not in head


async def test_an_untrusted_certificate_is_named_and_gets_nothing(
    serve, provider, tls_port, monkeypatch
):
    monkeypatch.setenv("no_proxy", "*")
    server = await serve(**provider.config(baseUrl=f"https://127.0.0.1:{tls_port}"))
    assert "not trusted" in failed(await server.chat(), "PROVIDER_UNAVAILABLE").message
    assert provider.requests + provider.lookups == []
