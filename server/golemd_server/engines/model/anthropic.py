"""Requests of Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar

import msgspec
from msgspec import Raw
from msgspec.json import encode

from golemd_server.engines.model.anthropic_schema import closed_schema
from golemd_server.engines.model.anthropic_stream import AnthropicReader
from golemd_server.engines.model.dialect import Choice, Dialect, Model, Prompt, Reader, Sink
from golemd_server.engines.model.messages import (
    Block,
    Call,
    Media,
    Result,
    Role,
    Thought,
    ToolSpec,
)
from golemd_server.engines.model.options import EFFORTS, Settings

_MARKER = {"cache_control": {"type": "ephemeral"}}
_LOOK_BACK_BLOCKS = 20
_THINKING_BUDGETS = {"low": 2048, "medium": 10_000, "high": 16_000, "xhigh": 32_000, "max": 64_000}
_LEAST_THINKING_BUDGET = 1024


class _Support(msgspec.Struct, frozen=True):
    supported: bool = False


class _Thinking(msgspec.Struct, frozen=True):
    types: dict[str, _Support | None] = {}


class _Capabilities(msgspec.Struct):
    thinking: _Thinking = _Thinking()
    effort: dict[str, _Support | bool | None] = {}
    image_input: _Support = _Support()
    pdf_input: _Support = _Support()
    structured_outputs: _Support = _Support()


class _Description(msgspec.Struct):
    max_input_tokens: int | None = None
    max_tokens: int | None = None
    capabilities: _Capabilities | None = None


class Anthropic(Dialect):
    official_url = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"
    default_model = "claude-sonnet-5-6"
    call_path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"
    models_path = "/v1/models/"
    binds_thoughts_to_prefix = True
    blame: ClassVar = {
        "temperature": "temperature",
        "schema": r"output_config\.format|output_format",
        "effort": "effort|output_config",
        "thinking": "thinking",
        "cache": "cache_control",
    }

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2026-10-21"} | ({"x-api-key": key} if key else {})

    def describe(self, model: Model, description: bytes) -> None:
        known = msgspec.json.decode(description, type=_Description)
        model.window = known.max_input_tokens or model.window
        model.max_tokens = known.max_tokens
        if can := known.capabilities:
            yes = _Support(True)
            model.thinking = [kind for kind, has in can.thinking.types.items() if has == yes]
            model.efforts = [level for level in EFFORTS if can.effort.get(level) == yes]
            model.images = can.image_input.supported
            model.pdfs = can.pdf_input.supported
            model.schemas = can.structured_outputs.supported
            # This version of the API has no sampling parameters. Compatible servers do.
            model.sampling = False

    def head(self, model: str, system: Sequence[str], tools: Sequence[ToolSpec]) -> bytes:
        head: dict[str, Any] = {"model": model}
        if tools:
            head["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": Raw(t.schema)}
                for t in tools
            ]
        if system:
            head["system"] = [_block(system[0]) | _MARKER, *map(_block, system[1:])]
        return encode(head)[:-1] + b',"messages":['

    def message(self, role: Role, blocks: Sequence[Block]) -> bytes:
        return encode({"role": role, "content": [_block(block) for block in blocks]})

    def choices(
        self, model: Model, settings: Settings, prompt: Prompt, max_tokens: int, official: bool
    ) -> list[Choice]:
        fields: dict[str, Any] = {"max_tokens": max_tokens, "stream": True}
        if settings.user_hash:
            fields["metadata"] = {"user_id": settings.user_hash}
        choices = [Choice("required", None, fields)]
        if settings.stop_sequences:
            choices.append(Choice("stop", None, {"stop_sequences": settings.stop_sequences}))
        choices += _thinking(model, settings, prompt, max_tokens)
        if model.efforts:
            effort = _effort(tuple(model.efforts), settings.effort, settings.thinking)
            choices.append(Choice("effort", effort, {"output_config": {"effort": effort}}))
        if settings.schema and model.schemas and (closed := closed_schema(settings.schema.value)):
            output = {"format": {"type": "json_schema", "schema": closed}}
            choices.append(Choice("schema", hash(settings.schema.text), {"output_config": output}))
        if (temperature := settings.temperature) is not None and model.sampling:
            choices.append(Choice("temperature", temperature, {"temperature": temperature}))
        if settings.cache:
            # At the top level it marks the last block, so no message's bytes ever change.
            choices.append(Choice("cache", None, _MARKER))
        return choices

    def body(self, prompt: Prompt, choices: Sequence[Choice]) -> bytes:
        fields: dict[str, Any] = {}
        for choice in choices:
            for name, value in choice.fields.items():
                fields[name] = fields[name] | value if name in fields else value
        messages = prompt.messages
        if "cache_control" in fields and prompt.new_blocks >= _LOOK_BACK_BLOCKS and messages[2:]:
            # The last call's marker is too far back to be found from this one's.
            marked = messages[-3].removesuffix(b"}]}") + b"," + encode(_MARKER)[1:] + b"]}"
            messages = [*messages[:-3], marked, *messages[-2:]]
        rest = b"]," + encode(fields)[1:] if fields else b"]}"
        return b"".join((prompt.head, b",".join(messages), rest))

    def reader(self, sink: Sink) -> Reader:
        return AnthropicReader(sink)


@cache
def _effort(levels: tuple[str, ...], level: str, thinking: bool) -> str:
    """The nearest of a model's levels. Those above high are refused with thinking off."""
    wanted = min(EFFORTS.index(level), EFFORTS.index("max" if thinking else "high"))
    return min(levels, key=lambda each: abs(EFFORTS.index(each) - wanted))


def _thinking(
    model: Model, settings: Settings, prompt: Prompt, max_tokens: int
) -> Iterator[Choice]:
    kinds: list[dict[str, Any]] = [{"type": "disabled"}, {"type": "between_tools"}]
    if settings.thinking:
        kinds = [{"type": "adaptive", "display": "summarized"}]
        budget = min(_THINKING_BUDGETS[settings.effort], max_tokens // 2)
        if budget >= _LEAST_THINKING_BUDGET and not prompt.unthought_loop:
            kinds.append({"type": "enabled", "budget_tokens": budget, "display": "summarized"})
    for kind in kinds:
        if kind["type"] in model.thinking:
            yield Choice("thinking", kind["type"], {"thinking": kind})


def _block(block: Block) -> dict[str, Any]:
    match block:
        case str():
            return {"type": "text", "text": block}
        case Thought(kind="redacted_thinking"):
            return {"type": block.kind, "data": block.seal}
        case Thought():
            return {"type": "thinking", "thinking": block.text, "signature": block.seal}
        case Call():
            arguments = Raw(block.arguments)
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
        case Result():
            result = {"type": "tool_result", "tool_use_id": block.call_id, "content": block.content}
            return result | {"is_error": True} if block.is_error else dict(result)
        case Media():
            source = {"type": "base64", "media_type": block.media_type, "data": block.base64}
            kind = "image" if block.media_type.startswith("image/") else "document"
            return {"type": kind, "source": source}
    raise TypeError(f"{type(block).__name__} must be read before it is encoded")
