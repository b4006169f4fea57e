import signal

import pytest

from golemd import v1 as pb
from tests.harness.events import completion, read_until, text
from tests.harness.servers import read_all

# Writes "a", and to the message "wait" goes on writing until it gets SIGUSR1.
WORKER = """
import asyncio, signal, sys
from golemd.worker import Worker

async def main():
    go = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, go.set)

    async def answer(prompt, reply):
        reply.append_body("a")
        while prompt.message.body == "wait" and not go.is_set():
            await asyncio.sleep(0.02)
            reply.append_body(".")
        reply.append_body("z")

    worker = Worker(answer, sys.argv[1], worker_id="w")
    worker.on("connection", lambda state: print(state, flush=True))
    await worker.run()

asyncio.run(main())
"""


@pytest.fixture
async def mid_reply(serve, start_program):
    server = await serve("worker", leaseSeconds=1)
    process = await start_program("-c", WORKER, server.address)
    chat = server.start_chat("wait")
    events = await read_until(chat, "text")

    async def ending():
        return completion(events + await read_all(chat))

    return server, process, ending


async def test_a_killed_worker_s_reply_fails_and_keeps_its_text(mid_reply):
    _, process, ending = mid_reply
    process.kill()

    ended = await ending()
    assert (ended.status, ended.stop_reason) == (pb.COMPLETION_STATUS_FAILED, "agent_lost")
    assert ended.text.startswith("a")


async def test_a_paused_worker_wakes_fenced_and_then_works_again(mid_reply):
    server, process, ending = mid_reply
    process.send_signal(signal.SIGSTOP)
    ended = await ending()
    process.send_signal(signal.SIGCONT)

    assert text(await server.chat("next")) == "az"
    assert ended.stop_reason == "agent_lost"
    assert (await server.history())[1].body == ended.text


async def test_a_terminated_worker_finishes_its_reply_first(mid_reply):
    _, process, ending = mid_reply
    process.terminate()
    while await process.stdout.readline() not in (b"disconnected\n", b""):
        pass
    process.send_signal(signal.SIGUSR1)

    ended = await ending()
    assert (ended.status, ended.text[-1]) == (pb.COMPLETION_STATUS_COMPLETED, "z")
    assert await process.wait() == 0


async def test_ctrl_c_fails_the_reply_and_exits(mid_reply):
    _, process, ending = mid_reply
    process.send_signal(signal.SIGINT)

    assert (await ending()).stop_reason == "agent_lost"
    await process.wait()
