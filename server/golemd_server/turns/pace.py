"""Slows the reading of engines' streams as the load rises.

Cost follows the number of reads, commits and gRPC writes, not of tokens. So streams wait
for a shared tick, their tokens gather in the kernel, and one commit takes them all.
"""

import asyncio

# Shorter than the gap between a model's tokens, so that a quiet server adds no delay.
_SHORTEST = 0.005
_PER_STREAM = 0.00055
_LONGEST = 0.15


class Pace:
    def __init__(self) -> None:
        self.streams: set[object] = set()
        """The turns that are streaming now."""
        self._waiters: list[asyncio.Future[None]] = []

    def tick(self, stream: object) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        self.streams.add(stream)
        if not self._waiters:
            interval = min(max(len(self.streams) * _PER_STREAM, _SHORTEST), _LONGEST)
            loop.call_later(interval, self._release)
        waiter = loop.create_future()
        self._waiters.append(waiter)
        return waiter

    def _release(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
