"""A replica dies, freezes or drains, and the others carry on."""

import signal

import pytest

from golemd import Client
from golemd import v1 as pb
from tests.harness.events import completion, read_until, refused, text
from tests.harness.servers import read_all
from tests.harness.workers import BareWorker
from tests.provider import Gate

pytestmark = [pytest.mark.external, pytest.mark.asyncio(loop_scope="module")]


async def whole_turn(replica, key, accepted):
    return await read_all(replica.watch(session_key=key, turn_id=accepted.turn_id))


async def test_a_dead_or_frozen_replica_loses_its_running_turn_and_its_queue_moves(
    start_replicas, postgres, provider
):
    """The three fates share one test, so that they wait out one lease together."""
    survivor, *others = await start_replicas(4, postgres.create_database(), **provider.config())
    victims = dict(zip(("killed", "frozen", "frozen in a commit"), others, strict=True))
    gates, calls, heads, queued = {}, {}, {}, {}
    for key, victim in victims.items():
        provider.script(["seen", gates.setdefault(key, Gate()), " too late"])
        calls[key] = victim.start_chat(session_key=key)
        heads[key] = await read_until(calls[key], "text")
        [queued[key]] = await read_until(victim.start_chat(key, session_key=key), "accepted")

    await victims["killed"].kill()
    victims["frozen"].signal(signal.SIGSTOP)
    stuck = victims["frozen in a commit"]
    frozen = stuck.proxy.at_commit(b"too late", lambda *_: stuck.signal(signal.SIGSTOP))
    for gate in gates.values():
        gate.release()
    await frozen

    ends = {}
    for key in victims:
        events = await whole_turn(survivor, key, heads[key][0])
        ends[key] = completion(events)
        assert (ends[key].status, ends[key].text) == (pb.COMPLETION_STATUS_FAILED, "seen")
        assert events[-2].error.code == pb.ERROR_CODE_OWNER_LOST
        assert completion(await whole_turn(survivor, key, queued[key])).text == key

    for key in "frozen", "frozen in a commit":
        victims[key].signal(signal.SIGCONT)
    assert completion(heads["frozen"] + await read_all(calls["frozen"])) == ends["frozen"]
    for key in "frozen", "frozen in a commit":
        async with Client(victims[key].address) as client:
            await client.ask("awake", key)
        watch = survivor.watch(session_key=key)
        events = [event for _ in range(3) for event in await read_until(watch, "completion")]
        watch.cancel()
        assert text(events) == f"seen{key}awake"
    assert len(provider.requests) == 8


async def test_a_draining_replica_finishes_its_turn_and_hands_its_queue_over(
    start_replicas, postgres, provider
):
    leaving, staying = await start_replicas(2, postgres.create_database(), **provider.config())
    provider.script(["Hel", gate := Gate(), "lo"], ["other", Gate()])
    head = await read_until(running := leaving.start_chat(), "text")
    await read_until(other := leaving.start_chat(session_key="other"), "text")
    [queued] = await read_until(waiting := leaving.start_chat("later"), "accepted")

    leaving.signal(signal.SIGTERM)
    with refused("UNAVAILABLE", "SHUTTING_DOWN"):
        await read_all(waiting)
    assert await staying.cancel(session_key="other")
    assert (await read_all(other))[-1].completion.abort_reason == pb.ABORT_REASON_USER
    gate.release()
    assert completion(head + await read_all(running)).text == "Hello"
    assert await leaving.wait() == 0
    assert completion(await whole_turn(staying, "default", queued)).text == "later"


async def test_a_workers_reply_outlives_the_replica_that_took_its_prompt(start_replicas, postgres):
    leaving, staying = await start_replicas(2, postgres.create_database(), engine="worker")
    worker = await BareWorker.start(leaving)
    await worker.subscribe()
    [accepted] = await read_until(leaving.start_chat(), "accepted")
    await worker.patch((await worker.next("prompt")).reply_id, append={"text": "Hel"})
    assert await leaving.terminate() == 0

    worker.server = staying
    assert (await worker.subscribe())[0].prompt.resumed
    await worker.patch(accepted.turn_id, append={"text": "lo", "offset": 3}, finish={})
    assert completion(await whole_turn(staying, "default", accepted)).text == "Hello"
