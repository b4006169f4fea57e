"""Runs the handler once for each prompt, and stops it when its turn is ended from outside."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from golemd import errors
from golemd import v1 as pb
from golemd.connection import Connection
from golemd.listeners import run_apart
from golemd.worker.reply import Reply, read_message

Handler = Callable[[pb.Prompt, Reply], Awaitable[None]]
"""Writes a reply. Returning finalizes it, and raising fails it."""

ReplyKey = tuple[str, str]
"""A session's key and a reply's id."""


@dataclass(slots=True)
class _Job:
    prompt: pb.Prompt
    task: asyncio.Task[None] | None = None
    reply: Reply | None = None
    stopped: bool = False


class PromptRunner:
    def __init__(
        self, connection: Connection, handler: Handler, on_error: Callable[[Exception], None]
    ) -> None:
        self._connection = connection
        self._handler = handler
        self._on_error = on_error
        # A job stays until its reply is known to have ended, so that none runs twice.
        self._jobs: dict[ReplyKey, _Job] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, lease_id: str, prompt: pb.Prompt) -> None:
        key = prompt.session_key, prompt.reply_id
        if key not in self._jobs:
            job = self._jobs[key] = _Job(prompt)
            job.task = asyncio.create_task(self._run(lease_id, key, job))
            self._tasks.add(job.task)
            job.task.add_done_callback(self._tasks.discard)

    def reply(self, key: ReplyKey) -> Reply | None:
        return self._jobs[key].reply if key in self._jobs else None

    def stop(self, keys: Iterable[ReplyKey]) -> None:
        """Cancel these handlers, except where the handler itself has finished the reply."""
        for key in list(keys):
            job = self._jobs.pop(key, None)
            if job and job.task and not (job.reply and job.reply.is_finished):
                job.stopped = True
                job.task.cancel()

    def stop_all_but(self, unfinished: Iterable[pb.ReplyName] = ()) -> None:
        self.stop(self._jobs.keys() - {(name.session_key, name.reply_id) for name in unfinished})

    def stop_erased(self, clear: pb.ClearNotice) -> None:
        self.stop(
            key
            for key, job in self._jobs.items()
            if key[0] == clear.session_key and job.prompt.message.sequence < clear.reset_sequence
        )

    async def wait(self, seconds: float) -> None:
        """Wait at most this long for the handlers."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def close(self, seconds: float) -> None:
        """Cancel every handler, and give what they wrote a moment to be stored."""
        replies = [job.reply for job in self._jobs.values() if job.reply]
        self.stop_all_but()
        await self.wait(seconds)
        for task in self._tasks:  # These had finished their replies, or ignored the first cancel.
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*(reply.flush() for reply in replies), return_exceptions=True)

    async def _run(self, lease_id: str, key: ReplyKey, job: _Job) -> None:
        try:
            snapshot = await self._snapshot(job.prompt)
            reply = job.reply = Reply(self._connection, lease_id, key[0], snapshot)
            try:
                await run_apart(self._handle(job, reply))
            except Exception as error:
                is_about_reply = error is reply.error or reply.is_finished
                if not (is_about_reply and isinstance(error, errors.REPLY_GONE)):
                    self._on_error(error)
                await reply.abandon()
        except errors.REPLY_GONE:
            pass
        except Exception as error:
            self._on_error(error)
            if job.reply is not None:
                return
        self._jobs.pop(key, None)

    async def _handle(self, job: _Job, reply: Reply) -> None:
        await self._handler(job.prompt, reply)
        if not reply.is_finished and not job.stopped:
            await reply.finalize()

    async def _snapshot(self, prompt: pb.Prompt) -> pb.Message:
        if not prompt.resumed:  # It is new and empty, which saves a round trip.
            return pb.Message(
                id=prompt.reply_id,
                role=pb.ROLE_ASSISTANT,
                state=pb.MESSAGE_STATE_STREAMING,
                type="text",
                reply_to=prompt.message.id,
                turn_id=prompt.message.turn_id,
                trace_id=prompt.message.trace_id,
                create_time=prompt.message.create_time,
            )
        return await read_message(self._connection, prompt.session_key, prompt.reply_id)
