"""Gives prompts to the workers that are subscribed here, and tells them what happens.

A turn for a worker starts like any other and then waits, unbound, in the journal. Any
replica with a worker that has room may bind it to that worker's lease.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial

from golemd import v1 as pb
from golemd_server.caller import Caller
from golemd_server.engines.contract import Engine, Turn
from golemd_server.errors import RequestError
from golemd_server.journal import reading, rows
from golemd_server.journal.database import Connection
from golemd_server.journal.group import Group, LockedSession
from golemd_server.journal.journal import Journal, shutting_down
from golemd_server.journal.rows import TurnRow
from golemd_server.replies import leases
from golemd_server.turns.subscription import Subscription

# A subquery, since a join could be planned as a walk over every session.
_SESSION = "(SELECT {} FROM sessions WHERE id = session_id)"
_WAITING = f"for_worker AND lease_id IS NULL AND {_SESSION.format('tenant')} = ANY($1)"


class Dispatcher:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.subscriptions: dict[str, dict[str, Subscription]] = {}
        """By tenant, then by lease, the one that was given a prompt longest ago first."""
        self._lock = asyncio.Lock()  # Reading what a lease holds must not overlap binding more.
        self._wanted = asyncio.Event()
        self._closed = False
        journal.observers.append(self._observe_commit)

    async def subscribe(
        self, caller: Caller, lease_id: str, capacity: int
    ) -> AsyncGenerator[pb.SubscribeResponse]:
        async with self._lock:
            async with self.journal.read() as connection:
                worker_id = await leases.worker_of(connection, caller.tenant, lease_id)
                held = await _open_turns(connection, "lease_id = $1", lease_id)
            if self._closed:
                raise shutting_down()
            subscription = Subscription(caller, lease_id, worker_id, capacity)
            ready = pb.Ready()
            for path, turn in held:
                subscription.hold(path, turn, resumed=True)
                ready.replies.add(session_key=rows.split_path(path)[1], reply_id=turn.id)
            subscription.tell(pb.SubscribeResponse(ready=ready))
            tenant = self.subscriptions.setdefault(caller.tenant, {})
            if stale := tenant.get(lease_id):
                stale.end(None)
            tenant[lease_id] = subscription
        self._wanted.set()
        try:
            async with aclosing(subscription.stream(self.journal)) as deliveries:
                async for delivery in deliveries:
                    yield delivery
        finally:
            subscription.end(None)
            if tenant.get(lease_id) is subscription:
                del tenant[lease_id]
                if not tenant:
                    del self.subscriptions[caller.tenant]

    def listens_to(self, path: str) -> bool:
        return rows.split_path(path)[0] in self.subscriptions

    def observe(self, path: str, events: Sequence[pb.StreamEvent]) -> None:
        if not self.listens_to(path):
            return
        tenant, key = rows.split_path(path)
        for event in events:
            kind = event.WhichOneof("event")
            if kind in ("started", "completion"):
                self._wanted.set()
            notice = _notice(key, event)
            if notice is None and kind != "completion":
                continue
            for subscription in self.subscriptions[tenant].values():
                if notice is None:
                    subscription.drop(path, event.turn_id)
                elif event.message.sender_id == subscription.worker_id:
                    subscription.replies[path, event.turn_id] = False
                elif subscription.may_see(path):
                    subscription.tell(notice)

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            with suppress(RequestError):  # The database is down. `reconcile` asks again.
                async with self._lock:
                    await self._assign()

    async def reconcile(self) -> None:
        """Make each subscription match the journal, whatever notices were missed."""
        subscriptions = self._all()
        if not subscriptions:
            return
        ids = [subscription.lease_id for subscription in subscriptions]
        async with self._lock:
            gone = {each.lease_id: set(each.replies) for each in subscriptions}
            async with self.journal.read() as connection:
                live = await connection.fetch("SELECT id FROM leases WHERE id = ANY($1)", ids)
                held = await _open_turns(connection, "lease_id = ANY($1)", ids)
            by_lease = {each.lease_id: each for each in subscriptions}
            for path, turn in held:
                gone[turn.lease_id or ""].discard((path, turn.id))
                by_lease[turn.lease_id or ""].hold(path, turn)
            for lease_id in set(ids) - {lease_id for (lease_id,) in live}:
                by_lease[lease_id].end(leases.lost())
            for subscription in subscriptions:
                for reply in gone[subscription.lease_id]:
                    subscription.drop(*reply)
        self._wanted.set()

    def close(self) -> None:
        self._closed = True
        self.end_all(shutting_down())

    def end_all(self, error: RequestError) -> None:
        for subscription in self._all():
            subscription.end(error)

    def _observe_commit(self, session: LockedSession) -> None:
        if self.subscriptions:
            self.observe(session.row.path, session.events)

    def _all(self) -> list[Subscription]:
        return [each for tenant in self.subscriptions.values() for each in tenant.values()]

    async def _assign(self) -> None:
        room = {each: each.capacity - each.prompts for each in self._all() if not each.ended}
        tenants = list({each.caller.tenant for each, free in room.items() if free > 0})
        if not tenants:
            return
        async with self.journal.read() as connection:
            waiting = await _open_turns(connection, _WAITING, tenants)
        offers = []
        for path, turn in waiting:
            peers = self.subscriptions.get(rows.split_path(path)[0], {})
            able = [each for each in peers.values() if room.get(each, 0) > 0 and each.may_see(path)]
            if able:
                chosen = min(able, key=lambda each: each.capacity - room[each])
                room[chosen] -= 1
                peers[chosen.lease_id] = peers.pop(chosen.lease_id)
                offers.append((chosen, path, turn.position))
        if offers:
            paths = {path for _, path, _ in offers}
            for chosen, path, turn in await self.journal.write(partial(_bind, offers), paths):
                chosen.hold(path, turn)


class WorkerEngine(Engine):
    """Holds a turn's place and its timeout while a worker's patches write the reply."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def check(self, request: pb.ChatRequest) -> None:
        if request.tools:
            message = "a worker runs its own tools, so this assistant takes none from the caller"
            raise RequestError(pb.ERROR_REASON_UNSUPPORTED, message)

    async def run(self, turn: Turn) -> None:
        journal = self._dispatcher.journal

        async def unbound() -> bool:
            async with journal.read() as connection:
                path = rows.session_path(turn.tenant, turn.session_key)
                row = await reading.turn_at(connection, path, turn.id)
                return bool(row and not row.lease_id)

        here = self._dispatcher.subscriptions.get(turn.tenant, {}).values()
        if not any(subscription.capacity for subscription in here):
            if journal.database.shared:
                await asyncio.sleep(1)  # Another replica may have one.
            if await journal.patiently(unbound):
                state = "connected and free" if journal.database.shared else "connected"
                turn.warning(f"no worker is {state}: the turn waits for one until its timeout")
        await asyncio.Event().wait()


async def _open_turns(
    connection: Connection, condition: str, value: object
) -> list[tuple[str, TurnRow]]:
    found = await connection.fetch(
        f"SELECT {_SESSION.format('path')}, {rows.TURN_COLUMNS} FROM turns"
        f" WHERE end_sequence IS NULL AND {condition} ORDER BY start_time",
        value,
    )
    return [(path, TurnRow(*turn)) for path, *turn in found]


async def _bind(
    offers: list[tuple[Subscription, str, int]], group: Group
) -> list[tuple[Subscription, str, TurnRow]]:
    bound = []
    for subscription, path, position in offers:
        turn = group.sessions[path].open.get(position)
        try:
            await leases.require(group, subscription.caller.tenant, subscription.lease_id)
        except RequestError:
            continue  # `reconcile` ends this subscription, and the prompt goes to another.
        if turn and not turn.lease_id:
            turn.lease_id = subscription.lease_id
            bound.append((subscription, path, turn))
    return bound


def _notice(session_key: str, event: pb.StreamEvent) -> pb.SubscribeResponse | None:
    if event.HasField("reset"):
        clear = pb.ClearNotice(session_key=session_key, reset_sequence=event.sequence)
        return pb.SubscribeResponse(clear=clear)
    if event.HasField("accepted") or event.HasField("message"):
        message = event.message if event.HasField("message") else event.accepted.message
        return pb.SubscribeResponse(
            message=pb.MessageNotice(session_key=session_key, message=message)
        )
    return None
