import asyncio
import os
import signal
import socket
import stat
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from golemd import v1 as pb
from tests.cli.conftest import GOLEMD
from tests.cli.engines import ESCAPE, Obedient
from tests.harness.credentials import Authority
from tests.provider import Gate


@pytest.fixture
async def server(serve):
    return await serve(engine=Obedient())


async def history(server, key="default"):
    return (await server.stub.GetHistory(pb.GetHistoryRequest(session_key=key))).messages


async def test_a_pipe_gets_the_reply_as_written_and_nothing_else(golemd, server):
    run = await golemd("chat", "-a", server.address, "work")
    assert (run.code, run.out) == (0, f"It is **here**.{ESCAPE}\n")
    assert run.err.splitlines() == [
        r"thinking: Let me look.\x1b]0;owned\x07",
        "warning: retrying",
        'tool: look {"at": 1}',
        r"result: found\x1b]0;owned\x07",
    ]


async def test_standard_input_and_files_go_to_the_named_session(golemd, server, tmp_path):
    (tmp_path / "a.txt").write_text("alpha")
    words = ["chat", "-a", server.address, "-s", "mine"]
    assert (await golemd(*words, stdin="\ufeffé\n".encode())).out == "heard é\n"
    run = await golemd(*words, "--reset", "-f", "a.txt", "read", "this", "-", stdin=b"  piped\n")
    assert run.out == "heard read this\n\n  piped a.txt=alpha\n"
    assert len(await history(server, "mine")) == 2


@pytest.mark.parametrize(
    ("message", "code", "out", "err"),
    [
        ("fail", 1, "partial\n", "error: too busy"),
        ("refuse", 3, "", "refused:"),
        ("pass", 0, "", ""),
    ],
)
async def test_the_exit_code_follows_the_completion(golemd, server, message, code, out, err):
    run = await golemd("chat", "-a", server.address, message)
    assert (run.code, run.out) == (code, out)
    assert err in run.err


async def test_a_turn_that_someone_else_stops_exits_4(start, server):
    chat = await start("chat", "-a", server.address, "hang")
    assert await chat.line() == "waiting\n"
    await server.stub.Cancel(pb.CancelRequest())
    assert (await chat.finish()).code == 4


async def test_an_interrupt_cancels_the_turn_on_the_server(start, server):
    chat = await start("chat", "-a", server.address, "hang")
    assert await chat.line() == "waiting\n"
    chat.process.send_signal(signal.SIGINT)
    assert (await chat.finish()).code == 130
    assert (await history(server))[1].state == pb.MESSAGE_STATE_CANCELLED


async def test_a_reader_that_leaves_cancels_the_turn(launch, server):
    reader, writer = os.pipe()
    os.close(reader)
    chat = await launch(*GOLEMD, "chat", "-a", server.address, "hang", stdout=writer, stderr=PIPE)
    os.close(writer)
    assert await chat.communicate() == (None, b"")
    assert (await history(server))[1].state == pb.MESSAGE_STATE_CANCELLED


async def test_with_nobody_to_ask_a_tool_is_denied_aloud(golemd, server):
    run = await golemd("chat", "-a", server.address, "erase", stdin=b"y\n")
    assert run.out.startswith("kept: ")
    assert "denied: erase needs approval, and there is no terminal" in run.err


async def test_a_guarded_server_takes_a_certificate_and_a_token(golemd, serve, tmp_path):
    authority = Authority()
    (tmp_path / "ca.pem").write_bytes(authority.pem)
    files = authority.install(tmp_path / "tls")
    server = await serve(
        engine=Obedient(),
        tls={**files, "clientCa": str(tmp_path / "ca.pem")},
        auth={"tokens": [{"token": "for-a-worker", "role": "worker"}, {"token": "for-a-client"}]},
    )
    words = ["chat", "hi", "--ca", "ca.pem", "--cert", files["cert"], "--key", files["key"]]
    without, given, found = await asyncio.gather(
        golemd(*words, "-a", server.address),
        golemd(*words, "-a", server.address, env={"GOLEMD_TOKEN": "for-a-client"}),
        golemd(*words, "-d", server.dir),
    )
    assert without.code == 1
    assert "give a token with --token" in without.err
    assert given.out == found.out == "heard hi\n"


async def test_no_server_is_one_line_and_a_failure(golemd):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        run = await golemd("chat", "-a", address, "hi")
    assert (run.code, run.err.count("\n")) == (1, 1)
    assert f"cannot reach a server at {address}" in run.err


@pytest.mark.parametrize(
    ("stdin", "problem"),
    [(b"x" * (2**20 + 1), "over its limit"), (b"\x89PNG", "--attach"), (b"\n", "is empty")],
    ids=["large", "binary", "blank"],
)
async def test_input_that_is_no_message_is_refused(golemd, server, stdin, problem):
    run = await golemd("chat", "-a", server.address, stdin=stdin)
    assert run.code
    assert problem in run.err
    assert not await history(server)


async def test_a_closed_standard_input_does_no_harm(launch, server):
    chat = await launch("sh", "-c", '"$@" <&-', "-", *GOLEMD, "chat", "-a", server.address, "hi")
    assert await chat.wait() == 0


async def test_a_directory_is_not_mistaken_for_a_message(golemd, directory):
    run = await golemd("chat", "desk", "hi")
    assert run.code == 2
    assert "put --dir before it" in run.err


async def test_a_directory_leads_to_its_server_without_that_servers_keys(
    golemd, start, directory, provider
):
    server = await start(
        "serve", "-d", directory, "--listen", "127.0.0.1:0", env={"KEY": provider.key}
    )
    await server.line()
    provider.script("From the server.")
    assert (await golemd("chat", "-d", directory, "hi")).out == "From the server.\n"


async def test_a_directory_leads_to_a_server_until_that_is_killed(golemd, spawn, provider):
    server = await spawn(**provider.config("openai"))
    provider.script("From the server.", "From its own.")
    assert (await golemd("chat", "-d", server.dir, "hi")).out == "From the server.\n"
    assert "turn ended" in server.log.read_text()
    await server.kill()
    assert (await golemd("chat", "-d", server.dir, "hi")).out == "From its own.\n"


async def test_a_directory_that_nobody_holds_is_served_on_a_private_socket(
    start, directory, provider, tmp_path
):
    state = directory / ".golem"
    state.mkdir()
    (state / "address").write_text(f"unix:{tmp_path}/left-by-a-killed-server")
    too_long = tmp_path / ("t" * 120)
    too_long.mkdir()
    provider.script(["one\n", gate := Gate(), "two"])

    chat = await start(
        "chat", "-d", directory, "hi", env={"KEY": provider.key, "TMPDIR": str(too_long)}
    )
    assert await chat.line() == "one\n"
    folder = Path((state / "address").read_text().strip().removeprefix("unix:")).parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    gate.release()
    await chat.finish()
    assert (chat.code, chat.out, chat.err) == (0, "two\n", "")
    assert not folder.exists()
