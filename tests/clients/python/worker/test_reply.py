import asyncio
import json
import random

import pytest

from golemd import CallError
from golemd import v1 as pb
from golemd.worker import (
    HistoryClearedError,
    LeaseLostError,
    OffsetMismatchError,
    PartIndexError,
    QueueFullError,
    ReplyFinishedError,
    SnapshotMismatchError,
)
from tests.harness.events import kind, read_until

MIB = 1024 * 1024


@pytest.fixture
async def server(serve):
    return await serve()


@pytest.fixture
async def worker(server, start_worker):
    return await start_worker(server)


@pytest.fixture
async def reply(worker):
    return await worker.start_reply("s", reply_id="r")


async def test_every_kind_of_write_is_stored_in_order(reply, worker):
    blob = await worker.client.upload_file(b"x", "s", name="a.txt")
    reply.append_body("draft")
    reply.set_body("é")
    index = reply.add_part(pb.ToolCall(id="c", name="look", arguments_json="{}"))
    reply.append_body("😀")
    reply.add_tool_result(pb.ToolResult(tool_call_id="c", content="found"))
    reply.add_part({"type": "card", "big": 2**70})
    reply.add_part(pb.File(blob_id=blob.id))
    reply.replace_part(index, pb.Part(thinking=pb.Thinking(content="hm")))

    stored = await reply.finalize(stop_reason="end_turn")

    assert (stored.body, stored.stop_reason) == ("é😀", "end_turn")
    assert [(part.WhichOneof("kind"), part.body_offset) for part in stored.parts] == [
        ("thinking", 2),
        ("tool_result", 6),
        ("custom", 6),
        ("file", 6),
    ]
    assert stored.parts[2].custom.type == "card"
    assert json.loads(stored.parts[2].custom.value_json)["big"] == 2**70
    assert (await reply.opened()).body == ""


@pytest.mark.parametrize("seed", range(3))
async def test_random_writes_through_random_cuts_end_as_written(
    server, proxy_to, start_worker, seed
):
    proxy = await proxy_to(server, seed=seed, cut_between=(800, 5000))
    reply = await (await start_worker(proxy)).start_reply("s")
    chance, body, parts = random.Random(seed), "", []
    for step in range(150):
        match chance.choices(
            ["append", "set", "add", "replace", "all", "flush"], [9, 1, 3, 3, 1, 1]
        ):
            case ["append"]:
                reply.append_body(f"é{step}")
                body += f"é{step}"
            case ["set"]:
                reply.set_body(body := f"世{step}")
            case ["add"]:
                reply.add_part(step)
                parts.append(step)
            case ["replace"] if parts:
                reply.replace_part(index := chance.randrange(len(parts)), step)
                parts[index] = step
            case ["all"]:
                reply.set_parts(parts := [step] * (step % 3))
            case ["flush"]:
                await reply.flush()
        await asyncio.sleep(0)
    await reply.finalize()

    [stored] = await server.history(session_key="s")
    assert (stored.body, [int(part.custom.value_json) for part in stored.parts]) == (body, parts)
    assert proxy.cuts > 0


async def test_a_patch_whose_receipt_was_lost_is_applied_once(server, proxy_to, start_worker):
    proxy = await proxy_to(server)
    reply = await (await start_worker(proxy)).start_reply("s")
    watch = server.watch(session_key="s")
    proxy.swallow(requests=False)
    reply.add_part("once")
    await read_until(watch, "edit")
    reply.add_part("later")
    proxy.cut()

    stored = await reply.finalize()
    assert [part.custom.value_json for part in stored.parts] == ['"once"', '"later"']


async def test_writes_merge_while_one_is_in_flight(server, proxy_to, start_worker):
    reply = await (await start_worker(await proxy_to(server, round_trip=0.05))).start_reply("s")
    for number in range(300):
        reply.set_body(str(number))
        await asyncio.sleep(0)
    await reply.finalize()

    events = await read_until(server.watch(session_key="s"), "completion")
    assert [kind(event) for event in events].count("edit") < 100


async def test_a_surrogate_pair_may_be_split_between_appends(reply):
    for piece in ("a\ud83d", "\ude00\0", "\ude00", "\ud83d"):
        reply.append_body(piece)
    assert (await reply.finalize()).body == "a😀\0\ufffd\ufffd"


async def test_parts_that_the_server_shortens_still_pass_the_check(reply, worker):
    reply.add_part(pb.ToolResult(tool_call_id="c", content="x" * 5 * MIB))
    for _ in range(6):
        reply.add_part("y" * 250_000)
    stored = await reply.finalize()

    assert any(part.clipped for part in stored.parts)
    _, whole = await worker.client.download_file(stored.parts[0].tool_result.overflow.blob_id, "s")
    assert len(whole) == 5 * MIB


async def test_a_write_that_is_plainly_wrong_is_refused_at_once_and_changes_nothing(reply):
    reply.append_body("é" * MIB)
    with pytest.raises(CallError, match="body is over its limit"):
        reply.append_body("x")
    with pytest.raises(PartIndexError, match="none at index 0"):
        reply.replace_part(0, {})
    with pytest.raises(TypeError, match="not JSON serializable"):
        reply.add_part(object())
    assert len((await reply.finalize()).body) == MIB


async def test_the_queue_is_bounded_and_has_room_again_after_a_flush(reply):
    part = pb.Thinking(content="x" * 12 * MIB)
    reply.add_part(part)
    reply.add_part(part)
    with pytest.raises(QueueFullError):
        reply.add_part(part)
    await reply.flush()
    reply.add_part(part)
    assert len((await reply.finalize()).parts) == 3


async def test_a_refused_part_keeps_the_text_before_it_and_the_reply_can_be_failed(reply):
    reply.append_body("kept")
    reply.add_part(pb.File(blob_id="missing"))
    reply.append_body(" dropped")

    for write in (reply.flush, reply.finalize):
        with pytest.raises(CallError, match="no blob 'missing'"):
            await write()
    stored = await reply.fail(stop_reason="no_file")
    assert (stored.state, stored.body) == (pb.MESSAGE_STATE_FAILED, "kept")


async def test_a_bound_reply_goes_on_from_what_is_stored(reply, worker):
    reply.append_body("Hé")
    reply.add_part(1)
    await reply.flush()

    bound = await worker.bind_reply("s", "r")
    assert (bound.body, bound.part_count, (await bound.opened()).body) == ("Hé", 1, "Hé")
    bound.append_body("llo")
    await bound.flush()
    assert (await worker.start_reply("s", reply_id="r")).body == "Héllo"

    reply.append_body("stale")
    with pytest.raises(OffsetMismatchError) as caught:
        await reply.flush()
    assert caught.value.body_bytes == 6
    await bound.finalize()
    with pytest.raises(ReplyFinishedError):
        await worker.bind_reply("s", "r")


async def test_finishing_again_succeeds_only_in_the_same_way(reply):
    reply.append_body("secret")
    assert await reply.fail(body="Sorry") == await reply.fail(body="Sorry")
    with pytest.raises(ReplyFinishedError):
        await reply.finalize()
    with pytest.raises(ReplyFinishedError):
        reply.append_body("more")


async def test_a_snapshot_that_differs_is_named(reply):
    reply.append_body("a")
    reply.add_part({"n": 1})
    stored = await reply.finalize()
    stored.body = "b"
    stored.parts[0].custom.value_json = '{"n": 2}'
    stored.state = pb.MESSAGE_STATE_FAILED

    with pytest.raises(SnapshotMismatchError, match="differs in state, body, parts"):
        reply.assert_terminal_snapshot(stored)


async def test_a_reset_refuses_later_writes_with_its_proof(reply, server):
    await server.reset(session_key="s")
    reset = (await read_until(server.watch(session_key="s"), "reset"))[-1]
    reply.append_body("late")

    with pytest.raises(HistoryClearedError) as caught:
        await reply.finalize()
    assert caught.value.reset_sequence == reset.sequence
    assert await server.history(session_key="s") == []


async def test_a_fenced_lease_cannot_write(reply, worker, server):
    await server.replies.AcquireLease(pb.AcquireLeaseRequest(worker_id=worker.lease.worker_id))
    reply.append_body("stale")
    with pytest.raises(LeaseLostError):
        await reply.flush()


async def test_a_block_finalizes_its_reply_or_fails_it(worker, server):
    async with await worker.start_reply("s") as reply:
        reply.append_body("fine")
    with pytest.raises(ZeroDivisionError):
        async with await worker.start_reply("s") as reply:
            reply.append_body("so far")
            reply.append_body(str(1 / 0))

    assert [(m.state, m.body) for m in await server.history(session_key="s")] == [
        (pb.MESSAGE_STATE_COMPLETED, "fine"),
        (pb.MESSAGE_STATE_FAILED, "so far"),
    ]
