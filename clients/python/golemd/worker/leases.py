"""Where a worker's lease comes from."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from golemd import v1 as pb
from golemd.backoff import Backoff
from golemd.connection import Connection
from golemd.errors import CallError, LeaseLostError
from golemd.listeners import Listeners

logger = logging.getLogger(__name__)

RELEASE_SECONDS = 2


class LeaseSource(Protocol):
    """Implement this to give a worker leases that something else acquires and renews."""

    def current_lease(self) -> pb.Lease | None: ...

    def subscribe_lease(self, listener: Callable[[pb.Lease | None], object]) -> Callable[[], None]:
        """Call the listener with each new lease, and with None when one is lost.

        Returns a function that removes it.
        """


class LeaseKeeper:
    """The usual source: acquires a lease, renews it, and replaces it when it has expired."""

    def __init__(self, connection: Connection, worker_id: str = "") -> None:
        self._connection = connection
        self._id_is_shared = bool(worker_id)
        self._worker_id = (
            worker_id or f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}"
        )
        self._listeners = Listeners(["lease"])
        self._lease: pb.Lease | None = None
        self._good_until = 0.0
        self._nap: asyncio.Task[None] | None = None

    def current_lease(self) -> pb.Lease | None:
        return self._lease

    def subscribe_lease(self, listener: Callable[[pb.Lease | None], object]) -> Callable[[], None]:
        return self._listeners.add(["lease"], listener)

    async def keep(self) -> None:
        """Hold a lease until cancelled. Raises if the server refuses this worker."""
        await self._connection.retry(self._acquire)
        backoff = Backoff(self._connection.clock)
        while True:
            if self._lease is not None:
                await self._sleep(_seconds(self._lease) / 3)
            backoff.reset()
            while not await self._try_to_hold():
                await backoff.wait()

    def renew_now(self) -> None:
        """Check the lease at once: there is reason to think that it has ended."""
        if self._nap is not None:
            self._nap.cancel()

    async def release(self) -> None:
        """If the server cannot be told, the lease expires by itself."""
        if (lease := self._lease) is not None:
            self._change(None)
            request = pb.ReleaseLeaseRequest(lease_id=lease.id)
            with suppress(CallError, TimeoutError):
                async with asyncio.timeout(RELEASE_SECONDS):
                    await self._connection.call(self._connection.replies.ReleaseLease, request)

    async def _try_to_hold(self) -> bool:
        try:
            await (self._acquire() if self._lease is None else self._renew(self._lease))
        except LeaseLostError as error:
            self._change(None)
            # A lease that ends early was replaced. Taking it back would begin a tug of war.
            if self._id_is_shared and self._connection.clock.now() < self._good_until:
                message = f"another worker took over the id {self._worker_id!r}"
                raise LeaseLostError(error.status, message, error.info) from None
            logger.warning("the lease has ended: acquiring a new one")
        except CallError as error:
            if not error.transient:
                raise
            return False
        return True

    async def _acquire(self) -> None:
        request = pb.AcquireLeaseRequest(worker_id=self._worker_id)
        sent = self._connection.clock.now()
        response = await self._connection.attempt(self._connection.replies.AcquireLease, request)
        self._good_until = sent + _seconds(response.lease)
        self._change(response.lease)

    async def _renew(self, lease: pb.Lease) -> None:
        request = pb.RenewLeaseRequest(lease_id=lease.id)
        sent = self._connection.clock.now()
        response = await self._connection.attempt(self._connection.replies.RenewLease, request)
        self._good_until = sent + _seconds(response.lease)
        self._lease = response.lease

    async def _sleep(self, seconds: float) -> None:
        self._nap = asyncio.create_task(self._connection.clock.sleep(seconds))
        try:
            await asyncio.wait([self._nap])
        finally:
            self._nap.cancel()

    def _change(self, lease: pb.Lease | None) -> None:
        self._lease = lease
        self._listeners.emit("lease", lease)


def _seconds(lease: pb.Lease) -> float:
    return lease.duration.ToTimedelta().total_seconds()
