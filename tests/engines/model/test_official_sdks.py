"""The makers' SDKs are the oracle for what the engines send and for how they read."""

import json
from collections.abc import Iterator

import anthropic
import openai
import pytest
from anthropic.types import MessageCountTokensParams, message_create_params
from openai.types.chat import completion_create_params
from pydantic import TypeAdapter

from golemd import v1 as pb
from tests.engines.model.reading import all_of, completed
from tests.harness.events import completion
from tests.provider import Call, Model, Redacted, Reply, StreamError, Thinking

ASK = {"model": "scripted", "max_tokens": 100, "messages": [{"role": "user", "content": "hi"}]}
CALLS = [Call("f", {"q": 'é "x"\n', "n": [1, 2.5, None]}), Call("g")]
REPLIES = [
    Reply("plain"),
    Reply(Thinking("a ", "😀"), Redacted(), "Hé", "llo\n\n", "data: x", split=61),
    Reply(Thinking(), "Calling.", *CALLS),
    Reply("cut o", stop="max_tokens"),
    Reply("No.", stop="refusal"),
]


async def by_anthropic(provider):
    client = anthropic.AsyncAnthropic(base_url=provider.url, api_key=provider.key, max_retries=0)
    async with client, client.messages.stream(**ASK) as stream:
        message = await stream.get_final_message()
    return (
        "".join(block.text for block in message.content if block.type == "text"),
        "".join(block.thinking for block in message.content if block.type == "thinking"),
        [(b.id, b.name, b.input) for b in message.content if b.type == "tool_use"],
        message.stop_reason,
        message.usage.output_tokens,
    )


async def by_openai(provider):
    client = openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key=provider.key, max_retries=0)
    ask = client.chat.completions.stream(**ASK, stream_options={"include_usage": True})
    async with client, ask as stream:
        await stream.until_done()
        whole = stream.current_completion_snapshot
    message, finish = whole.choices[0].message, whole.choices[0].finish_reason
    stops = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}
    calls = message.tool_calls or []
    return (
        message.content,
        getattr(message, "reasoning_content", ""),
        [(c.id, c.function.name, json.loads(c.function.arguments)) for c in calls],
        stops.get(finish, "tool_use"),
        whole.usage.completion_tokens,
    )


READERS = {"anthropic": by_anthropic, "openai": by_openai}


async def test_the_sdk_reads_each_stream_to_the_same_result(start, provider, engine):
    server = await start(engine)
    for key, reply in enumerate(REPLIES):
        provider.script(reply, reply, *([Reply()] if reply.calls else []))
        expected = await READERS[engine](provider)
        events = await server.chat(session_key=str(key))
        end, calls = completion(events), all_of(events, "tool_call")
        assert expected == (
            end.text,
            "".join(each.content for each in all_of(events, "thinking")),
            [(call.id, call.name, json.loads(call.arguments_json)) for call in calls],
            "tool_use" if calls else end.stop_reason,
            end.usage.output_tokens,
        )


async def test_the_sdk_takes_the_scripted_error_event_for_an_error(provider, engine):
    provider.script(["a", StreamError(529, "too busy")])
    with pytest.raises((anthropic.APIError, openai.APIError), match="too busy"):
        await READERS[engine](provider)


def as_typed(value):
    """Pydantic checks an iterable only as it is read. It drops the keys that a type lacks."""
    if isinstance(value, dict):
        return {key: as_typed(item) for key, item in value.items()}
    return [as_typed(item) for item in value] if isinstance(value, list | Iterator) else value


async def test_request_bodies_are_of_the_sdks_types(start, provider, engine):
    def f(q: str, n: list) -> str:
        return q

    provider.models = {"old": Model(thinking=("enabled",)), "scripted": Model(sampling=True)}
    server = await start(engine, tools=[f], skipPermissions=True, models={"routine": "old"})
    files = [(b"\x89PNG", "a.png"), (b"%PDF", "b.pdf"), (b"text", "c.txt")]
    ids = [(await server.assistant.upload_blob(data, name=name)).id for data, name in files]
    # OpenAI's own models give no reasoning, so its types have no field to send it back in.
    thoughts = [Thinking("hm"), Redacted()] if engine == "anthropic" else []
    provider.script([*thoughts, "Calling.", *CALLS, *(Call("g") for _ in range(9))], "ok", "{}")
    completed(await server.chat("hi", blob_ids=ids, context="here", user_id="u"))
    schema = '{"type":"object","properties":{"a":{"type":"integer"}}}'
    options = {"output_schema_json": schema, "stop_sequences": ["X"], "temperature": 0.5}
    completed(await server.chat(options=options | {"thinking": False}))
    completed(await server.chat(task=pb.TASK_QUICK_ANSWER, tools=[pb.Tool(name="mine")]))
    await server.assistant.complete("hi", system="Be brief.")
    await server.assistant.count_tokens("hi", system="Be brief.")

    calls = TypeAdapter(
        message_create_params.MessageCreateParamsStreaming
        if engine == "anthropic"
        else completion_create_params.CompletionCreateParamsStreaming
    )
    assert (len(provider.requests), provider.refusals) == (5, [])
    for request in provider.requests:
        assert as_typed(calls.validate_python(request.body)) == request.body
    if engine == "anthropic":
        counts, body = TypeAdapter(MessageCountTokensParams), provider.lookups[-1].body
        assert as_typed(counts.validate_python(body)) == body
