"""Tells other replicas which sessions changed here, and catches up on what changed there.

A notice only says where to read. If one is lost, `poll` and the periodic sweeps find the
change a little later. Workers have no cursor, so their streams end to show the gap.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import RequestError
from golemd_server.journal import reading, text
from golemd_server.journal.database import Row
from golemd_server.journal.feed import Chunk
from golemd_server.journal.group import Group
from golemd_server.journal.journal import Journal, unavailable
from golemd_server.turns.dispatch import Dispatcher
from golemd_server.turns.recovery import Recovery
from golemd_server.turns.scheduler import Scheduler

log = logging.getLogger(__name__)

_BATCH_BYTES = limits.MIB
_POLL_BATCH = 1000
# Only PostgreSQL has replicas, so this statement may use its arrays. The inner ORDER BY
# keeps the planner from joining the ranges to the whole table.
_ANNOUNCED = """
    SELECT wanted.number, found.data
    FROM unnest($1::int8[], $2::int8[], $3::int8[]) WITH ORDINALITY
        AS wanted (id, low, high, number),
    LATERAL (
        SELECT sequence, data FROM events
        WHERE session_id = wanted.id AND sequence > low AND sequence <= high AND ordinal = 0
        ORDER BY sequence
    ) AS found
    ORDER BY wanted.number, found.sequence
"""


class Notice(NamedTuple):
    """One commit's events in one session: those after `start`, up to `end`."""

    session_id: int
    start: int
    end: int
    size: int
    path: str
    only_text: bool
    """Then it changes nothing about who runs what."""


_DECODER = msgspec.json.Decoder(Notice)


class Peers:
    def __init__(
        self, journal: Journal, scheduler: Scheduler, recovery: Recovery, dispatcher: Dispatcher
    ) -> None:
        self._journal = journal
        self._scheduler, self._recovery, self._dispatcher = scheduler, recovery, dispatcher
        self._unread: asyncio.Queue[Notice] = asyncio.Queue()
        self._unpaged: asyncio.Queue[Notice] = asyncio.Queue()
        journal.participants.append(self._announce)
        # A commit here may be the first to see a turn's end, and its readers must not miss that.
        journal.observers.append(lambda session: self._nudge(session.row.path, session.start))
        journal.database.listen(self._hear)

    async def run(self) -> None:
        """Read each change once, for all of this replica's readers.

        Pages are slower, and must not hold up other sessions' tokens. The two loops keep no
        order between them, since a reader that finds a gap fills it from the journal.
        """
        await asyncio.gather(self._repeat(self._read_batch), self._repeat(self._read_pages))

    async def poll(self) -> None:
        paths = list(self._journal.feed.readers)
        ends: list[Row] = []
        for start in range(0, len(paths), _POLL_BATCH):
            async with self._journal.read() as connection:
                ends += await connection.fetch(
                    "SELECT path, sequence FROM sessions WHERE path = ANY($1)",
                    paths[start : start + _POLL_BATCH],
                )
        await asyncio.sleep(0.25)  # For the notices that are only on their way.
        for path, sequence in ends:
            self._nudge(path, sequence)

    async def _announce(self, group: Group) -> None:
        for path, session in group.sessions.items():
            if session.events:
                row, only_text = session.row, all(map(text.span, session.events))
                notice = (row.id, session.start, row.sequence, session.event_bytes, path, only_text)
                group.transaction.announce(msgspec.json.encode(notice))

    def _hear(self, data: bytes) -> None:
        if not data:
            self._missed()
            return
        notice = _DECODER.decode(data)
        if not notice.only_text and notice.path in self._scheduler.held:
            # If this fails, the next sweep does the same.
            self._recovery.tend(notice.path).add_done_callback(asyncio.Future.exception)
        if notice.path in self._journal.feed.readers or (
            not notice.only_text and self._dispatcher.listens_to(notice.path)
        ):
            self._unread.put_nowait(notice)

    def _missed(self) -> None:
        self._dispatcher.end_all(unavailable("notices from other replicas were lost"))

    async def _repeat(self, read: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await read()
            except RequestError:
                pass  # The database is away. `poll` catches up once it is back.
            except Exception:
                log.exception("catching up with another replica failed")

    async def _read_batch(self) -> None:
        """One statement for the notices that came during the last."""
        notices = [await self._unread.get()]
        room = _BATCH_BYTES - notices[0].size
        while room > 0 and not self._unread.empty():
            notices.append(self._unread.get_nowait())
            room -= notices[-1].size
        ids, starts, ends, *_ = map(list, zip(*notices, strict=True))
        try:
            async with self._journal.read() as connection:
                found = await connection.fetch(_ANNOUNCED, ids, starts, ends)
        except RequestError:
            self._missed()
            raise
        stored: list[list[pb.StreamEvent]] = [[] for _ in notices]
        for number, data in found:
            stored[number - 1].append(pb.StreamEvent.FromString(data))
        for notice, events in zip(notices, stored, strict=True):
            if not notice.only_text:
                self._dispatcher.observe(notice.path, events)
            if _as_committed(notice, events):
                chunk = Chunk(notice.start, notice.end, events, notice.size)
                self._journal.feed.publish(notice.path, chunk)
            else:
                self._unpaged.put_nowait(notice)

    async def _read_pages(self) -> None:
        notice = await self._unpaged.get()
        page = reading.Page([], notice.start, more=True)
        while page.more and self._is_awaited(notice) and page.cursor < notice.end:
            start = page.cursor
            page = await self._journal.read_page(notice.path, start)
            if page.erased:  # What is left of erased turns depends on each reader's cursor.
                self._nudge(notice.path, page.cursor)
            else:
                size = sum(event.ByteSize() for event in page.events)
                chunk = Chunk(start, page.cursor, page.events, size)
                self._journal.feed.publish(notice.path, chunk)

    def _is_awaited(self, notice: Notice) -> bool:
        readers = self._journal.feed.readers.get(notice.path, ())
        return any(reader.cursor < notice.end for reader in readers)

    def _nudge(self, path: str, sequence: int) -> None:
        for reader in self._journal.feed.readers.get(path, ()):
            reader.catch_up_to(sequence)


def _as_committed(notice: Notice, events: list[pb.StreamEvent]) -> bool:
    """Compaction and erasure change the stored rows, and a completion is stored without text."""
    return (
        sum(text.span(event) or 1 for event in events) == notice.end - notice.start
        and events[-1].sequence == notice.end
        and not any(event.HasField("completion") for event in events)
    )
