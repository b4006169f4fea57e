"""Makes an adapter's calls within the platform's rate limits, and again if they may succeed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar
from weakref import WeakValueDictionary

from golemd_server.gateway.channel import ChannelAdapter, ChannelError, ChannelMessage

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_BACKOFF = 60
# At the longest backoff, this outlasts a day's outage.
_WRITE_TRIES = 1500
_READ_TRIES = 3


class Outlet:
    def __init__(self, adapter: ChannelAdapter) -> None:
        self.adapter = adapter
        self._limits: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def write(
        self, message: ChannelMessage, call: Callable[[], Awaitable[None]], *, editing: bool = False
    ) -> None:
        """`call` both writes and records that it did, so a cancellation lets it finish."""
        name, interval = self.adapter.rate_limit(message, editing)
        limit = self._limits.setdefault(name, asyncio.Lock())
        for tries in count(1):
            await limit.acquire()
            pause = interval
            try:
                await _uninterrupted(call())
                return
            except ChannelError as error:
                pause = max(interval, _pause(error, tries, _WRITE_TRIES))
            finally:
                # The pause holds back every write under this limit, not only this one's retry.
                asyncio.get_running_loop().call_later(pause, limit.release)


async def retrying(call: Callable[[], Awaitable[T]]) -> T:
    """For a call that someone is waiting on, so it is given up soon."""
    tries = 0
    while True:
        try:
            return await call()
        except ChannelError as error:
            tries += 1
            await asyncio.sleep(_pause(error, tries, _READ_TRIES))


def backoff(error: ChannelError, tries: int) -> float:
    """The seconds to wait after this many failures in a row."""
    return max(error.retry_after or 0, min(_LONGEST_BACKOFF, 0.1 * 2.0 ** min(tries, 10)))


def _pause(error: ChannelError, tries: int, most: int) -> float:
    if error.retry_after is None or tries >= most:
        raise error
    seconds = backoff(error, tries)
    log.warning("%s; trying again in %.1f s", error, seconds)
    return seconds


async def _uninterrupted(call: Awaitable[None]) -> None:
    """Only a second cancellation cuts the call short."""
    task = asyncio.ensure_future(call)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
