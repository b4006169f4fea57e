"""The handlers of AssistantService. Each takes `(request, caller)` and raises typed errors."""

import asyncio
import mimetypes
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from typing import TypeVar

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.assistant import checks, paging
from golemd_server.assistant.runtime import Runtime
from golemd_server.caller import Caller
from golemd_server.errors import EngineError, RequestError, invalid, not_found
from golemd_server.journal import blobs, history, reading, sessions
from golemd_server.journal.feed import Reader
from golemd_server.journal.journal import shutting_down
from golemd_server.journal.rows import new_id, session_path
from golemd_server.replies import answers
from golemd_server.replies.ending import Ending
from golemd_server.turns import admission

T = TypeVar("T")


class AssistantService:
    def __init__(self, runtime: Runtime, *, heartbeats: bool = False) -> None:
        self._runtime = runtime
        self._journal = runtime.journal
        self._heartbeats = heartbeats
        self._one_off_calls = 0

    async def chat(self, request: pb.ChatRequest, caller: Caller) -> AsyncGenerator[pb.StreamEvent]:
        request.session_key = checks.session_key(request.session_key, caller)
        checks.chat(request)
        self._runtime.engine.check(request)
        path = session_path(caller.tenant, request.session_key)
        turn_id = new_id()
        submission = admission.Submission(request, turn_id, caller.trace_context())
        unfinished = True
        try:
            with Reader(self._journal.feed, path, heartbeats=self._heartbeats) as reader:
                admitted = await self._journal.change(
                    path, partial(admission.admit, self._runtime.scheduler, submission)
                )
                if isinstance(admitted, Ending):
                    unfinished = False
                    self._runtime.refusals[admitted.error.code if admitted.error else 0] += 1
                    for event in admitted.last_events():
                        event.create_time.GetCurrentTime()
                        yield event
                    return
                turn_id, replayed = admitted.turn.id, admitted.replayed
                events = reader.follow(admitted.turn.position - 1, turn_id, live=not replayed)
                async with aclosing(events):
                    async for event in events:
                        yield _as_replay(event) if replayed else event
                unfinished = False
        finally:
            if unfinished and request.cancel_on_disconnect:
                self._runtime.spawn(self._cancel_abandoned(path, turn_id))

    async def watch(
        self, request: pb.WatchRequest, caller: Caller
    ) -> AsyncGenerator[pb.StreamEvent]:
        path = checks.path(request.session_key, caller)
        checks.size("turn_id", request.turn_id)
        cursor = request.after_sequence
        if cursor < 0:
            raise invalid("after_sequence", "must not be negative")
        with Reader(self._journal.feed, path, heartbeats=self._heartbeats) as reader:
            if request.turn_id:
                async with self._journal.read() as connection:
                    turn = await reading.turn_at(connection, path, request.turn_id)
                    if turn is None:
                        raise not_found("turn", request.turn_id)
                    reading.check_cursor(await reading.find_session(connection, path), cursor)
                if turn.end_sequence and cursor >= turn.end_sequence:
                    return
                cursor = max(cursor, turn.position - 1)
            async with aclosing(reader.follow(cursor, request.turn_id)) as events:
                async for event in events:
                    yield event

    async def cancel(self, request: pb.CancelRequest, caller: Caller) -> pb.CancelResponse:
        path = checks.path(request.session_key, caller)
        checks.size("turn_id", request.turn_id)
        if request.turn_id and request.include_queued:
            raise invalid("include_queued", "cannot be used with turn_id, which names one turn")
        cancelled = await self._journal.change(path, partial(admission.cancel, request))
        return pb.CancelResponse(cancelled=cancelled)

    async def reset_session(
        self, request: pb.ResetSessionRequest, caller: Caller
    ) -> pb.ResetSessionResponse:
        path = checks.path(request.session_key, caller)
        if erasure := await self._journal.change(path, admission.reset):
            # The reset has happened, so a failure here must not make the caller repeat it.
            with suppress(RequestError):
                await self._runtime.eraser.sweep(*erasure)
            await self._runtime.scheduler.forgotten()
        return pb.ResetSessionResponse()

    async def get_history(
        self, request: pb.GetHistoryRequest, caller: Caller
    ) -> pb.GetHistoryResponse:
        path = checks.path(request.session_key, caller)
        size, newest_first = checks.page_size(request.page_size), request.newest_first
        index = paging.read_token(request.page_token, int, newest_first)
        async with self._journal.read() as connection:
            page = await history.read_history(
                connection, path, index, size, newest_first=newest_first
            )
        return pb.GetHistoryResponse(
            messages=page.messages,
            next_page_token=paging.write_token(page.next_index, newest_first),
            sequence=page.sequence,
        )

    async def answer_tool_call(
        self, request: pb.AnswerToolCallRequest, caller: Caller
    ) -> pb.AnswerToolCallResponse:
        path = checks.path(request.session_key, caller)
        checks.answer(request)
        accepted = await self._journal.change(path, partial(answers.answer, request))
        return pb.AnswerToolCallResponse(accepted=accepted)

    async def upload_blob(
        self, requests: AsyncIterator[pb.UploadBlobRequest], caller: Caller
    ) -> pb.UploadBlobResponse:
        first = await anext(requests, None)
        if first is None:
            raise invalid("data", "is missing: the upload had no piece")
        path = checks.path(first.session_key, caller)
        checks.size("name", first.name)
        checks.size("media_type", first.media_type)
        guess, compression = mimetypes.guess_type(first.name)
        media_type = first.media_type or (None if compression else guess)
        blob = pb.Blob(
            id=new_id(), name=first.name, media_type=media_type or "application/octet-stream"
        )

        async def pieces() -> AsyncIterator[bytes]:
            yield first.data
            async for request in requests:
                yield request.data

        await blobs.upload(self._journal, path, blob, pieces())
        return pb.UploadBlobResponse(blob=blob)

    async def download_blob(
        self, request: pb.DownloadBlobRequest, caller: Caller
    ) -> AsyncGenerator[pb.DownloadBlobResponse]:
        path = checks.path(request.session_key, caller)
        checks.required("blob_id", request.blob_id)
        first = True
        async with aclosing(blobs.download(self._journal, path, request.blob_id)) as pieces:
            async for blob, data in pieces:
                yield pb.DownloadBlobResponse(blob=blob if first else None, data=data)
                first = False

    async def complete(self, request: pb.CompleteRequest, caller: Caller) -> pb.CompleteResponse:
        checks.size("user_id", request.user_id)
        with self._one_off(request):
            return await self._in_time(self._runtime.engine.complete(request))

    async def stream(self, request: pb.CompleteRequest) -> AsyncGenerator[pb.StreamEvent]:
        """`complete` as events. Only the library offers it."""
        with self._one_off(request):
            async with aclosing(self._runtime.engine.stream(request)) as events:
                async for event in events:
                    yield event

    async def count_tokens(
        self, request: pb.CountTokensRequest, caller: Caller
    ) -> pb.CountTokensResponse:
        with self._one_off(request):
            return await self._in_time(self._runtime.engine.count_tokens(request))

    async def get_session(
        self, request: pb.GetSessionRequest, caller: Caller
    ) -> pb.GetSessionResponse:
        path = checks.path(request.session_key, caller)
        async with self._journal.read() as connection:
            return pb.GetSessionResponse(session=await sessions.get_session(connection, path))

    async def list_sessions(
        self, request: pb.ListSessionsRequest, caller: Caller
    ) -> pb.ListSessionsResponse:
        checks.enum(request, "state")
        checks.size("key_prefix", request.key_prefix, limits.SESSION_KEY_BYTES)
        request.page_size = checks.page_size(request.page_size)
        if caller.session_prefix.startswith(request.key_prefix):
            request.key_prefix = caller.session_prefix
        if request.key_prefix:
            checks.session_key(request.key_prefix, caller)
        after = paging.read_token(request.page_token, sessions.Bookmark, request.newest_first)
        async with self._journal.read() as connection:
            page, last = await sessions.list_sessions(connection, caller.tenant, request, after)
        return pb.ListSessionsResponse(
            sessions=page, next_page_token=paging.write_token(last, request.newest_first)
        )

    async def get_assistant(
        self, request: pb.GetAssistantRequest, caller: Caller
    ) -> pb.GetAssistantResponse:
        from importlib.metadata import version  # Only if it is asked for: it is heavy.

        runtime, config = self._runtime, self._runtime.config
        response = pb.GetAssistantResponse(
            name=config.name,
            engine=runtime.engine_name,
            model=next(iter(runtime.engine.models), ""),
            models=runtime.engine.models,
            max_concurrent=config.max_concurrent,
            max_queue_per_session=config.max_queue_per_session,
            version=version("golemd"),
        )
        response.timeout.FromMilliseconds(int(config.timeout * 1000))
        for skill in runtime.directory.skills:
            response.skills.add(name=skill.name, description=skill.description)
        return response

    async def _cancel_abandoned(self, path: str, turn_id: str) -> None:
        cancel = partial(admission.cancel, pb.CancelRequest(turn_id=turn_id))
        with suppress(RequestError):  # It may never have been admitted.
            await self._journal.patiently(lambda: self._journal.change(path, cancel))

    @contextmanager
    def _one_off(self, request: pb.CompleteRequest | pb.CountTokensRequest) -> Iterator[None]:
        checks.one_off(request)
        limit = self._runtime.config.max_concurrent
        if self._runtime.scheduler.draining:
            raise shutting_down()
        if self._one_off_calls >= limit:
            message = f"the server already has {limit} one-off calls open (maxConcurrent)"
            raise RequestError(pb.ERROR_REASON_TOO_MANY_CALLS, message)
        self._one_off_calls += 1
        try:
            yield
        finally:
            self._one_off_calls -= 1

    async def _in_time(self, call: Awaitable[T]) -> T:
        seconds = self._runtime.config.timeout
        try:
            return await asyncio.wait_for(call, seconds)
        except TimeoutError:
            message = f"the call ran for longer than its timeout of {seconds:g} s"
            raise EngineError(pb.ERROR_CODE_TIMEOUT, message, retryable=True) from None


def _as_replay(event: pb.StreamEvent) -> pb.StreamEvent:
    marked = pb.StreamEvent(replayed=True)
    marked.MergeFrom(event)
    return marked
