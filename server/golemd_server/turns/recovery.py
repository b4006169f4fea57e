"""Finds the turns that nobody will end, and ends or adopts them.

It runs at start-up and then every second, so a turn whose owner died and a replica that
missed a notice are both put right by the same code.
"""

import asyncio
import time

from golemd import v1 as pb
from golemd_server.errors import EngineError
from golemd_server.journal import opening
from golemd_server.journal.group import Group, LockedSession
from golemd_server.journal.journal import OWNER_LEASE_SECONDS, Journal
from golemd_server.journal.rows import TurnRow
from golemd_server.replies import ending
from golemd_server.turns.scheduler import Scheduler

QUEUED_SECONDS = 3600
_STALL_SECONDS = 6
_OWNER_LOST = ending.failed(
    EngineError(pb.ERROR_CODE_OWNER_LOST, "the server that ran this turn died", retryable=True)
)
_WORKER_LOST = ending.failed(
    EngineError(pb.ERROR_CODE_WORKER_LOST, "the worker's lease ended", retryable=True),
    stop_reason="agent_lost",
)
# A subquery, since a join could be planned as a walk over every session.
_ORPHANS = """
    SELECT (SELECT path FROM sessions WHERE id = session_id) FROM turns
    WHERE end_sequence IS NULL AND (
        (prompted AND (owner IS NULL OR owner NOT IN (SELECT id FROM owners)))
        OR (lease_id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM leases WHERE id = lease_id))
        OR deadline < $1)
"""


class Recovery:
    def __init__(self, journal: Journal, scheduler: Scheduler) -> None:
        self._journal = journal
        self._scheduler = scheduler
        self._last_round = self._awake_since = float("-inf")
        self._now = 0.0

    async def start(self) -> None:
        async def register(group: Group) -> None:
            if not self._journal.database.shared:  # The store's lock proves the others dead.
                await group.transaction.execute("DELETE FROM owners")
            await self._journal.register(group)

        await self._journal.write(register)
        await self.renew()
        await self.sweep()

    async def renew(self) -> None:
        """Keep this process's lease, and end those that ran out. No slow read can delay it."""
        self._now = await self._journal.write(self._expire)

    async def sweep(self) -> None:
        async with self._journal.read() as connection:
            paths = {path for (path,) in await connection.fetch(_ORPHANS, self._now)}
        if self._journal.database.shared:
            paths |= self._scheduler.held.keys()
        await all_of([self.tend(path) for path in paths])

    def tend(self, path: str) -> asyncio.Future[None]:
        return self._journal.change(path, self._tend)

    async def hand_over(self) -> None:
        """Give up the turns that another server, or the next start, can carry on."""
        await self.renew()  # Any turn that was being admitted is held now.
        await all_of([self._journal.change(path, _hand_over) for path in self._scheduler.held])

    async def _expire(self, group: Group) -> float:
        # Nobody could renew while the database or this server was away, so all get a whole lease.
        last, self._last_round = self._last_round, time.monotonic()
        if self._last_round - last > _STALL_SECONDS:
            self._awake_since = self._last_round
        connected = self._last_round - max(self._awake_since, self._journal.up_since)
        if self._journal.database.shared:
            await self._journal.register(group)
            if connected > OWNER_LEASE_SECONDS:
                await group.transaction.execute(
                    "DELETE FROM owners WHERE expire_time < $1", group.now
                )
        if connected > self._scheduler.config.lease_seconds:
            await group.transaction.execute(
                "UPDATE leases SET id = NULL WHERE id IS NOT NULL AND expire_time < $1", group.now
            )
        return group.now

    async def _tend(self, session: LockedSession) -> None:
        group = session.group
        for turn in list(session.open.values()):
            orphaned = turn.prompted and not await _exists(group, "owners", turn.owner)
            if turn.lease_id and not await _exists(group, "leases", turn.lease_id):
                await ending.end(session, turn, _WORKER_LOST)
            elif orphaned and (how := _ending_of_orphan(turn, group.now)):
                await ending.end(session, turn, how)
            elif turn.deadline and turn.deadline < group.now:
                await ending.end(session, turn, ending.timed_out(turn))
            elif orphaned and not self._scheduler.draining:
                await opening.load(session, turn)
                session.set_owner(turn, group.owner)


async def all_of(commits: list[asyncio.Future[None]]) -> None:
    """Wait for every one, so that none fails unheard, and then raise the first error."""
    for result in await asyncio.gather(*commits, return_exceptions=True):
        if result:
            raise result


def _ending_of_orphan(turn: TurnRow, now: float) -> ending.Ending | None:
    if turn.running and not turn.for_worker:
        return _OWNER_LOST
    if turn.cancel_on_disconnect or (not turn.running and now - turn.create_time > QUEUED_SECONDS):
        return ending.aborted(pb.ABORT_REASON_SHUTDOWN)
    return None


async def _hand_over(session: LockedSession) -> None:
    for turn in list(session.open.values()):
        if turn.owner == session.group.owner and (turn.for_worker or not turn.running):
            if turn.cancel_on_disconnect:
                await ending.end(session, turn, ending.aborted(pb.ABORT_REASON_SHUTDOWN))
            else:
                session.set_owner(turn, None)


async def _exists(group: Group, table: str, row_id: str | None) -> bool:
    if row_id is None or row_id == group.owner:
        return row_id is not None
    return bool(await group.transaction.fetch(f"SELECT 1 FROM {table} WHERE id = $1", row_id))
