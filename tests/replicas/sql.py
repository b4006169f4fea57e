"""Looks into the database behind the replicas."""

from contextlib import asynccontextmanager

import asyncpg


@asynccontextmanager
async def connect(url):
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()


async def query(url, *statements):
    """Runs statements on a connection of its own. Returns the rows of the last."""
    async with connect(url) as connection:
        for sql in statements:
            rows = await connection.fetch(sql)
    return [tuple(row) for row in rows]
