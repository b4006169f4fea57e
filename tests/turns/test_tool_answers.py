import asyncio

import pytest

from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.harness.events import kinds, read_until, refused
from tests.harness.servers import read_all


@pytest.fixture
def asking(serve):
    """A turn that waits on two calls, and the answers that its engine gets."""

    async def start(**keys):
        answers = []

        async def ask_both(turn):
            waits = [
                turn.ask(pb.ToolCall(id="risky", name="pay", actor=pb.ACTOR_APPROVER)),
                turn.ask(pb.ToolCall(id="own", name="look", actor=pb.ACTOR_CALLER)),
            ]
            answers.extend(await asyncio.gather(*waits))

        server = await serve(ScriptedEngine(ask_both), **keys)
        call = server.start_chat()
        events = await read_until(call, "tool_call") + await read_until(call, "tool_call")
        assert [event.tool_call.pending for event in events[2:]] == [True, True]
        return server, call, answers

    return start


async def answer(server, call_id, **fields):
    request = pb.AnswerToolCallRequest(tool_call_id=call_id, **fields)
    return (await server.stub.AnswerToolCall(request)).accepted


async def pending_on_replay(server):
    watch = server.watch()
    events = await read_until(watch, "tool_call") + await read_until(watch, "tool_call")
    watch.cancel()
    in_history = [part.tool_call.pending for part in (await server.history())[1].parts[:2]]
    assert in_history == [event.tool_call.pending for event in events[2:]]
    return in_history


async def test_the_first_answer_wins_and_a_replay_shows_what_is_still_pending(asking):
    server, call, answers = await asking()
    turn = (await server.session()).running_turn
    assert turn.waiting_for == pb.WAITING_FOR_APPROVAL
    assert turn.pending_tool_call_ids == ["risky", "own"]

    race = await asyncio.gather(*(answer(server, "own", result=str(n)) for n in range(5)))
    assert sum(race) == 1
    assert await pending_on_replay(server) == [True, False]
    assert await answer(server, "risky", approve=True, turn_id=turn.turn_id)
    assert kinds(await read_all(call))[:3] == ["tool_answer", "tool_result", "tool_answer"]
    assert answers == [None, pb.ToolResult(tool_call_id="own", content=str(race.index(True)))]
    assert await pending_on_replay(server) == [False, False]
    assert not await answer(server, "risky", approve=False, turn_id=turn.turn_id)


async def test_a_denial_becomes_an_error_result_with_its_reason(asking):
    server, call, answers = await asking()
    await answer(server, "risky", approve=False, reason="too dear")
    await answer(server, "own", approve=False)
    await read_all(call)
    assert [result.is_error for result in answers] == [True, True]
    assert "too dear" in answers[0].content


async def test_a_wrong_answer_is_refused_and_leaves_the_call_pending(asking):
    server, _, _ = await asking()
    for call_id, fields in [("risky", {"result": "x"}), ("own", {"approve": True}), ("own", {})]:
        with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
            await answer(server, call_id, **fields)
    for call_id, turn_id in [("unknown", ""), ("own", "unknown")]:
        with refused("NOT_FOUND", "NOT_FOUND"):
            await answer(server, call_id, result="x", turn_id=turn_id)
    assert await pending_on_replay(server) == [True, True]


async def test_an_unanswered_call_ends_with_the_timeout(asking):
    server, call, _ = await asking(timeout=0.5)
    assert kinds(await read_all(call)) == ["tool_result", "tool_result", "error", "completion"]
    assert await pending_on_replay(server) == [False, False]
    assert not await answer(server, "risky", approve=True)


async def test_one_approval_never_covers_a_second_call_with_its_id(serve):
    call = pb.ToolCall(id="same", actor=pb.ACTOR_APPROVER)
    server = await serve(ScriptedEngine([call, call, "ran unapproved"]))
    await read_until(chat := server.start_chat(), "tool_call")
    await answer(server, "same", approve=True)
    assert kinds(await read_all(chat)) == ["tool_answer", "tool_result", "error", "completion"]


async def test_a_call_that_the_engine_gave_up_on_is_pending_no_more(serve):
    async def give_up(turn):
        turn.ask(pb.ToolCall(id="c", actor=pb.ACTOR_CALLER))
        turn.tool_result(pb.ToolResult(tool_call_id="c", is_error=True))

    server = await serve(ScriptedEngine([give_up, asyncio.Event()]))
    await read_until(server.start_chat(), "tool_result")
    assert not await answer(server, "c", result="late")
    assert not (await server.history())[1].parts[0].tool_call.pending


async def test_a_huge_result_becomes_a_preview_and_a_blob(asking):
    server, call, answers = await asking()
    huge = "é" * 13_000_000
    await answer(server, "own", result=huge)
    await answer(server, "risky", approve=True)
    await read_all(call)
    stored = (await server.history())[1].parts[2].tool_result
    assert stored == answers[1]
    assert (stored.content, stored.overflow.size) == (huge[:16_384], 26_000_000)
    assert await server.assistant.download_blob(stored.overflow.blob_id) == huge.encode()
