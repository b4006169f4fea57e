"""Delivers committed events to the readers in this process.

A reader that keeps up gets each commit's events from memory. One that falls behind, or
finds a gap, reads the journal instead, so no reader holds much or delays anyone.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Self

import msgspec

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import RequestError
from golemd_server.journal import text
from golemd_server.journal.reading import Page
from golemd_server.turnstile import Turnstile

HEARTBEAT_SECONDS = 15
_BUFFER_BYTES = 256 * limits.KIB
_BUFFER_CHUNKS = 256
_FEW_EVENTS = 3
_PAGES_PER_ROUND = 32
_HEARTBEAT = pb.StreamEvent(heartbeat=pb.Heartbeat())


class Chunk(msgspec.Struct, frozen=True):
    """All of a session's events from after `start` up to `end`."""

    start: int
    end: int
    events: list[pb.StreamEvent]
    size: int


class Feed:
    def __init__(self, read_page: Callable[[str, int, str], Awaitable[Page]]) -> None:
        self.read_page = read_page
        self.replaying = Turnstile(_PAGES_PER_ROUND)
        self.readers: dict[str, set[Reader]] = {}
        self.refusal: Callable[[Reader], RequestError | None] = lambda reader: None
        """Asked before a reader waits. An error ends its stream instead."""

    def publish(self, path: str, chunk: Chunk) -> None:
        for reader in self.readers.get(path, ()):
            reader.offer(chunk)

    def count_second(self) -> None:
        """One clock for all heartbeats, since a timer for each stream would cost every token."""
        for readers in self.readers.values():
            for reader in readers:
                reader.count_second()

    def wake(self, path: str | None = None) -> None:
        """Have waiting readers ask for a refusal again: one session's, or all."""
        for readers in self.readers.values() if path is None else [self.readers.get(path, set())]:
            for reader in readers:
                reader.wake()


class Reader:
    """One stream of one session. It misses nothing that is committed once it is entered."""

    def __init__(self, feed: Feed, path: str, *, heartbeats: bool = False) -> None:
        self.path = path
        self.turn_id = ""
        self.cursor = 0
        self._idle_seconds = 0
        self._feed = feed
        self._heartbeats = heartbeats
        self._heartbeat_due = False
        self._chunks: deque[Chunk] = deque()
        self._buffered = 0
        self._behind = False
        self._waiter: asyncio.Future[None] | None = None

    def __enter__(self) -> Self:
        self._feed.readers.setdefault(self.path, set()).add(self)
        return self

    def __exit__(self, *_: object) -> None:
        readers = self._feed.readers[self.path]
        readers.remove(self)
        if not readers:
            del self._feed.readers[self.path]

    def offer(self, chunk: Chunk) -> None:
        self._buffered += chunk.size
        if self._chunks and (self._buffered > _BUFFER_BYTES or len(self._chunks) >= _BUFFER_CHUNKS):
            self.fall_behind()
        else:
            self._chunks.append(chunk)
            self.wake()

    def fall_behind(self) -> None:
        self._chunks.clear()
        self._buffered = 0
        self._behind = True
        self.wake()

    def catch_up_to(self, sequence: int) -> None:
        """The session has reached this sequence. Read the journal unless that is on its way."""
        if (self._chunks[-1].end if self._chunks else self.cursor) < sequence:
            self.fall_behind()

    def count_second(self) -> None:
        self._idle_seconds += 1
        if self._heartbeats and self._idle_seconds >= HEARTBEAT_SECONDS:
            self._idle_seconds = 0
            self._heartbeat_due = True
            self.wake()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def follow(
        self, cursor: int, turn_id: str = "", *, live: bool = False
    ) -> AsyncGenerator[pb.StreamEvent]:
        """The events after the cursor: a turn's to its completion, or all for ever.

        `live` says that nothing after the cursor was committed before this was entered.
        """
        self.cursor, self.turn_id = cursor, turn_id
        self._behind |= not live
        loop = asyncio.get_running_loop()
        while True:
            if self._behind:
                # Neither a long replay nor a crowd of them may hold the loop.
                await self._feed.replaying.wait()
                self._behind = False
                page = await self._feed.read_page(self.path, self.cursor, turn_id)
                self._behind |= page.more
                self.cursor, events = page.cursor, text.merge(page.events)
            elif self._chunks:
                events = self._take()
            elif self._heartbeat_due:
                self._heartbeat_due = False
                yield _HEARTBEAT
                continue
            else:
                if error := self._feed.refusal(self):
                    raise error
                self._waiter = loop.create_future()
                await self._waiter
                continue

            for event in events:
                if not turn_id or event.turn_id == turn_id:
                    self._idle_seconds = 0
                    yield event
                    if turn_id and event.HasField("completion"):
                        return

    def _take(self) -> list[pb.StreamEvent]:
        events: list[pb.StreamEvent] = []
        # Looking for text to merge is not worth it among the few events of one commit.
        few = len(self._chunks) == 1 and len(self._chunks[0].events) <= _FEW_EVENTS
        while self._chunks:
            chunk = self._chunks.popleft()
            self._buffered -= chunk.size
            if chunk.start > self.cursor:
                self.fall_behind()
            elif chunk.start == self.cursor:
                events += chunk.events
                self.cursor = chunk.end
            elif chunk.end > self.cursor:
                fresh = [event for event in chunk.events if event.sequence > self.cursor]
                events += [text.after_cursor(fresh[0], self.cursor), *fresh[1:]]
                self.cursor = chunk.end
        return events if few else text.merge(events)
