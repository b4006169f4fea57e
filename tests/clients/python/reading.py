"""Reads the client's streams."""

import asyncio
from contextlib import suppress

from tests.harness.events import kind


async def collect(events):
    return [event async for event in events]


async def until(events, wanted):
    """Read up to and including the first event of a kind, and leave the stream open."""
    seen = [await anext(events)]
    while kind(seen[-1]) != wanted:
        seen.append(await anext(events))
    return seen


async def survive_a_failed_task_group():
    """On Python 3.11 this leaves the task's `cancelling()` at 1 for good."""

    async def fail():
        raise ValueError

    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
