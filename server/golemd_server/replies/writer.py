"""Carries what an engine writes to the journal.

It has one write in flight at a time. What comes meanwhile gathers, text merged, for the
next commit. While the database is down it keeps everything and tries again.
"""

import asyncio

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import EngineError, RequestError
from golemd_server.journal.group import Group, LockedSession
from golemd_server.journal.journal import RETRY_SECONDS, ROOM_BYTES, Journal
from golemd_server.journal.rows import TurnRow
from golemd_server.replies import ending, writing
from golemd_server.replies.ending import Ending
from golemd_server.replies.writing import Item
from golemd_server.unicode import clip

_BACKLOG_CHARACTERS = 256 * limits.KIB
_LARGE_TRIES = 3
_USAGE_SECONDS = 0.02
_NOT_STORED = ending.failed(EngineError(pb.ERROR_CODE_INTERNAL, "the reply could not be stored"))


class Writer:
    def __init__(self, journal: Journal, path: str, turn: TurnRow, sequence: int) -> None:
        self.sequence = sequence
        """Where the session stood after this writer's last commit."""
        self._journal = journal
        self._path = path
        self._position, self._epoch = turn.position, turn.epoch
        self._items: list[Item] = []
        self._pieces: list[str] = []
        self._thinking = False  # What the pieces are.
        self._backlog = 0
        self._usage = pb.Usage()
        self._unsaved_usage: bytes | None = None
        self._ending: Ending | None = None
        self._taken = 0
        self._covered = 0  # How many waiters the write in flight will satisfy.
        self._tries = 0
        self._busy = False
        self._closed = False
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def has_room(self) -> bool:
        return not self._closed and self._backlog <= _BACKLOG_CHARACTERS

    def add_text(self, content: str, *, thinking: bool = False) -> None:
        if self._closed or self._ending:
            return
        if thinking != self._thinking:
            self._seal()
            self._thinking = thinking
        self._pieces.append(content)
        self._backlog += len(content)
        self._send()

    def add(self, *items: Item) -> None:
        if not (self._closed or self._ending):
            self._seal()
            self._items += items
            self._send()

    def add_usage(self, usage: pb.Usage) -> None:
        """Usage comes just before the first token, which must not wait behind its commit."""
        if not (self._closed or self._ending):
            for field, value in usage.ListFields():
                if (name := field.name) != "duration":
                    setattr(self._usage, name, getattr(self._usage, name) + value)
            if not (self._busy or self._unsaved_usage):
                asyncio.get_running_loop().call_later(_USAGE_SECONDS, self._send_usage)
            self._unsaved_usage = self._usage.SerializeToString()

    def end(self, how: Ending) -> None:
        """End the turn after all that was added. The first ending counts."""
        if not (self._closed or self._ending):
            self._ending = how
            self._send()

    def flush(self) -> asyncio.Future[None]:
        """Done once all that was added is on disk. Cancelled if the turn ends first."""
        self._send_usage()
        waiter = asyncio.get_running_loop().create_future()
        if self._closed:
            waiter.cancel()
        elif self._busy:
            self._waiters.append(waiter)
        else:
            waiter.set_result(None)
        return waiter

    def close(self) -> None:
        """The turn has ended, or has another owner."""
        self._closed = True
        for waiter in self._waiters:
            waiter.cancel()

    def _seal(self) -> None:
        if self._pieces:
            event = pb.StreamEvent()
            (event.thinking if self._thinking else event.text).content = "".join(self._pieces)
            self._items.append(event)
            self._pieces = []

    def _send(self) -> None:
        if not self._busy:
            self._busy = True
            self._submit()

    def _send_usage(self) -> None:
        if self._unsaved_usage:
            self._send()

    def _submit(self) -> None:
        if not self._closed:
            self._journal.submit(self._write, (self._path,), self._written)

    async def _write(self, group: Group) -> LockedSession | None:
        session = group.sessions[self._path]
        turn = session.open.get(self._position)
        if turn is None or turn.epoch != self._epoch:
            return None
        self._seal()
        items, how = self._items[:], self._ending
        self._taken = len(items)
        self._tries += 1
        self._covered = len(self._waiters)
        turn.usage = self._unsaved_usage or turn.usage
        try:
            writing.check(turn, items)
        except RequestError as refusal:
            how = ending.failed(EngineError(pb.ERROR_CODE_REPLY_TOO_LARGE, f"the {refusal}"))
            await _write_what_fits(session, turn, items)
        else:
            await writing.write(session, turn, items)
        if how:
            await ending.end(session, turn, how)
        return session

    def _written(self, outcome: LockedSession | Exception | None) -> None:
        match outcome:
            case LockedSession():
                self._go_on(outcome)
            case RequestError(reason=pb.ERROR_REASON_STORE_UNAVAILABLE):
                # A write that outgrows the disk's last room would stop everyone's, again and again.
                if self._tries >= _LARGE_TRIES and sum(map(_size, self._items)) > ROOM_BYTES:
                    self._give_up()
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self._submit)
            case None | RequestError():
                self.close()
            case _ if self._ending is not _NOT_STORED:
                self._give_up()
                self._submit()

    def _go_on(self, session: LockedSession) -> None:
        self.sequence = session.row.sequence
        self._tries = 0
        del self._items[: self._taken]
        self._backlog = sum(map(len, self._pieces)) if self._pieces else 0
        turn = session.open.get(self._position)
        if turn and turn.usage == self._unsaved_usage:
            self._unsaved_usage = None
        if turn is None:
            self.close()
        elif self._items or self._pieces or self._unsaved_usage or self._ending:
            self._release(self._covered)
            self._submit()
        else:
            self._busy = False
            if self._waiters:
                self._release(len(self._waiters))

    def _release(self, count: int) -> None:
        for waiter in self._waiters[:count]:
            if not waiter.done():
                waiter.set_result(None)
        del self._waiters[:count]

    def _give_up(self) -> None:
        self._items, self._pieces, self._ending = [], [], _NOT_STORED


def _size(item: Item) -> int:
    return item.ByteSize() if isinstance(item, pb.StreamEvent) else len(item.data)


async def _write_what_fits(session: LockedSession, turn: TurnRow, items: list[Item]) -> None:
    for item in items:
        try:
            writing.check(turn, [item])
        except RequestError:
            room = limits.BODY_BYTES - turn.body_bytes
            if isinstance(item, pb.StreamEvent) and (rest := clip(item.text.content, room)):
                await writing.write(session, turn, [pb.StreamEvent(text=pb.Text(content=rest))])
            return
        await writing.write(session, turn, [item])
