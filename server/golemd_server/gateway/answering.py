"""Follows a message's turn, and posts its reply."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from golemd import CallError
from golemd import v1 as pb
from golemd.fold import Fold
from golemd_server.gateway import approvals, asking, notices
from golemd_server.gateway.channel import ChannelError
from golemd_server.gateway.job import Job

log = logging.getLogger(__name__)

DELAY_NOTICE_SECONDS = 20
_TYPING_SECONDS = 4
_SILENT_WORDS = ("[PASS]", "[SKIP]")


async def answer(job: Job) -> None:
    async with AsyncExitStack() as stack:
        async with job.lane.sending, _beside(_tell_of_delay(job)):
            turn = await asking.send(job, stack)
        if not isinstance(turn, str):
            async with job.lane.posting:
                await _Reply(job).follow(turn)
        elif turn:
            job.shared.rooms.put_back(job.delivery)
            if not job.delivery.optional:
                await job.posting.notice("ending", turn)


class _Reply:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._posting = job.posting
        self._fold = Fold()
        self._running_tools: dict[str, str] = {}
        self._changed = asyncio.Event()

    async def follow(self, events: asking.Events) -> None:
        async with _beside(self._show_typing()), _beside(self._show_drafts()):
            async for event in events:
                await self._see(event)
        # A reset has erased the text, and what was posted of it stays as it is.
        if not event.completion.erased:
            await self._finish(event.completion, event.turn_id)

    async def _see(self, event: pb.StreamEvent) -> None:
        self._fold.apply(event)
        if event.HasField("tool_call"):
            self._running_tools[event.tool_call.id] = event.tool_call.name
        elif event.HasField("tool_result"):
            self._running_tools.pop(event.tool_result.tool_call_id, None)
        self._changed.set()
        if event.tool_call.pending:
            await approvals.ask(self._job, event.turn_id, event.tool_call)

    async def _show_typing(self) -> None:
        while not self._job.delivery.optional:
            # In a task of its own, as an HTTP library may swallow a cancellation, and the answer
            # waits for this loop to end.
            call = asyncio.create_task(self._type_once())
            try:
                await asyncio.shield(call)
            finally:
                call.cancel()
            await asyncio.sleep(_TYPING_SECONDS)

    async def _type_once(self) -> None:
        with suppress(ChannelError):
            await self._job.adapter.typing(self._job.delivery.message)

    async def _show_drafts(self) -> None:
        job = self._job
        streams = job.shared.streaming.mode == "streaming" and job.adapter.editable
        # After a restart the turn is read from its start, which would shrink what is posted.
        if not streams or job.delivery.optional or job.delivery.posts:
            return
        while await self._changed.wait():
            self._changed.clear()
            if draft := self._draft():
                await self._posting.show(draft, draft=True)
                # Resting here, not in the next write, lets that one take the newest text.
                await asyncio.sleep(job.adapter.rate_limit(job.delivery.message, True)[1])

    def _draft(self) -> str:
        body = self._fold.body.strip()
        if any(word.startswith(body) for word in _SILENT_WORDS):
            body = ""
        tools = self._running_tools.values() if self._job.shared.streaming.show_tool_calls else ()
        return "\n\n".join([body, *(f"🔧 `{name}`…" for name in tools)]).strip()

    async def _finish(self, completion: pb.Completion, turn_id: str) -> None:
        job, reply = self._job, self._fold.message()
        if completion.abort_reason == pb.ABORT_REASON_RESET:
            return
        if reply.HasField("error"):
            extra = {"session_key": job.delivery.session_key, "turn_id": turn_id}
            log.warning("a turn ended with %s", pb.ErrorCode.Name(reply.error.code), extra=extra)
        # The server keeps an engine's [PASS] to itself, but a worker's is ordinary text.
        text = "" if completion.text.strip() in _SILENT_WORDS else completion.text
        if not await self._posting.show(text):
            await self._posting.notice("cut", notices.CUT_SHORT)
            with suppress(ChannelError):
                await self._posting.file("whole", "reply.md", text.encode())
        for number, part in enumerate(reply.parts):
            if part.HasField("file"):
                await self._post_file(f"file.{number}", part.file)
        notice = notices.of_ending(completion, reply.error)
        if not job.delivery.optional and not (job.interrupted and notice == notices.STOPPED):
            await self._posting.notice("ending", notice)

    async def _post_file(self, name: str, file: pb.File) -> None:
        shared = self._job.shared
        try:
            async with shared.transfers:
                key = self._job.delivery.session_key
                blob, data = await shared.client.download_file(file.blob_id, key)
                await self._posting.file(name, file.name or blob.name or "file", data)
        except (CallError, ChannelError) as error:
            log.warning("a reply's file was not posted: %s", error)
            await self._posting.notice("no file", notices.NO_UPLOAD)


async def _tell_of_delay(job: Job) -> None:
    await asyncio.sleep(DELAY_NOTICE_SECONDS)
    extra = {"session_key": job.delivery.session_key}
    log.warning("a message is waiting for the server, or for its files", extra=extra)
    if not job.delivery.optional:
        await job.posting.notice("delay", notices.DELAYED)


@asynccontextmanager
async def _beside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs a courtesy for as long as the block does. The answer does not depend on it."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        (result,) = await asyncio.gather(task, return_exceptions=True)
        if isinstance(result, ChannelError):
            log.warning("%s", result)
        elif isinstance(result, Exception):
            log.error("the adapter raised", exc_info=result)
