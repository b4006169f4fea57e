import asyncio
import json

import pytest

from golemd import v1 as pb
from golemd_server.turns.running import RunningTurn
from tests.engines.model.reading import all_of, completed, failed, said, warnings
from tests.harness.events import completion, kinds, read_until, text
from tests.harness.servers import read_all
from tests.provider import Call, Cut, Gate, Raw, Reply, Thinking
from tests.provider.dialect import sse


def chunk(finish=None, **delta):
    return Raw(sse({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))


async def test_a_conversation_streams_over_one_connection(start, provider, engine):
    server, gate = await start(engine), Gate()
    provider.script([Thinking("Let me", " see."), "Hel", gate, "lo"])
    call = server.start_chat("one")
    events = await read_until(call, "text")
    assert text(events) == "Hel"
    gate.release()
    events += await read_all(call)
    assert kinds(events) == ["accepted", "started", "thinking", "text", "done", "completion"]
    assert "".join(each.content for each in all_of(events, "thinking")) == "Let me see."
    assert (completed(events).text, completed(events).stop_reason) == ("Hello", "end_turn")

    assert completed(await server.chat("two")).text == "two"
    first, second = provider.requests
    assert said(second) == [("user", "one"), ("assistant", "Hello"), ("user", "two")]
    assert first.connection == second.connection


@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_stopping_a_turn_closes_the_providers_request(start, provider, engine, how):
    server, gate = await start(engine, timeout=2 if how == "timeout" else 300), Gate()
    provider.script(["Once upon", gate])
    call = server.start_chat("a story")
    events = await read_until(call, "text")
    if how == "cancel":
        assert await server.cancel()
    end = completion(events + await read_all(call))
    assert (end.status, end.usage.model_calls) == (pb.COMPLETION_STATUS_ABORTED, 1)
    await provider.requests[0].closed


async def test_the_model_sees_the_reply_that_was_cut_short(start, provider, engine):
    server = await start(engine)
    provider.script(["Once upon", Gate()])
    call = server.start_chat("a story")
    await read_until(call, "text")
    await server.cancel()
    await read_all(call)
    completed(await server.chat("continue"))
    assert said(provider.requests[-1])[1:] == [("assistant", "Once upon"), ("user", "continue")]


@pytest.mark.parametrize("split", [None, 7])
async def test_odd_text_survives_and_can_be_sent_back(start, provider, engine, split):
    server = await start(engine)
    pieces = ["é世\x00\u2028", "\ud83d", "\ude00", "\ndata: [DONE]\n\n", "\udc00", "end"]
    provider.script(Reply(*pieces, split=split))
    whole = "é世\x00\u2028😀\ndata: [DONE]\n\n\ufffdend"
    assert completed(await server.chat("a\x00b")).text == whole
    completed(await server.chat("again"))
    assert said(provider.requests[-1])[:2] == [("user", "a\x00b"), ("assistant", whole)]


async def test_comments_crlf_and_unknown_events_are_passed_over(start, provider, engine):
    server = await start(engine)
    noise = b': keep-alive\r\n\r\nevent: new\r\ndata:{"type":"new","what":[1]}\r\n\r\ndata:\r\n\r\n'
    deltas = {"type": "citations_delta"}, {"type": "new", "text": "x"}, {"type": "new", "text": [1]}
    news = [Raw(sse({"type": "content_block_delta", "index": 0, "delta": d})) for d in deltas]
    provider.script(["a", Raw(noise), *news, Raw(sse({"type": "new", "delta": 1})), "b"])
    assert completed(await server.chat()).text == "ab"


async def test_an_event_that_is_not_json_fails_the_turn(start, provider, engine):
    server, gate = await start(engine), Gate()
    provider.script(["a", gate, Raw(b"data: <html>\n\n"), "b"])
    call = server.start_chat()
    events = await read_until(call, "text")
    gate.release()
    failed(events + await read_all(call), "PROVIDER_UNAVAILABLE")


async def test_a_burst_arrives_whole_while_reading_is_paused_between_reads(
    start, provider, engine, monkeypatch
):
    monkeypatch.setattr(RunningTurn, "pace", lambda _: asyncio.create_task(asyncio.sleep(0.002)))
    server = await start(engine)
    pieces = [f"{number} " for number in range(3000)]
    provider.script(pieces, "short", pieces)
    for expected in "".join(pieces), "short", "".join(pieces):
        assert completed(await server.chat()).text == expected
    assert len({request.connection for request in provider.requests}) == 1


async def test_calls_are_not_limited_by_a_pool_of_connections(start, provider):
    server, gates = await start(maxConcurrent=200), [Gate() for _ in range(110)]
    provider.script(*([gate, "done"] for gate in gates))
    turns = asyncio.gather(*(server.chat(session_key=str(key)) for key in range(len(gates))))
    for gate in gates:
        await gate.reached
    for gate in gates:
        gate.release()
    assert {completed(events).text for events in await turns} == {"done"}


@pytest.mark.parametrize(
    "stop", ["stop_sequence", "max_tokens", "model_context_window_exceeded", "a_new_reason"]
)
async def test_the_stop_reason_reaches_the_caller(start, provider, stop):
    provider.script(Reply("so far", stop=stop))
    end = completed(await (await start()).chat())
    assert (end.text, end.stop_reason) == ("so far", stop)


async def test_a_refused_message_is_not_sent_again(start, provider, engine):
    server = await start(engine)
    provider.script(Reply(stop="refusal"))
    end = completion(await server.chat("bad"))
    assert (end.status, end.stop_reason) == (pb.COMPLETION_STATUS_REFUSED, "refusal")
    completed(await server.chat("good"))
    assert said(provider.requests[-1]) == [("user", "good")]


async def test_a_paused_reply_is_sent_back_and_goes_on(start, provider):
    server = await start()
    provider.script(Reply(Thinking("hm"), "a (paused)", stop="pause_turn"), [Thinking("so"), " b"])
    assert completed(await server.chat()).text == "a (paused) b"
    assert said(provider.requests[1])[-1] == ("assistant", "a (paused)")
    completed(await server.chat())
    assert provider.refusals == []


async def test_a_reply_that_was_cut_off_runs_no_tool(start, provider, engine):
    provider.script(Reply("I will", Call("erase", '{"path": "/t'), stop="max_tokens"))
    events = await (await start(engine)).chat(tools=[pb.Tool(name="erase")])
    assert completed(events).stop_reason == "max_tokens"
    assert not all_of(events, "tool_call")
    assert "no tool was run" in warnings(events)[0]


async def test_usage_that_the_provider_never_gave_is_unset(start, provider):
    provider.script(Reply("hi", usage=False))
    usage = completed(await (await start("openai")).chat()).usage
    assert [field.name for field, _ in usage.ListFields()] == ["model_calls", "duration"]


async def test_usage_counts_though_an_error_comes_in_the_same_read(start, provider):
    done = sse({"choices": [{"finish_reason": "stop"}], "usage": {"completion_tokens": 7}})
    provider.script(["hi", Raw(done + sse({"error": {"message": "lost"}}))])
    end = completion(await (await start("openai")).chat())
    assert (end.status, end.text, end.usage.output_tokens) == (pb.COMPLETION_STATUS_FAILED, "hi", 7)


async def test_cached_tokens_are_not_counted_twice(start, provider):
    details = {"cached_tokens": 70, "cache_write_tokens": 20}
    counts = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": details}
    last = Raw(sse({"choices": [], "usage": counts}))
    provider.script(["hi", chunk("stop"), last, Cut(clean=True)])
    usage = completed(await (await start("openai")).chat()).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (10, 70, 20)


async def test_the_habits_of_compatible_servers_are_understood(start, provider):
    server = await start("openai")
    calls = [{"index": 0, "function": {"name": "f", "arguments": f'{{"n":{n}}}'}} for n in (1, 2)]
    steps = [chunk(reasoning="why", content="what"), *(chunk(tool_calls=[c]) for c in calls)]
    provider.script(Reply(*steps, stop="end_turn"), "done")
    events = await server.chat()
    assert completed(events).text == "whatdone"
    assert all_of(events, "thinking")[0].content == "why"
    made = all_of(events, "tool_call")
    assert [json.loads(call.arguments_json) for call in made] == [{"n": 1}, {"n": 2}]
    assert len({call.id for call in made}) == 2
    assert provider.requests[1].body["messages"][2]["reasoning"] == "why"


async def test_openais_refusal_text_is_shown(start, provider):
    provider.script(chunk(refusal="I cannot."))
    end = completion(await (await start("openai")).chat())
    assert (end.status, end.text) == (pb.COMPLETION_STATUS_REFUSED, "I cannot.")
