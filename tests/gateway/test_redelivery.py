import asyncio

import pytest

from golemd_server import Attachment, ChannelError, SetupError, start_gateway
from golemd_server.testing import ScriptedEngine
from tests.gateway.memory import MemoryChannel, message
from tests.harness.events import eventually
from tests.harness.proxy import Proxy


def lose_inbox(bot):
    (bot.server.dir / ".golem" / "gateway.db").unlink()


async def test_a_redelivery_neither_runs_nor_posts(launch, gate):
    bot = await launch([gate, "Once"])
    sent = message("hi")
    await asyncio.gather(bot.chat.deliver(sent), bot.chat.deliver(sent))
    await eventually(lambda: bot.asked)
    await bot.chat.deliver(sent)
    gate.set()
    await bot.chat.shows("Once")
    await bot.chat.deliver(sent)
    await bot.restart()
    await bot.chat.deliver(sent)
    await bot.finish()
    assert (bot.asked, bot.chat.history) == (["hi"], [("post", "Once")])


async def test_the_server_knows_a_redelivery_when_the_inbox_is_lost(launch):
    bot = await launch()
    bot.chat.files["f"] = b"x"
    await bot.chat.say_in_group("context that the second try lacks")
    sent = [
        await bot.chat.say("/reset"),
        await bot.chat.say("plain"),
        await bot.chat.say("file", attachments=(Attachment("f"),)),
        await bot.chat.say_in_group("group", mentioned=True),
    ]
    await bot.finish()
    lose_inbox(bot)
    await bot.start()
    for one in sent:
        await bot.chat.deliver(one)
    await bot.finish()
    assert (len(bot.asked), len(bot.chat.history)) == (3, 4)
    assert len(await bot.server.history(session_key="mem::dm:c:ann")) == 4


@pytest.mark.parametrize("mode", ["buffered", "streaming"])
async def test_an_answer_that_was_not_posted_is_posted_by_the_next_start(launch, gate, mode):
    bot = await launch(["Hel", gate, "lo"], streaming={"mode": mode})
    bot.chat.files["f"] = b"x"
    await bot.chat.say_in_group("overheard")
    await bot.chat.say_in_group("hi", mentioned=True, attachments=(Attachment("f"),), raw=object())
    await eventually(lambda: bot.chat.texts if mode == "streaming" else bot.asked)
    await bot.gateway.stop(0)
    gate.set()
    await bot.start()
    await bot.finish()
    assert (bot.asked, bot.chat.texts) == (["hi"], ["Hello"])


async def test_a_split_reply_carries_on_from_the_piece_that_was_not_posted(launch, gate):
    pieces = [letter * 250 for letter in "abc"]
    bot = await launch(" ".join(pieces))

    async def refuse_the_second(text):
        if text == pieces[1] and not gate.is_set():
            gate.set()
            raise ChannelError("slow down", retry_after=3600)

    bot.chat.before_write = refuse_the_second
    await bot.chat.say("hi")
    await gate.wait()
    await bot.restart()
    await bot.finish()
    assert bot.chat.history == [("post", piece) for piece in pieces]


async def test_a_post_that_is_on_its_way_at_shutdown_is_not_made_twice(launch, gate):
    bot = await launch()

    async def slowly(text):
        gate.set()
        await asyncio.sleep(0.05)

    bot.chat.before_write = slowly
    await bot.chat.say("hi")
    await gate.wait()
    await bot.gateway.stop(0)
    assert bot.chat.texts == ["hi"]
    await bot.start()
    await bot.finish()
    assert bot.chat.texts == ["hi"]


async def test_messages_that_come_during_shutdown_are_answered_in_order_later(launch, gate):
    bot = await launch([gate, "1"])
    await bot.chat.say("1")
    stopping = asyncio.create_task(bot.finish())
    await bot.chat.say("2")
    await bot.chat.say("3")
    gate.set()
    await stopping
    assert bot.chat.texts == ["1"]
    await bot.start()
    await bot.chat.shows("1", "2", "3")


async def test_a_reply_that_a_reset_erased_meanwhile_is_left_as_it_stands(launch, gate):
    bot = await launch(["Hel", gate], streaming={"mode": "streaming"})
    await bot.chat.say("hi")
    await bot.chat.shows("Hel")
    await bot.gateway.stop(0)
    await bot.server.reset(session_key="mem::dm:c:ann")
    await bot.start()
    await bot.finish()
    assert (bot.asked, bot.chat.texts) == (["hi"], ["Hel"])


async def test_an_answered_messages_text_does_not_stay_on_disk(launch):
    bot = await launch()
    await bot.chat.say("my private words")
    await bot.finish()
    stored = b"".join(file.read_bytes() for file in bot.server.dir.glob(".golem/gateway.db*"))
    assert b"mem::dm:c:ann" in stored
    assert b"private" not in stored


async def test_a_second_gateway_for_the_directory_is_refused(launch):
    bot = await launch()
    with pytest.raises(SetupError, match="another gateway is running"):
        await start_gateway(bot.server.dir, bot.server.address, adapters={"mem": MemoryChannel()})
    await bot.chat.say("still here")
    await bot.chat.shows("still here")


async def test_a_lost_connection_to_the_server_loses_and_repeats_nothing(serve, cleanup, gate):
    engine, chat = ScriptedEngine(["Hel", gate, "lo"]), MemoryChannel()
    server = await serve(engine)
    proxy = await cleanup.enter_async_context(Proxy(server.address))
    async with await start_gateway(server.dir, proxy.address, adapters={"mem": chat}):
        await chat.say("1")
        await eventually(lambda: engine.requests)
        proxy.cut()
        await chat.say("2")
        proxy.cut()
        gate.set()
        await chat.shows("Hello", "2")
    assert len(engine.requests) == 2
