"""Replicas end the transactions of a peer that froze, and spare one that is only slow."""

import asyncio

import pytest

from golemd_server.journal.database import DatabaseDownError
from golemd_server.journal.postgres import Postgres
from tests.harness.events import eventually

pytestmark = [pytest.mark.external, pytest.mark.one_store]


async def test_a_silent_writer_is_ended_soon_and_a_silent_reader_only_past_its_time(
    postgres, cleanup
):
    url = postgres.create_database()
    first, second, peer = [await Postgres.open(url) for _ in range(3)]
    for database in first, second, peer:
        cleanup.push_async_callback(database.close)
    peer.listen(lambda notice: None)

    async def freeze_in(transaction, step):
        with pytest.raises(DatabaseDownError, match="closed"):
            async with transaction as connection:
                await step(connection)
                await eventually(connection.raw.is_closed)
                await connection.fetch("SELECT 1")

    reading = "SELECT count(*) FROM sessions"
    writing = "INSERT INTO golemd_commits VALUES ('frozen', 1, now())"
    frozen = asyncio.create_task(freeze_in(first.snapshot(), lambda c: c.fetch(reading)))
    async with second.snapshot() as slow:
        await slow.fetch(reading)
        await asyncio.gather(
            freeze_in(first.transaction(), lambda c: c.lock(["a session"])),
            freeze_in(second.transaction(), lambda c: c.execute(writing)),
        )
        assert await slow.fetch(reading) == [(0,)]
    await frozen
