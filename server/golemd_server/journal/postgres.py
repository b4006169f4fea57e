"""The PostgreSQL driver, for replicas.

Each process has one connection that writes, one that listens and a few that read.
"""

import asyncio
import hashlib
import re
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import asyncpg

from golemd_server.errors import SetupError
from golemd_server.journal.database import DatabaseDownError, Row
from golemd_server.journal.postgres_pool import Pool

_READERS = 4
_STATEMENT_SECONDS = 15
_RETRY_SECONDS = 0.2
_NOTICE_BYTES = 7900
# A replica that froze inside a transaction would hold its sessions' locks for ever.
_EVICT_FROZEN = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = 'golemd'
    AND xact_start IS NOT NULL AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '3 seconds'
"""
# Each commit stores its number, so that one whose answer was lost can be looked up.
_COMMITS = """
    SELECT pg_advisory_xact_lock(0);
    CREATE TABLE IF NOT EXISTS commits (
        writer TEXT PRIMARY KEY, number BIGINT NOT NULL, time TIMESTAMPTZ NOT NULL
    );
    DELETE FROM commits WHERE time < now() - interval '30 days'
"""
_MARK = """
    WITH marked AS (
        INSERT INTO commits VALUES ($1, $2, now())
        ON CONFLICT (writer) DO UPDATE SET number = $2, time = now()
    )
    SELECT pg_notify('golemd', convert_from(notice, 'UTF8')) FROM unnest($3::bytea[]) AS notice
"""
# An upsert, unlike a read, waits for a commit that is still under way.
_LAST_COMMIT = """
    INSERT INTO commits VALUES ($1, 0, now())
    ON CONFLICT (writer) DO UPDATE SET time = now() RETURNING number
"""


class _Connection:
    def __init__(self, raw: "asyncpg.Connection[Any]") -> None:
        self.raw = raw
        self.notices: list[bytes] = []

    async def fetch(self, sql: str, *args: Any) -> Sequence[Row]:
        return [tuple(record) for record in await self.raw.fetch(sql, *_listed(args))]

    async def execute(self, sql: str, *args: Any) -> None:
        await self.raw.execute(sql, *_listed(args))

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        await self.raw.executemany(sql, rows)

    async def lock(self, names: Collection[str]) -> float:
        # Every replica locks in the same order, so none waits for another in a circle.
        now: float = await self.raw.fetchval(
            "SELECT extract(epoch FROM clock_timestamp())::float8"
            " FROM (SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::int8[]) AS key) AS _",
            sorted(map(_lock_key, names)),
        )
        return now

    def announce(self, notice: bytes) -> None:
        self.notices.append(notice)


class Postgres:
    shared = True
    types: Mapping[str, str] = {"bytes": "BYTEA", "name": 'TEXT COLLATE "C"', "key": "BIGINT"}

    def __init__(self, url: str) -> None:
        self._url = url
        self._name = secrets.token_hex(8)
        self._commits = 0
        self._writers = Pool(self._connect, 1)
        self._readers = Pool(self._connect, _READERS)
        self._listening: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, url: str) -> "Postgres":
        database = cls(url)
        try:
            async with database._writers.connection() as raw:
                encoding = await raw.fetchval("SHOW server_encoding")
                await raw.execute(_COMMITS)
        except (DatabaseDownError, asyncpg.PostgresError) as error:
            raise SetupError(f"cannot use the PostgreSQL database: {error}") from None
        except (ValueError, asyncpg.InterfaceError):  # Their messages may quote the password.
            raise SetupError(
                "golem.yaml: database is not a valid URL: use postgresql://USER:PASSWORD@HOST/NAME,"
                " percent-encoding special characters"
            ) from None
        if encoding != "UTF8":
            await database.close()
            raise SetupError(f"the PostgreSQL database's encoding is {encoding}: it must be UTF8")
        return database

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[_Connection]:
        committing = False
        try:
            async with self._writers.connection() as raw:
                await raw.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                connection = _Connection(raw)
                yield connection
                self._commits += 1
                notices = list(_pack(self._name.encode(), connection.notices))
                await raw.execute(_MARK, self._name, self._commits, notices)
                committing = True
                await raw.execute("COMMIT")
        except DatabaseDownError as error:
            if committing:
                error.outcome = partial(self._landed, self._commits)
            raise

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[_Connection]:
        async with self._readers.connection() as raw:
            await raw.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield _Connection(raw)

    def listen(self, hear: Callable[[bytes], None]) -> None:
        self._listening = asyncio.create_task(self._listen(hear))

    async def scrub(self) -> None:
        pass  # That is the work of PostgreSQL's own vacuum.

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
        self._writers.close()
        self._readers.close()

    async def _connect(self) -> "asyncpg.Connection[Any]":
        settings = {
            "application_name": "golemd",
            # A plan made while a table was empty would scan it whole once it is large.
            "enable_seqscan": "off",
            "jit": "off",
        }
        try:
            raw = await asyncpg.connect(
                self._url, timeout=5, command_timeout=_STATEMENT_SECONDS, server_settings=settings
            )
        except asyncpg.PostgresError as error:
            raise DatabaseDownError(str(error)) from None
        try:
            await raw.set_type_codec(
                "text", schema="pg_catalog", encoder=_escape, decoder=_unescape, format="binary"
            )
            if await raw.fetchval("SHOW synchronous_commit") == "off":
                await raw.execute("SET synchronous_commit = on")
        except BaseException:
            raw.terminate()
            raise
        return raw

    async def _landed(self, number: int) -> bool:
        while True:
            with suppress(DatabaseDownError):
                async with self._writers.connection() as raw:
                    await raw.execute(_EVICT_FROZEN)
                    return bool(await raw.fetchval(_LAST_COMMIT, self._name) == number)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _listen(self, hear: Callable[[bytes], None]) -> None:
        def notified(_connection: object, _pid: int, _channel: str, payload: object) -> None:
            sender, *notices = str(payload).encode().split(b"\n")
            if sender.decode() != self._name:
                for notice in notices:
                    hear(notice)

        pool = Pool(self._connect, 1)
        while True:
            with suppress(DatabaseDownError):
                async with pool.connection() as raw:
                    await raw.add_listener("golemd", notified)
                    while True:
                        await asyncio.sleep(0.5)
                        await raw.execute(_EVICT_FROZEN)
            await asyncio.sleep(_RETRY_SECONDS)


def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


def _pack(sender: bytes, notices: list[bytes]) -> Iterator[bytes]:
    """Join notices into as few NOTIFY payloads as hold them, a line each."""
    payload = sender
    for notice in notices:
        if len(payload) + len(notice) > _NOTICE_BYTES:
            yield payload
            payload = sender
        payload += b"\n" + notice
    if notices:
        yield payload


# PostgreSQL's text cannot hold NUL. This escape keeps both order and prefixes.
def _escape(text: str) -> bytes:
    return text.replace("\1", "\1\2").replace("\0", "\1\1").encode()


def _listed(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """asyncpg encodes a list of text itself, past the codec that escapes."""
    if args and isinstance(args[-1], list):
        return *args[:-1], [_escape(v).decode() if isinstance(v, str) else v for v in args[-1]]
    return args


def _unescape(data: bytes) -> str:
    text = data.decode()
    return re.sub("\1([\1\2])", lambda m: chr(ord(m[1]) - 1), text) if "\1" in text else text
