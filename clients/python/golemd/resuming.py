"""Event streams that outlive their connection."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import grpc

from golemd import errors
from golemd import v1 as pb
from golemd.backoff import Backoff
from golemd.connection import Connection
from golemd.errors import CallError


class ResumingStream:
    """The events of a Chat or a Watch, with no gap, repeat or heartbeat."""

    def __init__(self, connection: Connection, request: pb.ChatRequest | pb.WatchRequest) -> None:
        self._connection = connection
        self._request = request
        self._call: grpc.aio.UnaryStreamCall[Any, pb.StreamEvent] | None = None
        self._failure: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        """Make the reader raise this error."""
        self._failure = error
        if self._call is not None:
            self._call.cancel()

    async def events(self) -> AsyncGenerator[pb.StreamEvent, None]:
        request = self._request
        follows_session = isinstance(request, pb.WatchRequest) and not request.turn_id
        backoff = Backoff(self._connection.clock)
        last: pb.StreamEvent | None = None
        while self._failure is None:
            # A refusal is not stored, and a retry may be admitted: its error is held back
            # until its completion shows that this is the answer.
            refusal, heard = None, False
            try:
                self._call = self._start(last)
                async with aclosing(self._connection.read(self._call)) as responses:
                    async for event in responses:
                        heard = True
                        if event.sequence:
                            last = event
                        elif event.HasField("error"):
                            refusal = event
                            continue
                        elif not event.HasField("completion"):
                            continue
                        elif refusal is not None:
                            yield refusal
                        if not follows_session and event.HasField("completion"):
                            await responses.aclose()
                            yield event
                            return
                        yield event
                if isinstance(request, pb.WatchRequest) and request.turn_id:
                    return  # The cursor was already past the turn's completion.
                raise errors.dropped("the stream ended early")
            except CallError as error:
                if heard:
                    backoff.reset()
                if self._failure is None:
                    await self._connection.wait_or_raise(error, backoff)
        raise self._failure

    def _start(
        self, last: pb.StreamEvent | None
    ) -> "grpc.aio.UnaryStreamCall[Any, pb.StreamEvent]":
        connection, request = self._connection, self._request
        if last is None and isinstance(request, pb.ChatRequest):
            return connection.start(connection.assistant.Chat, request)
        if last is not None:
            request = pb.WatchRequest(
                session_key=request.session_key,
                after_sequence=last.sequence,
                turn_id=last.turn_id if isinstance(request, pb.ChatRequest) else request.turn_id,
            )
        return connection.start(connection.assistant.Watch, request)
