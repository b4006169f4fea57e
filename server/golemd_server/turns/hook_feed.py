"""Gives hooks the events that this process commits, each with its turn's request."""

from itertools import groupby

from golemd import v1 as pb
from golemd_server.journal import opening
from golemd_server.journal.group import Group, LockedSession
from golemd_server.journal.journal import Journal
from golemd_server.journal.rows import split_path
from golemd_server.turns.hooks import HookContext, Hooks
from golemd_server.turns.scheduler import Scheduler


def attach(hooks: Hooks, journal: Journal, scheduler: Scheduler) -> None:
    async def load_requests(group: Group) -> None:
        if not hooks.active:
            return
        for session in group.sessions.values():
            if not session.events:
                continue
            held = scheduler.held.get(session.row.path, {})
            for turn, _ in session.turns:
                if turn.position in held:
                    opening.remember(session, turn, held[turn.position].opening)
                elif turn.prompted:
                    await opening.load(session, turn)

    def publish(session: LockedSession) -> None:
        if not hooks.active:
            return
        tenant, key = split_path(session.row.path)
        openings = {turn.id: opening.loaded(session, turn) for turn, _ in session.turns}
        for turn_id, events in groupby(session.events, lambda event: event.turn_id):
            opened = openings.get(turn_id)
            request = opened.request if opened else pb.ChatRequest()
            context = HookContext(tenant, key, turn_id, request.user_id, request.payload_json)
            hooks.publish(context, list(events))

    journal.participants.append(load_requests)
    journal.observers.append(publish)
