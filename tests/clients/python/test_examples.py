import json
import re
import shutil
import signal
import venv
from pathlib import Path

import pytest

from golemd import v1 as pb
from tests.harness.events import completion, kinds, read_until, text
from tests.harness.servers import read_all
from tests.provider import Call, Gate

ROOT = Path(__file__).parents[3]
PACKAGE = ROOT / "clients/python"
EXAMPLES = PACKAGE / "examples"


@pytest.fixture
def run(start_program):
    async def run(*arguments, **options):
        process = await start_program(*arguments, **options)
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output.decode()

    return run


async def try_examples(serve, start_program, run, **options):
    server = await serve("worker")
    worker = await start_program(EXAMPLES / "worker.py", server.address, **options)

    assert await run(EXAMPLES / "chat.py", server.address, "one two", **options) == "ONE TWO \n"
    assert await run(EXAMPLES / "blocking.py", server.address, "three", **options) == "THREE \n"
    shown = await run(EXAMPLES / "channel.py", server.address, "four", **options)
    assert shown.splitlines()[2:] == ["user: three", "bot: THREE ", "user: four", "bot: FOUR "]

    worker.send_signal(signal.SIGTERM)
    assert await worker.wait() == 0
    return server


async def test_the_examples_talk_to_the_example_worker(serve, start_program, run):
    await try_examples(serve, start_program, run)


@pytest.mark.external
@pytest.mark.parametrize(
    "pins",
    [["protobuf==5.29.6", "grpcio==1.69.0"], ["-c", ROOT / "constraints.txt"]],
    ids=["oldest", "newest"],
)
@pytest.mark.one_store
async def test_the_client_installs_and_works_alone(serve, start_program, run, tmp_path, pins):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    pip = ["-m", "pip", "--python", python]
    await run(*pip, "install", "-q", "--no-compile", PACKAGE, *pins)
    installed = {
        package["name"] for package in json.loads(await run(*pip, "list", "--format=json"))
    }
    assert installed - {"typing_extensions"} == {"golemd-client", "grpcio", "protobuf"}

    server = await try_examples(serve, start_program, run, python=python, cwd=tmp_path)
    refused = f"""
import golemd
with golemd.BlockingClient({server.address!r}) as client:
    try:
        client.ask("Hi", "k" * 600)
    except golemd.CallError as error:
        print(error.reason, error.metadata["field"])
"""
    assert await run("-c", refused, python=python, cwd=tmp_path) == "TOO_LARGE session_key\n"


@pytest.mark.external
async def test_a_pydantic_ai_agent_answers_remembers_and_is_cancelled(
    serve, start_program, provider
):
    server = await serve("worker")
    await start_program(
        *(EXAMPLES / "pydantic_ai_worker.py", server.address, "openai-chat:scripted"),
        python=ROOT / ".tools/pydantic-ai/bin/python",
        env={
            "PYTHONPATH": str(PACKAGE),
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "OPENAI_API_KEY": provider.key,
        },
    )
    provider.script(Call("add", {"a": 1, "b": 2}), ["It is ", "3."], ["So", Gate()])

    events = await server.chat("One and two?")
    assert kinds(events)[-5:] == ["tool_call", "tool_result", "text", "done", "completion"]
    assert text(events) == completion(events).text == "It is 3."
    assert [e.tool_result.content for e in events if e.HasField("tool_result")] == ["3"]

    chat = server.start_chat("Why?")
    await read_until(chat, "text")
    sent = [message["content"] for message in provider.requests[2].body["messages"]]
    assert sent[1:] == ["One and two?", "It is 3.", "Why?"]
    await server.cancel()
    await read_all(chat)
    await provider.requests[2].closed


@pytest.mark.external
async def test_the_manual_s_grpcurl_commands_answer_a_chat(serve, start_program):
    assert shutil.which("grpcurl")
    server = await serve("worker")
    page = (ROOT / "docs/workers.md").read_text()
    section = page.partition("## The flow in grpcurl")[2].partition("\n## ")[0]
    commands = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    commands = commands.replace("127.0.0.1:50051", server.address)

    shell = await start_program("-euo", "pipefail", "-c", commands, python="bash")
    output = (await shell.communicate())[0].decode()

    assert shell.returncode == 0
    assert "COMPLETION_STATUS_COMPLETED" in output
    reply = (await server.history(session_key="demo"))[1]
    assert (reply.state, reply.body) == (pb.MESSAGE_STATE_COMPLETED, "Hé there")
    assert reply.parts[0].custom.type == "card"
