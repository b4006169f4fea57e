"""The asyncio client of AssistantService."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, Self, Unpack

from golemd import blobs
from golemd import v1 as pb
from golemd.answering import Answerer
from golemd.chat_options import (
    ChatOptions,
    StreamOptions,
    chat_request,
    check_keywords,
    runnable_tools,
)
from golemd.connection import DEFAULT_ADDRESS, Connection, ConnectionOptions
from golemd.encoding import well_formed
from golemd.errors import TurnError
from golemd.listeners import EventGroup, Listeners, notify
from golemd.pacing import paced
from golemd.resuming import ResumingStream

logger = logging.getLogger(__name__)

Listener = Callable[[pb.StreamEvent], object]
Events = AsyncGenerator[pb.StreamEvent, None]

_KINDS = [field.name for field in pb.StreamEvent.DESCRIPTOR.oneofs_by_name["event"].fields]


class Client:
    """Talks to one golemd server, from one event loop.

    >>> async with Client("127.0.0.1:50051") as client:
    ...     async for event in client.chat("Hello", session_key="demo"):
    ...         print(event.text.content, end="")

    `transform` may change each ChatRequest before it is first sent. `debug` logs calls and
    events, without their text. The `on_*` listeners are those of each `EventGroup`.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        debug: bool = False,
        transform: Callable[[pb.ChatRequest], pb.ChatRequest | None] | None = None,
        on_run_init: Listener | None = None,
        on_message: Listener | None = None,
        on_tool_call: Listener | None = None,
        on_process: Listener | None = None,
        on_run_done: Listener | None = None,
        on_run_error: Listener | None = None,
        **options: Unpack[ConnectionOptions],
    ) -> None:
        self.connection = Connection(address, **options)
        self._transform = transform
        self._listeners = Listeners(_KINDS)
        given = (on_run_init, on_message, on_tool_call, on_process, on_run_done, on_run_error)
        for group, listener in zip(EventGroup, given, strict=True):
            if listener is not None:
                self.on(group, listener)
        if debug:
            _show_debug_log()
            self._listeners.add(_KINDS, _log_event)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End every open call and remove the listeners. Turns go on in the server."""
        self._listeners.clear()
        await self.connection.close()

    def on(self, kind: str | EventGroup, listener: Listener) -> Callable[[], None]:
        """Listen to one kind of event, such as "text", or a group, on all streams.

        Returns a function that removes the listener.
        """
        return self._listeners.add([kind] if isinstance(kind, str) else kind.value, listener)

    def chat(
        self, message: str = "", session_key: str = "", **options: Unpack[ChatOptions]
    ) -> Events:
        """Send a message, and yield its turn's events up to exactly one completion.

        A lost connection is resumed, and the turn never runs twice. Leaving the loop ends
        the call; the turn goes on unless `cancel_on_disconnect` is set.
        """
        request = chat_request(message, session_key, options)
        if self._transform is not None:
            request_id = request.request_id
            request = self._transform(request) or request
            request.request_id = request.request_id or request_id
        return self._stream(request, options)

    async def ask(
        self, message: str = "", session_key: str = "", **options: Unpack[ChatOptions]
    ) -> str:
        """Chat, and return the reply's text. Raises `TurnError` unless the turn completes."""
        error = None
        async for event in self.chat(message, session_key, **options):
            if event.HasField("error"):
                error = event.error
        completion = event.completion
        if completion.status not in (pb.COMPLETION_STATUS_COMPLETED, pb.COMPLETION_STATUS_SILENT):
            raise TurnError(completion, error)
        return completion.text

    def watch(
        self,
        session_key: str = "",
        *,
        after_sequence: int = 0,
        turn_id: str = "",
        **options: Unpack[StreamOptions],
    ) -> Events:
        """Yield a session's events for ever, or one turn's up to its completion."""
        check_keywords(options, StreamOptions)
        request = pb.WatchRequest(
            session_key=session_key, after_sequence=after_sequence, turn_id=turn_id
        )
        return self._stream(request, options)

    async def cancel(
        self, session_key: str = "", *, turn_id: str = "", include_queued: bool = False
    ) -> bool:
        """Stop the running turn, or the one named. True if this call stopped something."""
        request = pb.CancelRequest(
            session_key=session_key, turn_id=turn_id, include_queued=include_queued
        )
        # Without a turn's id, a second try could stop the next turn.
        call = self.connection.call if turn_id else self.connection.call_once
        return (await call(self.connection.assistant.Cancel, request)).cancelled

    async def reset_session(self, session_key: str = "") -> None:
        """Abort the session's turns and erase its content."""
        request = pb.ResetSessionRequest(session_key=session_key)
        await self.connection.call_once(self.connection.assistant.ResetSession, request)

    async def history(self, session_key: str = "", **page: Any) -> pb.GetHistoryResponse:
        """Read one page. The keywords are `page_size`, `page_token` and `newest_first`."""
        request = pb.GetHistoryRequest(session_key=session_key, **page)
        return await self.connection.call(self.connection.assistant.GetHistory, request)

    async def full_history(self, session_key: str = "") -> pb.GetHistoryResponse:
        """Read all pages as one, with the `sequence` to watch from."""
        history = await self.history(session_key, page_size=1000)
        while history.next_page_token:
            page = await self.history(
                session_key, page_size=1000, page_token=history.next_page_token
            )
            history.messages.extend(page.messages)
            history.next_page_token = page.next_page_token
        return history

    async def answer_tool_call(
        self,
        session_key: str,
        tool_call_id: str,
        *,
        turn_id: str = "",
        approve: bool | None = None,
        reason: str = "",
        result: str | None = None,
        is_error: bool = False,
    ) -> bool:
        """Give `approve` or `result` for a pending call. False if it was pending no more."""
        request = pb.AnswerToolCallRequest(
            session_key=session_key,
            turn_id=turn_id,
            tool_call_id=tool_call_id,
            reason=well_formed(reason),
            is_error=is_error,
        )
        if result is not None:
            request.result = well_formed(result)
        elif approve is not None:
            request.approve = approve
        # A call's id is unique only in its turn.
        call = self.connection.call if turn_id else self.connection.call_once
        return (await call(self.connection.assistant.AnswerToolCall, request)).accepted

    async def upload_file(
        self, file: blobs.File, session_key: str = "", *, name: str = "", media_type: str = ""
    ) -> pb.Blob:
        """Store a file of up to 32 MiB. Give its `id` to `chat` in `blob_ids`."""
        return await blobs.upload(self.connection, file, session_key, name, media_type)

    async def download_file(self, blob_id: str, session_key: str = "") -> tuple[pb.Blob, bytes]:
        return await blobs.download(self.connection, blob_id, session_key)

    async def get_session(self, session_key: str = "") -> pb.Session:
        request = pb.GetSessionRequest(session_key=session_key)
        return (await self.connection.call(self.connection.assistant.GetSession, request)).session

    async def list_sessions(self, **fields: Any) -> pb.ListSessionsResponse:
        """Read one page. The keywords are the fields of `ListSessionsRequest`."""
        request = pb.ListSessionsRequest(**fields)
        return await self.connection.call(self.connection.assistant.ListSessions, request)

    async def get_assistant(self) -> pb.GetAssistantResponse:
        request = pb.GetAssistantRequest()
        return await self.connection.call(self.connection.assistant.GetAssistant, request)

    async def complete(self, **fields: Any) -> pb.CompleteResponse:
        """Call the model once. The keywords are the fields of `CompleteRequest`."""
        request = pb.CompleteRequest(**fields)
        return await self.connection.call_once(self.connection.assistant.Complete, request)

    async def count_tokens(self, **fields: Any) -> pb.CountTokensResponse:
        """The keywords are the fields of `CountTokensRequest`."""
        request = pb.CountTokensRequest(**fields)
        return await self.connection.call_once(self.connection.assistant.CountTokens, request)

    async def is_serving(self) -> bool:
        """Ask the standard health service."""
        # Its request is empty, and SERVING is 1 in field 1: too little to need its stubs.
        check: Any = self.connection.channel.unary_unary("/grpc.health.v1.Health/Check")
        return bool(await self.connection.call(check, b"") == b"\x08\x01")

    async def _stream(
        self, request: pb.ChatRequest | pb.WatchRequest, options: StreamOptions
    ) -> Events:
        stream = ResumingStream(self.connection, request)
        answerer = Answerer(
            self, request.session_key, runnable_tools(options), options.get("approve"), stream.fail
        )
        events = stream.events()
        if options.get("pace"):
            events = paced(events, options["pace"], self.connection.clock)
        on_event = options.get("on_event")
        notify(options.get("on_start"))
        try:
            async with aclosing(events):
                async for event in events:
                    kind = event.WhichOneof("event") or ""
                    answerer.see(kind, event)
                    self._listeners.emit(kind, event)
                    if on_event is not None:
                        notify(on_event, event)
                    yield event
        except Exception as error:
            notify(options.get("on_error"), error)
            raise
        finally:
            answerer.close()
            notify(options.get("on_end"))


def _show_debug_log() -> None:
    package = logging.getLogger("golemd")
    package.setLevel(logging.DEBUG)
    if not package.hasHandlers():
        package.addHandler(logging.StreamHandler())


def _log_event(event: pb.StreamEvent) -> None:
    logger.debug("%s at %d in turn %s", event.WhichOneof("event"), event.sequence, event.turn_id)
