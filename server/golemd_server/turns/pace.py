"""Slows the reading of engines' streams as the load rises.

Cost follows the number of reads, commits and gRPC writes, not of tokens. So after each read
a stream waits, and its tokens gather in the kernel. Waits end on shared ticks, so that one
commit serves many streams, but not all on the same one, so that the loop is never held long.
"""

import asyncio
from bisect import bisect

# From this many streams on: a tick's milliseconds, and how many ticks a stream waits.
_STEPS = {
    0: (5, 1),  # Shorter than the gap between a model's tokens, so it adds no delay.
    7: (10, 1),
    13: (20, 1),
    25: (45, 1),
    50: (83, 1),
    200: (45, 3),
    400: (20, 9),
    600: (20, 11),
}
_BOUNDS = list(_STEPS)


class Pace:
    def __init__(self) -> None:
        self.streams: set[object] = set()
        """The turns that are streaming now."""
        self._loop = asyncio.get_running_loop()
        self._due: dict[int, list[asyncio.Future[None]]] = {}

    def tick(self, stream: object) -> asyncio.Future[None]:
        self.streams.add(stream)
        count = len(self.streams)
        length, ticks = _STEPS[_BOUNDS[bisect(_BOUNDS, count) - 1]]
        # A timer may fire a little early, and that must not count as the tick before.
        due = (int(self._loop.time() * 1000 + 1) // length + ticks) * length
        # Streams that one stall has put on the same tick would otherwise stay there.
        if ticks > 1 and len(self._due.get(due, ())) * ticks > count * 1.25:
            due -= length
        if due not in self._due:
            self._due[due] = []
            self._loop.call_at(due / 1000, self._release, due)
        waiter = self._loop.create_future()
        self._due[due].append(waiter)
        return waiter

    def _release(self, due: int) -> None:
        for waiter in self._due.pop(due):
            if not waiter.done():
                waiter.set_result(None)
