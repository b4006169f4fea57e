"""Takes the fence out of a server whose PYTHONPATH names this folder.

A writer then goes on writing a turn that has ended, or that another replica owns.
"""

from golemd_server.journal import reading
from golemd_server.replies.writer import Writer

_fenced_write = Writer._write


async def _write(self, group):
    session = group.sessions[self._path]
    if self._position not in session.open:
        [session.open[self._position]] = await reading.select_turns(
            group.transaction,
            "WHERE session_id = $1 AND position = $2",
            *(session.row.id, self._position),
        )
    self._epoch = session.open[self._position].epoch
    return await _fenced_write(self, group)


Writer._write = _write
