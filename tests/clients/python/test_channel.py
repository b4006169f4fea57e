import asyncio

import pytest

from golemd import CallError, Channel, Conversation, UserMessage
from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.clients.python.reading import until
from tests.harness.events import eventually


def texts(conversation):
    return [message.text for message in conversation.messages.values()]


async def test_the_observer_sees_the_message_at_once_then_typing_then_the_reply(serve, connect):
    engine, states = ScriptedEngine(["Hel", "lo"]), []
    client = connect(await serve(engine))
    blob = await client.upload_file(b"x", "s", name="a.txt")
    async with await Channel.create(client, "s", observer=states.append) as channel:
        ended = await channel.send_message(
            "Hi", request_id="q", payload={"a": 1}, blob_ids=[blob.id], document_names=["a.txt"]
        )

    assert ended.text == "Hello"
    assert [state.is_connecting for state in states] == [False, *[True] * (len(states) - 2), False]
    assert [texts(state.conversation) for state in states[:3]] == [[], ["Hi"], ["Hi", ""]]
    user, bot = states[-1].conversation.messages.values()
    assert (user.id, user.blob_ids, user.document_names) == ("q", (blob.id,), ("a.txt",))
    assert user.payload_json == '{"a": 1}'
    assert (bot.text, bot.is_typing) == ("Hello", False)
    assert user.trace_id == bot.trace_id != ""


async def test_create_loads_the_history_and_follows_running_and_queued_turns(serve, connect):
    gate = asyncio.Event()
    client = connect(await serve(ScriptedEngine("1", ["2", gate, "2"], "3")))
    await client.ask("one")
    for message, seen in (("two", "text"), ("three", "accepted")):
        chat = client.chat(message)
        await until(chat, seen)
        await chat.aclose()

    async with await Channel.create(client) as channel:
        assert channel.state.is_connecting
        assert texts(channel.conversation) == ["one", "1", "two", "2", "three", ""]
        gate.set()
        await eventually(lambda: not channel.state.is_connecting)
    assert texts(channel.conversation) == ["one", "1", "two", "22", "three", "3"]


async def test_create_reads_every_page(serve, connect):
    client = connect(await serve())
    for letter in "abc":
        await client.ask(letter * 900_000)
    assert (await client.history()).next_page_token

    async with await Channel.create(client) as channel:
        assert [text[0] for text in texts(channel.conversation)] == list("aabbcc")


async def test_a_given_conversation_takes_the_place_of_the_history(serve, connect):
    client = connect(await serve())
    await client.ask("old")
    conversation = Conversation([UserMessage(id="note", text="kept")])
    async with await Channel.create(client, conversation=conversation) as channel:
        await channel.send_message("new")
    assert texts(channel.conversation) == ["kept", "new", "new"]


@pytest.mark.parametrize(("first", "shown"), [("", []), ("Hello", ["Hello", "Hello"])])
async def test_reset_starts_afresh_with_or_without_a_message(serve, connect, first, shown):
    server = await serve()
    await server.chat("old", session_key="s")
    async with await Channel.reset(connect(server), "s", first) as channel:
        assert texts(channel.conversation) == shown
        assert not channel.state.is_connecting
    assert [message.body for message in await server.history(session_key="s")] == shown


async def test_cancel_ends_the_typing(serve, connect):
    client = connect(await serve(ScriptedEngine(["So", asyncio.Event()])))
    async with await Channel.create(client) as channel:
        sending = asyncio.create_task(channel.send_message("Hi"))
        await eventually(lambda: texts(channel.conversation) == ["Hi", "So"])
        assert await channel.cancel()
        assert (await sending).status == pb.COMPLETION_STATUS_ABORTED
        assert not channel.state.is_connecting


async def test_cancel_does_not_overtake_the_message_that_it_is_meant_for(serve, connect):
    client = connect(await serve(ScriptedEngine(asyncio.Event())))
    async with await Channel.create(client) as channel:
        ended, cancelled = await asyncio.gather(channel.send_message("Hi"), channel.cancel())
    assert cancelled and ended.status == pb.COMPLETION_STATUS_ABORTED


async def test_a_refused_send_or_a_raising_observer_leaves_the_channel_usable(serve, connect):
    client = connect(await serve())
    async with await Channel.create(client, observer=lambda state: 1 / 0) as channel:
        with pytest.raises(CallError, match="blob"):
            await channel.send_message("See", blob_ids=["missing"])
        assert not channel.state.is_connecting
        assert (await channel.send_message("Hi")).text == "Hi"


async def test_a_turn_is_followed_after_its_send_gave_up(serve, connect, proxy_to):
    gate = asyncio.Event()
    proxy = await proxy_to(await serve(ScriptedEngine(["a", gate, "b"])))
    async with await Channel.create(connect(proxy, retry_for=0)) as channel:
        sending = asyncio.create_task(channel.send_message("Hi"))
        await eventually(lambda: texts(channel.conversation) == ["Hi", "a"])
        proxy.refusing = True
        proxy.cut()
        with pytest.raises(CallError):
            await sending
        await eventually(lambda: channel.state.error)

        gate.set()
        proxy.refusing = False
        await eventually(lambda: not channel.state.is_connecting)
        assert (texts(channel.conversation), channel.state.error) == (["Hi", "ab"], None)


async def test_close_ends_a_send_and_silences_the_observer(serve, connect):
    server, states = await serve(ScriptedEngine(["So", asyncio.Event()])), []
    channel = await Channel.create(connect(server), observer=states.append)
    sending = asyncio.create_task(channel.send_message("Hi"))
    await eventually(lambda: texts(channel.conversation) == ["Hi", "So"])
    count = len(states)

    await channel.close()
    for send in (sending, channel.send_message("More")):
        with pytest.raises(CallError, match="the channel is closed"):
            await send
    assert len(states) == count
    assert (await server.session()).state == pb.SESSION_STATE_RUNNING


async def test_a_live_channel_shows_what_others_do_and_its_own_turns_once(
    serve, connect, start_worker
):
    server = await serve()
    heard = []
    client = connect(server, on_run_done=heard.append)
    async with await Channel.create(client, "s", live=True) as channel:
        await channel.send_message("mine")
        await server.chat("theirs", session_key="s")
        await (await start_worker(server)).send_message("s", "news")
        everything = ["mine", "mine", "theirs", "theirs", "news"]
        await eventually(lambda: texts(channel.conversation) == everything)
        assert not channel.state.is_connecting
        assert len(heard) == 1

        await server.reset(session_key="s")
        await eventually(lambda: not channel.conversation.messages)
