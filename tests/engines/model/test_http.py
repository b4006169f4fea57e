"""What servers and proxies may do on the wire, beyond what the scripted provider does."""

import asyncio
import re
import socket
from contextlib import suppress
from types import SimpleNamespace

import pytest

from golemd_server.engines.model import pool
from golemd_server.engines.model.url import Url
from tests.engines.model.reading import completed, failed, warnings

BODY = b'data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
SIZED = HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(BODY), BODY)


@pytest.fixture
def wire(cleanup):
    """A server that answers each request with these pieces. None hangs up."""

    async def wire(*pieces):
        seen = SimpleNamespace(heads=[], connections=[], closed=asyncio.Event())

        async def answer(reader, writer):
            seen.connections.append((asyncio.current_task(), writer))
            with suppress(OSError, asyncio.IncompleteReadError):
                while not writer.is_closing():
                    seen.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                    length = re.search(r"content-length: (\d+)", head)
                    await reader.readexactly(int(length[1]) if length else 0)
                    for piece in pieces:
                        writer.write(piece) if piece else writer.close()
                        await asyncio.sleep(0)
            writer.close()
            seen.closed.set()

        async def stop():
            server.close()
            for task, writer in seen.connections:
                writer.transport.abort()
                await task

        server = await asyncio.start_server(answer, "127.0.0.1", 0)
        cleanup.push_async_callback(stop)
        seen.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return seen

    return wire


@pytest.mark.parametrize(
    ("pieces", "connections"),
    [
        pytest.param([SIZED], 1, id="a length"),
        pytest.param([CHUNKED, b"0\r\nA-Trailer: 1\r\n\r\n"], 1, id="a trailer"),
        pytest.param([bytes([byte]) for byte in CHUNKED + b"0\r\n\r\n"], 1, id="byte by byte"),
        pytest.param([b"HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\n", SIZED], 1, id="a hint"),
        pytest.param([HEAD + b"\r\n", BODY, None], 2, id="ended by hanging up"),
        pytest.param([SIZED.replace(b"OK", b"OK\r\nConnection: close")], 2, id="not kept alive"),
        pytest.param([CHUNKED], 2, id="no last chunk"),
        pytest.param([SIZED + b"stray bytes"], 2, id="more than its length"),
        pytest.param([SIZED + SIZED.replace(b"Hi", b"No")], 2, id="a second answer"),
    ],
)
async def test_each_framing_is_read_and_only_a_clean_connection_is_used_again(
    serve, wire, pieces, connections
):
    seen = await wire(*pieces)
    server = await serve("openai", provider={"baseUrl": f"http://{seen.address}/v1"})
    for _ in range(2):
        events = await server.chat()
        assert (completed(events).text, warnings(events)) == ("Hi", [])
    assert len(seen.connections) == connections


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ([b"SSH-2.0-OpenSSH\r\n"], "not HTTP"),
        ([None], "hung up"),
        ([HEAD, *[b"Padding: %b\r\n" % (b"x" * 10_000)] * 60], "headers are too long"),
    ],
)
async def test_an_answer_that_is_no_response_is_named(serve, wire, pieces, cause):
    seen = await wire(*pieces)
    server = await serve("openai", provider={"baseUrl": f"http://{seen.address}/v1"})
    assert cause in failed(await server.chat(), "PROVIDER_UNAVAILABLE").message


async def test_the_address_is_sent_as_it_was_written(serve, wire):
    seen = await wire(SIZED)
    url = f" HTTP://{seen.address}/a b/é%2F/v1/?version=1&q=a b "
    completed(await (await serve("openai", provider={"baseUrl": url})).chat())
    target = "/a%20b/%C3%A9%2F/v1/chat/completions?version=1&q=a%20b"
    assert seen.heads[-1].startswith(f"POST {target} HTTP/1.1\r\n")
    assert f"\r\nhost: {seen.address}\r\n" in seen.heads[-1]


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("https://Example.com/v1", "example.com"),
        ("https://example.com:80", "example.com:80"),
        ("http://[::1]:8080", "[::1]:8080"),
        ("http://bücher.example", "xn--bcher-kva.example"),
    ],
)
def test_the_host_header_names_only_an_unusual_port(text, host):
    assert Url.parse(text).host_header == host


async def test_an_idle_connection_is_closed(serve, wire, monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.01)
    seen = await wire(SIZED)
    server = await serve("openai", provider={"baseUrl": f"http://{seen.address}/v1"})
    completed(await server.chat())
    await seen.closed.wait()
    completed(await server.chat())
    assert len(seen.connections) == 2


@pytest.mark.parametrize("cause", ["the proxy answered 407", "the proxy: "])
async def test_a_proxy_that_refuses_or_is_down_is_blamed(serve, wire, monkeypatch, cause):
    refusing = await wire(b"HTTP/1.1 407 Who?\r\nContent-Length: 0\r\n\r\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("no_proxy", "example.com")
        monkeypatch.setenv("https_proxy", refusing.address if "407" in cause else down)
        server = await serve("openai", provider={"baseUrl": f"https://{down}/v1"})
        assert cause in failed(await server.chat(), "PROVIDER_UNAVAILABLE").message
