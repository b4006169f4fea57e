"""Spreads a crowd of tasks over rounds of the event loop, so that it holds up nothing else."""

import asyncio


class Turnstile:
    def __init__(self, per_round: int) -> None:
        self._places = asyncio.Semaphore(per_round)

    async def wait(self) -> None:
        """Return in a later round, with at most `per_round` tasks in all."""
        async with self._places:
            await asyncio.sleep(0)
