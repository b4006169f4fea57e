import asyncio
import json
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from golemd import v1 as pb
from golemd.worker import Worker
from golemd_server import (
    Attachment,
    ChannelError,
    EngineError,
    Outcome,
    ReadReceipt,
    start_gateway,
)
from golemd_server.gateway import answering, notices, running
from golemd_server.gateway.posting import MOST_POSTS
from tests.gateway.memory import MemoryChannel
from tests.harness.events import eventually

STREAMING = {"mode": "streaming"}
KEY = "mem::dm:c:ann"


async def test_a_message_is_a_turn_of_its_senders_session(launch):
    bot = await launch("Hello, Ann")
    sent = await bot.chat.say("hi", sender_name="Ann")
    await bot.chat.shows("Hello, Ann")
    await bot.chat.say("me too", sender_id="bob")
    await bot.chat.shows("Hello, Ann", "me too")

    first, second = bot.engine.requests
    assert (first.session_key, first.request_id) == (KEY, sent.message_id)
    assert (first.message, first.user_id) == ("hi", "mem:ann")
    assert json.loads(first.payload_json)["sender_name"] == "Ann"
    assert second.session_key == "mem::dm:c:bob"


async def test_a_buffered_reply_is_posted_once_it_is_whole(launch, gate):
    bot = await launch(["Hel", gate, "lo"])
    await bot.chat.say("hi")
    await eventually(lambda: bot.asked)
    gate.set()
    await bot.finish()
    assert bot.chat.history == [("post", "Hello")]


@pytest.mark.parametrize("mode", ["buffered", "streaming"])
async def test_a_silent_reply_posts_nothing(launch, mode):
    bot = await launch(["[PA", "SS]"], streaming={"mode": mode})
    await bot.chat.say("hi")
    await bot.finish()
    assert (bot.asked, bot.chat.history) == (["hi"], [])


async def test_a_streamed_reply_is_one_post_that_grows(launch, gate):
    call, result = pb.ToolCall(id="1", name="look"), pb.ToolResult(tool_call_id="1")
    bot = await launch(
        ["Hel", call, gate, result, "lo"], streaming=STREAMING | {"showToolCalls": True}
    )
    await bot.chat.say("hi")
    await bot.chat.shows("Hel\n\n🔧 `look`…")
    gate.set()
    await bot.chat.shows("Hello")
    assert [verb for verb, _ in bot.chat.history].count("post") == 1


async def test_a_channel_that_cannot_edit_is_buffered(launch):
    class Plain(MemoryChannel):
        editable = False

    bot = await launch(
        ["Hel", lambda _: asyncio.sleep(0.02), "lo"], streaming=STREAMING, chat=Plain
    )
    await bot.chat.say("hi")
    await bot.finish()
    assert bot.chat.history == [("post", "Hello")]


async def test_if_a_draft_cannot_be_edited_only_the_whole_reply_is_posted_anew(launch, gate):
    async def rest(turn):
        for letter in "lo, world":
            turn.text(letter)
            await asyncio.sleep(0.005)

    bot = await launch(["Hel", gate, rest], streaming=STREAMING)
    await bot.chat.say("hi")
    await bot.chat.shows("Hel")
    bot.chat.posts.clear()
    gate.set()
    await bot.finish()
    assert bot.chat.history == [("post", "Hel"), ("post", "Hello, world")]


async def test_a_typing_sign_that_will_not_be_cancelled_does_not_hold_the_answer(launch, gate):
    class Stubborn(MemoryChannel):
        async def typing(self, message):
            gate.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    bot = await launch([gate, "Hello"], chat=Stubborn)
    await bot.chat.say("hi")
    await bot.chat.shows("Hello")


async def test_long_replies_keep_their_order(launch):
    words = [[f"{letter}{n}" for n in range(300)] for letter in "abc"]
    bot = await launch(*map(" ".join, words))
    for text in "123":
        await bot.chat.say(text)
    await bot.finish()
    assert bot.asked == ["1", "2", "3"]
    assert " ".join(bot.chat.texts).split() == [word for reply in words for word in reply]


async def test_a_huge_reply_goes_as_a_file(launch):
    bot = await launch(text := "word " * 300_000)
    await bot.chat.say("hi")
    await bot.finish()
    assert bot.chat.texts[MOST_POSTS:] == [notices.CUT_SHORT]
    assert bot.chat.sent_files == {"reply.md": text.encode()}


async def test_a_workers_edits_and_files_reach_the_chat(launch, gate, cleanup):
    bot = await launch(engine="worker", streaming=STREAMING)

    async def write(prompt, reply):
        if prompt.message.body == "pass":
            reply.set_body("[PASS]")
            return
        reply.append_body("a" * 250 + " " + "b" * 250)
        await gate.wait()
        blob = await bot.server.assistant.upload_blob(b"1,2", session_key=KEY, name="x.csv")
        reply.set_body("Short.")
        reply.add_part(pb.Part(file=pb.File(blob_id=blob.id, name="sums.csv")))

    worker = asyncio.create_task(Worker(write, bot.server.address).run())
    cleanup.push_async_callback(asyncio.wait, [worker])
    cleanup.callback(worker.cancel)
    await bot.chat.say("hi")
    await bot.chat.shows("a" * 250, "b" * 250)
    gate.set()
    await bot.chat.say("pass")
    await bot.finish()
    assert (bot.chat.texts, bot.chat.sent_files) == (["Short."], {"sums.csv": b"1,2"})


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (["Part", RuntimeError("/srv/secret")], ["Part", notices.FAILED]),
        (EngineError(pb.ERROR_CODE_PROVIDER_AUTH, "key sk-1 is wrong"), [notices.FAILED]),
        (Outcome(refused=True), ["Sorry, I can't help with that."]),
        (
            ["Cut", Outcome(stop_reason="max_tokens")],
            ["Cut", "This reply reached its length limit."],
        ),
    ],
)
async def test_a_failure_is_told_briefly_and_without_internals(launch, script, expected):
    bot = await launch(script)
    await bot.chat.say("hi")
    await bot.chat.say("next")
    await bot.chat.shows(*expected, "next")


async def test_a_timeout_is_told(launch, gate):
    bot = await launch(gate, timeout=0.05)
    await bot.chat.say("hi")
    await bot.chat.shows("This took too long, so I stopped.")


async def test_a_request_that_the_server_refuses_is_told(launch):
    bot = await launch()
    await bot.chat.say("x" * (2**20 + 1))
    await bot.chat.shows(notices.FAILED)


async def test_a_full_queue_is_told_at_once(launch, gate):
    bot = await launch([gate, "first"], maxQueuePerSession=0)
    await bot.chat.say("1")
    await bot.chat.say("2")
    await bot.chat.shows("I am still on your earlier messages. Please send this again later.")


async def test_messages_wait_while_the_server_is_full_and_can_be_stopped(launch, gate, monkeypatch):
    monkeypatch.setattr(answering, "DELAY_NOTICE_SECONDS", 0.5)
    monkeypatch.setattr(running, "BACKLOG", 1)
    bot = await launch([gate, "first"], maxConcurrent=1)
    await bot.chat.say("1")
    await eventually(lambda: bot.asked)
    await bot.chat.say("kept", sender_id="bob")
    await bot.chat.say("over the backlog", sender_id="bob")
    await bot.chat.say("withdrawn", sender_id="cy")
    await bot.chat.say("/stop", sender_id="cy")
    await eventually(lambda: {"Stopped.", notices.DELAYED} <= set(bot.chat.texts))
    gate.set()
    await bot.finish()
    assert bot.asked == ["1", "kept"]
    assert {"first", "kept"} <= set(bot.chat.texts)


async def test_a_post_is_tried_again_unless_it_is_refused_for_good(launch):
    bot = await launch()
    errors = [ChannelError("blocked"), ChannelError("busy", retry_after=0)]

    async def fail(text):
        if errors:
            raise errors.pop(0)

    bot.chat.before_write = fail
    await bot.chat.say("1")
    await bot.chat.say("2")
    await bot.finish()
    assert bot.chat.texts == ["2"]


async def test_attachments_reach_the_engine(launch):
    async def describe(turn):
        blob, data = await turn.blob(turn.request.blob_ids[0])
        turn.text(f"{blob.name[-5:]} {blob.media_type} {data.decode()}")

    bot = await launch(describe)
    bot.chat.files["f"] = b"content"
    await bot.chat.say("", attachments=(Attachment("f", "é" * 300 + ".txt"),))
    await bot.chat.shows("é.txt text/plain content")


async def test_a_file_that_cannot_be_had_is_told_and_runs_nothing(launch):
    bot = await launch()
    await bot.chat.say("big", attachments=(Attachment("f", size=2**25 + 1),))
    await bot.chat.say("gone", attachments=(Attachment("f"),))
    await bot.chat.shows(notices.too_large(2**25), notices.NO_DOWNLOAD)
    assert not bot.asked


async def test_half_a_surrogate_pair_is_survived(launch):
    bot = await launch()
    await bot.chat.say("a\ud83d\x00", sender_name="\udc00", raw={1: "\ud800"})
    await bot.chat.shows("a\ufffd\x00")


async def test_read_receipts_reach_the_listener(serve):
    server, chat, receipts = await serve(), MemoryChannel(), []
    receipt = ReadReceipt(
        channel_type="mem", chat_id="c", message_id="p", reader_id="a", read_time=datetime.now(UTC)
    )
    async with await start_gateway(
        server.dir, server.address, adapters={"mem": chat}, on_read_receipt=receipts.append
    ):
        chat.on_read_receipt(receipt)
    assert receipts == [receipt]


async def test_stopping_mid_reply_leaves_no_task(launch, gate):
    bot = await launch(["Hel", gate], streaming=STREAMING)
    await bot.chat.say("hi")
    await bot.chat.shows("Hel")

    def tasks():
        return [task for task in asyncio.all_tasks() if "golemd_server/gateway/" in repr(task)]

    assert tasks()
    await bot.gateway.stop(0)
    assert not tasks()


async def test_a_reply_that_is_slow_to_measure_holds_up_no_other_chat(launch):
    measuring, go_on = threading.Event(), threading.Event()

    class Slow(MemoryChannel):
        def length(self, text):
            if text == "[[[":
                measuring.set()
                go_on.wait(5)
            return len(text)

    bot = await launch(chat=Slow)
    await bot.chat.say("[[[")
    await eventually(measuring.is_set)
    await bot.chat.say("hi", chat_id="other")
    await bot.chat.shows("hi")
    go_on.set()
    await bot.chat.shows("hi", "[[[")
