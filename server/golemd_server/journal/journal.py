"""Commits writes in groups, and tells readers and observers once they are on disk."""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import msgspec

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.errors import RequestError
from golemd_server.journal import reading
from golemd_server.journal.database import Connection, Database, DatabaseDownError, DeadlockError
from golemd_server.journal.feed import Chunk, Feed
from golemd_server.journal.gathering import ENOUGH_WRITES, Gathering
from golemd_server.journal.group import Group, LockedSession, Stored

log = logging.getLogger(__name__)
T = TypeVar("T")

OWNER_LEASE_SECONDS = 10
_GROUP_WRITES = 512
RETRY_SECONDS = 0.2
_CLOSE_SECONDS = 3
# A disk counts as having room again once this much fits.
ROOM_BYTES = 256 * limits.KIB


class _Write(msgspec.Struct):
    paths: Collection[str]
    apply: Callable[[Group], Awaitable[Any]]
    done: Callable[[Any], None]


class Journal:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._loop = asyncio.get_running_loop()
        self.owner = f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}"
        self.feed = Feed(self.read_page)
        self.participants: list[Callable[[Group], Awaitable[None]]] = []
        """Run inside each commit, after the writes."""
        self.observers: list[Callable[[LockedSession], None]] = []
        """Told of each session of a commit that is on disk."""
        self.health_observers: list[Callable[[], None]] = []
        self.commit_observers: list[Callable[[float], None]] = []
        """Told how many seconds each commit took."""
        self.outage: str | None = None
        """Why nothing can be committed now."""
        self.up_since = time.monotonic()
        self._writes: list[_Write] = []
        # With no other writer, a session that has open turns need not be read for each commit.
        self._known: dict[str, Stored] = {}
        self._committer: asyncio.Task[None] | None = None
        self._gathering = Gathering()
        self._closed = False

    def change(
        self, path: str, write: Callable[[LockedSession], Awaitable[T]]
    ) -> asyncio.Future[T]:
        """Change one session in the next commit. The future is done once that is on disk.

        Writes run in the order of these calls, even if nobody awaits them. A write refuses by
        raising `RequestError` before it changes anything. It may be run again after a
        rollback, so it must change nothing outside the commit.
        """
        return self.write(lambda group: write(group.sessions[path]), (path,))

    def write(
        self, write: Callable[[Group], Awaitable[T]], paths: Collection[str] = ()
    ) -> asyncio.Future[T]:
        """Like `change`, for several sessions at once or for rows that belong to none."""
        future: asyncio.Future[T] = self._loop.create_future()
        self.submit(write, paths, partial(_settle, future))
        return future

    def submit(
        self,
        write: Callable[[Group], Awaitable[T]],
        paths: Collection[str],
        done: Callable[[T | Exception], None],
    ) -> None:
        """Like `write`, but calls `done` with the result or the error. That must not raise."""
        if self._closed or self.outage:
            done(unavailable(self.outage) if self.outage else shutting_down())
        else:
            self._writes.append(_Write(paths, write, done))
            if len(self._writes) == ENOUGH_WRITES:
                self._gathering.enough.set()
            self._committer = self._committer or self._loop.create_task(self._commit_all())

    @asynccontextmanager
    async def read(self) -> AsyncIterator[Connection]:
        if self._closed:
            raise shutting_down()
        try:
            async with self.database.snapshot() as connection:
                yield connection
        except DatabaseDownError as error:
            raise unavailable(str(error)) from error

    async def read_page(self, path: str, cursor: int, turn_id: str = "") -> reading.Page:
        async with self.read() as connection:
            return await reading.read_page(connection, path, cursor, turn_id)

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat a read or a write until the database takes it."""
        while True:
            try:
                return await attempt()
            except RequestError as error:
                if error.reason != pb.ERROR_REASON_STORE_UNAVAILABLE:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def register(self, group: Group, ballast: bytes | None = None) -> None:
        """Take or renew the lease under which this process owns turns."""
        await group.transaction.execute(
            "INSERT INTO owners VALUES ($1, $2, $3)"
            " ON CONFLICT (id) DO UPDATE SET expire_time = $2, ballast = $3",
            *(self.owner, group.now + OWNER_LEASE_SECONDS, ballast),
        )

    async def close(self) -> None:
        self._closed = True
        self.feed.refusal = lambda reader: shutting_down()
        self.feed.wake()
        if committer := self._committer:
            await asyncio.wait([committer], timeout=0 if self.outage else _CLOSE_SECONDS)
            committer.cancel()
            await asyncio.wait([committer])

    async def _commit_all(self) -> None:
        try:
            await asyncio.sleep(0)  # An engine that the same read has ended joins its last text.
            while self._writes:
                writes, self._writes = self._writes[:_GROUP_WRITES], self._writes[_GROUP_WRITES:]
                await self._commit(writes)
                if self.outage:
                    await self._recover()
                await self._gathering.wait(len(writes), len(self._writes))
        finally:
            self._committer = None

    async def _commit(self, writes: list[_Write]) -> None:
        began = time.monotonic()
        results: list[Any] = []
        try:
            async with self.database.transaction() as transaction:
                paths = {path for write in writes for path in write.paths}
                group = Group(transaction, self.owner, await transaction.lock(paths))
                await group.load(paths, self._known)
                for write in writes:
                    try:
                        results.append(await write.apply(group))
                    except RequestError as refusal:
                        results.append(refusal)
                for participant in self.participants:
                    await participant(group)
                await group.save()
        except DatabaseDownError as error:
            self._set_outage(str(error))
            if not (error.outcome and await error.outcome()):
                _fail(writes, unavailable(str(error)))
                return
        except DeadlockError:
            await self._commit(writes)
            return
        except Exception as error:
            # A fault in one write must not fail the others: halve the group to find it.
            if len(writes) == 1:
                log.exception("a write to the journal failed")
                _fail(writes, error)
            else:
                await self._commit(writes[: len(writes) // 2])
                await self._commit(writes[len(writes) // 2 :])
            return

        self._publish(group, time.monotonic() - began)
        for write, result in zip(writes, results, strict=True):
            write.done(result)

    def _publish(self, group: Group, seconds: float) -> None:
        for path, session in group.sessions.items():
            if session.open and session.stored and not self.database.shared:
                self._known[path] = session.stored
            if session.events:
                end = session.row.sequence
                self.feed.publish(
                    path, Chunk(session.start, end, session.events, session.event_bytes)
                )
            for observer in self.observers:
                try:
                    observer(session)
                except Exception:
                    log.exception("an observer of the journal failed")
        # Sessions refer back to their group. Left to the collector, their text would pile up.
        group.sessions.clear()
        for timer in self.commit_observers:
            timer(seconds)

    def _set_outage(self, cause: str | None) -> None:
        changed = bool(cause) != bool(self.outage)
        self.outage = cause
        if cause:
            _fail(self._writes, unavailable(cause))
            self._writes = []
        if changed:
            self.up_since = time.monotonic()
            log.warning("the database %s", f"cannot commit: {cause}" if cause else "works again")
            self.feed.wake()
            for observer in self.health_observers:
                observer()

    async def _recover(self) -> None:
        while self.outage and not self._closed:
            try:
                for ballast in (bytes(ROOM_BYTES), None):
                    async with self.database.transaction() as transaction:
                        now = await transaction.lock([])
                        await self.register(Group(transaction, self.owner, now), ballast)
                self._set_outage(None)
            except (DatabaseDownError, DeadlockError):
                await asyncio.sleep(RETRY_SECONDS)


def unavailable(cause: str) -> RequestError:
    return RequestError(pb.ERROR_REASON_STORE_UNAVAILABLE, f"the database is unavailable: {cause}")


def shutting_down() -> RequestError:
    return RequestError(pb.ERROR_REASON_SHUTTING_DOWN, "the server is shutting down")


def _fail(writes: list[_Write], error: Exception) -> None:
    for write in writes:
        write.done(error)


def _settle(future: asyncio.Future[T], outcome: T | Exception) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
