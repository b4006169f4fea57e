"""One worker's Subscribe stream: what it holds, and what it has yet to be told."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.caller import Caller
from golemd_server.errors import RequestError
from golemd_server.journal import opening, reading
from golemd_server.journal.database import Connection
from golemd_server.journal.feed import HEARTBEAT_SECONDS
from golemd_server.journal.group import timestamp
from golemd_server.journal.journal import Journal
from golemd_server.journal.rows import TurnRow, split_path

_BACKLOG_BYTES = 16 * limits.MIB

# Prompts and cancels are read from the journal as they are sent, so none is ever stale.
_Lookup = Callable[[Connection], Awaitable[pb.SubscribeResponse | None]]


class Subscription:
    def __init__(self, caller: Caller, lease_id: str, worker_id: str, capacity: int) -> None:
        self.caller = caller
        self.lease_id = lease_id
        self.worker_id = worker_id
        self.capacity = capacity
        self.replies: dict[tuple[str, str], bool] = {}
        """The lease's unfinished replies, by session path and id: whether each was prompted."""
        self.prompts = 0
        self._queue: asyncio.Queue[pb.SubscribeResponse | _Lookup | RequestError | None]
        self._queue = asyncio.Queue()
        self._backlog = 0
        self.ended = False

    def may_see(self, path: str) -> bool:
        return split_path(path)[1].startswith(self.caller.session_prefix)

    def hold(self, path: str, turn: TurnRow, *, resumed: bool = False) -> None:
        if (path, turn.id) not in self.replies:
            self.replies[path, turn.id] = turn.prompted
            if turn.prompted:
                self.prompts += 1
                self._queue.put_nowait(partial(_prompt, path, turn, resumed))

    def drop(self, path: str, turn_id: str) -> None:
        if (path, turn_id) in self.replies:
            self.prompts -= self.replies.pop((path, turn_id))
            self._queue.put_nowait(partial(_cancel, path, turn_id))

    def tell(self, notice: pb.SubscribeResponse) -> None:
        self._backlog += notice.ByteSize()
        if self._backlog > _BACKLOG_BYTES:
            message = "this worker reads its subscription too slowly: subscribe again"
            self.end(RequestError(pb.ERROR_REASON_TOO_MANY_CALLS, message))
        elif not self.ended:
            self._queue.put_nowait(notice)

    def end(self, error: RequestError | None) -> None:
        if not self.ended:
            self.ended = True
            self._queue.put_nowait(error)

    async def stream(self, journal: Journal) -> AsyncGenerator[pb.SubscribeResponse]:
        while True:
            try:
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    item = await self._queue.get()
            except TimeoutError:
                yield pb.SubscribeResponse(heartbeat=pb.Heartbeat())
                continue
            if item is None:
                return
            if isinstance(item, RequestError):
                raise item
            if isinstance(item, pb.SubscribeResponse):
                self._backlog -= item.ByteSize()
                yield item
                continue
            async with journal.read() as connection:
                delivery = await item(connection)
            if delivery:
                yield delivery


async def _prompt(
    path: str, turn: TurnRow, resumed: bool, connection: Connection
) -> pb.SubscribeResponse | None:
    now = await reading.find_turn(connection, turn.session_id, "id", turn.id)
    opened = now and not now.end_sequence and await opening.read(connection, path, turn)
    if not opened:
        return None
    prompt = pb.Prompt(
        session_key=split_path(path)[1],
        reply_id=turn.id,
        message=opened.accepted.accepted.message,
        resumed=resumed,
        deadline=timestamp(turn.deadline or 0),
        context=opened.request.context,
        task=opened.request.task,
        options=opened.request.options,
    )
    return pb.SubscribeResponse(prompt=prompt)


async def _cancel(path: str, turn_id: str, connection: Connection) -> pb.SubscribeResponse | None:
    turn = await reading.turn_at(connection, path, turn_id)
    if not (turn and turn.end_sequence):
        return None
    last = await reading.event_at(connection, turn.session_id, turn.end_sequence)
    reason = last.completion.abort_reason
    if reason in (pb.ABORT_REASON_UNSPECIFIED, pb.ABORT_REASON_WORKER):
        return None
    notice = pb.CancelNotice(session_key=split_path(path)[1], reply_id=turn_id, reason=reason)
    return pb.SubscribeResponse(cancel=notice)
