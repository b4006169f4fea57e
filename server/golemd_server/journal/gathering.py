"""Holds the next commit back under load, so that more writes share its fixed cost."""

import asyncio

ENOUGH_WRITES = 20
# For a while after a commit of this many writes, the next waits this long for enough of them.
_WAIT_SECONDS = {25: 0.02, 6: 0.008}
_BUSY_SECONDS = 0.1


class Gathering:
    def __init__(self) -> None:
        self.enough = asyncio.Event()
        """Set it to end the wait."""
        self._loop = asyncio.get_running_loop()
        self._busy_until = dict.fromkeys(_WAIT_SECONDS, 0.0)

    async def wait(self, committed: int, waiting: int) -> None:
        """Call it after each commit, with the writes that it had and those that wait now."""
        seconds = self._seconds_after(committed)
        if not seconds or waiting >= ENOUGH_WRITES:
            await asyncio.sleep(0)  # Those who waited for the last commit join the next.
            return
        self.enough.clear()
        timer = self._loop.call_later(seconds, self.enough.set)
        await self.enough.wait()
        timer.cancel()

    def _seconds_after(self, committed: int) -> float:
        now = self._loop.time()
        for writes, seconds in _WAIT_SECONDS.items():
            if committed >= writes:
                self._busy_until[writes] = now + _BUSY_SECONDS
            if now < self._busy_until[writes]:
                return seconds
        return 0
