import asyncio
import socket
import ssl
import sys
from collections import Counter

import aiohttp
import pytest
from yarl import URL

from golemd import v1 as pb
from golemd_server import SetupError
from golemd_server.directory.load import load_directory
from golemd_server.rpc.gate import Gate
from golemd_server.web.door import WebDoor
from golemd_server.web.routes import STARTS_PER_ROUND
from tests.engines.agents.observing import SMALL_AGENT
from tests.harness.credentials import Authority, bearer
from tests.harness.events import completion, refused
from tests.harness.servers import read_all
from tests.web.doors import printed_url, token

WITHOUT_EXTRA = "import sys; sys.modules['connectrpc'] = None"


async def test_serve_prints_the_console_and_a_signal_closes_it(spawn, http):
    process = await spawn(engine="worker", gateway={"port": 1}, args=["--web", "127.0.0.1:0"])
    url = await printed_url(process)
    assert not url.endswith(":1/")
    async with http.get(url) as response:
        assert "console.js" in await response.text()
    assert await process.terminate() == 0
    assert '"error"' not in process.log.read_text()


async def test_a_crowd_of_calls_starts_a_few_in_each_round_of_the_loop(serve_web, monkeypatch):
    url, crowd = URL((await serve_web()).url), 4 * STARTS_PER_ROUND
    rounds, now, call = [], 0, Gate.call
    monkeypatch.setattr(Gate, "call", lambda *values: rounds.append(now) or call(*values))
    streams = [await asyncio.open_connection(url.host, url.port) for _ in range(crowd)]
    for _, writer in streams:
        writer.write(
            b"POST /golemd.v1.AssistantService/GetAssistant HTTP/1.1\r\nhost: localhost\r\n"
            b"content-type: application/proto\r\ncontent-length: 0\r\n\r\n"
        )
    while len(rounds) < crowd:
        now += 1
        await asyncio.sleep(0)
    for reader, writer in streams:
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
        writer.close()
    assert max(Counter(rounds).values()) <= STARTS_PER_ROUND


async def test_a_port_in_the_gateway_section_opens_the_door(spawn, http):
    gateway = {"host": "localhost", "port": 0, "token": "${DOOR}"}
    url = await printed_url(await spawn(engine="worker", gateway=gateway, env={"DOOR": "t\n"}))
    assert url.startswith("http://localhost:")
    for headers, status in ({}, 401), (token("t"), 200):
        call = f"{url}golemd.v1.AssistantService/GetAssistant"
        async with http.post(call, json={}, headers=headers) as response:
            assert response.status == status


async def test_nothing_of_the_door_is_loaded_while_it_is_off(spawn):
    gateway = {"token": "${GOLEMD_UNSET}", "port": "${GOLEMD_UNSET:-}"}
    process = await spawn(engine="worker", gateway=gateway, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imports = process.log.read_text()
    assert "golemd_server.rpc.gate" in imports
    for name in "golemd_server.web", "connectrpc", "uvicorn":
        assert name not in imports


async def test_a_missing_extra_is_one_line_and_stops_only_the_option(spawn, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_EXTRA)
    env = {"PYTHONPATH": str(tmp_path)}
    served = await spawn(engine="worker", gateway={"port": 0}, env=env)
    assert "the web door stays closed" in served.log.read_text()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "golemd_server", "serve", "-d", served.dir, "--web", "localhost:0"),
        stderr=asyncio.subprocess.PIPE,
        env=served.env,
    )
    _, said = await process.communicate()
    assert process.returncode == 1
    assert said.decode().splitlines() == [
        "golemd: --web needs an extra: in your clone of golemd, run pip install '.[web]'"
    ]


@pytest.mark.parametrize(
    ("gateway", "listen", "problem"),
    [
        ({}, "3000", "give HOST:PORT"),
        ({}, "unix:/tmp/web", "a browser cannot reach"),
        ({}, "0.0.0.0:0", "no authentication"),
        ({"host": "::"}, None, r"\[::\]:3000 with no authentication"),
        ({"port": 70000}, None, "gateway.port"),
        ({"token": None}, None, "token is empty"),
        ({"token": ""}, None, "token"),
        ({"token": "${GOLEMD_UNSET:-}"}, None, "token"),
        ({"token": "two words"}, None, "no spaces"),
        ({"origins": ["*"]}, None, "no path or wildcard"),
        ({"origins": ["app.example"]}, None, "like https://app.example"),
        ({"origins": ["https://app.example/chat"]}, None, "no path"),
    ],
)
def test_a_wrong_or_unsafe_setting_is_refused(make_directory, gateway, listen, problem):
    with pytest.raises(SetupError, match=problem):
        WebDoor(load_directory(make_directory(gateway=gateway)), listen)


async def test_a_port_that_is_in_use_is_named(serve_web):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        with pytest.raises(SetupError, match=f"{address}: address already in use$"):
            await serve_web(web=address)


async def test_the_gateway_token_guards_only_this_door(serve_web):
    server = await serve_web(gateway={"token": "door"})
    assert completion(await server.chat(session_key="s")).text == "hi"
    assert (await server.refusal("GetSession", headers=token("wrong")))[0] == 401
    assert (await server.call("GetSession", {"sessionKey": "s"}, headers=token("door")))[0] == 200


async def test_the_gateway_token_works_beside_those_of_auth(serve_web):
    server = await serve_web(gateway={"token": "door"}, auth={"tokens": [{"token": "auth"}]})
    for value, status in ("door", 200), ("auth", 200), ("wrong", 401):
        assert (await server.call("GetAssistant", headers=token(value)))[0] == status
    with refused("UNAUTHENTICATED", "UNAUTHENTICATED"):
        await read_all(server.stub.Watch(pb.WatchRequest(), metadata=bearer("door")))


async def test_the_gateway_token_never_widens_its_entry_in_auth(serve_web):
    auth = {"tokens": [{"token": "both", "role": "worker"}]}
    server = await serve_web(gateway={"token": "both"}, auth=auth)
    assert (await server.refusal("ResetSession", headers=token("both")))[0] == 403


async def test_the_gateway_token_is_a_second_tenant_to_an_agent_cli(serve_web, tmp_path):
    agent = SMALL_AGENT | {"stateDir": str(tmp_path / "state")}
    keys = {"engine": "acp", "gateway": {"token": "door"}}
    acme = {"tokens": [{"token": "auth", "tenant": "acme"}]}
    with pytest.raises(SetupError, match=r"gateway\.token.*agent\.sharedHost"):
        await serve_web(auth=acme, agent=agent, **keys)
    await serve_web(auth=acme, agent=agent | {"sharedHost": True}, **keys)
    await serve_web(auth={"tokens": [{"token": "auth"}]}, agent=agent, **keys)


async def connects(server, trusted, folder=None):
    context = ssl.create_default_context(cadata=trusted.pem.decode())
    if folder:
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    try:
        return (await server.call("GetAssistant", ssl=context))[0] == 200
    except aiohttp.ClientConnectionError:
        return False


async def test_tls_follows_its_files_and_keeps_the_last_good_ones(serve_web, tmp_path):
    old, new = Authority("old"), Authority("new")
    server = await serve_web(tls=old.install(tmp_path))
    assert server.url.startswith("https://")
    assert await connects(server, old)
    new.install(tmp_path)
    assert await connects(server, new)
    assert not await connects(server, old)
    (tmp_path / "tls.key").write_text("half written")
    assert await connects(server, new)


async def test_only_a_certificate_of_the_present_client_authority_gets_in(serve_web, tmp_path):
    own, first, second = Authority(), Authority("first"), Authority("second")
    first.install(tmp_path / "first")
    second.install(tmp_path / "second")
    roots = tmp_path / "clients.pem"
    roots.write_bytes(first.pem)
    server = await serve_web(tls=own.install(tmp_path) | {"clientCa": str(roots)})
    folders = None, tmp_path / "first", tmp_path / "second"
    assert [await connects(server, own, each) for each in folders] == [False, True, False]
    roots.write_bytes(second.pem)
    assert [await connects(server, own, each) for each in folders] == [False, False, True]
