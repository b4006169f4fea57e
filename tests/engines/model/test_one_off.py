from contextlib import aclosing

import pytest

from golemd import v1 as pb
from golemd_server.engines.contract import RefusedError
from golemd_server.engines.model import client
from golemd_server.errors import EngineError
from tests.engines.model.reading import max_tokens, said, system
from tests.harness.events import kinds, refused, text
from tests.provider import Gate, HttpError, Model, Thinking


def messages(*bodies):
    roles = {"u": pb.ROLE_USER, "a": pb.ROLE_ASSISTANT}
    return [pb.Message(role=roles[body[0]], body=body) for body in bodies]


async def test_complete_has_no_session_persona_or_tools(start, provider, engine):
    def own(): ...

    server = await start(engine, tools=[own], systemPrompt="Mine.", models={"complex": "large"})
    provider.script(HttpError(529), [Thinking("hm"), "Hel", "lo"])
    request = pb.CompleteRequest(
        messages=messages("u1", "u2", "a3", "u4"), system="Theirs.", task=pb.TASK_COMPLEX
    )
    answer = await server.stub.Complete(request)
    assert (answer.text, answer.thinking, answer.model) == ("Hello", "hm", "large")
    assert (answer.stop_reason, answer.usage.output_tokens) == ("end_turn", 3)
    sent = provider.requests[-1]
    assert said(sent) == [("user", "u1\n\nu2"), ("assistant", "a3"), ("user", "u4")]
    assert (system(sent), "tools" in sent.body) == ("Theirs.", False)
    assert not (await server.stub.ListSessions(pb.ListSessionsRequest())).sessions


async def test_stream_yields_events_and_then_a_completion(start, provider, engine):
    assistant = (await start(engine)).assistant
    provider.script(HttpError(500), [Thinking("hm"), "a\ud83d", "\ude00"])
    events = [event async for event in assistant.stream("hi")]
    assert kinds(events) == ["warning", "thinking", "text", "completion"]
    assert text(events) == events[-1].completion.text == "a😀"


async def test_leaving_a_stream_closes_the_providers_request(start, provider):
    provider.script(["a", Gate()])
    async with aclosing((await start()).assistant.stream("hi")) as events:
        assert (await anext(events)).text.content == "a"
    await provider.requests[0].closed


async def test_failures_are_typed(start, provider, engine):
    assistant = (await start(engine)).assistant
    provider.script(HttpError(401), "not json", ["x" * 2**20] * 4)
    for options, code in [
        ({}, pb.ERROR_CODE_PROVIDER_AUTH),
        ({"output_schema_json": '{"type":"integer"}'}, pb.ERROR_CODE_SCHEMA_MISMATCH),
        ({}, pb.ERROR_CODE_REPLY_TOO_LARGE),
        ({"token_budget": 100}, pb.ERROR_CODE_BUDGET_EXCEEDED),
    ]:
        with pytest.raises(EngineError) as caught:
            await assistant.complete("word " * 200, options=options)
        assert caught.value.code == code
    assert int(caught.value.metadata["estimate"]) > int(caught.value.metadata["budget"])


async def test_a_call_ends_at_the_timeout(start, provider):
    provider.script(Gate())
    with pytest.raises(EngineError) as caught:
        await (await start(timeout=0.2)).assistant.complete("hi")
    assert caught.value.code == pb.ERROR_CODE_TIMEOUT


async def test_the_answer_gets_what_the_input_leaves_of_the_budget(start, provider):
    assistant = (await start("openai")).assistant
    estimate = await assistant.count_tokens("word " * 200)
    await assistant.complete("word " * 200, options={"token_budget": 1000})
    assert max_tokens(provider.requests[0]) == 1000 - estimate


async def test_the_conversation_must_end_with_the_user(start):
    server = await start()
    with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
        await server.stub.Complete(pb.CompleteRequest(messages=messages("u1", "a2")))


async def test_the_filter_sees_one_off_calls_too(start, provider):
    def shout(text):
        if text == "no":
            raise RefusedError
        return text.upper()

    assistant = (await start(filter=shout)).assistant
    assert (await assistant.complete("hi")).text == "HI"
    assert (await assistant.complete("no")).stop_reason == "refusal"
    assert len(provider.requests) == 1


async def test_counts_are_cached_by_all_that_they_depend_on_up_to_a_bound(
    start, provider, monkeypatch
):
    monkeypatch.setattr(client, "COUNTS_KEPT", 3)
    assistant = (await start(models={"complex": "large"})).assistant

    async def asks(body, **fields):
        before = sum("count" in lookup.path for lookup in provider.lookups)
        assert await assistant.count_tokens(body, **fields) == 2 + ("system" in fields)
        return sum("count" in lookup.path for lookup in provider.lookups) > before

    assert [await asks("12345678"), await asks("12345678")] == [True, False]
    assert await asks("12345678", system="x")
    assert await asks("12345678", task=pb.TASK_COMPLEX)
    assert await asks("abcdefgh")
    assert await asks("12345678")


async def test_a_provider_that_cannot_count_gives_an_estimate(start, provider, engine):
    provider.models_api = False
    request = pb.CountTokensRequest(messages=messages("u" + "word " * 400))
    count = await (await start(engine)).stub.CountTokens(request)
    assert count.estimated
    assert 400 < count.input_tokens < 800


async def test_a_call_adapts_to_a_window_that_nobody_configured(start, provider):
    provider.models["scripted"] = Model(window=2048)
    assistant = (await start("openai")).assistant
    assert (await assistant.complete("hi")).text == "hi"
    with pytest.raises(EngineError) as caught:
        await assistant.complete("word " * 2000)
    assert (caught.value.metadata["budget"], len(provider.requests)) == ("2048", 2)
