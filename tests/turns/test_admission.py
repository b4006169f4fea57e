"""Order, limits, retries, cancel and disconnects."""

import asyncio

import pytest

from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, eventually, kinds, read_until, refused, text
from tests.harness.servers import read_all


@pytest.fixture
def gate():
    return asyncio.Event()


async def accepted(server, message="hi", **fields):
    call = server.start_chat(message, **fields)
    return call, (await read_until(call, "accepted"))[-1]


async def status(call):
    return (await read_all(call))[-1].completion.status


def assert_refusal(events, code):
    assert kinds(events) == ["error", "completion"]
    assert (events[0].error.code, events[0].error.retryable) == (code, True)
    assert events[1].completion.status == pb.COMPLETION_STATUS_FAILED
    assert [event.sequence for event in events] == [0, 0]


async def test_a_session_runs_its_turns_in_order_while_others_go_on(serve, gate):
    engine = ScriptedEngine([gate, "one"])
    server = await serve(engine)
    calls = [(await accepted(server, message))[0] for message in ("1", "2", "3")]
    assert completion(await server.chat("other", session_key="b")).text == "other"
    assert [request.message for request in engine.requests] == ["1", "other"]
    gate.set()
    streams = [await read_all(call) for call in calls]
    assert [text(events) for events in streams] == ["one", "2", "3"]
    assert streams[0][-1].sequence < streams[1][0].sequence < streams[2][0].sequence
    assert [m.body for m in await server.history()] == ["1", "one", "2", "2", "3", "3"]


async def test_keys_that_look_alike_are_different_sessions(serve):
    server = await serve()
    keys = ["a", "A", "a ", "a/../a", "a\0", "a\1\1", "é", "e\u0301", "a\nb", "%", "k" * 512]
    for number, key in enumerate(keys):
        await server.chat(str(number), session_key=key)
    for number, key in enumerate(keys):
        assert [m.body for m in await server.history(session_key=key)] == [str(number)] * 2


async def test_max_concurrent_counts_queued_turns_and_stores_nothing_it_refuses(serve, gate):
    server = await serve(ScriptedEngine([gate]), maxConcurrent=2)
    calls = [(await accepted(server))[0] for _ in range(2)]
    assert_refusal(await server.chat(session_key="b", request_id="r"), pb.ERROR_CODE_MAX_CONCURRENT)
    with refused("NOT_FOUND", "NOT_FOUND"):
        await server.session(session_key="b")
    gate.set()
    await asyncio.gather(*map(read_all, calls))
    events = await server.chat("other content", session_key="b", request_id="r")
    assert (text(events), events[0].replayed) == ("other content", False)


async def test_a_burst_is_admitted_exactly_up_to_the_limit(serve, gate):
    server = await serve(ScriptedEngine(*[[gate]] * 50), maxConcurrent=7)
    calls = [server.start_chat(session_key=str(number)) for number in range(50)]
    first = await asyncio.gather(*(call.read() for call in calls))
    assert sum(event.HasField("accepted") for event in first) == 7
    gate.set()
    await asyncio.gather(*map(read_all, calls))


@pytest.mark.parametrize("limit", [0, 2])
async def test_the_queue_limit_counts_waiters_only(serve, gate, limit):
    server = await serve(ScriptedEngine([gate]), maxQueuePerSession=limit)
    calls = [(await accepted(server))[0] for _ in range(limit + 1)]
    assert_refusal(await server.chat(), pb.ERROR_CODE_QUEUE_FULL)
    assert len(await server.history()) == 2 * len(calls)


async def test_on_busy_rejects_or_interrupts(serve, gate):
    server = await serve(ScriptedEngine([gate]), maxConcurrent=2, maxQueuePerSession=1)
    calls = [(await accepted(server))[0] for _ in range(2)]
    assert_refusal(await server.chat(on_busy=pb.ON_BUSY_REJECT), pb.ERROR_CODE_SESSION_BUSY)
    assert text(await server.chat("now", on_busy=pb.ON_BUSY_INTERRUPT)) == "now"
    for call in calls:
        assert (await read_all(call))[-1].completion.abort_reason == pb.ABORT_REASON_USER
    assert text(await server.chat("free", on_busy=pb.ON_BUSY_REJECT)) == "free"


async def test_a_repeated_request_id_replays_before_any_limit(serve, gate):
    engine = ScriptedEngine(["Hel", gate, "lo"])
    server = await serve(engine, maxConcurrent=1)
    first = server.start_chat(request_id="r", reset=True)
    head = await read_until(first, "text")
    during = server.start_chat(request_id="r", reset=True, on_busy=pb.ON_BUSY_INTERRUPT)
    again = await read_until(during, "text")
    gate.set()
    head += await read_all(first)
    for events in (again + await read_all(during), await server.chat(request_id="r", reset=True)):
        assert all(event.replayed for event in events)
        assert kinds(events) == kinds(head)
        assert completion(events) == completion(head)
    assert not any(event.replayed for event in head)
    assert len(engine.requests) == 1


async def test_one_request_id_sent_many_times_at_once_runs_once(serve):
    engine = ScriptedEngine()
    server = await serve(engine)
    streams = await asyncio.gather(*(server.chat(request_id="r") for _ in range(20)))
    assert {completion(events).text for events in streams} == {"hi"}
    assert sum(not events[0].replayed for events in streams) == len(engine.requests) == 1


async def test_a_request_id_belongs_to_its_session_and_its_content(serve):
    server = await serve()
    await server.chat("a", request_id="r")
    for other in ({"message": "b"}, {"message": "a", "context": "more"}):
        with refused("ALREADY_EXISTS", "ID_REUSED"):
            await server.chat(**other, request_id="r")
    assert not (await server.chat("b", request_id="r", session_key="other"))[0].replayed
    assert (await server.chat("a", request_id="r", session_key="default"))[0].replayed


async def test_cancel_stops_the_running_turn_and_leaves_the_queue(serve, gate):
    server = await serve(ScriptedEngine(["part", gate]))
    assert not await server.cancel()
    await read_until(running := server.start_chat(), "text")
    queued, _ = await accepted(server, "next")
    assert await server.cancel()
    assert await status(running) == pb.COMPLETION_STATUS_ABORTED
    assert text(await read_all(queued)) == "next"
    assert not await server.cancel()
    reply = (await server.history())[1]
    assert (reply.body, reply.state) == ("part", pb.MESSAGE_STATE_CANCELLED)


async def test_cancel_can_clear_the_queue_too(serve, gate):
    engine = ScriptedEngine([gate])
    server = await serve(engine)
    calls = [(await accepted(server))[0] for _ in range(3)]
    assert await server.cancel(include_queued=True)
    assert {await status(call) for call in calls} == {pb.COMPLETION_STATUS_ABORTED}
    assert len(engine.requests) == 1


async def test_a_pinned_cancel_hits_only_its_turn_however_often_it_is_sent(serve, gate):
    server = await serve(ScriptedEngine([gate], [gate, "kept"]))
    (first, one), (second, _), (third, three) = [await accepted(server) for _ in range(3)]
    for turn in (three, one):
        assert [await server.cancel(turn_id=turn.turn_id) for _ in range(2)] == [True, False]
    gate.set()
    assert kinds(await read_all(third)) == ["completion"]
    assert await status(first) == pb.COMPLETION_STATUS_ABORTED
    assert text(await read_all(second)) == "kept"
    with refused("NOT_FOUND", "NOT_FOUND"):
        await server.cancel(turn_id="unknown")


async def test_cancel_before_the_engine_has_started_stops_it(open_assistant):
    engine = ScriptedEngine()
    assistant = await open_assistant(engine)
    stream = assistant.chat("hi")
    first, cancelled = await asyncio.gather(anext(stream), assistant.cancel())
    events = [first, *[event async for event in stream]]
    assert cancelled
    assert completion(events).status == pb.COMPLETION_STATUS_ABORTED
    assert not engine.requests


async def test_a_lost_connection_is_not_a_cancel(serve, gate):
    server = await serve(ScriptedEngine(["Hel", gate, "lo"]))
    head = await read_until(call := server.start_chat(), "text")
    call.cancel()
    await eventually(lambda: not server.runtime.journal.feed.readers)
    gate.set()
    rest = server.watch(turn_id=head[0].turn_id, after_sequence=head[-1].sequence)
    assert completion(head + await read_all(rest)).text == "Hello"


async def test_cancel_on_disconnect_stops_running_and_queued_turns(serve, gate):
    server = await serve(ScriptedEngine([gate]))
    turns = [await accepted(server, cancel_on_disconnect=True) for _ in range(2)]
    for call, turn in reversed(turns):
        call.cancel()
        end = completion(await read_all(server.watch(turn_id=turn.turn_id)))
        assert end.abort_reason == pb.ABORT_REASON_USER


async def test_clients_that_leave_at_any_point_leak_nothing(serve, gate):
    flood = ["x" * 100_000] * 15 + [gate]
    server = await serve(ScriptedEngine(*[flood] * 4), maxConcurrent=100)
    await server.cancel()
    before = len(asyncio.all_tasks())
    calls = [
        server.start_chat(session_key=str(n % 4), cancel_on_disconnect=n % 2) for n in range(12)
    ]
    calls += [server.watch(session_key=str(n)) for n in range(6)]
    await asyncio.gather(*(call.read() for call in calls[:16]))
    calls += [server.start_chat(session_key="early")]
    for call in calls:
        call.cancel()
    gate.set()
    runtime = server.runtime
    await eventually(lambda: not (runtime.scheduler.held or runtime.journal.feed.readers))
    await eventually(lambda: len(asyncio.all_tasks()) <= before)
    assert not runtime.scheduler.held_by_tenant
