import json
import logging
import subprocess
import sys

import pytest

from golemd import v1 as pb
from golemd_server.cli.logs import JsonFormatter, TextFormatter
from tests.harness.credentials import bearer
from tests.harness.events import refused
from tests.harness.servers import read_all
from tests.provider import HttpError

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
SAID, TOKEN = "what-the-user-said", "a-token-that-must-stay-secret"
CARELESS = """
import asyncio

def screen(text):
    return {}[text] if text.startswith("crash") else text

async def fail(text):
    raise ValueError(text)

async def hook(event, context):
    text = event.accepted.message.body
    asyncio.get_running_loop().call_soon(int, text)
    asyncio.ensure_future(fail(text))
    await fail(text)
"""


async def test_the_log_is_json_with_a_turns_ids_and_no_secret_or_message(spawn, provider, tmp_path):
    (tmp_path / "careless.py").write_text(CARELESS)
    provider.script(SAID, HttpError(400, f"cannot take {SAID} with {provider.key}"))
    server = await spawn(
        dir=tmp_path,
        **provider.config("anthropic"),
        auth={"tokens": [{"token": TOKEN, "tenant": "acme"}, {"token": "o", "role": "operator"}]},
        filter="careless:screen",
        hooks={"accepted": "careless:hook"},
        args=["--log-level", "debug"],
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    key, turn_ids = 'line\nbreak "é"', []
    for message in SAID, SAID, f"crash {SAID}":
        metadata = bearer(TOKEN, traceparent=f"00-{TRACE}-00f067aa0ba902b7-01")
        request = pb.ChatRequest(message=message, session_key=key, context=SAID)
        turn_ids.append((await read_all(server.stub.Chat(request, metadata=metadata)))[0].turn_id)
    with refused("UNAUTHENTICATED", "UNAUTHENTICATED"):
        await server.stub.Cancel(pb.CancelRequest(), metadata=bearer(TOKEN + "x"))
    await server.stub.Cancel(pb.CancelRequest(session_key="s"), metadata=bearer("o"))
    await server.terminate()

    text = server.log.read_text()
    for secret in SAID, TOKEN, provider.key:
        assert secret not in text
    # The interpreter lists each module that it imports, and none of these was configured.
    assert "| golemd_server" in text
    for module in "prometheus_client", "opentelemetry", "jwt", "cryptography":
        assert f" {module}\n" not in text
    lines = [json.loads(line) for line in text.splitlines() if not line.startswith("import time:")]
    ended = [line for line in lines if line["message"] == "turn ended"]
    assert [line["turn_id"] for line in ended] == turn_ids
    assert {(x["tenant"], x["session_key"], x["trace_id"]) for x in ended} == {("acme", key, TRACE)}
    assert [(line["level"], line["status"], line.get("reason")) for line in ended] == [
        ("info", "completed", None),
        ("warning", "failed", "provider_rejected"),
        ("warning", "failed", "internal"),
    ]
    assert ended[0]["output_tokens"] > 0
    [crash] = [line for line in lines if "KeyError" in line.get("exception", "")]
    assert "careless.py:5 in screen" in crash["exception"]
    assert (crash["turn_id"], crash["trace_id"]) == (turn_ids[2], TRACE)
    assert any(line["logger"] == "asyncio" for line in lines)
    assert any(line["message"] == "an operator called Cancel" for line in lines)


async def test_a_fault_in_a_handler_is_logged_with_its_ids_and_not_shown(serve, caplog):
    server = await serve()
    server.runtime.engine.check = lambda request: {}[request.message]
    with refused("INTERNAL", "INTERNAL") as seen:
        await server.chat(SAID, session_key="s")
    [record] = caplog.records
    line = JsonFormatter().format(record)
    assert json.loads(line).items() >= {"message": "Chat failed", "session_key": "s"}.items()
    assert SAID not in line + seen.message


@pytest.mark.parametrize("formatter", [JsonFormatter, TextFormatter])
def test_a_traceback_keeps_every_cause_but_no_text(formatter):
    try:
        try:
            raise ExceptionGroup(SAID, [KeyError(SAID), PermissionError(13, SAID, SAID)])
        except ExceptionGroup as group:
            group.add_note(SAID)
            raise RuntimeError("what-the-user-said") from group
    except RuntimeError:
        line = formatter().format(
            logging.makeLogRecord({"name": "a", "levelname": "ERROR", "exc_info": sys.exc_info()})
        )
    for kept in "RuntimeError", "ExceptionGroup", "KeyError", "Permission denied", __file__:
        assert kept in line
    assert SAID not in line


def test_a_session_key_cannot_forge_a_line_of_text():
    forged = "a\n2027-01-01 ERROR \x1b[2J"
    record = {"name": "a", "levelname": "INFO", "msg": forged, "session_key": forged}
    assert TextFormatter().format(logging.makeLogRecord(record)).isprintable()


def test_an_uncaught_exception_goes_through_the_log_too():
    program = f"""
import threading
from golemd_server.cli.logs import configure_logging
configure_logging(json=True)
thread = threading.Thread(target=int, args=[{SAID!r}])
thread.start()
thread.join()
int({SAID!r})
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    lines = [json.loads(line) for line in ran.stderr.splitlines()]
    assert [line["exception"].split()[0] for line in lines] == ["ValueError", "ValueError"]
    assert (ran.returncode, SAID in ran.stderr) == (1, False)
