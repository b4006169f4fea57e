import pytest

from golemd import v1 as pb
from golemd_server import limits
from tests.harness.events import completion, kinds, read_until, refused
from tests.harness.servers import read_all
from tests.harness.workers import BareWorker


def custom(value_json="1"):
    return pb.Part(custom=pb.Custom(type="card", value_json=value_json))


@pytest.fixture
async def worker(serve):
    """A worker with the open reply "r"."""
    worker = await BareWorker.start(await serve("worker", leaseSeconds=600))
    await worker.open(reply_id="r")
    return worker


async def test_each_kind_of_patch_reaches_the_row_and_the_watcher(worker):
    exact = '{"n": 9007199254740993,  "half": "\\ud83d", "big": 1e999}'
    call = pb.Part(tool_call=pb.ToolCall(id="c", name="look", arguments_json="{}"))
    assert (await worker.patch("r", append={"text": "añb"})).body_bytes == 4
    await worker.patch("r", add_parts=[call, custom()])
    await worker.patch("r", replace_part={"index": 1, "part": custom(exact)})
    await worker.patch("r", set_body="abcé", append={"text": "!", "offset": 5})
    reply = await worker.message("r")
    assert (reply.body, reply.parts[1].custom.value_json) == ("abcé!", exact)
    assert [part.body_offset for part in reply.parts] == [3, 3]

    receipt = await worker.patch("r", set_parts={"parts": [custom("2")]}, finish={})
    assert (receipt.part_count, receipt.state) == (1, pb.MESSAGE_STATE_COMPLETED)
    events = await read_all(worker.server.watch(turn_id=reply.turn_id))
    assert kinds(events)[:4] == ["message", "text", "tool_call", "edit"]
    assert (completion(events).text, events[-1].sequence) == ("abcé!", receipt.sequence)
    assert [part.custom.value_json for part in (await worker.message("r")).parts] == ["2"]


async def test_a_refused_patch_changes_nothing_and_blocks_nothing(worker):
    await worker.patch("r", append={"text": "é"}, add_parts=[custom()])
    before = await worker.message("r")
    rest = {"add_parts": [custom()], "finish": {}, "operation_key": "k"}
    for offset in (0, 1, 3):
        with refused("FAILED_PRECONDITION", "OFFSET_MISMATCH") as error:
            await worker.patch("r", append={"text": "x", "offset": offset}, **rest)
        assert error.metadata == {"body_bytes": "2"}
    for index in (-1, 2):
        with refused("OUT_OF_RANGE", "PART_INDEX_OUT_OF_RANGE"):
            await worker.patch(
                "r", set_body="", replace_part={"index": index, "part": custom()}, **rest
            )
    with refused("INVALID_ARGUMENT", "TOO_LARGE"):
        await worker.patch("r", append={"text": "x" * (limits.BODY_BYTES - 1), "offset": 2}, **rest)
    with refused("INVALID_ARGUMENT", "TOO_LARGE"):
        await worker.patch("r", add_parts=[custom()] * limits.PARTS)
    with refused("NOT_FOUND", "NOT_FOUND"):
        await worker.patch("r", set_body="", add_parts=[{"file": {"blob_id": "unknown"}}])
    for wrong in ({}, {"add_parts": [{}]}, {"add_parts": [custom("{")]}, {"finish": {"state": 1}}):
        with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
            await worker.patch("r", **wrong)
    with refused("NOT_FOUND", "NOT_FOUND"):
        await worker.patch("unknown", finish={})
    assert await worker.message("r") == before
    assert (await worker.patch("r", **rest)).state == pb.MESSAGE_STATE_COMPLETED


async def test_a_repeated_key_returns_the_first_receipt_across_a_restart(worker, serve):
    patch = {"append": {"text": "once"}, "add_parts": [custom()], "operation_key": "k"}
    first = await worker.patch("r", **patch)
    await worker.patch("r", append={"text": " more", "offset": 4})
    await worker.server.server.stop()
    worker.server = await serve(dir=worker.server.dir)
    assert await worker.patch("r", **patch) == first
    await worker.patch("r", finish={})
    assert await worker.patch("r", **patch) == first
    with refused("ALREADY_EXISTS", "ID_REUSED"):
        await worker.patch("r", append={"text": "else"}, operation_key="k")
    reply = await worker.message("r")
    assert (reply.body, len(reply.parts)) == ("once more", 1)


async def test_finishing_twice_in_the_same_way_succeeds_and_nothing_else_does(worker):
    finish = {"state": pb.MESSAGE_STATE_FAILED, "stop_reason": "quota"}
    first = await worker.patch("r", set_body="sorry", finish=finish)
    assert await worker.patch("r", set_body="sorry", finish=finish) == first
    assert await worker.patch("r", finish=finish) == first
    for other in ({"finish": {}}, {"set_body": "x", "finish": finish}, {"append": {"offset": 5}}):
        with refused("FAILED_PRECONDITION", "REPLY_FINISHED") as error:
            await worker.patch("r", **other)
        assert error.metadata == {"state": "MESSAGE_STATE_FAILED", "stop_reason": "quota"}


async def test_a_patch_after_a_reset_names_the_reset(worker):
    await worker.patch("r", append={"text": "x"}, operation_key="k")
    await worker.server.reset()
    [reset] = await read_until(worker.server.watch(), "reset")
    await worker.server.reset()
    for late in (
        worker.patch("r", append={"text": "x"}, operation_key="k"),
        worker.open(reply_id="r"),
    ):
        with refused("FAILED_PRECONDITION", "HISTORY_CLEARED") as error:
            await late
        assert error.metadata == {"reset_sequence": str(reset.sequence)}
    with refused("NOT_FOUND", "NOT_FOUND"):
        await worker.message("r")
    assert await worker.server.history() == []


async def test_a_large_part_becomes_a_preview_and_a_blob(worker):
    value = f'"{"x" * 5_000_000}"'
    await worker.patch("r", add_parts=[custom(value)])
    [part] = (await worker.message("r")).parts
    assert part.custom.value_json == value[: limits.PREVIEW_BYTES]
    stored = await worker.server.assistant.download_blob(part.custom.overflow.blob_id)
    assert stored == value.encode()


async def test_a_reply_that_has_used_all_its_room_can_still_finish(worker, monkeypatch):
    monkeypatch.setattr(limits, "TURN_BYTES", 10_000)
    await worker.patch("r", set_body="x" * 6000)
    with refused("INVALID_ARGUMENT", "TOO_LARGE"):
        await worker.patch("r", set_body="y" * 6000)
    assert (await worker.patch("r", finish={})).body_bytes == 6000


@pytest.mark.parametrize(
    ("wrong", "code", "reason"),
    [
        ({"append": {"text": "?", "offset": 1}}, "FAILED_PRECONDITION", "OFFSET_MISMATCH"),
        ({}, "INVALID_ARGUMENT", "INVALID_FIELD"),
    ],
)
async def test_a_stream_answers_in_order_and_stops_at_its_first_refusal(
    worker, wrong, code, reason
):
    await worker.open(reply_id="other", session_key="b")
    patches = []
    for offset in range(300):
        patches.append(worker.request("r", append={"text": "x", "offset": offset}))
        patches.append(worker.request("other", session_key="b", set_body="y" * offset))
    patches += [worker.request("r", **wrong), worker.request("r", set_body="never")]
    call = worker.server.replies.StreamReplyPatches(
        pb.StreamReplyPatchesRequest(patch=patch) for patch in patches
    )
    receipts = []
    with refused(code, reason):
        async for response in call:
            receipts += response.receipts
    assert [receipt.body_bytes for receipt in receipts[::2]] == list(range(1, 301))
    assert [receipt.body_bytes for receipt in receipts[1::2]] == list(range(300))
    assert (await worker.message("r")).body == "x" * 300
