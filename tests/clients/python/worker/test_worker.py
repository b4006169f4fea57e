import asyncio

import pytest

from golemd import CallError
from golemd import v1 as pb
from golemd.worker import LeaseLostError, Worker, normalize_message
from golemd_server import limits
from tests.clients.python.reading import survive_a_failed_task_group
from tests.harness.events import completion, eventually, read_until, text
from tests.harness.servers import read_all


class Halting:
    """A handler that writes "a", waits to be let go, and writes "b"."""

    def __init__(self):
        self.prompts = []
        self.go = asyncio.Event()
        self.cancelled = asyncio.Event()

    async def __call__(self, prompt, reply):
        self.prompts.append(prompt)
        reply.append_body("a")
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        reply.append_body("b")


async def chat_until_text(server):
    chat = server.start_chat()
    return chat, await read_until(chat, "text")


@pytest.mark.parametrize(
    ("finish", "status", "body"),
    [
        (lambda reply: reply.flush(), pb.COMPLETION_STATUS_COMPLETED, "HI"),
        (lambda reply: reply.fail(body="Sorry"), pb.COMPLETION_STATUS_FAILED, "Sorry"),
        (lambda reply: reply.refuse(), pb.COMPLETION_STATUS_REFUSED, "HI"),
        (lambda reply: reply.cancel(), pb.COMPLETION_STATUS_ABORTED, "HI"),
    ],
)
async def test_how_the_handler_ends_is_how_the_turn_ends(serve, start_worker, finish, status, body):
    async def answer(prompt, reply):
        reply.append_body(prompt.message.body.upper())
        await finish(reply)

    server = await serve("worker")
    await start_worker(server, answer)
    ended = completion(await server.chat("hi"))
    assert (ended.status, ended.text) == (status, body)


async def raise_error(reply):
    raise ValueError("private detail")


async def await_cancelled_task(reply):
    await survive_a_failed_task_group()
    task = asyncio.create_task(asyncio.Event().wait())
    task.cancel()
    await task


async def add_bad_part(reply):
    reply.add_part(pb.Custom(type="card", value_json="{"))


@pytest.mark.parametrize("fault", [raise_error, await_cancelled_task, add_bad_part])
async def test_a_handler_that_breaks_fails_its_reply_and_is_reported(serve, start_worker, fault):
    async def answer(prompt, reply):
        reply.append_body("So")
        await fault(reply)

    server, reported = await serve("worker"), []
    (await start_worker(server, answer)).on("error", reported.append)

    events = await server.chat()
    ended = completion(events)
    assert (ended.status, ended.text) == (pb.COMPLETION_STATUS_FAILED, "So")
    assert "private" not in str(events)
    assert len(reported) == 1


@pytest.mark.parametrize("away", [False, True], ids=["connected", "away"])
@pytest.mark.parametrize("stop", ["cancel", "reset"])
async def test_ending_the_turn_cancels_the_handler(serve, start_worker, stop, away):
    server, handler = await serve("worker"), Halting()
    worker = await start_worker(server, handler)
    await chat_until_text(server)

    if away:
        await worker.disconnect()
    await getattr(server, stop)()
    await worker.connect()

    await handler.cancelled.wait()
    handler.go.set()
    assert text(await server.chat()) == "ab"


async def test_a_timeout_cancels_the_handler_and_says_so(serve, start_worker):
    server, handler, notices = await serve("worker", timeout=0.5), Halting(), asyncio.Queue()
    (await start_worker(server, handler)).on("cancel", notices.put_nowait)
    await server.chat()
    await handler.cancelled.wait()
    assert (await notices.get()).reason == pb.ABORT_REASON_TIMEOUT


async def test_a_dropped_connection_does_not_start_the_handler_again(serve, proxy_to, start_worker):
    server, handler, states, drops = await serve("worker"), Halting(), [], []
    proxy = await proxy_to(server)
    worker = await start_worker(proxy, handler)
    worker.on("connection", states.append)
    worker.on("disconnect", drops.append)
    chat, events = await chat_until_text(server)

    proxy.cut()
    await eventually(lambda: states == ["connecting", "connected"])
    handler.go.set()

    assert text(events + await read_all(chat)) == "ab"
    assert len(handler.prompts) == len(drops) == 1


async def test_a_prompt_that_was_lost_on_the_way_arrives_resumed(serve, proxy_to, start_worker):
    server, handler = await serve("worker"), Halting()
    proxy = await proxy_to(server)
    await start_worker(proxy, handler)
    handler.go.set()
    proxy.swallow()
    chat = server.start_chat()

    async def is_bound():
        return (await server.session()).running_turn.owner.startswith("worker:")

    events = await read_until(chat, "started")
    await eventually(is_bound)
    proxy.cut()

    assert text(events + await read_all(chat)) == "ab"
    assert [prompt.resumed for prompt in handler.prompts] == [True]


async def test_many_prompts_through_random_cuts_are_each_answered_once(
    serve, proxy_to, start_worker
):
    async def answer(prompt, reply):
        answered.append(prompt.message.body)
        for letter in prompt.message.body:
            reply.append_body(letter)
            await reply.flush()

    server, answered = await serve("worker"), []
    proxy = await proxy_to(server, seed=1, cut_between=(2000, 9000))
    await start_worker(proxy, answer, max_concurrent=3)
    questions = [f"é{number}世" for number in range(10)]

    turns = await asyncio.gather(*(server.chat(q, session_key=q) for q in questions))
    assert [text(events) for events in turns] == sorted(answered) == questions
    assert proxy.cuts > 0


@pytest.mark.parametrize("stop", ["kill", "terminate"])
async def test_a_reply_outlives_a_server_restart(spawn, start_worker, connect, stop):
    server, handler = await spawn(engine="worker"), Halting()
    await start_worker(server, handler)
    seen = asyncio.Event()
    client = connect(server)
    client.on("text", lambda event: seen.set())
    asking = asyncio.create_task(client.ask("Hi"))
    await seen.wait()

    await getattr(server, stop)()
    handler.go.set()
    await server.start()

    assert await asking == "ab"
    assert len(handler.prompts) == 1


async def test_renewal_keeps_one_lease_through_work_that_outlasts_it(serve, start_worker):
    server, handler = await serve("worker", leaseSeconds=1), Halting()
    worker = await start_worker(server, handler)
    first = worker.lease
    chat, events = await chat_until_text(server)

    lasted = first.expire_time.ToMilliseconds() + 1500
    await eventually(lambda: worker.lease.expire_time.ToMilliseconds() > lasted)
    handler.go.set()

    assert text(events + await read_all(chat)) == "ab"
    assert (worker.lease.id, worker.lease.epoch) == (first.id, first.epoch)


async def test_an_injected_clock_times_the_renewals(serve, start_worker):
    class SteppedClock:
        naps = asyncio.Queue()

        def now(self):
            return 0

        async def sleep(self, seconds):
            self.naps.put_nowait((seconds, woken := asyncio.Event()))
            await woken.wait()

    clock = SteppedClock()
    worker = await start_worker(await serve(leaseSeconds=300), clock=clock)
    first = worker.lease
    seconds, woken = await clock.naps.get()
    woken.set()
    await clock.naps.get()

    assert seconds == 100
    assert worker.lease.expire_time.ToNanoseconds() > first.expire_time.ToNanoseconds()


async def test_a_worker_whose_id_was_taken_over_stands_down(serve, start_worker):
    server, handler = await serve("worker"), Halting()
    running = asyncio.create_task(Worker(handler, server.address, worker_id="w").run())
    chat, events = await chat_until_text(server)

    successor = await start_worker(server, worker_id="w")

    with pytest.raises(LeaseLostError, match="another worker took over the id 'w'"):
        await running
    assert handler.cancelled.is_set()
    assert completion(events + await read_all(chat)).stop_reason == "agent_lost"
    await successor.send_message("s", "still mine")


async def test_a_lost_lease_is_replaced_and_announced(serve, start_worker):
    server, handler, leases = await serve("worker"), Halting(), []
    worker = await start_worker(server, handler)
    worker.on("lease", leases.append)
    handler.go.set()

    await server.replies.ReleaseLease(pb.ReleaseLeaseRequest(lease_id=worker.lease.id))

    assert text(await server.chat()) == "ab"
    assert [lease and lease.epoch for lease in leases] == [None, 2]


async def test_a_worker_with_a_given_lease_carries_on_from_the_stored_body(serve, start_worker):
    class Given:
        def current_lease(self):
            return lease

        def subscribe_lease(self, listener):
            return lambda: None

    async def carry_on(prompt, reply):
        reply.append_body(f" after {reply.body}, resumed: {prompt.resumed}")

    server = await serve("worker")
    lease = (await server.replies.AcquireLease(pb.AcquireLeaseRequest(worker_id="w"))).lease
    first = await start_worker(server, Halting(), leases=Given(), channel=server.channel)
    chat, events = await chat_until_text(server)
    await first.dispose()

    await start_worker(server, carry_on, leases=Given())
    assert text(events + await read_all(chat)) == "a after a, resumed: True"


async def test_dispose_fails_unfinished_replies_at_once_and_leaves_no_task(serve):
    server, handler = await serve("worker", leaseSeconds=300), Halting()
    async with Worker(handler, server.address) as worker:
        chat, events = await chat_until_text(server)

    ended = completion(events + await read_all(chat))
    assert (ended.stop_reason, ended.text) == ("agent_lost", "a")
    with pytest.raises(CallError, match="the worker is closed"):
        await worker.connect()
    files = [task.get_coro().cr_code.co_filename for task in asyncio.all_tasks()]
    assert not [file for file in files if "/golemd/worker/" in file]


async def test_a_worker_that_only_listens_is_given_no_prompt(serve, cleanup):
    server, heard = await serve("worker"), asyncio.Queue()
    worker = Worker(address=server.address)
    worker.on("message", heard.put_nowait)
    await cleanup.enter_async_context(worker)
    await read_until(server.start_chat("Hi"), "warning")
    assert (await heard.get()).message.body == "Hi"
    assert (await server.session()).running_turn.waiting_for == pb.WAITING_FOR_FREE_WORKER


async def test_a_worker_listens_sends_syncs_and_reads_under_any_engine(serve, cleanup):
    server, heard = await serve(), asyncio.Queue()
    worker = Worker(address=server.address)
    worker.on("message", heard.put_nowait)
    worker.on("clear", heard.put_nowait)
    await cleanup.enter_async_context(worker)

    await server.chat("Hi", session_key="s")
    notice = await heard.get()
    assert (notice.session_key, notice.message.body) == ("s", "Hi")

    news = {"message_id": "m", "reply_to": notice.message.id, "type": "news", "payload": [1]}
    outcomes = [(await worker.send_message("s", "Extra", **news)).outcome for _ in range(2)]
    assert outcomes == [pb.OUTCOME_CREATED, pb.OUTCOME_DUPLICATE]
    [last] = (await worker.history("s", newest_first=True, page_size=1)).messages
    assert (last.id, last.type, last.payload_json) == ("m", "news", "[1]")

    await worker.sync_session("s", title="Title", metadata={"a": 1})
    session = await worker.sync_session("s", title="")
    assert (session.title, session.metadata_json) == ("", '{"a": 1}')

    await server.reset(session_key="s")
    assert (await heard.get()).reset_sequence > last.sequence


async def test_a_worker_that_the_server_refuses_says_why(serve):
    worker = Worker(Halting(), (await serve("worker")).address, max_concurrent=-1)
    with pytest.raises(CallError, match="max_concurrent"):
        await worker.run()


async def test_a_capacity_over_the_servers_cap_still_gets_prompts(serve, start_worker):
    server, handler = await serve("worker"), Halting()
    handler.go.set()
    await start_worker(server, handler, max_concurrent=10 * limits.WORKER_PROMPTS)
    assert text(await server.chat()) == "ab"


@pytest.mark.parametrize("limit", ["OPEN_REPLIES_PER_SESSION", "OPEN_REPLIES_PER_LEASE"])
async def test_one_open_reply_too_many_is_refused_at_once(serve, start_worker, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    worker = await start_worker(await serve(), retry_for=3600)
    first = await worker.start_reply("s")

    with pytest.raises(CallError, match="finish some") as refusal:
        await asyncio.wait_for(worker.start_reply("s"), 5)
    assert refusal.value.reason == "TOO_MANY_CALLS"
    await first.finalize()
    await worker.start_reply("s")


async def test_a_worker_that_waits_for_a_free_stream_says_why(serve, start_worker, caplog):
    server = await serve("worker", maxStreamsPerTenant=1)
    first = await start_worker(server, Halting())
    second = asyncio.create_task(start_worker(server, Halting()))

    await eventually(lambda: "waiting to subscribe: RESOURCE_EXHAUSTED" in caplog.text)
    await first.dispose()
    await second


def test_a_foreign_message_gains_our_names_and_keeps_its_own():
    foreign = {"message_id": 7, "conversationId": "s", "Body": "", "createdAt": "now", "x": [1]}
    assert normalize_message(foreign) == foreign | {
        "id": "7",
        "session_key": "s",
        "type": None,
        "content": "",
        "sender_id": None,
        "reply_to": None,
        "create_time": "now",
    }
    for value in (None, "text", [{"id": 1}], {"body": "x"}, {"id": ""}, {"id": True}):
        assert normalize_message(value) is None
