"""A worker may subscribe on one replica, patch on a second, and answer a caller on a third."""

import asyncio

import pytest
import pytest_asyncio

from tests.harness.events import completion, eventually, read_until, refused
from tests.harness.servers import read_all
from tests.harness.workers import BareWorker
from tests.replicas.database_proxy import lose_answer

pytestmark = [pytest.mark.external, pytest.mark.asyncio(loop_scope="module")]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def replicas(start_replicas, postgres):
    """The first hears no notification."""
    return await start_replicas(3, postgres.create_database(), deaf=1, engine="worker")


@pytest_asyncio.fixture(loop_scope="module")
async def subscribe(key):
    workers = []

    async def start(replica, **fields):
        workers.append(worker := await BareWorker.start(replica, f"{key} {len(workers)}"))
        await worker.subscribe(**fields)
        return worker

    yield start
    for worker in workers:
        worker.deliveries.cancel()
        await worker.release()


@pytest.mark.parametrize("subscribed", [1, 0], ids=["notified", "deaf"])
async def test_prompts_patches_and_cancels_cross_replicas(replicas, subscribe, key, subscribed):
    worker, caller = await subscribe(replicas[subscribed]), replicas[2]
    call = caller.start_chat("question", session_key=key)
    prompt = await worker.next("prompt")
    assert prompt.message.body == "question"
    for offset, worker.server in enumerate(replicas):
        append = {"text": "abc"[offset], "offset": offset}
        await worker.patch(prompt.reply_id, session_key=key, append=append)
    await worker.patch(prompt.reply_id, session_key=key, finish={})
    assert completion(await read_all(call)).text == "abc"

    call = caller.start_chat(session_key=key)
    prompt = await worker.next("prompt")
    assert await caller.cancel(session_key=key)
    assert (await worker.next("cancel")).reply_id == prompt.reply_id
    with refused("FAILED_PRECONDITION", "REPLY_FINISHED"):
        await worker.patch(prompt.reply_id, session_key=key, append={"text": "late"})
    assert completion(await read_all(call)).text == ""


async def test_each_prompt_goes_to_one_of_the_replicas_workers(replicas, subscribe, key):
    workers = [await subscribe(replica, max_concurrent=1) for replica in replicas]
    calls = [replicas[n % 3].start_chat(str(n), session_key=f"{key}{n}") for n in range(12)]
    answered = []

    async def work(worker):
        while True:
            prompt = await worker.next("prompt")
            answered.append(int(prompt.message.body))
            fields = {"session_key": prompt.session_key, "set_body": prompt.message.body}
            await worker.patch(prompt.reply_id, finish={}, **fields)

    async with asyncio.TaskGroup() as group:
        working = [group.create_task(work(worker)) for worker in workers]
        for number, call in enumerate(calls):
            assert completion(await read_all(call)).text == str(number)
        for task in working:
            task.cancel()
    assert sorted(answered) == list(range(12))


async def test_a_worker_hears_of_messages_and_resets_elsewhere(replicas, subscribe, key):
    worker, other = await subscribe(replicas[1]), await subscribe(replicas[2])
    await other.send(session_key=key, body="news")
    assert (await worker.next("message")).message.body == "news"
    await replicas[0].reset(session_key=key)
    assert (await worker.next("clear")).session_key == key


async def test_a_worker_is_told_when_its_replica_may_have_missed_notices(replicas, subscribe, key):
    worker = await subscribe(replicas[1])
    call = replicas[2].start_chat(session_key=key)
    prompt = await worker.next("prompt")
    replicas[1].proxy.cut()
    with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
        await read_all(worker.deliveries)

    worker.server = replicas[2]
    resumed = (await worker.subscribe())[0].prompt
    assert (resumed.reply_id, resumed.resumed) == (prompt.reply_id, True)
    await worker.patch(prompt.reply_id, session_key=key, set_body="kept", finish={})
    assert completion(await read_all(call)).text == "kept"
    await eventually(replicas[1].ready)


async def test_a_lease_replaced_elsewhere_is_fenced_everywhere(replicas, subscribe, key):
    worker = await subscribe(replicas[1])
    head = await read_until(call := replicas[0].start_chat(session_key=key), "started")
    prompt = await worker.next("prompt")
    await BareWorker.start(replicas[2], worker.lease.worker_id)
    with refused("FAILED_PRECONDITION", "LEASE_LOST"):
        await worker.patch(prompt.reply_id, session_key=key, append={"text": "late"})
    with refused("FAILED_PRECONDITION", "LEASE_LOST"):
        await read_all(worker.deliveries)
    assert completion(head + await read_all(call)).stop_reason == "agent_lost"


async def test_a_patch_whose_commit_went_unanswered_is_applied_once(replicas, subscribe, key):
    worker = await subscribe(replicas[2])
    reply = (await worker.open(session_key=key)).reply
    patch = {"session_key": key, "operation_key": "k", "append": {"text": "just once"}}
    cut = replicas[2].proxy.at_commit(b"just once", lose_answer)
    receipt = await worker.patch(reply.id, **patch)
    assert cut.done()
    worker.server = replicas[1]
    assert await worker.patch(reply.id, **patch) == receipt
    assert (await worker.message(reply.id, session_key=key)).body == "just once"
    await eventually(replicas[2].ready)
