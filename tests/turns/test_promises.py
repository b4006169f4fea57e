"""A state machine over chat, cancel, reset, disconnect, resume and restart.

The model knows what each turn must have said and how it must have ended. Clients keep
what they were sent, and every one of them must agree with it in the end.
"""

import asyncio
import itertools
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from golemd import v1 as pb
from golemd_server import Engine, create_assistant, start_server
from tests.harness.events import kind, text
from tests.harness.servers import LocalServer, read_all

KEYS = st.sampled_from(["a", "b"])
CHOICE = st.integers(0, 100)
QUEUE, CONCURRENT = 2, 5
COMPLETED = (pb.COMPLETION_STATUS_COMPLETED, pb.ABORT_REASON_UNSPECIFIED)


def aborted(reason):
    return pb.COMPLETION_STATUS_ABORTED, reason


@dataclass(eq=False)
class ModelTurn:
    request: pb.ChatRequest
    id: str = ""
    said: str = ""
    ending: tuple | None = None
    erased: bool = False
    call: object = None
    events: list = field(default_factory=list)


class Puppet(Engine):
    """Says what the test tells it to, and notes each run and the past that it was given."""

    def __init__(self):
        self.orders = {}
        self.runs = []
        self.pasts = {}

    def orders_for(self, turn_id):
        return self.orders.setdefault(turn_id, asyncio.Queue())

    async def run(self, turn):
        self.runs.append(turn.id)
        self.pasts[turn.id] = {
            past.entries[0].turn_id: past.entries[-1].completion.text async for past in turn.past()
        }
        while (order := await self.orders_for(turn.id).get())[0] is not None:
            turn.text(order[0])
            await turn.flush()
            order[1].set()


class Promises(RuleBasedStateMachine):
    def __init__(self, directory):
        super().__init__()
        self.runner = asyncio.Runner()
        self.directory = directory
        self.engine = Puppet()
        self.turns = []
        self.numbers = itertools.count()
        self.server = self.run(self.open())

    def run(self, work):
        return self.runner.run(asyncio.wait_for(work, 30))

    async def open(self):
        assistant = create_assistant(self.directory, self.engine, None, None, CONCURRENT, QUEUE)
        server = LocalServer(assistant, await start_server(assistant, "127.0.0.1:0"))
        await server.connect(server.server.address)
        return server

    def of(self, key):
        return [t for t in self.turns if t.request.session_key == key and not t.erased]

    def line(self, key):
        return [turn for turn in self.of(key) if not turn.ending]

    def end(self, turns, ending):
        for turn in turns:
            turn.ending = ending

    def erase(self, key):
        self.end(self.line(key), aborted(pb.ABORT_REASON_RESET))
        for turn in self.of(key):
            turn.erased = True

    @rule(
        key=KEYS, how=st.sampled_from(["queue", "queue", "queue", "reject", "interrupt", "reset"])
    )
    def chat(self, key, how):
        number = str(next(self.numbers))
        on_busy = {"reject": pb.ON_BUSY_REJECT, "interrupt": pb.ON_BUSY_INTERRUPT}.get(how)
        request = pb.ChatRequest(
            message=number,
            request_id=number,
            session_key=key,
            on_busy=on_busy,
            reset=how == "reset",
        )
        turn, line = ModelTurn(request), self.line(key)
        replaces = how in ("interrupt", "reset")
        held = sum(not turn.ending for turn in self.turns) - len(line) * replaces
        full = (line and how == "reject") or (len(line) > QUEUE and not replaces)

        async def send():
            turn.call = self.server.stub.Chat(request)
            turn.events.append(await turn.call.read())

        self.run(send())
        if full or held >= CONCURRENT:
            assert (kind(turn.events[0]), turn.events[0].sequence) == ("error", 0)
            assert [kind(event) for event in self.run(read_all(turn.call))] == ["completion"]
            return
        if how == "reset":
            self.erase(key)
        elif how == "interrupt":
            self.end(line, aborted(pb.ABORT_REASON_USER))
        turn.id = turn.events[0].turn_id
        self.turns.append(turn)

    @rule(key=KEYS, words=st.text("aé😀\0 ", max_size=4))
    def speak(self, key, words):
        for turn in self.line(key)[:1]:
            self.engine.orders_for(turn.id).put_nowait((f".{words}", stored := asyncio.Event()))
            self.run(stored.wait())
            turn.said += f".{words}"
            earlier = self.of(key)[: self.of(key).index(turn)]
            past = self.engine.pasts[turn.id]
            assert past.items() >= {each.id: each.said for each in earlier}.items()
            assert past.keys() <= {each.id for each in self.of(key) if each.ending}

    @rule(key=KEYS)
    def finish(self, key):
        async def until_ended(turn):
            self.engine.orders_for(turn.id).put_nowait((None, None))
            await read_all(self.server.watch(session_key=key, turn_id=turn.id))

        for turn in self.line(key)[:1]:
            self.run(until_ended(turn))
            turn.ending = COMPLETED

    @rule(key=KEYS, queued=st.booleans())
    def cancel(self, key, queued):
        line = self.line(key)
        assert self.run(self.server.cancel(session_key=key, include_queued=queued)) == bool(line)
        self.end(line if queued else line[:1], aborted(pb.ABORT_REASON_USER))

    @precondition(lambda self: self.turns)
    @rule(choice=CHOICE)
    def cancel_one(self, choice):
        turn = self.turns[choice % len(self.turns)]
        cancel = self.server.cancel(session_key=turn.request.session_key, turn_id=turn.id)
        assert self.run(cancel) == (not turn.ending)
        turn.ending = turn.ending or aborted(pb.ABORT_REASON_USER)

    @rule(key=KEYS)
    def reset(self, key):
        self.run(self.server.reset(session_key=key))
        self.erase(key)

    @precondition(lambda self: self.turns)
    @rule(choice=CHOICE)
    def read_and_disconnect(self, choice):
        turn = self.turns[choice % len(self.turns)]

        async def read():
            await self.read_while(turn, lambda: len(text(turn.events)) < len(turn.said))
            if turn.call:
                turn.call.cancel()
            turn.call = None

        self.run(read())

    @precondition(lambda self: self.turns)
    @rule(choice=CHOICE)
    def retry(self, choice):
        turn = self.turns[choice % len(self.turns)]

        async def first_event():
            call = self.server.stub.Chat(turn.request)
            event = await call.read()
            call.cancel()
            return event

        event = self.run(first_event())
        assert (event.replayed, event.turn_id) == (True, turn.id)

    @precondition(lambda self: self.turns)
    @rule()
    def restart(self):
        self.run(self.stop())
        for key in "ab":
            self.end(self.line(key)[:1], aborted(pb.ABORT_REASON_SHUTDOWN))
        self.server = self.run(self.open())

    @invariant()
    def history_is_the_model(self):
        for key in "ab":
            messages = self.run(self.server.history(session_key=key))
            expected = [(turn.request.message, turn.said, not turn.ending) for turn in self.of(key)]
            assert expected == [
                (asked.body, reply.body, reply.state == pb.MESSAGE_STATE_STREAMING)
                for asked, reply in zip(messages[::2], messages[1::2], strict=True)
            ]
        assert len(self.engine.runs) == len(set(self.engine.runs))

    async def read_while(self, turn, wanted):
        while kind(turn.events[-1]) != "completion" and wanted():
            turn.call = turn.call or self.server.watch(
                session_key=turn.request.session_key,
                turn_id=turn.id,
                after_sequence=turn.events[-1].sequence,
            )
            turn.events.append(await turn.call.read())

    async def stop(self):
        await self.server.disconnect()
        await self.server.server.stop(0)
        for turn in self.turns:
            turn.call = None

    def teardown(self):
        try:
            for key in "ab":
                self.cancel(key, queued=True)
            for turn in self.turns:
                self.run(self.read_while(turn, lambda: True))
                self.check(turn)
        finally:
            self.run(self.stop())
            self.runner.close()

    def check(self, turn):
        end = turn.events[-1].completion
        assert (end.status, end.abort_reason) == turn.ending
        if end.erased:
            assert turn.erased
            assert turn.said.startswith(text(turn.events))
            return
        assert text(turn.events) == end.text == turn.said
        for before, event in itertools.pairwise(turn.events):
            assert event.sequence >= before.sequence + (len(event.text.content.encode()) or 1)


def test_the_promises_hold_whatever_happens(make_directory):
    run_state_machine_as_test(
        lambda: Promises(make_directory()),
        settings=settings(max_examples=12, stateful_step_count=40),
    )
