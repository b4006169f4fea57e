import asyncio
import signal

import psutil

from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.harness.events import eventually

SCRIPT = """
import sys
from golemd import BlockingClient

def shout(word: str):
    return word.upper()

with BlockingClient(sys.argv[1]) as client:
    for event in client.chat("one", tools=[shout]):
        print(event.text.content + event.tool_result.content, end="")
        history = client.run(client.aio.history())
    print(len(history.messages))
    for event in client.chat("two", cancel_on_disconnect=True):
        if event.HasField("text"):
            break
    try:
        for event in client.chat("three", cancel_on_disconnect=True):
            if event.HasField("text"):
                print("waiting", flush=True)
    except KeyboardInterrupt:
        print(client.ask("four"))
"""


async def test_a_script_chats_runs_tools_leaves_a_loop_and_survives_ctrl_c(serve, start_program):
    call = pb.ToolCall(id="c", name="shout", arguments_json='{"word":"a"}', actor=pb.ACTOR_CALLER)
    endless = ["So", asyncio.Event()]
    server = await serve(ScriptedEngine([call, "b"], endless, endless))
    script = await start_program(
        "-W", "error", "-c", SCRIPT, server.address, stderr=asyncio.subprocess.PIPE
    )

    assert await script.stdout.readline() == b"Ab2\n"
    assert await script.stdout.readline() == b"waiting\n"
    await eventually(lambda: psutil.Process(script.pid).status() == psutil.STATUS_SLEEPING)
    script.send_signal(signal.SIGINT)

    assert await script.communicate() == (b"four\n", b"")
    states = [message.state for message in await server.history()]
    assert states[3] == states[5] == pb.MESSAGE_STATE_CANCELLED
