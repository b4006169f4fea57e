"""Complete and CountTokens: one model call, with no session, persona or tools."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.engines.contract import Filter, Outcome, RefusedError
from golemd_server.engines.model.client import ModelClient, output_room, token_limit
from golemd_server.engines.model.encoding import Encoding, shape_of
from golemd_server.engines.model.ending import outcome_of
from golemd_server.engines.model.failures import ProviderError, over_budget
from golemd_server.engines.model.filtering import filtered
from golemd_server.engines.model.messages import Message
from golemd_server.engines.model.options import Defaults, Settings
from golemd_server.errors import EngineError, invalid, not_found
from golemd_server.unicode import mend

_Request = pb.CompleteRequest | pb.CountTokensRequest
# Text and thinking share one response, which must stay under gRPC's 4 MiB.
_ANSWER_BYTES = limits.PAGE_BYTES


class _Answer:
    """Gathers a call's output, and hands each piece on as an event."""

    def __init__(self, emit: Callable[[pb.StreamEvent], None]) -> None:
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.usage = pb.Usage()
        self._emit = emit
        self._half = ""
        self._bytes = 0

    def text(self, content: str) -> None:
        if content := self._whole(content):
            self.texts.append(content)
            self._emit(pb.StreamEvent(text=pb.Text(content=content)))

    def thinking(self, content: str) -> None:
        if content := self._whole(content):
            self.thoughts.append(content)
            self._emit(pb.StreamEvent(thinking=pb.Thinking(content=content)))

    def end_thought(self, kind: str, seal: str) -> None: ...

    def warning(self, message: str) -> None:
        self._emit(pb.StreamEvent(warning=pb.Warning(message=message)))

    def add_usage(self, usage: pb.Usage) -> None:
        for field, count in usage.ListFields():
            setattr(self.usage, field.name, getattr(self.usage, field.name) + count)

    def pace(self) -> None:
        return None

    def _whole(self, content: str) -> str:
        """Half of a surrogate pair waits for its other half."""
        content, self._half = self._half + content, ""
        if "\ud800" <= content[-1] <= "\udbff":
            content, self._half = content[:-1], content[-1]
        content = mend(content)
        self._bytes += len(content.encode())
        if self._bytes > _ANSWER_BYTES:
            message = f"the answer is over its limit of {_ANSWER_BYTES:,} bytes"
            raise EngineError(pb.ERROR_CODE_REPLY_TOO_LARGE, message)
        return content


class OneOff:
    def __init__(
        self, client: ModelClient, defaults: Defaults, text_filter: Filter | None, timeout: float
    ) -> None:
        self._client, self._defaults = client, defaults
        self._filter, self._timeout = text_filter, timeout

    async def complete(
        self,
        request: pb.CompleteRequest,
        emit: Callable[[pb.StreamEvent], None] = lambda event: None,
    ) -> pb.CompleteResponse:
        settings, answer = self._settings(request, request.user_id), _Answer(emit)
        clock = asyncio.get_running_loop().time
        began = clock()
        try:
            async with asyncio.timeout(self._timeout):
                encoding = await self._encode(request, settings)
                outcome = await self._call(encoding, settings, answer, began + self._timeout)
        except RefusedError:
            outcome = Outcome("refusal", refused=True)
        except TimeoutError:
            message = f"the model had not answered after {self._timeout:g} s"
            raise EngineError(pb.ERROR_CODE_TIMEOUT, message, retryable=True) from None
        answer.usage.duration.FromNanoseconds(int((clock() - began) * 1e9))
        return pb.CompleteResponse(
            text="".join(answer.texts),
            thinking="".join(answer.thoughts),
            stop_reason=outcome.stop_reason,
            usage=answer.usage,
            model=settings.model,
        )

    async def stream(self, request: pb.CompleteRequest) -> AsyncGenerator[pb.StreamEvent, None]:
        events = asyncio.Queue[pb.StreamEvent | None]()
        call = asyncio.create_task(self.complete(request, events.put_nowait))
        call.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                yield event
        finally:
            call.cancel()
            await asyncio.gather(call, return_exceptions=True)
        whole = call.result()
        refused = whole.stop_reason == "refusal"
        yield pb.StreamEvent(
            completion=pb.Completion(
                status=pb.COMPLETION_STATUS_REFUSED if refused else pb.COMPLETION_STATUS_COMPLETED,
                stop_reason=whole.stop_reason,
                text=whole.text,
                usage=whole.usage,
            )
        )

    async def count_tokens(self, request: pb.CountTokensRequest) -> pb.CountTokensResponse:
        try:
            encoding = await self._encode(request, self._settings(request))
        except RefusedError:
            raise invalid("messages", "holds a message that the filter refuses") from None
        counted = await self._client.count(encoding.prompt())
        return pb.CountTokensResponse(
            input_tokens=encoding.tokens if counted is None else counted, estimated=counted is None
        )

    def _settings(self, request: _Request, user: str = "") -> Settings:
        self._defaults.check(request.options)
        return self._defaults.settings(request.task, request.options, user)

    async def _encode(self, request: _Request, settings: Settings) -> Encoding:
        messages = []
        for message in request.messages:
            by_user = message.role != pb.ROLE_ASSISTANT
            text = await filtered(self._filter, message.body) if by_user else message.body
            if text.strip():
                messages.append(Message("user" if by_user else "assistant", (text,)))
        if not messages or "assistant" in (messages[0].role, messages[-1].role):
            raise invalid("messages", "must begin and end with a user's message that is not blank")
        model = await self._client.model(settings.model)
        sections = (
            request.system.strip() and request.system,
            settings.mode and f"You are in {settings.mode} mode.",
            settings.schema and settings.schema.instruction,
        )
        system = tuple(section for section in sections if section)
        # Nothing is truncated: the caller of a single call would rather hear that it cannot fit.
        shape = replace(shape_of(self._client.dialect, model, 0, system, ()), message_bytes=2**40)
        encoding = Encoding(shape)
        await encoding.extend(messages, _no_blob)
        return encoding

    async def _call(
        self, encoding: Encoding, settings: Settings, answer: _Answer, deadline: float
    ) -> Outcome:
        model = await self._client.model(settings.model)
        limit, prompt = token_limit(model, settings), encoding.prompt()
        if encoding.tokens >= limit:
            await self._client.calibrate(encoding)
        if encoding.tokens >= limit:
            raise over_budget(encoding.tokens, limit)
        max_tokens, window = output_room(model, settings, encoding.tokens), model.window
        try:
            reader = await self._client.call(settings, prompt, max_tokens, answer, deadline)
        except ProviderError as error:
            if not error.too_long or answer.texts or answer.thoughts:
                raise
            if model.window < window:
                return await self._call(encoding, settings, answer, deadline)
            raise over_budget(max(encoding.tokens, limit), limit) from error
        return await outcome_of(reader.stop_reason or "end_turn", answer.texts, settings)


async def _no_blob(blob_id: str) -> tuple[pb.Blob, bytes]:
    raise not_found("blob", blob_id)
