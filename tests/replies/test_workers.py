"""Prompts, leases and unprompted messages, over the bare stubs."""

import asyncio
from contextlib import nullcontext

import pytest

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, eventually, kinds, read_until, refused
from tests.harness.servers import read_all
from tests.harness.workers import BareWorker


async def subscribed(server, worker_id="w", **fields):
    worker = await BareWorker.start(server, worker_id)
    await worker.subscribe(**fields)
    return worker


async def test_a_workers_finish_becomes_the_completion(serve):
    worker = await subscribed(server := await serve("worker"))
    for state, status, before in [
        (pb.MESSAGE_STATE_COMPLETED, pb.COMPLETION_STATUS_COMPLETED, "done"),
        (pb.MESSAGE_STATE_FAILED, pb.COMPLETION_STATUS_FAILED, "error"),
        (pb.MESSAGE_STATE_REFUSED, pb.COMPLETION_STATUS_REFUSED, "text"),
        (pb.MESSAGE_STATE_CANCELLED, pb.COMPLETION_STATUS_ABORTED, "text"),
    ]:
        call = server.start_chat("ask", payload_json="[1]", context="page")
        prompt = await worker.next("prompt")
        assert (prompt.message.body, prompt.message.payload_json) == ("ask", "[1]")
        assert (prompt.session_key, prompt.context, prompt.resumed) == ("default", "page", False)
        assert (await worker.message(prompt.reply_id)).state == pb.MESSAGE_STATE_STREAMING
        assert await worker.message(prompt.message.id) == prompt.message
        finish = {"state": state, "stop_reason": "why"}
        await worker.patch(prompt.reply_id, append={"text": "answer"}, finish=finish)
        events = await read_all(call)
        end = completion(events)
        assert (end.status, end.stop_reason, end.text) == (status, "why", "answer")
        assert (kinds(events)[-2], "warning" in kinds(events)) == (before, False)
        assert (await worker.message(prompt.reply_id)).state == state


async def test_a_prompt_waits_with_a_warning_until_a_worker_comes_or_time_is_up(serve):
    server = await serve("worker")
    warning = (await read_until(server.start_chat(), "warning"))[-1].warning
    assert "no worker is connected" in warning.message
    assert (await server.session()).running_turn.waiting_for == pb.WAITING_FOR_FREE_WORKER
    await (await subscribed(server)).next("prompt")
    turn = (await server.session()).running_turn
    assert (turn.waiting_for, turn.owner) == (pb.WAITING_FOR_PATCH, "worker:w")

    events = await (await serve("worker", timeout=0.2)).chat()
    assert completion(events).abort_reason == pb.ABORT_REASON_TIMEOUT


async def test_each_prompt_goes_to_one_worker_that_has_room(serve):
    server = await serve("worker")
    workers = [await subscribed(server, name, max_concurrent=2) for name in "ab"]
    for number in range(5):
        await read_until(server.start_chat(session_key=str(number)), "started")
    prompts = [[await worker.next("prompt") for _ in range(2)] for worker in workers]
    assert sorted(prompt.session_key for pair in prompts for prompt in pair) == list("0123")
    assert (await server.session(session_key="4")).state == pb.SESSION_STATE_WAITING

    mine = {"reply_id": prompts[1][0].reply_id, "session_key": prompts[1][0].session_key}
    with refused("PERMISSION_DENIED", "FORBIDDEN"):
        await workers[0].patch(**mine, finish={})
    await workers[1].patch(**mine, finish={})
    assert (await workers[1].next("prompt")).session_key == "4"


@pytest.mark.parametrize("cause", ["USER", "TIMEOUT", "RESET"])
async def test_an_abort_ends_the_turn_and_tells_the_worker(serve, cause):
    server = await serve("worker", timeout=2 if cause == "TIMEOUT" else 300)
    worker = await subscribed(server)
    call = server.start_chat()
    prompt = await worker.next("prompt")
    if cause != "TIMEOUT":
        await (server.cancel() if cause == "USER" else server.reset())
    notice = await worker.next("cancel")
    assert (notice.reply_id, notice.reason) == (
        prompt.reply_id,
        pb.AbortReason.Value(f"ABORT_REASON_{cause}"),
    )
    last = (await read_all(call))[-1]
    assert last.completion.abort_reason == notice.reason
    with refused(
        "FAILED_PRECONDITION", "HISTORY_CLEARED" if cause == "RESET" else "REPLY_FINISHED"
    ):
        await worker.patch(prompt.reply_id, append={"text": "late"})
    if cause == "RESET":
        assert (await worker.next("clear")).reset_sequence == last.sequence + 1


@pytest.mark.parametrize("loss", ["replaced", "released", "expired"])
async def test_a_lost_lease_fails_its_replies_and_is_fenced(serve, loss):
    server = await serve("worker", leaseSeconds=2 if loss == "expired" else 600)
    old = await subscribed(server)
    call = server.start_chat()
    prompt = await old.next("prompt")
    await old.patch(prompt.reply_id, append={"text": "kept"})
    if loss == "replaced":
        assert (await BareWorker.start(server)).lease.epoch == old.lease.epoch + 1
    elif loss == "released":
        await old.release()
    events = await read_all(call)
    end = completion(events)
    assert (end.status, end.stop_reason, end.text) == (
        pb.COMPLETION_STATUS_FAILED,
        "agent_lost",
        "kept",
    )
    assert events[-2].error.code == pb.ERROR_CODE_WORKER_LOST
    for late in (
        lambda: old.patch(prompt.reply_id, finish={}),
        lambda: old.send(body="late"),
        lambda: read_all(old.deliveries),
        old.open,
        old.renew,
        old.subscribe,
    ):
        with refused("FAILED_PRECONDITION", "LEASE_LOST"):
            await late()
    await old.release()


async def test_renewal_keeps_a_reply_past_many_lease_times(serve):
    worker = await BareWorker.start(await serve("worker", leaseSeconds=1.5))
    await worker.open(reply_id="r")

    async def renewed_past_its_first_end():
        lease = await worker.renew()
        assert (lease.id, lease.epoch) == (worker.lease.id, worker.lease.epoch)
        return lease.expire_time.ToMilliseconds() > worker.lease.expire_time.ToMilliseconds() + 3000

    await eventually(renewed_past_its_first_end)
    assert (await worker.patch("r", finish={})).state == pb.MESSAGE_STATE_COMPLETED


@pytest.mark.parametrize("stop", ["kill", "terminate"])
async def test_a_workers_turn_survives_the_server(spawn, stop):
    server = await spawn(engine="worker", leaseSeconds=600)
    worker = await subscribed(server)
    call = server.start_chat()
    prompt = await worker.next("prompt")
    await worker.patch(prompt.reply_id, append={"text": "Hel"})
    seen = await read_until(call, "text")
    await read_until(server.start_chat("next"), "accepted")
    await getattr(server, stop)()
    await server.start()

    again, ready = await worker.subscribe()
    assert (again.prompt.reply_id, again.prompt.resumed) == (prompt.reply_id, True)
    assert [name.reply_id for name in ready.ready.replies] == [prompt.reply_id]
    await worker.patch(prompt.reply_id, append={"text": "lo", "offset": 3}, finish={})
    rest = await read_all(server.watch(turn_id=seen[0].turn_id, after_sequence=seen[-1].sequence))
    assert (kinds(rest), completion(seen + rest).text) == (["text", "done", "completion"], "Hello")
    assert (await worker.next("prompt")).message.body == "next"


async def test_a_worker_that_was_away_misses_no_prompt(serve):
    worker = await subscribed(server := await serve("worker"))
    worker.deliveries.cancel()
    await read_until(server.start_chat("meanwhile"), "started")
    prompts = [each.prompt for each in await worker.subscribe() if each.HasField("prompt")]
    assert (prompts[0] if prompts else await worker.next("prompt")).message.body == "meanwhile"


async def test_unprompted_turns_stand_outside_the_queue_and_join_the_past_once_ended(serve):
    gate, pasts = asyncio.Event(), []

    async def look_back(turn):
        pasts.append([past.entries[-1].completion.text async for past in turn.past()])

    server = await serve(ScriptedEngine(["engine", gate], look_back, look_back))
    worker, other = await subscribed(server), await subscribed(server, "other")
    await read_until(running := server.start_chat(), "text")
    opened = await worker.open(reply_id="r", reply_to="x", type="note")
    assert (opened.outcome, opened.reply.sender_id) == (pb.OUTCOME_CREATED, "w")
    sent = [await worker.send(message_id="m", body="sent") for _ in range(2)]
    assert [each.outcome for each in sent] == [pb.OUTCOME_CREATED, pb.OUTCOME_DUPLICATE]
    for reused in (worker.send(message_id="m", body="else"), worker.open(reply_id="m")):
        with refused("ALREADY_EXISTS", "ID_REUSED"):
            await reused
    assert [(await other.next("message")).message.body for _ in range(3)] == ["hi", "", "sent"]
    assert [turn.reply_id for turn in (await server.session()).unprompted_turns] == ["r"]

    gate.set()
    await read_all(running)
    await server.chat()
    await worker.patch("r", append={"text": "patched"}, finish={})
    duplicate = await worker.open(reply_id="r", reply_to="x", type="note")
    assert (duplicate.outcome, duplicate.reply.body) == (pb.OUTCOME_DUPLICATE, "patched")
    await server.chat()
    assert pasts == [["engine", "sent"], ["engine", "sent", "", "patched"]]
    assert [m.body for m in (await server.history())[:4]] == ["hi", "engine", "patched", "sent"]


async def test_open_replies_are_limited_for_a_session_and_a_lease(serve, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_REPLIES_PER_SESSION", 2)
    monkeypatch.setattr(limits, "OPEN_REPLIES_PER_LEASE", 3)
    worker = await BareWorker.start(await serve())
    for key, holder in [("a", None), ("a", None), ("a", "session"), ("b", None), ("c", "lease")]:
        with refused("RESOURCE_EXHAUSTED", "TOO_MANY_CALLS") if holder else nullcontext() as error:
            await worker.open(session_key=key)
        assert not holder or holder in error.message
    await worker.send(session_key="a", body="a whole message still goes")


async def test_an_unprompted_reply_times_out_too(serve):
    worker = await subscribed(server := await serve(timeout=0.1))
    await worker.open(reply_id="r")
    assert (await worker.next("cancel")).reason == pb.ABORT_REASON_TIMEOUT
    assert (await server.history())[0].state == pb.MESSAGE_STATE_CANCELLED


async def test_sync_creates_a_session_and_changes_only_what_it_names(serve):
    worker = await BareWorker.start(server := await serve())

    async def sync(**fields):
        request = pb.SyncSessionRequest(lease_id=worker.lease.id, **fields)
        session = (await server.replies.SyncSession(request)).session
        return session.title, session.metadata_json

    assert await sync(title="Trip") == ("Trip", "")
    assert await sync(metadata_json='{"a": 1}') == ("Trip", '{"a": 1}')
    assert await sync(title="") == ("", '{"a": 1}')
    await server.reset()
    assert (await server.session()).metadata_json == ""
