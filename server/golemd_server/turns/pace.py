"""Slows the reading of engines' streams as the load rises.

Cost follows the number of reads, commits and gRPC writes, not of tokens. So after each read
a stream waits, and its tokens gather in the kernel. Waits end on shared ticks, so that one
commit serves many streams, but not all on the same one, so that the loop is never held long.
"""

import asyncio
from functools import cache

# The last is shorter than the gap between a model's tokens, so that a quiet server adds no delay.
_TICKS_MS = 40, 20, 10, 5


def wait_ms(streams: int) -> float:
    """Steep while that saves the most CPU, then just enough to keep the core from filling."""
    return min(streams * 1.6, 65 + streams / 4, 200)


@cache
def _ticks(streams: int) -> tuple[int, int]:
    """How many to wait, and their length."""
    wait = wait_ms(streams)
    length = next((each for each in _TICKS_MS if each <= wait), _TICKS_MS[-1])
    return max(int(wait // length), 1), length


class Pace:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.streams: set[object] = set()
        """The turns that are streaming now."""
        self._due: dict[int, list[asyncio.Future[None]]] = {}

    def tick(self, stream: object) -> asyncio.Future[None]:
        loop = self._loop
        self.streams.add(stream)
        ticks, length = _ticks(len(self.streams))
        # A timer may fire a little early, and that must not count as the tick before.
        due = (int(loop.time() * 1000 + 1) // length + ticks) * length
        if due not in self._due:
            self._due[due] = []
            loop.call_at(due / 1000, self._release, due)
        waiter = loop.create_future()
        self._due[due].append(waiter)
        return waiter

    def _release(self, due: int) -> None:
        for waiter in self._due.pop(due):
            if not waiter.done():
                waiter.set_result(None)
