"""Runs the turns that this process owns.

The journal says which turns those are. After each commit the scheduler makes its tasks
match: it starts what should run, and stops what has ended or has another owner.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from golemd import v1 as pb
from golemd_server.directory.config import GolemConfig
from golemd_server.engines.contract import Engine
from golemd_server.journal import opening
from golemd_server.journal.group import Group, LockedSession
from golemd_server.journal.journal import Journal
from golemd_server.journal.opening import Opening
from golemd_server.journal.rows import TurnRow, split_path
from golemd_server.replies import ending
from golemd_server.replies.ending import Ending
from golemd_server.turns.pace import Pace
from golemd_server.turns.running import RunningTurn

log = logging.getLogger(__name__)

_CLEAN_UP_SECONDS = 10


@dataclass(slots=True)
class HeldTurn:
    """A running or queued turn that this process owns."""

    row: TurnRow
    opening: Opening
    running: RunningTurn | None = None
    task: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle | None = None

    def stop(self, how: Ending) -> None:
        """End the turn after the text that its engine has written, if it is running."""
        if self.running and self.task:
            self.running.end(how)
            self.interrupt()

    def interrupt(self) -> None:
        # Only once: a second cancel would cut the engine's clean-up short.
        if self.running and self.task and not self.running.interrupted:
            self.running.interrupted = True
            self.task.cancel()


class Scheduler:
    def __init__(
        self, journal: Journal, config: GolemConfig, engine: Engine, worker_engine: Engine
    ) -> None:
        self.config = config
        self.max_concurrent_per_tenant = config.max_concurrent_per_tenant or config.max_concurrent
        self.draining = False
        self.held: dict[str, dict[int, HeldTurn]] = {}
        """By session path, then by position."""
        self.held_by_tenant = Counter[str]()
        self.idle = asyncio.Event()
        """Set while no turn is held."""
        self.idle.set()
        self._journal = journal
        self._engine, self._worker_engine = engine, worker_engine
        self._pace = Pace()
        self._last_task: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._forgetting: set[asyncio.Task[None]] = set()
        journal.participants.append(self._start_all)
        journal.observers.append(self._match)

    def no_room(self, session: LockedSession, replaced: list[TurnRow]) -> str | None:
        """Why this process cannot take one more turn, if the commit so far lands."""
        group = session.group
        freed = sum(turn.owner == group.owner for turn in replaced)
        limit = self.config.max_concurrent
        if self.held_by_tenant.total() + sum(group.gained.values()) - freed >= limit:
            return f"the server already has {limit} running and queued turns (maxConcurrent)"
        tenant, limit = session.row.tenant, self.max_concurrent_per_tenant
        if self.held_by_tenant[tenant] + group.gained[tenant] - freed >= limit:
            return (
                f"the tenant already has {limit} running and queued turns (maxConcurrentPerTenant)"
            )
        return None

    def start_next(self, session: LockedSession) -> None:
        """Inside a commit: start the first turn in line, if it is waiting and ours."""
        for turn in session.open.values():
            if turn.prompted:
                break
        else:
            return
        if turn.running or turn.owner != session.group.owner or self.draining:
            return
        session.append(turn, pb.StreamEvent(started=pb.Started()))
        turn.place = session.row.sequence
        turn.start_time = session.group.now
        turn.deadline = session.group.now + self.config.timeout
        turn.for_worker = self._engine is self._worker_engine

    def forget(self, path: str, conversation: str) -> None:
        task = self._in_order(path, self._engine.forget(conversation))
        self._forgetting.add(task)
        task.add_done_callback(self._forgetting.discard)

    async def forgotten(self) -> None:
        """Wait until the engine has dropped the conversations that were reset so far."""
        if self._forgetting:
            await asyncio.wait(self._forgetting, timeout=_CLEAN_UP_SECONDS)

    async def close(self) -> None:
        for path in list(self.held):
            for position in list(self.held[path]):
                self._release(path, position)
        if self._tasks:
            _, stuck = await asyncio.wait(self._tasks, timeout=_CLEAN_UP_SECONDS)
            for task in stuck:
                task.cancel()

    async def _start_all(self, group: Group) -> None:
        for session in group.sessions.values():
            self.start_next(session)

    def _match(self, session: LockedSession) -> None:
        path, owner = session.row.path, session.group.owner
        for position, held in list(self.held.get(path, {}).items()):
            turn = session.open.get(position)
            if turn is None or turn.epoch != held.row.epoch:
                self._release(path, position)
        for conversation in session.erased:
            self.forget(path, conversation)
        for position, turn in session.open.items():
            if turn.owner == owner:
                held = self.held.get(path, {}).get(position) or self._hold(session, turn)
                if turn.start_time and not held.running:
                    self._run(session, turn, held)

    def _hold(self, session: LockedSession, turn: TurnRow) -> HeldTurn:
        opened = opening.loaded(session, turn)
        assert opened, "whoever makes this process a turn's owner loads its opening"
        held = self.held.setdefault(session.row.path, {})[turn.position] = HeldTurn(turn, opened)
        self.held_by_tenant[session.row.tenant] += 1
        self.idle.clear()
        return held

    def _run(self, session: LockedSession, turn: TurnRow, held: HeldTurn) -> None:
        running = RunningTurn(self._journal, self._pace, session, turn, held.opening)
        engine = self._worker_engine if turn.for_worker else self._engine
        held.row, held.running = turn, running
        held.task = self._in_order(session.row.path, running.run(engine))
        held.timer = held.task.get_loop().call_at(
            running.deadline, lambda: held.stop(ending.timed_out(turn))
        )

    def _release(self, path: str, position: int) -> None:
        held = self.held[path].pop(position)
        if not self.held[path]:
            del self.held[path]
        tenant = split_path(path)[0]
        self.held_by_tenant[tenant] -= 1
        if not self.held_by_tenant[tenant]:
            del self.held_by_tenant[tenant]
        if held.running and held.timer:
            held.running.close()
            held.timer.cancel()
            held.interrupt()
        if not self.held:
            self.idle.set()
        if self.draining:
            self._journal.feed.wake(path)

    def _in_order(self, path: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run engine work for a session once its earlier work has cleaned up."""

        async def after(earlier: asyncio.Task[None]) -> None:
            try:
                await asyncio.wait([earlier])
            except asyncio.CancelledError:
                await asyncio.wait([earlier])  # What follows this must wait for that too.
                raise
            await work

        def finished(task: asyncio.Task[None]) -> None:
            work.close()
            self._tasks.discard(task)
            if self._last_task.get(path) is task:
                del self._last_task[path]
            if not task.cancelled() and (error := task.exception()):
                log.error("the engine failed to clean up", exc_info=error)

        last = self._last_task.get(path)
        task = self._last_task[path] = asyncio.create_task(after(last) if last else work)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task
