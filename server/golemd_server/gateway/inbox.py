"""Keeps each message on disk from before it is acknowledged until its answer is posted.

After that only its id stays, by which a redelivery is known.
"""

import asyncio
import json
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from golemd_server.errors import SetupError
from golemd_server.gateway.channel import ChannelMessage, build_session_key

T = TypeVar("T")

# Telegram keeps an update for a day, and Slack gives up on an event sooner.
_KEPT_SECONDS = 7 * 24 * 3600

# The exclusive lock keeps a second gateway out, and the kernel frees it however this one ends.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = TRUNCATE;
PRAGMA secure_delete = ON;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS deliveries (
    session_key TEXT NOT NULL,
    message_id TEXT NOT NULL,
    receive_time REAL NOT NULL,
    unfinished TEXT,
    UNIQUE (session_key, message_id)
);
CREATE INDEX IF NOT EXISTS deliveries_by_time ON deliveries (receive_time);
COMMIT;
"""
_ONE = "WHERE session_key = ? AND message_id = ?"


@dataclass(slots=True)
class Post:
    id: str
    digest: str
    """Of the text that it shows."""


@dataclass(slots=True)
class Request:
    """The parts of a Chat that would come out differently if they were made again."""

    context: str
    blob_ids: list[str]


@dataclass(slots=True)
class Delivery:
    """A message that the gateway acts on, and how far that has got."""

    message: ChannelMessage
    text: str
    """The message's text without the mention of the bot."""
    optional: bool = False
    """Nobody asked the bot, so it may stay silent, and it keeps its failures to itself."""
    overheard: list[str] = field(default_factory=list)
    receive_time: float = field(default_factory=time.time)
    request: Request | None = None
    outcome: str | None = None
    """What to tell the sender of a command that has been carried out."""
    posts: list[Post] = field(default_factory=list)
    """The reply's text, as it stands in the chat."""
    sent: set[str] = field(default_factory=set)
    """The names of the notices and files that have been posted."""

    @property
    def session_key(self) -> str:
        return build_session_key(self.message)


class Inbox:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "gateway-inbox")
        self._opened = ExitStack()

    async def open(self) -> list[Delivery]:
        """Returns what the last run left unfinished, oldest first."""
        try:
            return await self._run(self._open)
        except (OSError, sqlite3.Error, ValueError) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise SetupError(
                    f"another gateway is running for {self._path.parent.parent}: stop it first"
                ) from None
            raise SetupError(f"cannot use {self._path}: {error}") from None

    async def close(self) -> None:
        await self._run(self._opened.close)
        self._thread.shutdown()

    async def knows(self, message: ChannelMessage) -> bool:
        return bool(await self._execute(f"SELECT 1 FROM deliveries {_ONE}", *_key(message)))

    async def add(self, delivery: Delivery) -> None:
        row = (*_key(delivery.message), delivery.receive_time, _encoded(delivery))
        await self._run(self._forget_old)
        await self._execute("INSERT INTO deliveries VALUES (?, ?, ?, ?)", *row)

    async def save(self, delivery: Delivery) -> None:
        await self._set(delivery, _encoded(delivery))

    async def finish(self, delivery: Delivery) -> None:
        await self._set(delivery, None)

    async def _set(self, delivery: Delivery, unfinished: str | None) -> None:
        statement = f"UPDATE deliveries SET unfinished = ? {_ONE}"
        await self._execute(statement, unfinished, *_key(delivery.message))

    def _open(self) -> list[Delivery]:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        connection = sqlite3.connect(self._path, timeout=0, isolation_level=None)
        self._database = self._opened.enter_context(closing(connection))
        self._database.executescript(_SCHEMA)
        self._forget_old()
        rows = self._database.execute(
            "SELECT unfinished FROM deliveries WHERE unfinished IS NOT NULL ORDER BY rowid"
        )
        return [msgspec.convert(json.loads(data), Delivery) for (data,) in rows]

    def _forget_old(self) -> None:
        cutoff = time.time() - _KEPT_SECONDS
        self._database.execute("DELETE FROM deliveries WHERE receive_time < ?", (cutoff,))

    async def _execute(self, statement: str, *values: object) -> list[Any]:
        return await self._run(lambda: self._database.execute(statement, values).fetchall())

    async def _run(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function)


def _key(message: ChannelMessage) -> tuple[str, str]:
    return build_session_key(message), message.message_id


def _encoded(delivery: Delivery) -> str:
    # An adapter's `raw` may hold anything, and only `json` can write half a surrogate pair.
    return json.dumps(msgspec.to_builtins(delivery, str_keys=True, enc_hook=lambda _: None))
