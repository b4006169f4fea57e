"""Reading the journal from a cursor, live and afterwards."""

import asyncio

from golemd import v1 as pb
from golemd_server.journal import feed
from golemd_server.testing import ScriptedEngine
from tests.harness.events import completion, eventually, kind, kinds, read_until, refused, text
from tests.harness.servers import read_all


def flat(events):
    """One item for each step of the sequence, so that differently cut streams compare equal."""
    items = []
    for event in events:
        data = (event.text.content or event.thinking.content).encode()
        start = event.sequence - len(data) + 1
        items += [(start + n, kind(event), byte) for n, byte in enumerate(data)]
        items += [] if data else [(event.sequence, kind(event), event.completion.text)]
    return items


async def stored_rows(server):
    async with server.runtime.journal.read() as connection:
        return (await connection.fetch("SELECT count(*) FROM events"))[0][0]


async def test_every_cursor_resumes_exactly_before_and_after_compaction(serve):
    gate = asyncio.Event()
    thoughts = [pb.Thinking(content="hm"), pb.Thinking(content="é")]
    script = [*thoughts, "a", "ñ😀", "b", pb.ToolResult(content="r"), "c", "d", gate]
    server = await serve(ScriptedEngine(script))
    call = server.start_chat()
    live = await read_until(call, "tool_result")
    while not text(live).endswith("d"):
        live += await read_until(call, "text")

    async def check_every_cursor(last_kind):
        whole = flat(live)
        assert [item[0] for item in whole] == list(range(1, len(whole) + 1))
        for cursor, (_, _, byte) in enumerate(whole):
            watch, got = server.watch(after_sequence=cursor), []
            if isinstance(byte, int) and byte & 0xC0 == 0x80:
                with refused("OUT_OF_RANGE", "CURSOR_OUT_OF_RANGE"):
                    await watch.read()
                continue
            while not got or got[-1].sequence < len(whole):
                got.append(await watch.read())
            watch.cancel()
            assert flat(got) == whole[cursor:]
            assert kind(got[-1]) == last_kind

    await check_every_cursor("text")
    gate.set()
    live += await read_all(call)
    await check_every_cursor("completion")
    assert await stored_rows(server) == len(kinds(live))


async def test_a_cursor_past_the_end_is_out_of_range(serve):
    server = await serve()
    with refused("OUT_OF_RANGE", "CURSOR_OUT_OF_RANGE"):
        await server.watch(after_sequence=1).read()
    last = (await server.chat())[-1]
    for turn_id in ("", last.turn_id):
        with refused("OUT_OF_RANGE", "CURSOR_OUT_OF_RANGE"):
            await server.watch(after_sequence=last.sequence + 1, turn_id=turn_id).read()
    assert await read_all(server.watch(after_sequence=last.sequence, turn_id=last.turn_id)) == []


async def test_watchers_of_a_session_that_does_not_exist_yet_all_see_its_turn(serve):
    server = await serve(ScriptedEngine(list("streamed")))
    watchers = [server.watch(session_key="soon") for _ in range(30)]
    await eventually(lambda: sum(map(len, server.runtime.journal.feed.readers.values())) == 30)
    events = await server.chat(session_key="soon")
    for watcher in watchers:
        assert flat(await read_until(watcher, "completion")) == flat(events)


async def test_watching_one_turn_leaves_out_the_turns_around_it(serve):
    gate = asyncio.Event()
    server = await serve(ScriptedEngine(["a", gate, "b"]))
    head = await read_until(first := server.start_chat(), "text")
    queued = await read_until(second := server.start_chat("second"), "accepted")
    gate.set()
    for events in (head + await read_all(first), queued + await read_all(second)):
        assert flat(await read_all(server.watch(turn_id=events[0].turn_id))) == flat(events)


async def test_a_reader_that_does_not_read_delays_nobody_and_holds_little(serve):
    pieces = [f"{number:05}" * 2000 for number in range(150)]
    server = await serve(ScriptedEngine(pieces, pieces))
    stalled = server.assistant.watch()
    await server.reset(session_key="other")
    first = asyncio.ensure_future(anext(stalled))
    for _ in range(2):
        assert completion(await server.chat()).text == "".join(pieces)

    [reader] = server.runtime.journal.feed.readers["default\ndefault"]
    assert sum(chunk.size for chunk in reader._chunks) < 2_000_000
    events = [await first]
    while kinds(events).count("completion") < 2:
        events.append(await anext(stalled))
    await stalled.aclose()
    assert text(events) == "".join(pieces) * 2


async def test_a_long_turn_is_compacted_as_it_goes(serve):
    gate = asyncio.Event()
    server = await serve(ScriptedEngine(["x" * 500] * 100 + [pb.Process(), gate]))
    await read_until(server.start_chat(), "process")
    assert await stored_rows(server) < 30


async def test_records_keep_their_place_and_reach_no_client(serve):
    pasts = []

    async def write(turn):
        for piece in "ab":
            turn.text(piece)
            await turn.flush()
        turn.record("signature", b"private")
        turn.text("c")

    async def look_back(turn):
        pasts.extend([past async for past in turn.past()])
        pasts.append([past async for past in turn.past(after=pasts[0].place)])

    server = await serve(ScriptedEngine(write, look_back))
    events = await server.chat("asked", context="hidden", user_id="u", task=pb.TASK_REFACTOR)
    await server.chat()
    past, later = pasts
    _, _, before, record, after, _, last = past.entries
    assert (before.text.content, record.data, after.text.content) == ("ab", b"private", "c")
    assert (last.completion.text, later) == ("abc", [])
    assert past.request == pb.ChatRequest(
        message="asked", session_key="default", context="hidden", user_id="u", task=pb.TASK_REFACTOR
    )
    replay = await read_all(server.watch(turn_id=events[0].turn_id))
    sent = b"".join(each.SerializeToString() for each in [*replay, *await server.history()])
    assert b"private" not in sent
    assert b"hidden" not in sent


async def test_an_idle_stream_gets_heartbeats(serve, monkeypatch):
    monkeypatch.setattr(feed, "HEARTBEAT_SECONDS", 1)
    server = await serve(ScriptedEngine(asyncio.Event()))
    for call in (server.watch(session_key="idle"), server.start_chat()):
        assert (await read_until(call, "heartbeat"))[-1] == pb.StreamEvent(heartbeat={})
