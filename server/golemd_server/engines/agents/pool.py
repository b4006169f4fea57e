"""Keeps each conversation's process warm between turns, up to a limit."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from golemd_server.engines.agents.agent import Agent
from golemd_server.engines.agents.recall import Standing


@dataclass(slots=True)
class Seat:
    """Room for one process."""

    standing: Standing = field(default_factory=Standing)
    agent: Agent | None = None
    process: str = ""
    """Names the agent's process."""
    keep: bool = False
    """Whether the process is fit for another turn."""

    def place(self, agent: Agent) -> None:
        self.agent, self.process = agent, uuid.uuid4().hex


class Pool:
    def __init__(self, limit: int, idle_seconds: float) -> None:
        self._limit = limit
        self._idle_seconds = idle_seconds
        self._turns = asyncio.Semaphore(limit)
        self._busy: dict[str, asyncio.Event] = {}
        """Each is set when its turn gives the seat back."""
        self._idle: dict[str, tuple[Seat, asyncio.TimerHandle]] = {}
        """The longest idle first."""
        self._stopping: dict[str, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def seat(self, conversation: str) -> AsyncIterator[Seat]:
        """Waits while every process has a turn. A conversation has one turn at a time."""
        async with self._turns:
            await self._stopped(conversation)
            seat = self._take(conversation) or Seat()
            seat.keep = False
            self._busy[conversation] = asyncio.Event()
            try:
                if seat.agent is None:
                    await self._make_room()
                yield seat
            finally:
                self._busy.pop(conversation).set()
                if seat.keep:
                    loop = asyncio.get_running_loop()
                    timer = loop.call_later(self._idle_seconds, self._evict, conversation)
                    self._idle[conversation] = seat, timer
                else:
                    self._stop(conversation, seat)

    async def empty(self, conversation: str, seat: Seat) -> None:
        """Stop the process of a seat that is in use."""
        self._stop(conversation, seat)
        await self._stopped(conversation)

    async def discard(self, conversation: str) -> None:
        if given_back := self._busy.get(conversation):
            await given_back.wait()
        self._evict(conversation)
        await self._stopped(conversation)

    def conversations(self) -> list[str]:
        return list(self._idle)

    async def close(self) -> None:
        await asyncio.gather(*map(self.discard, [*self._idle, *self._stopping]))

    async def _make_room(self) -> None:
        while len(self._busy) + len(self._idle) + len(self._stopping) > self._limit:
            if len(self._busy) + len(self._idle) > self._limit:
                self._evict(next(iter(self._idle)))
            else:
                await asyncio.wait(self._stopping.values(), return_when=asyncio.FIRST_COMPLETED)

    def _take(self, conversation: str) -> Seat | None:
        if conversation not in self._idle:
            return None
        seat, timer = self._idle.pop(conversation)
        timer.cancel()
        return seat

    def _evict(self, conversation: str) -> None:
        if seat := self._take(conversation):
            self._stop(conversation, seat)

    def _stop(self, conversation: str, seat: Seat) -> None:
        # A task of its own, so that no cancel leaves a process half stopped.
        async def stop(agent: Agent) -> None:
            try:
                await agent.stop()
            finally:
                del self._stopping[conversation]

        if seat.agent:
            self._stopping[conversation] = asyncio.create_task(stop(seat.agent))
            seat.agent = None

    async def _stopped(self, conversation: str) -> None:
        if task := self._stopping.get(conversation):
            await asyncio.wait([task])
