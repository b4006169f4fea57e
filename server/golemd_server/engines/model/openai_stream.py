"""Reads a stream of chat completion chunks."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from golemd_server.engines.model.dialect import Reader, Sink
from golemd_server.engines.model.failures import stream_error, unavailable
from golemd_server.engines.model.messages import Call
from golemd_server.engines.model.sse import EventDecoder

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Cached(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Cached | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: tuple[_Choice, ...] | None = None
    usage: _Usage | None = None
    error: Any = None


@dataclass(slots=True)
class _OpenCall:
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)


_DECODER = EventDecoder(_Chunk)


class OpenAIReader(Reader):
    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._calls: list[_OpenCall] = []
        self._call_at: dict[int | None, _OpenCall] = {}
        self._thought_kind: str | None = None
        self._refused = False
        self._begun = False

    def _feed(self, events: list[bytes]) -> None:
        for done in b"[DONE]", b"[DONE]\r":
            if done in events:
                self.ended, events = True, events[: events.index(done)]
        text = self._text
        for chunk in _DECODER.decode(events):
            if chunk.error:
                raise stream_error(chunk.error)
            if not self._begun:
                self._begun = True
                self._used["model_calls"] = 1
            for choice in chunk.choices or ():
                if delta := choice.delta:
                    if delta.reasoning_content or delta.reasoning:
                        self._think(delta)
                    if delta.content:
                        if self._thought_kind:
                            self._stop_thinking()
                        text.append(delta.content)
                    if delta.tool_calls or delta.refusal:
                        self._take_rest(delta)
                if choice.finish_reason:
                    self._finish(choice.finish_reason)
            if chunk.usage:
                self._count(chunk.usage)

    def calls(self) -> list[Call]:
        return [Call(call.id, call.name, "".join(call.pieces) or "{}") for call in self._calls]

    def _think(self, delta: _Delta) -> None:
        if self._text:
            self._flush()
        self._thought_kind = "reasoning_content" if delta.reasoning_content else "reasoning"
        self._thinking.append(delta.reasoning_content or delta.reasoning or "")

    def _stop_thinking(self) -> None:
        if self._thought_kind:
            self._end_thought(self._thought_kind, "")
            self._thought_kind = None

    def _take_rest(self, delta: _Delta) -> None:
        if delta.refusal:
            self._refused = True
            self._text.append(delta.refusal)
        for piece in delta.tool_calls or ():
            function = piece.function or _Function()
            call = self._call_at.get(piece.index)
            # Some servers give every call the same index, or none, and some give no id.
            if call is None or (
                function.name and call.name and (not call.id or piece.id != call.id)
            ):
                call = self._call_at[piece.index] = _OpenCall(piece.id or "")
                self._calls.append(call)
                self.calling = True
            call.name = function.name or call.name
            call.pieces.append(function.arguments or "")

    def _finish(self, reason: str) -> None:
        if reason in ("error", "abort"):
            raise unavailable(f"the provider ended the reply with the reason {reason!r}")
        self._stop_thinking()
        self.stop_reason = "refusal" if self._refused else _STOP_REASONS.get(reason, reason)

    def _count(self, usage: _Usage) -> None:
        # Some servers send running totals with every chunk.
        if self.stop_reason is None or self.input_tokens is not None:
            return
        cached = usage.prompt_tokens_details or _Cached()
        fresh = self.input_tokens = usage.prompt_tokens
        if fresh is not None:
            fresh -= (cached.cached_tokens or 0) + (cached.cache_write_tokens or 0)
        self._used.update(
            input_tokens=fresh,
            output_tokens=usage.completion_tokens,
            cache_read_tokens=cached.cached_tokens,
            cache_write_tokens=cached.cache_write_tokens,
        )
