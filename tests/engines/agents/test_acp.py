"""How ACP's messages become events, and what an ACP agent is sent."""

import json
import sys
from pathlib import Path

import pytest
from acp import schema

from golemd import v1 as pb
from tests.engines.agents import small_agent
from tests.engines.agents.observing import calls, chat, facts, failure, reply, results, warnings
from tests.harness.events import completion, kinds

CALL = {"toolCallId": "c", "title": "Remove", "rawInput": {"path": "x"}}
OUTPUT = [{"type": "content", "content": {"type": "text", "text": "gone"}}]
ANNOUNCE = {"update": "tool_call", **CALL}
START = {"update": "tool_call_update", "toolCallId": "c", "status": "in_progress"}
FINISH = {"update": "tool_call_update", "toolCallId": "c", "status": "completed", "content": OUTPUT}
ASK = {"ask": {"toolCallId": "c"}}


@pytest.fixture
async def assistant(open_assistant, small):
    return await open_assistant(**small())


async def test_thinking_text_and_an_unasked_call_come_in_order(assistant):
    thought = {"update": "agent_thought_chunk", "content": {"type": "text", "text": "Hm."}}
    events = await chat(assistant, [thought, "a", ANNOUNCE, START, "b", FINISH, "c"])
    assert kinds(events)[2:-2] == ["thinking", "text", "tool_call", "text", "tool_result", "text"]
    [call], [result] = calls(events), results(events)
    assert (call.name, call.arguments_json, call.actor) == (
        "Remove",
        '{"path": "x"}',
        pb.ACTOR_NOBODY,
    )
    assert (result.tool_call_id, result.content, result.is_error) == ("c", "gone", False)


@pytest.mark.parametrize(("approve", "chosen"), [(True, "yes"), (False, "no")])
async def test_a_call_that_asks_is_reported_once_and_answered_for_once_only(
    assistant, approve, chosen
):
    events = await chat(assistant, [ANNOUNCE, ASK, ASK, FINISH], approve=approve)
    [call], [result] = calls(events), results(events)
    assert (call.actor, call.arguments_json) == (pb.ACTOR_APPROVER, '{"path": "x"}')
    assert (reply(events), result.is_error) == (chosen * 2, not approve)


async def test_an_approval_does_not_cover_other_arguments_or_a_later_call(assistant):
    other = {"ask": CALL | {"rawInput": {"path": "/"}}}
    events = await chat(assistant, [ANNOUNCE, ASK, other, FINISH, {"ask": CALL}], approve=True)
    paths = [json.loads(call.arguments_json)["path"] for call in calls(events)]
    assert paths == ["x", "/", "x"]
    assert len({call.id for call in calls(events)}) == 3
    assert {call.actor for call in calls(events)} == {pb.ACTOR_APPROVER}


async def test_a_call_that_was_said_to_run_can_still_be_denied(assistant):
    events = await chat(assistant, [ANNOUNCE, START, ASK, FINISH], approve=False)
    assert reply(events) == "no"
    assert [result.tool_call_id for result in results(events)] == [c.id for c in calls(events)]


async def test_skip_permissions_approves_every_call(open_assistant, small):
    events = await chat(await open_assistant(skipPermissions=True, **small()), [{"ask": CALL}])
    assert (reply(events), calls(events)[0].actor) == ("yes", pb.ACTOR_NOBODY)


async def test_a_cancel_while_approval_is_awaited_runs_nothing(assistant):
    events = []
    async for event in assistant.chat(json.dumps([{"ask": CALL}])):
        events.append(event)
        if event.tool_call.pending:
            await assistant.cancel()
    assert (completion(events).text, results(events)[0].is_error) == ("", True)
    assert reply(await chat(assistant, ["next"])) == "next"


async def test_any_text_survives(assistant):
    odd = {"toolCallId": "\ud83c" * 500, "title": "\udc00\0", "rawInput": "\ud83c"}
    done = FINISH | odd | {"content": None, "rawOutput": "\ud83c" + "x" * 300_000}
    events = await chat(assistant, ["\ud83c", "\udf0a\0\u2028", done])
    assert reply(events) == "🌊\0\u2028"
    assert json.loads(calls(events)[0].arguments_json) == {"input": "\ufffd"}
    assert results(events)[0].overflow.size == 300_003


async def test_usage_and_cost_are_the_turn_s_own_across_a_restart(open_assistant, small, assistant):
    async def spend(assistant, total):
        cost = {"update": "usage_update", "cost": {"amount": total, "currency": "USD"}}
        usage = {"inputTokens": 100, "cachedReadTokens": 60, "outputTokens": 7}
        end = {"end": {"result": {"stopReason": "max_tokens", "usage": usage}}}
        return completion(await chat(assistant, [cost, end]))

    first = await spend(assistant, 1)
    assert (first.usage.input_tokens, first.usage.cache_read_tokens) == (40, 60)
    assert (first.usage.output_tokens, first.stop_reason) == (7, "max_tokens")
    assert (await spend(assistant, 3)).usage.cost_usd == 2
    await assistant.close()
    again = await open_assistant(dir=assistant.directory.path, **small())
    assert (await spend(again, 7)).usage.cost_usd == 4


@pytest.mark.parametrize(
    ("number", "code"),
    [(-32000, pb.ERROR_CODE_PROVIDER_AUTH), (-32603, pb.ERROR_CODE_ENGINE_UNAVAILABLE)],
)
async def test_an_error_fails_the_turn_and_never_runs_it_again(assistant, number, code):
    error = {"code": number, "message": "unknown session"}
    events = await chat(assistant, ["ran", {"end": {"error": error}}])
    assert (failure(events).code, completion(events).text) == (code, "ran")


async def test_a_reply_that_the_agent_cancels_itself_is_no_success(assistant):
    events = await chat(assistant, [{"end": {"result": {"stopReason": "cancelled"}}}])
    assert failure(events).code == pb.ERROR_CODE_ENGINE_UNAVAILABLE


async def test_another_version_of_the_protocol_is_refused(open_assistant, small):
    events = await chat(await open_assistant(**small("--version2")))
    assert "version 1" in failure(events).message


async def test_the_agent_cannot_read_files_through_golemd(assistant):
    answer = json.loads(reply(await chat(assistant, [{"request": "fs/read_text_file"}])))
    assert answer["error"]["code"] == -32601


async def test_requests_follow_the_protocol_s_schema(open_assistant, small):
    mcp = {"near": {"command": "srv", "env": {"A": "b"}}, "far": {"url": "http://127.0.0.1:1/mcp"}}
    assistant = await open_assistant(model="grand", mcp=mcp, **small())
    picture = await assistant.upload_blob(b"PNG", name="../a b;.png", media_type="image/png")
    known = await facts(assistant, "/model", blob_ids=[picture.id])
    hello, new, choice = (message["params"] for message in known["received"])
    schema.InitializeRequest.model_validate(hello)
    [server] = schema.NewSessionRequest.model_validate(new).mcp_servers
    assert (server.name, server.args[-1], server.env[0].value) == ("near", "srv", "b")
    assert (choice["configId"], choice["value"]) == ("m", "grand")
    assert known["warnings"] == ["the ACP agent cannot reach the MCP server far, which has a URL"]
    sent = schema.PromptRequest.model_validate({"sessionId": "s", "prompt": known["prompt"]})
    assert (sent.prompt[-2].data, sent.prompt[-1].text) == ("UE5H", "The user wrote:\n/model")
    [file] = Path(known["cwd"], "attachments").iterdir()
    assert (file.name.endswith("-.._a_b_.png"), file.read_bytes()) == (True, b"PNG")
    assert str(file) in known["told"]


async def test_another_model_takes_over_the_same_session(open_assistant, small):
    assistant = await open_assistant(model="usual", models={"complex": "grand"}, **small())
    first = await facts(assistant)
    second = await facts(assistant, options=pb.Options(model="grand", temperature=1))
    assert second["session"] == first["session"]
    assert second["received"][-1]["params"]["value"] == "grand"
    assert second["warnings"] == ["the ACP agent does not take the options temperature"]


async def test_cursor_is_started_and_answered_as_its_documentation_says(
    open_assistant, small, tmp_path
):
    program = tmp_path / "bin/agent"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{small_agent.__file__}" "$@"\n')
    program.chmod(0o755)
    agent = small(command=str(program), args=[])["agent"]
    provider = {"apiKey": "cursor-key"}
    assistant = await open_assistant("cursor", model="fast", provider=provider, agent=agent)
    known = await facts(assistant)
    assert known["argv"] == ["--trust", "--model", "fast", "acp"]
    assert known["env"]["CURSOR_API_KEY"] == "cursor-key"
    assert known["received"][1]["params"] == {"methodId": "cursor_login"}
    events = await chat(assistant, [{"request": "cursor/ask_question"}])
    assert json.loads(reply(events))["result"]["outcome"]["outcome"] == "skipped"
    assert warnings(events) == []
