"""Resets the sessions that have been idle for `retentionDays`, a few at a time."""

import asyncio
import time

from golemd_server.journal.group import LockedSession
from golemd_server.journal.journal import Journal
from golemd_server.turns import admission
from golemd_server.turns.recovery import all_of

_BATCH = 100
_IDLE = f"""
    SELECT path FROM sessions WHERE update_time < $1
    AND id NOT IN (SELECT session_id FROM turns WHERE end_sequence IS NULL)
    AND (sequence > reset_sequence
        OR EXISTS (SELECT 1 FROM labels WHERE session_id = sessions.id)
        OR EXISTS (SELECT 1 FROM blobs WHERE session_id = sessions.id))
    LIMIT {_BATCH}
"""


class Retention:
    def __init__(self, journal: Journal, days: float) -> None:
        self._journal = journal
        self._seconds = days * 86_400

    async def erase_idle(self) -> None:
        async with self._journal.read() as connection:
            idle = await connection.fetch(_IDLE, time.time() - self._seconds)
        await all_of([self._journal.change(path, self._erase_if_idle) for (path,) in idle])
        if len(idle) < _BATCH:
            await asyncio.sleep(min(self._seconds / 10, 600))

    async def _erase_if_idle(self, session: LockedSession) -> None:
        if not session.open and session.row.update_time < session.group.now - self._seconds:
            await admission.reset(session)
