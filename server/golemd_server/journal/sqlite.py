"""The SQLite driver.

Statements work on cached pages and take microseconds, so they run on the event loop; a
thread would fight it for the interpreter at every row. Only the commit, which waits for
the disk, runs on a thread.
"""

import asyncio
import re
import sqlite3
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from golemd_server.errors import SetupError
from golemd_server.journal.database import DatabaseDownError, Row
from golemd_server.journal.lock import lock_store
from golemd_server.journal.sync_thread import SyncThread

FILE_NAME = "journal.db"

_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
}


@lru_cache(maxsize=512)
def _translate(sql: str, first: int = 0, count: int = 0) -> str:
    """SQLite has no arrays, so a list's items become the parameters from `first` on."""
    items = ",".join(f"?{first + index}" for index in range(count))
    return re.sub(r"= ANY\(\$\d+\)", f"IN ({items})", sql).replace("$", "?")


class _Connection:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.raw = connection

    async def fetch(self, sql: str, *args: Any) -> Sequence[Row]:
        if args and isinstance(args[-1], list):
            # Padded to a power of two, so that few distinct statements get prepared.
            items = args[-1]
            count = 1 << (len(items) - 1).bit_length()
            padded = (*args[:-1], *items, *[None] * (count - len(items)))
            return self.raw.execute(_translate(sql, len(args), count), padded).fetchall()
        return self.raw.execute(_translate(sql), args).fetchall()

    async def execute(self, sql: str, *args: Any) -> None:
        await self.fetch(sql, *args)

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        self.raw.executemany(_translate(sql), rows)

    async def lock(self, names: Collection[str]) -> float:
        return time.time()

    def announce(self, notice: bytes) -> None:
        pass


class _Transaction:
    """Commits if it is left without an error. It is no generator, as that slows a first token."""

    def __init__(self, connection: _Connection, lock: asyncio.Lock, thread: SyncThread) -> None:
        self._connection, self._lock, self._thread = connection, lock, thread

    async def __aenter__(self) -> _Connection:
        await self._lock.acquire()
        try:
            self._connection.raw.execute("BEGIN")
        except BaseException:
            self._lock.release()
            raise
        self._changes = self._connection.raw.total_changes
        return self._connection

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        raw = self._connection.raw
        try:
            try:
                if not error and raw.total_changes == self._changes:
                    raw.commit()
                elif not error:
                    await self._thread.run(raw.commit)
            finally:
                self._lock.release()
                raw.rollback()
        except sqlite3.OperationalError as failure:
            _raise_if_outage(failure)
            raise
        _raise_if_outage(error)


def _raise_if_outage(error: BaseException | None) -> None:
    if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode & 0xFF in _OUTAGES:
        raise DatabaseDownError(str(error)) from error


class Sqlite:
    shared = False
    types: Mapping[str, str] = {"bytes": "BLOB", "name": "TEXT", "key": "INTEGER"}

    def __init__(self, folder: Path) -> None:
        path = folder / FILE_NAME
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_store(folder))
                path.touch(mode=0o600)
                self._writer = _Connection(stack.enter_context(closing(_connect(path))))
                # Room for the unmerged text of a thousand long streams, which merging reads back.
                self._writer.raw.execute("PRAGMA cache_size = -12000")
                self._reader = _Connection(stack.enter_context(closing(_connect(path))))
            except (OSError, sqlite3.Error) as error:
                raise SetupError(f"cannot open the journal {path}: {error}") from error
            self._thread = stack.enter_context(closing(SyncThread()))
            self._resources = stack.pop_all()
        self._writing, self._reading = asyncio.Lock(), asyncio.Lock()

    def transaction(self) -> _Transaction:
        return _Transaction(self._writer, self._writing, self._thread)

    def snapshot(self) -> _Transaction:
        return _Transaction(self._reader, self._reading, self._thread)

    def listen(self, hear: Callable[[bytes], None]) -> None:
        pass

    async def scrub(self) -> None:
        def empty_the_log() -> None:
            # A full disk may refuse this. Later commits overwrite the log anyway.
            with suppress(sqlite3.OperationalError):
                self._writer.raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

        async with self._writing:
            await self._thread.run(empty_the_log)

    async def close(self) -> None:
        self._resources.close()


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, isolation_level=None, check_same_thread=False, timeout=0.05, cached_statements=256
    )
    try:
        connection.executescript(
            """
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA secure_delete = ON;
            PRAGMA journal_size_limit = 16000000;
            """
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection
