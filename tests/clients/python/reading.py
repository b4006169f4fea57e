"""Reads the client's streams."""

from tests.harness.events import kind


async def collect(events):
    return [event async for event in events]


async def until(events, wanted):
    """Read up to and including the first event of a kind, and leave the stream open."""
    seen = [await anext(events)]
    while kind(seen[-1]) != wanted:
        seen.append(await anext(events))
    return seen
