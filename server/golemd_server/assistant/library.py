"""The assistant as a Python object, with no gRPC."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from golemd import v1 as pb
from golemd_server.assistant.assistant_service import AssistantService
from golemd_server.assistant.runtime import Runtime
from golemd_server.caller import Caller
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.load import load_directory
from golemd_server.directory.scaffold import init_directory
from golemd_server.engines.contract import Engine, EngineSetup, Filter
from golemd_server.errors import RequestError, SetupError
from golemd_server.turns.hooks import Hook, Hooks
from golemd_server.unicode import mend

Prompt = str | Sequence[pb.Message]

_CALLER = Caller()


class Assistant:
    """Made by `create_assistant`. It starts on first use; close it, or use `async with`.

    Keyword arguments named `fields` are those of the call's request in the proto.
    """

    def __init__(
        self,
        path: Path,
        overrides: dict[str, Any],
        engine: Engine | None,
        tools: Sequence[Callable[..., Any]],
        filter: Filter | None,
    ) -> None:
        self._path = path
        self._overrides = overrides
        self._engine, self._tools, self._filter = engine, tools, filter
        self._hooks = Hooks()
        self._started: tuple[Runtime, AssistantService] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False
        self._lock = asyncio.Lock()

    @cached_property
    def directory(self) -> AssistantDirectory:
        """The configuration and skills, loaded on first use."""
        return load_directory(self._path, self._overrides)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def init(self, engine: str | None = None, name: str | None = None) -> None:
        """Create the assistant directory. It is an error if golem.yaml exists."""
        init_directory(self._path, engine or self._overrides["engine"] or "local", name)

    async def start(self, prepare: Callable[[Runtime], None] = lambda _: None) -> Runtime:
        """Lock the store, start the engine and recover interrupted turns.

        `prepare` is for a transport to attach its observers, before recovery if that is to come.
        """
        return (await self._start(prepare))[0]

    async def close(self, grace: float = 0) -> None:
        """Abort running turns after `grace` seconds. Queued ones run at the next start."""
        async with self._lock:
            self._closed = True
            if self._started:
                # Cancel, tool answers and hooks' own calls go on working until the end.
                runtime = self._started[0]
                try:
                    await runtime.drain(grace)
                finally:
                    await runtime.close()
                    self._started = None

    def on(self, kind: str, hook: Hook) -> Callable[[], None]:
        """Call a function with each event of this kind. Returns a function that stops that."""
        return self._hooks.on(kind, hook)

    async def chat(self, message: str = "", **fields: Any) -> AsyncGenerator[pb.StreamEvent]:
        """Send a message, and yield its turn's events up to the one completion.

        >>> async for event in assistant.chat("Hello", session_key="user-1"):
        ...     print(event.text.content, end="")
        """
        request = pb.ChatRequest(**_mended(message=message, **fields))
        async with aclosing((await self._service()).chat(request, _CALLER)) as events:
            async for event in events:
                yield copy(event)

    async def watch(
        self, session_key: str = "", *, after_sequence: int = 0, turn_id: str = ""
    ) -> AsyncGenerator[pb.StreamEvent]:
        """Yield a session's events after a cursor: one turn's to its end, or all for ever."""
        request = pb.WatchRequest(
            session_key=session_key, after_sequence=after_sequence, turn_id=turn_id
        )
        async with aclosing((await self._service()).watch(request, _CALLER)) as events:
            async for event in events:
                yield copy(event)

    async def cancel(
        self, session_key: str = "", *, turn_id: str = "", include_queued: bool = False
    ) -> bool:
        """Stop the running turn. Returns whether anything was stopped."""
        request = pb.CancelRequest(
            session_key=session_key, turn_id=turn_id, include_queued=include_queued
        )
        return (await (await self._service()).cancel(request, _CALLER)).cancelled

    async def reset_session(self, session_key: str = "") -> None:
        """Abort the session's turns and erase its content."""
        request = pb.ResetSessionRequest(session_key=session_key)
        await (await self._service()).reset_session(request, _CALLER)

    async def history(self, session_key: str = "") -> list[pb.Message]:
        """All of a session's messages, oldest first."""
        request = pb.GetHistoryRequest(session_key=session_key)
        messages: list[pb.Message] = []
        while True:
            page = await (await self._service()).get_history(request, _CALLER)
            messages += page.messages
            if not page.next_page_token:
                return messages
            request.page_token = page.next_page_token
            await asyncio.sleep(0)

    async def answer_tool_call(self, tool_call_id: str, **fields: Any) -> bool:
        """Give `approve=` or `result=` to a pending call. False if it is pending no more."""
        request = pb.AnswerToolCallRequest(tool_call_id=tool_call_id, **_mended(**fields))
        return (await (await self._service()).answer_tool_call(request, _CALLER)).accepted

    async def upload_blob(self, data: bytes, **fields: Any) -> pb.Blob:
        """Store a file, with `session_key`, `name` and `media_type`, to attach to a chat."""

        async def pieces() -> AsyncIterator[pb.UploadBlobRequest]:
            yield pb.UploadBlobRequest(data=data, **_mended(**fields))

        return (await (await self._service()).upload_blob(pieces(), _CALLER)).blob

    async def download_blob(self, blob_id: str, *, session_key: str = "") -> bytes:
        request = pb.DownloadBlobRequest(session_key=session_key, blob_id=blob_id)
        pieces = (await self._service()).download_blob(request, _CALLER)
        return b"".join([piece.data async for piece in pieces])

    async def complete(self, messages: Prompt, **fields: Any) -> pb.CompleteResponse:
        """Call the model once, with no session. A failure raises `EngineError`."""
        request = pb.CompleteRequest(messages=_messages(messages), **_mended(**fields))
        return await (await self._service()).complete(request, _CALLER)

    async def stream(self, messages: Prompt, **fields: Any) -> AsyncGenerator[pb.StreamEvent]:
        """Like `complete`, as text and thinking events and then a completion."""
        request = pb.CompleteRequest(messages=_messages(messages), **_mended(**fields))
        async with aclosing((await self._service()).stream(request)) as events:
            async for event in events:
                yield event

    async def count_tokens(self, messages: Prompt, **fields: Any) -> int:
        """Count the input tokens that `complete` would send."""
        request = pb.CountTokensRequest(messages=_messages(messages), **_mended(**fields))
        return (await (await self._service()).count_tokens(request, _CALLER)).input_tokens

    async def _service(self) -> AssistantService:
        return (await self._start(lambda _: None))[1]

    async def _start(self, prepare: Callable[[Runtime], None]) -> tuple[Runtime, AssistantService]:
        if not self._started:
            async with self._lock:
                if self._closed:
                    raise RequestError(pb.ERROR_REASON_SHUTTING_DOWN, "the assistant is closed")
                if not self._started:
                    setup = EngineSetup(self.directory, self._tools, self._filter)
                    runtime = await Runtime.start(setup, self._engine, self._hooks, prepare)
                    self._started = runtime, AssistantService(runtime)
                    self._loop = asyncio.get_running_loop()
                    return self._started
        if self._loop is not asyncio.get_running_loop():
            raise SetupError(
                "this assistant was started on another event loop: use one asyncio.run, or "
                "`async with create_assistant(...)` inside each"
            )
        prepare(self._started[0])
        return self._started


def create_assistant(
    dir: str | os.PathLike[str],
    engine: str | Engine | None = None,
    model: str | None = None,
    api_key: str | None = None,
    max_concurrent: int | None = None,
    max_queue_per_session: int | None = None,
    timeout_ms: float | None = None,
    *,
    tools: Sequence[Callable[..., Any]] = (),
    filter: Filter | None = None,
) -> Assistant:
    """An assistant for a directory. Each argument that is given overrides golem.yaml.

    `engine` is a built-in engine's name, or an `Engine` of your own. `tools` are typed
    functions that the model may call, and `filter` may rewrite or refuse a user's message.
    """
    if not isinstance(engine, str | Engine | None):
        raise TypeError("engine must be a built-in engine's name, or an instance of Engine")
    overrides = {
        "engine": engine if isinstance(engine, str) else None,
        "model": model,
        "provider": None if api_key is None else {"apiKey": api_key},
        "maxConcurrent": max_concurrent,
        "maxQueuePerSession": max_queue_per_session,
        "timeout": None if timeout_ms is None else timeout_ms / 1000,
    }
    own_engine = None if isinstance(engine, str) else engine
    return Assistant(Path(dir), overrides, own_engine, tools, filter)


def _mended(**fields: Any) -> dict[str, Any]:
    """A session key stays as it is: mending could make two keys one."""
    return {
        name: mend(value) if isinstance(value, str) and name != "session_key" else value
        for name, value in fields.items()
    }


def _messages(prompt: Prompt) -> Sequence[pb.Message]:
    return [pb.Message(role=pb.ROLE_USER, body=mend(prompt))] if isinstance(prompt, str) else prompt
