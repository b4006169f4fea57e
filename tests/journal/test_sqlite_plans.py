"""What a call costs SQLite does not grow with its session, or with the other sessions."""

import asyncio

import pytest

from tests.harness.tour import read_pages, use

GROWTH = 300


@pytest.mark.one_store
async def test_calls_stay_on_their_indexes_as_the_tables_grow(serve):
    server = await serve(maxConcurrent=GROWTH, maxQueuePerSession=GROWTH)
    database, steps = server.runtime.journal.database, []
    for connection in database._writer, database._reader:
        connection.raw.set_progress_handler(lambda: steps.append(None), 1)

    async def steps_after_growing_by(count):
        for keys in ["long"] * count, [f"{count} {number}" for number in range(count)]:
            await asyncio.gather(*(server.chat(session_key=key) for key in keys))
        steps.clear()
        await use(server, server, "long", f"after {count}")
        await read_pages(server, "long")
        await server.runtime.recovery.sweep()
        return len(steps)

    small = await steps_after_growing_by(5)
    assert await steps_after_growing_by(GROWTH) < 1.2 * small
