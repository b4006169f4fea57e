from itertools import pairwise

from golemd import v1 as pb
from golemd_server import create_assistant
from golemd_server.engines.contract import Engine, RefusedError
from golemd_server.engines.model import past
from golemd_server.journal import group
from tests.engines.model.reading import (
    blocks,
    completed,
    failed,
    prompt_bytes,
    results,
    said,
    system,
    warnings,
)
from tests.harness.events import completion
from tests.provider import Call, Gate, HttpError, Redacted, Thinking


def add(a: int, b: int) -> int:
    return a + b


def busy_turn():
    sums = [Call("add", {"a": 1, "b": b}) for b in (2, 3)]
    return [Thinking("é", "so"), Redacted(), Thinking(), "Adding.", *sums], [Thinking("ok"), "3, 4"]


async def test_each_request_begins_with_the_last_ones_bytes_hot_or_cold(
    start, provider, engine, monkeypatch
):
    keys = {"tools": [add], "skipPermissions": True}
    server = await start(engine, **keys)
    for turn in range(6):
        if turn == 2:
            await server.server.stop()
            server = await start(engine, dir=server.dir, **keys)
        if turn == 4:
            monkeypatch.setattr(past, "CACHE_BYTES", 0)
        provider.script(*busy_turn())
        usage = completed(await server.chat(f"sum {turn}", context=f"page {turn}")).usage
    assert provider.refusals == []
    for earlier, later in pairwise(provider.requests):
        assert later.raw.startswith(prompt_bytes(earlier))
    if engine == "anthropic":
        assert len(blocks(provider.requests[-1], "thinking")) == 5 * 3 + 2
        assert len(blocks(provider.requests[-1], "redacted_thinking")) == 6
        assert usage.cache_read_tokens > 10 * usage.cache_write_tokens
    else:
        assert provider.requests[-1].raw.count('"reasoning_content":"éso"'.encode()) == 6


async def test_the_cache_is_read_across_more_blocks_than_the_provider_looks_back(start, provider):
    server = await start(tools=[add], skipPermissions=True)
    provider.script([Call("add", {"a": 1, "b": b}) for b in range(15)], "done")
    assert completed(await server.chat("word " * 4000)).usage.cache_read_tokens > 5000


async def test_thinking_is_dropped_when_its_prefix_changes_and_only_then(start, provider):
    server = await start(models={"complex": "large"})
    for change, replayed in [
        ({}, 0),
        ({}, 1),
        ({"options": {"mode": "plan"}}, 0),
        ({"options": {"mode": "plan"}}, 1),
        ({"tools": [{"name": "new"}]}, 0),
        ({"task": pb.TASK_COMPLEX}, 0),
        ({"options": {"max_tokens": 50}}, 2),
    ]:
        provider.script([Thinking("hm"), "ok"])
        completed(await server.chat(**change))
        assert len(blocks(provider.requests[-1], "thinking")) == replayed
    assert provider.refusals == []


async def test_a_signature_that_is_refused_all_the_same_is_given_up_for_good(start, provider):
    server = await start()
    provider.script(
        [Thinking("hm"), "ok"], HttpError(400, "Invalid `signature` in `thinking` block")
    )
    for _ in range(3):
        completed(await server.chat())
    assert [len(blocks(sent, "thinking")) for sent in provider.requests] == [0, 1, 0, 0]
    assert provider.requests[-1].body["thinking"]["type"] == "adaptive"


async def test_a_session_resumed_months_later_is_told_the_date(
    start, provider, engine, monkeypatch
):
    server = await start(engine)
    await server.chat("first")
    stamp = group.timestamp
    monkeypatch.setattr(group, "timestamp", lambda now: stamp(now + 100 * 86_400))
    provider.script("ok", "ok")
    today = (await server.chat("later"))[0].create_time.ToDatetime().date().isoformat()
    await server.chat("again")
    first, later, again = provider.requests
    assert today not in system(first)
    assert today in said(later)[-1][1]
    assert again.raw.startswith(prompt_bytes(later))
    assert later.raw.startswith(prompt_bytes(first))


async def test_messages_with_no_reply_between_them_are_merged(start, provider, engine):
    server = await start(engine)
    provider.script([" ", "\n"], Thinking("only thought"), "[PASS]")
    for message in "one", "two", "three", "four":
        await server.chat(message)
    expected = [("user", "one\n\ntwo\n\nthree"), ("assistant", "[PASS]"), ("user", "four")]
    assert said(provider.requests[-1]) == expected
    assert provider.refusals == []


async def test_a_reset_leaves_the_model_nothing(start, provider):
    server = await start()
    for message in "secret", "more":
        await server.chat(message)
    await server.chat("anew", reset=True)
    assert said(provider.requests[-1]) == [("user", "anew")]
    await server.chat("", reset=True)
    await server.chat("once more")
    assert said(provider.requests[-1]) == [("user", "once more")]


async def test_a_session_moves_between_engines(start, serve, provider):
    class Agent(Engine):
        async def run(self, turn):
            turn.thinking("unsigned")
            turn.tool_call(pb.ToolCall(id="item/1", name="Read file", arguments_json="{}"))
            turn.text("Reading.")
            turn.tool_call(pb.ToolCall(id="2", name="ls"))
            turn.tool_result(pb.ToolResult(tool_call_id="item/1", content="contents"))

    server = await serve(Agent())
    for _ in range(2):
        await server.chat()
    for engine in "anthropic", "openai", "anthropic":
        await server.server.stop()
        server = await start(engine, dir=server.dir, tools=[add], skipPermissions=True)
        provider.script(*busy_turn())
        completed(await server.chat())
        assert said(provider.requests[-1]).count(("assistant", "Reading.")) == 2
        assert results(provider.requests[-1]).count("contents") == 2
    assert provider.refusals == []


async def test_the_model_sees_a_workers_reply_as_it_was_edited(start, serve, provider, engine):
    server = await serve("worker")
    lease = (await server.replies.AcquireLease(pb.AcquireLeaseRequest(worker_id="w"))).lease.id
    where = {"lease_id": lease, "session_key": "default"}
    reply = (await server.replies.OpenReply(pb.OpenReplyRequest(**where))).reply
    card = [{"custom": {"type": "card", "value_json": '{"total":5}'}}]
    finish = {"state": pb.MESSAGE_STATE_COMPLETED}
    patches = {"append": {"text": "draft"}}, {"set_body": "final"}, {"add_parts": card}
    for key, patch in enumerate([*patches, {"finish": finish}]):
        patch = pb.PatchReplyRequest(**where, reply_id=reply.id, operation_key=str(key), **patch)
        await server.replies.PatchReply(patch)
    await server.server.stop()
    completed(await (await start(engine, dir=server.dir)).chat("what?"))
    assert said(provider.requests[0])[1:] == [
        ("assistant", 'final\n[card: {"total":5}]\n'),
        ("user", "what?"),
    ]


async def test_the_filter_rewrites_or_refuses_each_message_once(start, provider):
    seen = []

    async def scrub(text):
        seen.append(text)
        if "forbidden" in text:
            raise RefusedError("Not that.")
        return text.replace("4111", "[card]")

    server = await start(filter=scrub)
    completed(await server.chat("pay 4111"))
    events = await server.chat("forbidden")
    assert completion(events).status == pb.COMPLETION_STATUS_REFUSED
    assert warnings(events) == ["Not that."]
    await server.server.stop()
    server = await start(dir=server.dir, filter=scrub)
    completed(await server.chat("thanks"))
    assert seen == ["pay 4111", "forbidden", "thanks"]
    assert [text for _, text in said(provider.requests[-1])] == ["pay [card]"] * 2 + ["thanks"]
    assert (await server.history())[0].body == "pay 4111"


async def test_a_message_cancelled_in_the_queue_does_not_slip_past_the_filter(
    make_directory, provider, cleanup
):
    directory = make_directory(**provider.config(), filter="card_filter:hide")
    source = "def hide(text):\n    return text.replace('pay 4111', 'pay *')\n"
    (directory / "card_filter.py").write_text(source)
    assistant, gate = await cleanup.enter_async_context(create_assistant(directory)), Gate()
    provider.script(gate)
    turns = [assistant.chat(message) for message in ("first", "pay 4111")]
    for turn in turns:
        await anext(turn)
    await gate.reached
    await assistant.cancel(include_queued=True)
    for turn in [*turns, assistant.chat("last")]:
        events = [event async for event in turn]
    completed(events)
    assert said(provider.requests[-1]) == [("user", "first\n\npay *\n\nlast")]


async def test_a_filter_that_fails_lets_nothing_through(start, provider):
    server = await start(filter=lambda text: text if text == "fine" else None)
    failed(await server.chat("unchecked"), "INTERNAL")
    completed(await server.chat("fine"))
    assert [said(sent) for sent in provider.requests] == [[("user", "fine")]]
