"""How long to wait between tries."""

import asyncio
import random
import time
from typing import Protocol

FIRST_DELAY = 0.05
LONGEST_DELAY = 2.0


class Clock(Protocol):
    """The source of time, in seconds."""

    def now(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class Backoff:
    """Doubling delays with jitter, so that a restarted server is not rushed."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.reset()

    def reset(self) -> None:
        """Note a success."""
        self._delay = FIRST_DELAY
        self._failing_since: float | None = None

    async def wait(self, patience: float = float("inf")) -> bool:
        """Wait for the next try. False once tries have failed for `patience` seconds."""
        now = self._clock.now()
        if self._failing_since is None:
            self._failing_since = now
        left = self._failing_since + patience - now
        if left <= 0:
            return False
        await self._clock.sleep(min(left, self._delay * random.uniform(0.5, 1)))
        self._delay = min(self._delay * 2, LONGEST_DELAY)
        return True
