import asyncio
import os

from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.harness.events import read_until


async def keys(server, **fields):
    request, found = pb.ListSessionsRequest(**fields), []
    while True:
        page = await server.stub.ListSessions(request)
        found += [session.session_key for session in page.sessions]
        request.page_token = page.next_page_token
        if not page.next_page_token:
            return found


async def test_a_session_shows_its_running_and_queued_turns(serve):
    server = await serve(ScriptedEngine(["four", asyncio.Event()]))
    head = await read_until(server.start_chat(request_id="r1"), "text")
    [queued] = await read_until(server.start_chat(request_id="r2"), "accepted")
    session = await server.session()
    assert (session.state, session.sequence) == (pb.SESSION_STATE_RUNNING, queued.sequence)
    running, [waiting] = session.running_turn, session.queued_turns
    assert (running.turn_id, running.request_id, running.body_bytes) == (head[0].turn_id, "r1", 4)
    assert (running.waiting_for, running.start_time) == (pb.WAITING_FOR_ENGINE, head[1].create_time)
    assert f"/{os.getpid()}/" in running.owner
    assert running.age.ToMilliseconds() >= waiting.age.ToMilliseconds()
    assert (waiting.turn_id, waiting.waiting_for) == (queued.turn_id, pb.WAITING_FOR_QUEUE)
    assert not waiting.HasField("start_time")


async def test_sessions_are_listed_by_state_prefix_and_order(serve):
    approval = pb.ToolCall(id="c", actor=pb.ACTOR_APPROVER)
    server = await serve(ScriptedEngine(asyncio.Event(), approval))
    await read_until(server.start_chat(session_key="u/running"), "started")
    await read_until(server.start_chat(session_key="u/waiting"), "tool_call")
    for key in ("u/😀", "u_", "U/", "u/"):
        await server.chat(session_key=key)

    for size in (0, 1, 2):
        everything = ["U/", "u/", "u/running", "u/waiting", "u/😀", "u_"]
        assert await keys(server, page_size=size) == everything
        assert await keys(server, page_size=size, key_prefix="u/") == everything[1:5]
        latest = await keys(server, page_size=size, key_prefix="u/", newest_first=True)
        assert latest == ["u/", "u/😀", "u/waiting", "u/running"]
    assert await keys(server, state=pb.SESSION_STATE_RUNNING) == ["u/running"]
    assert await keys(server, state=pb.SESSION_STATE_WAITING) == ["u/waiting"]
    assert await keys(server, state=pb.SESSION_STATE_IDLE, page_size=3) == [
        "U/",
        "u/",
        "u/😀",
        "u_",
    ]
    assert (await server.session(session_key="u/waiting")).state == pb.SESSION_STATE_WAITING
