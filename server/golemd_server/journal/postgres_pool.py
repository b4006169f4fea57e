"""Connections to PostgreSQL, made on demand. Every way of losing one becomes one error.

asyncpg's own pool adds a task and a round trip to each use, and waits on a dead peer.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from golemd_server.errors import GolemError
from golemd_server.journal.database import DatabaseDownError, DeadlockError

_OUTAGES = (
    OSError,
    asyncpg.ConnectionDoesNotExistError,
    asyncpg.InsufficientResourcesError,
    asyncpg.InternalClientError,
    asyncpg.LockNotAvailableError,
    asyncpg.OperatorInterventionError,
    asyncpg.PostgresConnectionError,
    asyncpg.PostgresSystemError,
    asyncpg.ReadOnlySQLTransactionError,
)


class Pool:
    def __init__(
        self, connect: Callable[[], Awaitable["asyncpg.Connection[Any]"]], size: int
    ) -> None:
        self._connect = connect
        self._slots = asyncio.Semaphore(size)
        self._idle: list[asyncpg.Connection[Any]] = []
        self._closed = False

    @asynccontextmanager
    async def connection(self) -> AsyncIterator["asyncpg.Connection[Any]"]:
        """A transaction that is left open is rolled back."""
        async with self._slots:
            self._idle = [raw for raw in self._idle if not raw.is_closed()]
            raw = None
            try:
                raw = self._idle.pop() if self._idle else await self._connect()
                try:
                    yield raw
                except (GolemError, asyncpg.DeadlockDetectedError):
                    await self._put_back(raw)
                    raise
                await self._put_back(raw)
            except asyncpg.DeadlockDetectedError as error:
                raise DeadlockError from error
            except GolemError:
                raise
            except Exception as error:
                # A FATAL error ends the connection, whatever its class.
                fatal = getattr(error, "severity_en", None) in ("FATAL", "PANIC")
                if fatal or isinstance(error, _OUTAGES) or (raw and raw.is_closed()):
                    raise DatabaseDownError(str(error) or type(error).__name__) from error
                raise
            finally:
                if raw and raw not in self._idle:
                    raw.terminate()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().terminate()

    async def _put_back(self, raw: "asyncpg.Connection[Any]") -> None:
        if raw.is_in_transaction():
            await raw.execute("ROLLBACK")
        if not self._closed:
            self._idle.append(raw)
