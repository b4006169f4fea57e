"""Clients that chat, cancel, reset, hang up and resume, each call on any replica.

They use the bare stubs and drop nothing that they read, so the checker sees every repeat.
"""

import asyncio
from random import Random

import grpc

from golemd import v1 as pb
from tests.replicas.chaos.evidence import Session, Turn

_TURNS_PER_SESSION = 12
_CALLERS_PER_SESSION = 3
_RETRY_SECONDS = 0.1
# A call to a frozen replica never fails by itself.
_CALL_SECONDS = 5
_GIVE_UP_SECONDS = 90
_TRANSIENT = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)


class Clients:
    def __init__(self, cluster, evidence):
        self._cluster, self._evidence = cluster, evidence

    async def use_session(self, key, random, next_turn):
        """Run some turns, several at once. `next_turn()` gives a name, or None at the end."""
        session = Session(key)
        self._evidence.sessions.append(session)

        async def caller(random):
            for _ in range(_TURNS_PER_SESSION // _CALLERS_PER_SESSION):
                if name := await next_turn():
                    session.turns.append(turn := Turn(name))
                    await self._in_time(name, self._take_turn(session, turn, random))

        def watcher_has_all():
            ends = [turn.events[-1].sequence for turn in session.turns if turn.events]
            return _cursor(session.watched) >= max(ends, default=0)

        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(self._watch(key, session.watched, Random(random.random())))
            callers = [caller(Random(random.random())) for _ in range(_CALLERS_PER_SESSION)]
            await asyncio.gather(*callers)
            await self._in_time(f"the watcher of {key}", _until(watcher_has_all))
            watcher.cancel()

    async def replay(self, session, random):
        """Read the whole of what the journal holds."""
        request = pb.GetSessionRequest(session_key=session.key)
        found = (await self._ask("GetSession", request, random)).session
        if found.state != pb.SESSION_STATE_IDLE:
            self._evidence.problems.append(("missing completion", f"{session.key} is not idle"))
        work = self._watch(session.key, session.replayed, random, found.sequence)
        await self._in_time(f"the replay of {session.key}", work)

    async def _in_time(self, subject, work):
        try:
            await asyncio.wait_for(work, _GIVE_UP_SECONDS)
        except TimeoutError:
            self._evidence.problems.append(("missing completion", f"{subject} never ended"))

    async def _take_turn(self, session, turn, random):
        request = pb.ChatRequest(session_key=session.key, message=turn.name, request_id=turn.name)
        whim = random.random()
        request.reset = whim < 0.01
        session.reset |= whim < 0.02
        async with asyncio.TaskGroup() as group:
            if 0.01 <= whim < 0.02:
                reset = pb.ResetSessionRequest(session_key=session.key)
                group.create_task(self._ask("ResetSession", reset, Random(whim)))
            elif whim > 0.9:
                group.create_task(self._cancel(session, turn, Random(whim)))
            await self._chat(request, turn.events, random)

    async def _chat(self, request, events, random):
        while not (events and events[-1].HasField("completion")):
            stub = random.choice(self._cluster.ready()).stub
            if events:
                self._evidence.resumes += 1
                resume = pb.WatchRequest(
                    session_key=request.session_key,
                    turn_id=events[0].turn_id,
                    after_sequence=_cursor(events),
                )
                call = stub.Watch(resume, timeout=_CALL_SECONDS)
            else:
                call = stub.Chat(request, timeout=_CALL_SECONDS)
            # One call in five hangs up early. One that has read nothing is then sent again.
            await _read(call, events, random.randrange(30))

    async def _watch(self, key, events, random, end=None):
        while end is None or _cursor(events) < end:
            stub = random.choice(self._cluster.ready()).stub
            request = pb.WatchRequest(session_key=key, after_sequence=_cursor(events))
            call = stub.Watch(request, timeout=_CALL_SECONDS)
            await _read(call, events, random.randrange(1, 100), end)

    async def _cancel(self, session, turn, random):
        await _until(lambda: turn.events)
        await asyncio.sleep(random.uniform(0, 0.5))
        turn.cancelled = True
        request = pb.CancelRequest(session_key=session.key, turn_id=turn.events[0].turn_id)
        turn.cancel_confirmed = (await self._ask("Cancel", request, random)).cancelled

    async def _ask(self, method, request, random):
        while True:
            stub = random.choice(self._cluster.ready()).stub
            try:
                return await getattr(stub, method)(request, timeout=_CALL_SECONDS)
            except grpc.aio.AioRpcError as error:
                await _wait_or_raise(error)


async def _read(call, events, most, end=None):
    """Add up to `most` of a stream's stored events, and hang up."""
    try:
        while (event := await call.read()) is not grpc.aio.EOF and most:
            if event.sequence:
                events.append(event)
                most -= 1
            elif event.HasField("completion"):  # A limit refused it, so it may be sent again.
                await asyncio.sleep(_RETRY_SECONDS)
            if end and event.sequence >= end:
                return
    except grpc.aio.AioRpcError as error:
        await _wait_or_raise(error)
    finally:
        call.cancel()


async def _wait_or_raise(error):
    if error.code() not in _TRANSIENT:
        raise error
    await asyncio.sleep(_RETRY_SECONDS)


async def _until(condition):
    while not condition():
        await asyncio.sleep(0.05)


def _cursor(events):
    return events[-1].sequence if events else 0
