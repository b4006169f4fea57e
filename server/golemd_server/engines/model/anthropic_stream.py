"""Reads the stream of Anthropic's Messages API."""

from typing import Any

import msgspec

from golemd_server.engines.model.dialect import Reader, Sink
from golemd_server.engines.model.failures import stream_error
from golemd_server.engines.model.messages import Call
from golemd_server.engines.model.sse import EventDecoder

_KINDS = {
    *("message_start", "message_delta", "message_stop", "error", "ping"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
    *("text", "thinking", "redacted_thinking", "tool_use"),
    *("text_delta", "thinking_delta", "signature_delta", "input_json_delta"),
}
_USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}


class _Delta(msgspec.Struct, gc=False):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Block(_Delta, gc=False):
    id: str = ""
    name: str = ""
    data: str = ""
    input: Any = None


class _Start(msgspec.Struct, gc=False):
    usage: dict[str, Any] | None = None


class _Event(msgspec.Struct, gc=False):
    """One shape for all kinds, so that a kind that is new to us decodes and is passed over."""

    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: _Block | None = None
    message: _Start | str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


def _is_new(event: Any) -> bool:
    parts = (event, event.get("delta"), event.get("content_block")) if type(event) is dict else ()
    return any(isinstance(p, dict) and str(p.get("type", "ping")) not in _KINDS for p in parts)


_DECODER = EventDecoder(_Event, _is_new)


class AnthropicReader(Reader):
    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._blocks: dict[int, tuple[_Block, list[str]]] = {}
        self._usage: dict[str, int] = {}
        self._stop = "end_turn"

    def _feed(self, events: list[bytes]) -> None:
        text = self._text
        for event in _DECODER.decode(events):
            delta = event.delta
            if delta and delta.type == "text_delta" and delta.text:
                text.append(delta.text)
            else:
                self._take(event)

    def calls(self) -> list[Call]:
        return [
            Call(block.id, block.name, "".join(pieces) or _arguments(block))
            for block, pieces in self._blocks.values()
            if block.type == "tool_use"
        ]

    def _take(self, event: _Event) -> None:
        match event.type:
            case "content_block_delta" if event.delta:
                self._extend(event.index, event.delta)
            case "content_block_start" if event.content_block:
                self._flush()
                self.calling |= event.content_block.type == "tool_use"
                self._blocks[event.index] = event.content_block, []
                self._extend(event.index, event.content_block)
            case "content_block_stop" if event.index in self._blocks:
                block, pieces = self._blocks[event.index]
                if block.type in ("thinking", "redacted_thinking"):
                    self._end_thought(block.type, block.data or "".join(pieces))
            case "message_start" if isinstance(event.message, _Start):
                self._used["model_calls"] = 1
                self._count(event.message.usage or {})
            case "message_delta":
                self._stop = (event.delta and event.delta.stop_reason) or self._stop
                self._count(event.usage or {})
            case "message_stop":
                self.stop_reason, self.ended = self._stop, True
            case "error" | "" if event.error:
                raise stream_error(event.error)

    def _extend(self, index: int, delta: _Delta) -> None:
        if delta.type not in _KINDS:
            return
        if delta.text:
            self._text.append(delta.text)
        if delta.thinking:
            self._thinking.append(delta.thinking)
        if (piece := delta.signature or delta.partial_json) and index in self._blocks:
            self._blocks[index][1].append(piece)

    def _count(self, totals: dict[str, Any]) -> None:
        """The totals are cumulative. Each rise is reported with its read, in case of a cut."""
        for theirs, total in totals.items():
            if (ours := _USAGE_FIELDS.get(theirs)) and isinstance(total, int):
                self._used[ours] = self._used.get(ours, 0) + total - self._usage.get(ours, 0)
                self._usage[ours] = total
        if "input_tokens" in self._usage:
            self.input_tokens = sum(self._usage.values()) - self._usage.get("output_tokens", 0)


def _arguments(block: _Block) -> str:
    return msgspec.json.encode(block.input or {}).decode()
