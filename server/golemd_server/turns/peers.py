"""Tells other replicas which sessions changed here, and catches up on what changed there.

A notice only says where to read. If one is lost, `poll` and the periodic sweeps find the
change a little later.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import msgspec

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import RequestError
from golemd_server.journal import text
from golemd_server.journal.feed import Chunk
from golemd_server.journal.group import LockedSession
from golemd_server.journal.journal import Journal
from golemd_server.turns.dispatch import Dispatcher
from golemd_server.turns.recovery import Recovery
from golemd_server.turns.scheduler import Scheduler

_PLAIN_BYTES = 16 * limits.KIB
_POLL_BATCH = 1000
# Only PostgreSQL has replicas, so this one statement may use its arrays.
_PLAIN_TEXT = """
    SELECT wanted.number, events.data
    FROM unnest($1::int8[], $2::int8[], $3::int8[]) WITH ORDINALITY
        AS wanted (id, low, high, number)
    JOIN events ON session_id = wanted.id AND sequence > low AND sequence <= high AND ordinal = 0
    ORDER BY wanted.number, sequence
"""


class Notice(NamedTuple):
    path: str
    session_id: int
    start: int
    end: int
    plain: bool
    """It is only a little text, which changes nothing about who runs what."""


_DECODER = msgspec.json.Decoder(Notice)


class Peers:
    def __init__(
        self, journal: Journal, scheduler: Scheduler, recovery: Recovery, dispatcher: Dispatcher
    ) -> None:
        self._journal = journal
        self._scheduler, self._recovery, self._dispatcher = scheduler, recovery, dispatcher
        self._unread: list[Notice] = []
        self._arrived = asyncio.Event()
        journal.participants.append(self._announce)
        journal.database.listen(self._hear)

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            notices, self._unread = self._unread, []
            with suppress(RequestError):
                await self._catch_up(notices)

    async def poll(self) -> None:
        readers = self._journal.feed.readers
        paths = list(readers)
        for start in range(0, len(paths), _POLL_BATCH):
            async with self._journal.read() as connection:
                ends = await connection.fetch(
                    "SELECT path, sequence FROM sessions WHERE path = ANY($1)",
                    paths[start : start + _POLL_BATCH],
                )
            await asyncio.sleep(0.25)  # For the notices that are only on their way.
            for path, sequence in ends:
                self._nudge(path, sequence)

    async def _announce(self, session: LockedSession) -> None:
        if session.events:
            plain = session.event_bytes < _PLAIN_BYTES and all(map(text.span, session.events))
            notice = Notice(
                session.row.path, session.row.id, session.start, session.row.sequence, plain
            )
            session.group.transaction.announce(msgspec.json.encode(notice))

    def _hear(self, data: bytes) -> None:
        notice = _DECODER.decode(data)
        if not notice.plain and notice.path in self._scheduler.held:
            # If this fails, the next sweep does the same.
            self._recovery.tend(notice.path).add_done_callback(asyncio.Future.exception)
        if notice.path in self._journal.feed.readers or (
            not notice.plain and self._dispatcher.listens_to(notice.path)
        ):
            self._unread.append(notice)
            self._arrived.set()

    async def _catch_up(self, notices: list[Notice]) -> None:
        """Read each change once, for all of this replica's readers."""
        plain = [notice for notice in notices if notice.plain]
        texts: dict[Notice, list[pb.StreamEvent]] = defaultdict(list)
        if plain:
            _, ids, starts, ends, _ = map(list, zip(*plain, strict=True))
            async with self._journal.read() as connection:
                for number, data in await connection.fetch(_PLAIN_TEXT, ids, starts, ends):
                    texts[plain[number - 1]].append(pb.StreamEvent.FromString(data))
        for notice in notices:
            path, _, start, end, _ = notice
            if not notice.plain:
                await self._read_pages(notice)
            elif texts[notice] and _covers(texts[notice], start, end):
                self._journal.feed.publish(path, Chunk(start, end, texts[notice], end - start))
            else:  # It was compacted or erased meanwhile.
                self._nudge(path, end)

    async def _read_pages(self, notice: Notice) -> None:
        cursor = notice.start
        while cursor < notice.end:
            page = await self._journal.read_page(notice.path, cursor)
            if page.erased:  # What is left of erased turns depends on each reader's cursor.
                self._nudge(notice.path, page.cursor)
            else:
                size = sum(event.ByteSize() for event in page.events)
                self._journal.feed.publish(
                    notice.path, Chunk(cursor, page.cursor, page.events, size)
                )
            announced = [event for event in page.events if event.sequence <= notice.end]
            self._dispatcher.observe(notice.path, announced)
            cursor = page.cursor

    def _nudge(self, path: str, sequence: int) -> None:
        for reader in self._journal.feed.readers.get(path, ()):
            reader.catch_up_to(sequence)


def _covers(events: list[pb.StreamEvent], start: int, end: int) -> bool:
    return events[-1].sequence == end and sum(map(text.span, events)) == end - start
