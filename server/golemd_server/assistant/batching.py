"""Reads a stream of requests ahead, so that all that came during one commit share the next."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeVar

from google.protobuf.message import Message

from golemd_server import limits

M = TypeVar("M", bound=Message)

_BATCH_SIZE = 256
_BATCH_BYTES = limits.MIB


async def batches(source: AsyncIterator[M]) -> AsyncGenerator[list[M]]:
    """An error of the source is raised after the items that came before it."""
    ready: list[M] = []
    size = 0
    arrived, taken = asyncio.Event(), asyncio.Event()

    async def read_ahead() -> None:
        nonlocal size
        async for item in source:
            ready.append(item)
            size += item.ByteSize()
            arrived.set()
            if len(ready) >= _BATCH_SIZE or size >= _BATCH_BYTES:
                taken.clear()
                await taken.wait()

    reading = asyncio.create_task(read_ahead())
    reading.add_done_callback(lambda _: arrived.set())
    try:
        while ready or not reading.done():
            if not ready:
                arrived.clear()
                await arrived.wait()
                continue
            batch, ready[:], size = ready[:], [], 0
            taken.set()
            yield batch
        reading.result()
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)
