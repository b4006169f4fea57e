"""The provider must refuse these, or the tests that lean on it prove nothing."""

import aiohttp
import pytest

from tests.provider import Model, Thinking

MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}
USE = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "ok"}
CALL = {"id": "t", "type": "function", "function": {"name": "f", "arguments": "{}"}}


def talk(*contents):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[at % 2], "content": c} for at, c in enumerate(contents)]}


async def post(provider, path="/v1/messages", key=None, **body):
    headers = {"x-api-key": key or provider.key, "anthropic-version": "2026-10-21"}
    body = {"model": "m", "max_tokens": 2000, **talk("hi"), **body}
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.post(provider.url + path, json=body) as response,
    ):
        return response.status, await response.json()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (talk("hi", [USE], "no result"), "tool_result"),
        (talk([RESULT]), "tool_result"),
        (talk("hi", [USE], [RESULT], [USE], [RESULT]), "unique"),
        (talk("hi", " ", "hi"), "non-whitespace"),
        (talk("hi", [], "hi"), "non-empty"),
        (talk("hi", "prefill"), "Prefill"),
        (talk("\ud800"), "not valid JSON"),
        (talk([MARKED] * 5), "cache_control"),
        ({"temperature": 0}, "temperature"),
        ({"thinking": {"type": "adaptive"}}, "not supported"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1023}}, "1024"),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, "max_tokens"),
        ({"key": "wrong"}, "API key"),
        (
            {
                "path": "/v1/chat/completions",
                "messages": [{"role": "assistant", "tool_calls": [CALL]}],
            },
            "tool_call_ids",
        ),
    ],
)
async def test_it_refuses(provider, body, words):
    provider.models["m"] = Model(thinking=("enabled",))
    status, answer = await post(provider, **body)
    assert status in (400, 401)
    assert words in answer["error"]["message"]


async def test_a_signature_holds_only_with_its_prefix(provider):
    provider.script([Thinking("hm"), "ok"])
    content = (await post(provider))[1]["content"]
    replay = talk("hi", content, "more")
    assert (await post(provider, **replay))[0] == 200
    tool = {"name": "f", "input_schema": {"type": "object"}}
    for change in {"system": "new"}, {"tools": [tool]}, {"model": "n"}, talk("ho", content, "more"):
        assert "signature" in (await post(provider, **replay | change))[1]["error"]["message"]
