import asyncio

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.testing import ScriptedEngine
from tests.harness.events import read_until, refused, text


async def test_pages_of_any_size_give_every_message_once_in_either_order(serve):
    server = await serve()
    assert await server.history() == []
    await server.chat("erased")
    await server.chat("", reset=True)
    for number in range(4):
        await server.chat(str(number))
    whole = await server.history()
    assert [message.body for message in whole] == list("00112233")
    assert [message.reply_to for message in whole[1::2]] == [message.id for message in whole[::2]]
    for size in (1, 2, 3, 8, 5000):
        assert await server.history(page_size=size) == whole
        assert await server.history(page_size=size, newest_first=True) == whole[::-1]
    page = await server.stub.GetHistory(pb.GetHistoryRequest(page_size=3))
    assert len(page.messages) == 3
    for wrong in ({"page_token": "junk"}, {"page_token": page.next_page_token, "newest_first": 1}):
        with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
            await server.history(**wrong)


async def test_a_snapshot_and_a_watch_from_its_sequence_make_the_whole_reply(serve):
    gate = asyncio.Event()
    server = await serve(ScriptedEngine(["Hel", gate, "lo"]))
    await read_until(server.start_chat(payload_json='{"n": 9007199254740993}'), "text")
    page = await server.stub.GetHistory(pb.GetHistoryRequest())
    asked, reply = page.messages
    assert asked.payload_json == '{"n": 9007199254740993}'
    assert (reply.state, reply.sequence) == (pb.MESSAGE_STATE_STREAMING, page.sequence)
    gate.set()
    rest = await read_until(server.watch(after_sequence=page.sequence), "completion")
    assert reply.body + text(rest) == "Hello"


async def test_parts_know_their_place_in_the_body(serve):
    think = pb.Thinking(content="hm ")
    script = [think, think, "é", pb.ToolCall(id="c"), pb.ToolResult(tool_call_id="c"), "x", think]
    server = await serve(ScriptedEngine(script))
    await server.chat()
    parts = (await server.history())[1].parts
    assert [(part.WhichOneof("kind"), part.body_offset) for part in parts] == [
        ("thinking", 0),
        ("tool_call", 2),
        ("tool_result", 2),
        ("thinking", 3),
    ]
    assert parts[0].thinking.content == "hm hm "


async def test_the_largest_messages_still_fit_a_default_client(serve):
    async def largest(turn):
        turn.thinking("t" * limits.THINKING_BYTES)
        turn.text("b" * limits.BODY_BYTES)
        for number in range(20):
            turn.tool_result(pb.ToolResult(tool_call_id=str(number), content="r" * 250_000))
        for _ in range(limits.PARTS - 30):
            turn.tool_result(pb.ToolResult(tool_call_id="i" * 256, content="small"))

    server = await serve(ScriptedEngine(largest, largest))
    for _ in range(2):
        stream = server.assistant.chat(
            "q" * limits.MESSAGE_BYTES, payload_json=f'"{"p" * 250_000}"'
        )
        assert [e async for e in stream][-1].completion.status == pb.COMPLETION_STATUS_COMPLETED
    messages = await server.history()
    assert [len(message.body) for message in messages] == [limits.MIB, 2 * limits.MIB] * 2
    assert len(messages[1].parts) == limits.PARTS - 9
    assert messages[1].parts[1].clipped
    assert messages[1].parts[1].tool_result.tool_call_id == "0"
    watch = server.watch(turn_id=messages[1].turn_id)
    assert len((await read_until(watch, "tool_result"))[-1].tool_result.content) == 250_000
