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
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from golemd_server.errors import SetupError
from golemd_server.journal.database import DatabaseDownError, Row
from golemd_server.journal.migrations import migrate
from golemd_server.journal.postgres_pool import Pool

_READERS = 4
_READ_SECONDS = 15
# Well within the owner's lease, so that a connection that went silent is replaced in time.
_WRITE_SECONDS = 6
_RETRY_SECONDS = 0.2
_NOTICE_BYTES = 7900
# By default PostgreSQL has room for some 6,400 locks, for all its connections together.
_MOST_LOCKS = 512
# Set once connected, since a pooler refuses start-up parameters that it does not know.
_SETTINGS = """
    -- A plan made while a table was empty would scan it whole once it is large.
    SET enable_seqscan = off;
    -- Only a plain index scan retires dead entries, and each ended turn leaves one in open_turns.
    SET enable_bitmapscan = off;
    SET jit = off;
    SET tcp_keepalives_idle = 60;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# Every replica locks in the same order, so none waits for another in a circle.
_LOCK_EACH = """
    SELECT extract(epoch FROM clock_timestamp())::float8 FROM (
        SELECT count(CASE WHEN key = 0 THEN pg_advisory_xact_lock_shared(0)
            ELSE pg_advisory_xact_lock(key) END) FROM unnest($1::int8[]) AS key
    ) AS locked
"""
_LOCK_ALL = "SELECT extract(epoch FROM clock_timestamp())::float8 FROM pg_advisory_xact_lock(0)"
# A replica that froze inside a transaction would hold its sessions' locks for ever.
# A reader holds up nobody, and looks frozen for a moment after a slow statement, so it gets longer.
_EVICT_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = 'golemd'
    AND xact_start IS NOT NULL AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '3 seconds'
    AND (state_change < clock_timestamp() - interval '{_READ_SECONDS} seconds'
        OR backend_xid IS NOT NULL OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'))
"""
# Each commit stores its number, so that one whose answer was lost can be looked up.
_COMMITS = """
    SELECT pg_advisory_xact_lock(1);
    CREATE TABLE IF NOT EXISTS golemd_commits (
        writer TEXT PRIMARY KEY, number BIGINT NOT NULL, time TIMESTAMPTZ NOT NULL
    );
    DELETE FROM golemd_commits WHERE time < now() - interval '30 days'
"""
# Assistants in other schemas of the same database have channels of their own.
_CHANNEL = "SELECT 'golemd' || md5(current_schema())"
_MARK = """
    WITH marked AS (
        INSERT INTO golemd_commits VALUES ($1, $2, now())
        ON CONFLICT (writer) DO UPDATE SET number = $2, time = now()
    )
    SELECT pg_notify($3, convert_from(notice, 'UTF8')) FROM unnest($4::bytea[]) AS notice
"""
# An upsert, unlike a read, waits for a commit that is still under way.
_LAST_COMMIT = """
    INSERT INTO golemd_commits VALUES ($1, 0, now())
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
        # Everyone shares key 0, so whoever takes it alone has locked every name.
        if len(names) > _MOST_LOCKS:
            return float(await self.raw.fetchval(_LOCK_ALL))
        return float(await self.raw.fetchval(_LOCK_EACH, [0, *sorted(map(_lock_key, names))]))

    def announce(self, notice: bytes) -> None:
        self.notices.append(notice)


class Postgres:
    shared = True
    types: Mapping[str, str] = {"bytes": "BYTEA", "name": 'TEXT COLLATE "C"', "key": "BIGINT"}

    def __init__(self, url: str) -> None:
        self._url = url
        self._name = secrets.token_hex(8)
        self._commits = 0
        self._channel = ""
        self._writers = Pool(partial(self._connect, _WRITE_SECONDS), 1)
        self._readers = Pool(partial(self._connect, _READ_SECONDS), _READERS)
        self._listening: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, url: str) -> "Postgres":
        database = cls(url)
        try:
            async with database._writers.connection() as raw:
                if (encoding := await raw.fetchval("SHOW server_encoding")) != "UTF8":
                    raise DatabaseDownError(f"its encoding is {encoding}: it must be UTF8")
                await raw.execute(_EVICT_FROZEN)  # If this role may not, it must fail now.
                await raw.execute(_COMMITS)
                database._channel = await raw.fetchval(_CHANNEL)
            await migrate(database)  # Here, where PostgreSQL's errors can be explained.
        except SetupError:
            await database.close()
            raise
        except (asyncpg.DuplicateTableError, asyncpg.UndefinedColumnError) as error:
            raise SetupError(
                f"the PostgreSQL database holds another program's tables ({error}):"
                " give golemd a database or a schema of its own"
            ) from None
        except (DatabaseDownError, asyncpg.PostgresError) as error:
            raise SetupError(f"cannot use the PostgreSQL database: {error}") from None
        except (ValueError, asyncpg.InterfaceError):  # Their messages may quote the password.
            raise SetupError(
                "golem.yaml: database is not a valid URL: use postgresql://USER:PASSWORD@HOST/NAME,"
                " percent-encoding special characters"
            ) from None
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
                await raw.execute(_MARK, self._name, self._commits, self._channel, notices)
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

    async def _connect(self, statement_seconds: float) -> "asyncpg.Connection[Any]":
        if self._url.count("@") != min(urlsplit(self._url).netloc.count("@"), 1):
            raise ValueError  # A piece of the password would be taken for the host or the port.
        settings = {"application_name": "golemd"}
        try:
            raw = await asyncpg.connect(
                self._url, timeout=5, command_timeout=statement_seconds, server_settings=settings
            )
        except asyncpg.PostgresError as error:
            raise DatabaseDownError(str(error)) from None
        try:
            await raw.set_type_codec(
                "text", schema="pg_catalog", encoder=_escape, decoder=_unescape, format="binary"
            )
            await raw.execute(_SETTINGS)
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

        pool = Pool(partial(self._connect, _WRITE_SECONDS), 1)
        for attempt in count():
            try:
                async with pool.connection() as raw:
                    await raw.add_listener(self._channel, notified)
                    if attempt:
                        hear(b"")  # Some notices were missed.
                    while True:
                        await asyncio.sleep(0.5)
                        await raw.execute(_EVICT_FROZEN)
            except DatabaseDownError:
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
