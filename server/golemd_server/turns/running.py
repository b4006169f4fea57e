"""One running turn: what its engine sees of it, and how the engine's return ends it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import aclosing
from copy import copy
from functools import partial
from typing import Any, TypeVar

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.engines.contract import Engine, Outcome, RefusedError
from golemd_server.errors import EngineError
from golemd_server.journal import blobs, history, rows
from golemd_server.journal.feed import Reader
from golemd_server.journal.group import LockedSession
from golemd_server.journal.journal import Journal
from golemd_server.journal.opening import Opening
from golemd_server.journal.rows import TurnRow
from golemd_server.records import PastTurn, Record
from golemd_server.replies import ending, overflow
from golemd_server.replies.ending import Ending
from golemd_server.replies.writer import Writer
from golemd_server.replies.writing import Item
from golemd_server.turns.pace import Pace
from golemd_server.turns.silence import Silence
from golemd_server.unicode import clip, mend

log = logging.getLogger(__name__)
T = TypeVar("T")


class RunningTurn:
    """The `Turn` of engines/contract.py, which documents these methods."""

    def __init__(
        self, journal: Journal, pace: Pace, session: LockedSession, row: TurnRow, opening: Opening
    ) -> None:
        self.id = row.id
        self.tenant, self.session_key = rows.split_path(session.row.path)
        self.conversation = session.row.conversation
        self.request, self.accepted = opening.request, opening.accepted
        self.deadline = asyncio.get_running_loop().time() + (row.deadline or 0) - session.group.now
        self.interrupted = False
        """Whether golemd has cancelled the engine's task."""
        self._call_ids: set[str] = set()
        self._journal = journal
        self._pace = pace
        self._session, self._row = session.row, row
        self._writer = Writer(journal, session.row.path, row, session.row.sequence)
        self._silence = Silence(self._writer)
        self._half = ""  # The first half of a surrogate pair.
        self._asking: set[asyncio.Task[Any]] = set()

    async def run(self, engine: Engine) -> None:
        try:
            how = await self._ending_of(engine)
        except BaseException as error:
            if self.interrupted:
                raise
            # The text of a stray exception may hold anything, so only the log gets it.
            ids = {"tenant": self.tenant, "session_key": self.session_key, "turn_id": self.id}
            trace = {"trace_id": self.accepted.accepted.trace_id}
            log.exception("the engine raised", extra=ids | trace)
            message = f"the engine raised {type(error).__name__}"
            how = ending.failed(EngineError(pb.ERROR_CODE_INTERNAL, message))
        self.end(how)

    def end(self, how: Ending) -> None:
        self._show()
        self._writer.end(how)

    def close(self) -> None:
        """The turn has ended, or is no longer this process's."""
        self._writer.close()
        self._pace.streams.discard(self)
        for task in self._asking:
            task.cancel()

    def text(self, content: str) -> None:
        if self._half or not content.isascii():
            content = self._whole_characters(content)
        if content and self._silence.possible:
            self._silence.text(content)
        elif content:
            self._writer.add_text(content)

    def thinking(self, content: str) -> None:
        self._silence.release()
        if content := self._whole_characters(content):
            self._writer.add_text(content, thinking=True)

    def tool_call(self, call: pb.ToolCall) -> pb.ToolCall:
        return self._call(call, pb.ACTOR_NOBODY)

    def tool_result(self, result: pb.ToolResult) -> pb.ToolResult:
        event = pb.StreamEvent(tool_result=result)
        event.tool_result.tool_call_id = clip(result.tool_call_id, limits.ID_BYTES)
        self._show(*overflow.spill(event.tool_result), event)
        return copy(event.tool_result)

    def ask(self, call: pb.ToolCall) -> Awaitable[pb.ToolResult | None]:
        actor = pb.ACTOR_CALLER if call.actor == pb.ACTOR_CALLER else pb.ACTOR_APPROVER
        wait = partial(self._answer, self._call(call, actor), self._writer.sequence)
        return self._spawn(self._journal.patiently(wait))

    def process(self, process: pb.Process) -> None:
        step = pb.Process(
            id=clip(process.id, limits.ID_BYTES),
            name=clip(process.name, limits.ID_BYTES),
            ended=process.ended,
        )
        self._show(pb.StreamEvent(process=step))

    def warning(self, message: str) -> None:
        warning = pb.Warning(message=clip(mend(message), limits.NOTICE_BYTES))
        self._writer.add(pb.StreamEvent(warning=warning))

    def record(self, kind: str, data: bytes) -> None:
        self._silence.unseen(Record(kind, data))

    def add_usage(self, usage: pb.Usage) -> None:
        self._writer.add_usage(usage)

    async def flush(self) -> None:
        await self._writer.flush()

    def pace(self) -> asyncio.Future[None]:
        return self._pace.tick(self) if self._writer.has_room else self._writer.flush()

    async def past(self, after: int = 0) -> AsyncIterator[PastTurn]:
        async def read() -> tuple[list[PastTurn], bool]:
            async with self._journal.read() as connection:
                return await history.read_past(connection, self._session, after, before)

        before = self._row.place or 0
        # Nothing but this turn's own opening lies between a first turn and the last reset.
        more = before > self._session.reset_sequence + 2
        while more:
            turns, more = await self._journal.patiently(read)
            for turn in turns:
                after = turn.place
                yield turn
            if more:
                await asyncio.sleep(0)

    async def blob(self, blob_id: str) -> tuple[pb.Blob, bytes]:
        async def read() -> tuple[pb.Blob, bytes]:
            pieces = [p async for p in blobs.download(self._journal, self._session.path, blob_id)]
            return pieces[0][0], b"".join(data for _, data in pieces)

        await self.flush()  # It may be one that this turn has just spilled.
        return await self._journal.patiently(read)

    def add_blob(self, name: str, media_type: str, data: bytes) -> pb.Blob:
        blob = pb.Blob(id=rows.new_id(), name=name, media_type=media_type, size=len(data))
        self._writer.add(overflow.Spill(blob, data))
        return copy(blob)

    async def _ending_of(self, engine: Engine) -> Ending:
        try:
            outcome = await engine.run(self) or Outcome()
        except EngineError as error:
            return ending.failed(error)
        except RefusedError:
            outcome = Outcome("refusal", refused=True)
        stop_reason = clip(mend(outcome.stop_reason), limits.ID_BYTES)
        if outcome.refused:
            return Ending(pb.COMPLETION_STATUS_REFUSED, stop_reason=stop_reason)
        silent = self._silence.finish()
        status = pb.COMPLETION_STATUS_SILENT if silent else pb.COMPLETION_STATUS_COMPLETED
        return Ending(status, stop_reason=stop_reason, done=True)

    def _show(self, *items: Item) -> None:
        self._silence.release()
        if self._half:
            self._writer.add_text(mend(self._half))
            self._half = ""
        self._writer.add(*items)

    def _whole_characters(self, content: str) -> str:
        content, self._half = self._half + content, ""
        if content and "\ud800" <= content[-1] <= "\udbff":
            content, self._half = content[:-1], content[-1]
        return mend(content)

    def _call(self, call: pb.ToolCall, actor: pb.Actor.ValueType) -> pb.ToolCall:
        event = pb.StreamEvent(tool_call=call)
        stored = event.tool_call
        stored.actor, stored.pending = actor, actor != pb.ACTOR_NOBODY
        stored.id = clip(call.id, limits.ID_BYTES) or rows.new_id()
        stored.name = clip(call.name, limits.ID_BYTES)
        stored.toolset = clip(call.toolset, limits.ID_BYTES)
        if stored.id in self._call_ids:  # The first call's approval would count for this one.
            raise EngineError(pb.ERROR_CODE_INTERNAL, "the engine gave two tool calls one id")
        self._call_ids.add(stored.id)
        self._show(*overflow.spill(stored), event)
        self._pace.streams.discard(self)
        return copy(stored)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._asking.add(task)
        task.add_done_callback(self._asking.discard)
        return task

    async def _answer(self, call: pb.ToolCall, cursor: int) -> pb.ToolResult | None:
        """Read the answer from the journal, since any replica may have taken it."""
        with Reader(self._journal.feed, self._session.path) as reader:
            async with aclosing(reader.follow(cursor, self.id)) as events:
                async for event in events:
                    approved = event.tool_answer.approved and call.actor == pb.ACTOR_APPROVER
                    if approved and event.tool_answer.tool_call_id == call.id:
                        return None
                    if event.tool_result.tool_call_id == call.id:
                        return copy(event.tool_result)
        raise asyncio.CancelledError  # The turn has ended.
