"""Any replica serves any call, with notifications and without them."""

import asyncio
import random

import pytest
import pytest_asyncio

from golemd import v1 as pb
from tests.harness.events import completion, kinds, read_until, refused, text
from tests.harness.servers import read_all
from tests.journal.test_blobs import download, upload
from tests.provider import Call, Gate
from tests.replicas.sql import query

pytestmark = [pytest.mark.external, pytest.mark.asyncio(loop_scope="module")]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def replicas(start_replicas, postgres, shared_provider):
    """They start together on an empty database. The first hears no notification."""
    return await start_replicas(3, postgres.create_database(), deaf=1, **shared_provider.config())


@pytest.fixture(params=["notified", "deaf"])
def pair(replicas, request):
    """The replica that must learn of a change, and the one that makes it."""
    return replicas[request.param == "notified"], replicas[2]


async def test_one_sessions_turns_keep_their_order_and_queue_limit(replicas, provider, key):
    provider.script(["first", gate := Gate()])
    calls, heads = [], []
    for number in range(4):
        calls.append(replicas[number % 3].start_chat(f"turn {number}", session_key=key))
        heads.append(await read_until(calls[-1], "accepted"))
    for replica in replicas:
        assert (await replica.chat(session_key=key))[0].error.code == pb.ERROR_CODE_QUEUE_FULL
    session = await replicas[1].session(session_key=key)
    assert len({turn.owner for turn in [session.running_turn, *session.queued_turns]}) == 3

    gate.release()
    turns = [head + await read_all(call) for head, call in zip(heads, calls, strict=True)]
    assert [completion(turn).text for turn in turns] == ["first", "turn 1", "turn 2", "turn 3"]
    after_accepted = [event.sequence for turn in turns for event in turn[1:]]
    assert after_accepted == sorted(after_accepted)
    # The last turn ran where the first did, and its model saw what the others had said.
    assert len(provider.requests[3].body["messages"]) == 7


async def test_a_race_for_the_queue_admits_exactly_its_limit(replicas, provider, key):
    provider.script([Gate()])
    calls = [replica.start_chat(session_key=key) for replica in replicas * 4]
    firsts = await asyncio.gather(*(call.read() for call in calls))
    assert sorted(kinds(firsts)) == ["accepted"] * 4 + ["error"] * 8
    assert await replicas[0].cancel(session_key=key, include_queued=True)
    await asyncio.gather(*map(read_all, calls))


async def test_a_request_id_raced_on_every_replica_runs_once(replicas, provider, key):
    chats = (each.chat("once", session_key=key, request_id="r") for each in replicas * 3)
    turns = await asyncio.gather(*chats)
    assert {(turn[0].turn_id, completion(turn).text) for turn in turns} == {
        (turns[0][0].turn_id, "once")
    }
    assert sum(not turn[0].replayed for turn in turns) == len(provider.requests) == 1
    with refused("ALREADY_EXISTS", "ID_REUSED"):
        await replicas[1].chat("other", session_key=key, request_id="r")


async def test_a_watcher_follows_a_turn_on_another_replica(pair, provider, key):
    here, there = pair
    pieces = [f"é{number}\0 " for number in range(3000)]  # Enough to be compacted as it goes.
    provider.script(["Hel", gate := Gate(), *pieces])
    key += "\0\1'\\\"😀"
    watch, call = here.watch(session_key=key), there.start_chat(session_key=key)
    seen = await read_until(watch, "text")
    gate.release()
    seen += await read_until(watch, "completion")
    watch.cancel()
    assert completion(seen) == completion(await read_all(call))
    assert text(seen) == "".join(["Hel", *pieces])
    assert await here.history(session_key=key) == await there.history(session_key=key)


async def test_cancel_stops_the_engine_on_another_replica(pair, provider, key):
    here, there = pair
    provider.script(["so far", Gate()])
    head = await read_until(call := here.start_chat(session_key=key), "text")
    assert await there.cancel(session_key=key)
    end = completion(head + await read_all(call))
    assert (end.abort_reason, end.text) == (pb.ABORT_REASON_USER, "so far")
    await provider.requests[0].closed


async def test_reset_ends_and_erases_another_replicas_turn(pair, provider, key):
    here, there = pair
    provider.script("a secret", ["so far", Gate()])
    await here.chat(session_key=key)
    await read_until(call := here.start_chat(session_key=key), "text")
    await there.reset(session_key=key)
    assert (await read_all(call))[-1].completion.abort_reason == pb.ABORT_REASON_RESET
    await provider.requests[1].closed
    assert await here.history(session_key=key) == []
    await here.chat(session_key=key)
    assert b"secret" in provider.requests[1].raw
    assert b"secret" not in provider.requests[2].raw


async def test_a_tool_answer_reaches_the_turn_and_the_first_wins(pair, provider, key):
    here, there = pair
    provider.script(Call("look", id="c"))
    tool = {"name": "look", "description": "Looks.", "input_schema_json": '{"type": "object"}'}
    head = await read_until(call := here.start_chat(session_key=key, tools=[tool]), "tool_call")

    async def answer(number):
        request = pb.AnswerToolCallRequest(session_key=key, tool_call_id="c", result=str(number))
        return (await there.stub.AnswerToolCall(request)).accepted

    accepted = await asyncio.gather(*map(answer, range(4)))
    assert sum(accepted) == 1
    assert completion(head + await read_all(call)).text == str(accepted.index(True))


async def test_a_blob_is_uploaded_used_and_downloaded_on_three_replicas(replicas, provider, key):
    data = random.Random(1).randbytes(1_500_000)
    large = await upload(replicas[0], data, session_key=key, name="a.bin")
    note = await upload(replicas[0], b"the note's words", session_key=key, name="note.txt")
    await replicas[1].chat(session_key=key, blob_ids=[note.id])
    assert b"the note's words" in provider.requests[0].raw
    assert await download(replicas[2], large.id, session_key=key) == (large, data)


async def test_watchers_hold_no_connection(replicas, provider, key):
    _, here, there = replicas
    provider.script(["Hel", gate := Gate(), "lo"])
    call = there.start_chat(session_key=key)
    watches = [here.watch(session_key=key) for _ in range(150)]  # PostgreSQL takes 100.
    heads = await asyncio.gather(*(read_until(watch, "text") for watch in watches))
    assert len(here.proxy.links) <= 6
    gate.release()
    for head, watch in zip(heads, watches, strict=True):
        assert completion(head + await read_until(watch, "completion")).text == "Hello"
        watch.cancel()
    await read_all(call)


async def test_replicas_that_start_together_migrate_once(replicas):
    url = replicas[0].proxy.target.geturl()
    [(versions, newest)] = await query(url, "SELECT count(*), max(version) FROM migrations")
    assert versions == newest
    assert await query(url, "SELECT count(*) FROM owners") == [(3,)]
