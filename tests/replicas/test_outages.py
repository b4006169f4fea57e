"""The database goes away, or a connection to it does, and no turn suffers."""

import asyncio

import pytest
import pytest_asyncio

from golemd import Client
from golemd import v1 as pb
from tests.harness.events import completion, eventually, read_until, refused
from tests.harness.postgres import PostgresServer
from tests.harness.servers import read_all
from tests.provider import Gate
from tests.replicas.database_proxy import deliver_late, leave_open, lose_answer, lose_request
from tests.replicas.sql import connect, query

pytestmark = [pytest.mark.external, pytest.mark.asyncio(loop_scope="module")]


@pytest.fixture(scope="module")
def database():
    """A server that no other module uses, since these tests stop it."""
    with PostgresServer() as server:
        yield server


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(database, start_replicas, shared_provider):
    return await start_replicas(2, database.create_database(), **shared_provider.config())


@pytest_asyncio.fixture(loop_scope="module")
async def replicas(running):
    for replica in running:
        await eventually(replica.ready)
    return running


async def chat_to_the_end(replica, message, key):
    """Through the client, which resumes."""
    async with Client(replica.address) as client:
        return [event async for event in client.chat(message, key)]


async def renewals(url, count, owner):
    """Wait until the lease that meets this condition has changed so many times."""
    seen = set()

    async def enough():
        seen.update(await query(url, f"SELECT expire_time FROM owners WHERE {owner}"))
        await asyncio.sleep(0.1)
        return len(seen) > count

    await eventually(enough)


@pytest.mark.parametrize("mode", ["fast", "immediate"], ids=["restart", "crash"])
async def test_a_short_outage_fails_no_turn_and_only_readiness_follows_it(
    replicas, database, provider, key, mode
):
    provider.script(["before ", gate := Gate(), "during"])
    head = await read_until(first := replicas[0].start_chat(session_key=key), "text")
    [queued] = await read_until(second := replicas[1].start_chat("2", session_key=key), "accepted")

    await asyncio.to_thread(database.stop, mode)
    try:
        gate.release()
        for replica, call in zip(replicas, (first, second), strict=True):
            await eventually(replica.unready)
            assert await replica.health("liveness") == "SERVING"
            with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
                await read_all(call)
            with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
                await replica.chat(session_key=key)
    finally:
        await asyncio.to_thread(database.start)
    for replica in replicas:
        await eventually(replica.ready)

    cursor = {"turn_id": head[0].turn_id, "after_sequence": head[-1].sequence}
    end = completion(head + await read_all(replicas[1].watch(session_key=key, **cursor)))
    assert (end.status, end.text) == (pb.COMPLETION_STATUS_COMPLETED, "before during")
    events = await read_all(replicas[0].watch(session_key=key, turn_id=queued.turn_id))
    assert completion(events).text == "2"
    assert len(provider.requests) == 2


async def test_the_replica_that_is_back_first_does_not_reap_the_other(replicas, provider, key):
    early, late = replicas
    provider.script(["before ", gate := Gate(), "after"])
    head = await read_until(late.start_chat(session_key=key), "text")
    for replica in replicas:
        replica.proxy.refusing = True
        replica.proxy.cut()
        await eventually(replica.unready)
    url = early.proxy.target.geturl()
    await query(url, "UPDATE owners SET expire_time = 0")  # As a long outage would leave them.

    early.proxy.refusing = False
    await renewals(url, 3, "expire_time > 0")
    late.proxy.refusing = False
    gate.release()
    end = completion(await read_all(early.watch(session_key=key, turn_id=head[0].turn_id)))
    assert (end.status, end.text) == (pb.COMPLETION_STATUS_COMPLETED, "before after")


@pytest.mark.parametrize("lose", [lose_answer, lose_request, deliver_late, leave_open])
async def test_text_whose_commit_has_an_unknown_outcome_is_stored_once(
    replicas, provider, key, lose
):
    provider.script(["in doubt", gate := Gate(), ", and the rest"])
    cut = replicas[0].proxy.at_commit(b"in doubt", lose)
    chat = asyncio.create_task(chat_to_the_end(replicas[0], "hi", key))
    await cut
    gate.release()
    end = completion(await chat)
    assert (end.status, end.text) == (pb.COMPLETION_STATUS_COMPLETED, "in doubt, and the rest")
    assert (await replicas[1].history(session_key=key))[1].body == end.text
    assert len(provider.requests) == 1


async def test_a_chat_whose_commit_was_lost_is_refused_and_stores_nothing(replicas, provider, key):
    replicas[0].proxy.at_commit(b"in doubt", lose_request)
    with refused("UNAVAILABLE", "STORE_UNAVAILABLE"):
        await replicas[0].chat("in doubt", session_key=key)
    assert await replicas[1].history(session_key=key) == []
    assert provider.requests == []


async def test_a_chat_whose_commit_landed_unanswered_runs_once(replicas, provider, key):
    cut = replicas[0].proxy.at_commit(b"in doubt", lose_answer)
    events = await chat_to_the_end(replicas[0], "in doubt", key)
    assert cut.done()
    assert (completion(events).text, events[0].replayed) == ("in doubt", False)
    assert len(provider.requests) == 1


async def test_a_replica_keeps_its_lease_while_all_its_reads_are_stuck(replicas, key):
    replica, url = replicas[0], replicas[0].proxy.target.geturl()
    await replica.chat(session_key=key)
    async with connect(url) as blocker, blocker.transaction():
        await blocker.execute("LOCK TABLE labels")
        reads = asyncio.gather(*(replica.session(session_key=key) for _ in range(8)))
        await renewals(url, 3, f"id LIKE '%/{replica.pid}/%'")
        assert not reads.done()
    await reads
