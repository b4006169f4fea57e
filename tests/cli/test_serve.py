import json
import resource
import signal
import sys
from asyncio.subprocess import PIPE
from importlib.metadata import version

import pytest

from golemd import Client
from golemd import v1 as pb
from golemd_server.cli.serve import raise_open_file_limit
from tests.harness.credentials import Authority
from tests.harness.events import eventually
from tests.provider import Gate


@pytest.fixture
def serving(start, directory, provider):
    async def serving(*words, listen="127.0.0.1:0"):
        server = await start(
            "serve", "--dir", directory, "--listen", listen, *words, env={"KEY": provider.key}
        )
        server.address = (await server.line()).split()[-1]
        server.example = (await server.line()).removeprefix("Try: ")
        return server

    return serving


async def logged(server, text):
    while text not in (line := (await server.process.stderr.readline()).decode()):
        assert line


async def test_version_and_help(golemd):
    assert (await golemd("--version")).out == f"golemd {version('golemd')}\n"
    commands = (await golemd("--help")).out.partition("Commands:")[2]
    assert {"init", "serve", "chat"} <= set(commands.split())
    assert "..." not in commands


async def test_init_creates_a_directory_once(golemd, tmp_path):
    run = await golemd("init", "my bot", "--engine", "worker", "--name", "desk")
    assert "golemd serve --dir 'my bot'" in run.out
    assert "\nname: desk\nengine: worker" in (tmp_path / "my bot/golem.yaml").read_text()
    run = await golemd("init", "my bot")
    assert (run.code, run.err) == (1, "golemd: my bot/golem.yaml already exists\n")


async def test_what_cannot_start_is_one_line_and_a_failure(golemd, directory):
    run = await golemd("serve", "--dir", directory)
    assert (run.code, run.out, run.err.count("\n")) == (1, "", 1)
    assert "golem.yaml:6: provider.apiKey needs ${KEY}" in run.err


async def test_serve_takes_its_options_warns_of_unknown_keys_and_never_loads_rich(
    serving, directory
):
    with (directory / "golem.yaml").open("a") as file:
        file.write("timeot: 3\n")
    (directory.parent / "rich.py").write_text("raise SystemExit('rich was imported')")
    server = await serving("--health-listen", "127.0.0.1:0", "--log-level", "warning")
    async with Client((await server.line()).split()[-1]) as probe:
        assert await probe.is_serving()
    server.process.terminate()
    assert (await server.finish()).code == 0
    assert "unknown key timeot is ignored; did you mean" in json.loads(server.err)["message"]


@pytest.mark.parametrize("is_hurried", [False, True])
async def test_a_signal_drains_and_a_second_one_hurries(serving, provider, is_hurried):
    provider.script(["one", gate := Gate(), " two"])
    server = await serving()
    async with Client(server.address) as client:
        async for event in client.chat("hi"):
            if event.text.content == "one":
                server.process.terminate()
                await logged(server, "SIGTERM")
                server.process.send_signal(signal.SIGINT) if is_hurried else gate.release()
    end = event.completion
    expected = ("one", pb.ABORT_REASON_SHUTDOWN) if is_hurried else ("one two", 0)
    assert (end.text, end.abort_reason) == expected
    assert (await server.finish()).code == 0


async def test_a_signal_cuts_a_slow_start_short(start, directory, provider):
    stuck = "import pathlib, sys; pathlib.Path('began').touch(); sys.stdin.read()"
    with (directory / "golem.yaml").open("a") as file:
        file.write(
            f"mcp: {json.dumps({'stuck': {'command': sys.executable, 'args': ['-c', stuck]}})}"
        )
    server = await start(
        "serve", "-d", directory, "--listen", "127.0.0.1:0", env={"KEY": provider.key}
    )
    await eventually((directory / "began").exists)
    server.process.terminate()
    await server.finish()
    assert (server.code, server.out) == (0, "")


def test_the_open_file_limit_is_raised():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        raise_open_file_limit()
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= min(10_240, before[1])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.external
@pytest.mark.parametrize(
    ("listen", "is_guarded"), [("127.0.0.1:0", False), ("127.0.0.1:0", True), ("unix:socket", True)]
)
async def test_the_printed_grpcurl_line_works(
    serving, launch, provider, directory, listen, is_guarded
):
    if is_guarded:
        with (directory / "golem.yaml").open("a") as file:
            file.write(f"tls: {Authority().install(directory)}\nauth: {{tokens: [token: abc]}}")
    provider.script("Hello yourself.")
    server = await serving(listen=listen)
    grpcurl = await launch("sh", "-c", server.example, stdout=PIPE, env={"GOLEMD_TOKEN": "abc"})
    out, _ = await grpcurl.communicate()
    assert grpcurl.returncode == 0
    assert b'"text": "Hello yourself."' in out
