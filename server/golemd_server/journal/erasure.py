"""Erases a session's content.

The `reset` event hides all that came before it at once. The rows are then deleted a
few at a time, so that a huge session stalls nobody: first the content, and a week later
the turns and their completions. The erasures table holds what is left to do.
"""

import time
from functools import partial

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.journal import blobs, reading, rows
from golemd_server.journal.group import Group, LockedSession
from golemd_server.journal.journal import Journal
from golemd_server.journal.rows import TurnRow

KEEP_TURNS_SECONDS = 7 * 24 * 3600
_BATCH_ROWS = 1000
_BATCH_BYTES = 2 * limits.MIB


async def erase(session: LockedSession, turn: TurnRow | None = None) -> None:
    """Append `reset`, as the first event of a turn if one asked for it. End the others first."""
    session.erased.append(session.row.conversation)
    session.append(turn, pb.StreamEvent(reset=pb.Reset()))
    session.row.reset_sequence = session.row.sequence
    session.row.error_sequence = 0
    session.touch()
    transaction = session.group.transaction
    await transaction.execute("DELETE FROM labels WHERE session_id = $1", session.row.id)
    await transaction.execute(
        "INSERT INTO erasures VALUES ($1, $2, FALSE, $3)",
        *(session.row.id, session.row.sequence, session.group.now),
    )


class Eraser:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._unscrubbed = False

    async def sweep(self, session_id: int, sequence: int) -> None:
        """Do all that is due of one erasure."""
        done_to: int | None = 0
        while done_to is not None:
            done_to = await self._journal.write(partial(_sweep_some, session_id, sequence, done_to))
        self._unscrubbed = True

    async def sweep_due(self) -> None:
        """Do the erasures that are due, and drop abandoned uploads."""
        now = time.time()
        async with self._journal.read() as connection:
            due = await connection.fetch(
                "SELECT session_id, sequence FROM erasures WHERE due_time <= $1 LIMIT 1000", now
            )
            abandoned = await connection.fetch(
                "SELECT id FROM blobs WHERE sequence IS NULL AND create_time < $1 LIMIT 100",
                now - 2 * blobs.UPLOAD_SECONDS,
            )
        for session_id, sequence in due:
            await self.sweep(session_id, sequence)
        for (blob_id,) in abandoned:
            await self._journal.write(partial(blobs.delete_some, blob_id))
        if self._unscrubbed:
            self._unscrubbed = False
            await self._journal.database.scrub()


async def _sweep_some(session_id: int, sequence: int, after: int, group: Group) -> int | None:
    """One batch. Returns the sequence to go on from, or None when nothing more is due."""
    transaction = group.transaction
    key = "session_id = $1 AND sequence = $2"
    found = await transaction.fetch(
        f"SELECT swept FROM erasures WHERE {key} AND (NOT swept OR due_time <= $3)",
        *(session_id, sequence, group.now),
    )
    if not found:
        return None
    [(swept,)] = found

    for (blob_id,) in await transaction.fetch(
        "SELECT id FROM blobs WHERE session_id = $1 AND sequence < $2 LIMIT 1", session_id, sequence
    ):
        await blobs.delete_some(blob_id, group)
        return after

    scope = "FROM events WHERE session_id = $1 AND sequence > $2 AND sequence <= $3"
    if not swept:
        scope += f" AND kind <> {rows.COMPLETION}"
    batch = await transaction.fetch(
        f"SELECT sequence, length(data) {scope} ORDER BY sequence LIMIT {_BATCH_ROWS}",
        *(session_id, after, sequence - 1),
    )
    count = reading.within((size for _, size in batch), _BATCH_BYTES)
    last = count == len(batch) < _BATCH_ROWS
    end: int = sequence - 1 if last else batch[count - 1][0]
    await transaction.execute(f"DELETE {scope}", session_id, after, end)
    await transaction.execute(
        "DELETE FROM turns WHERE session_id = $1 AND position > $2 AND position <= $3"
        if swept
        else "DELETE FROM receipts WHERE session_id = $1 AND turn > $2 AND turn <= $3",
        *(session_id, after, end),
    )
    if not last:
        return end

    if swept:
        await transaction.execute(f"DELETE FROM erasures WHERE {key}", session_id, sequence)
    else:
        await transaction.execute(
            f"UPDATE erasures SET swept = TRUE, due_time = due_time + $3 WHERE {key} AND NOT swept",
            *(session_id, sequence, KEEP_TURNS_SECONDS),
        )
    return None
