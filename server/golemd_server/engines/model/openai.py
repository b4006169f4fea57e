"""Requests of OpenAI's chat completions, as vLLM, Ollama and llama.cpp take them too."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from msgspec import Raw
from msgspec.json import encode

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
from golemd_server.engines.model.openai_stream import OpenAIReader
from golemd_server.engines.model.options import Settings

_EFFORT_FALLBACKS = {"none": ("low",), "xhigh": ("high",), "max": ("xhigh", "high")}


class OpenAI(Dialect):
    official_url = "https://api.openai.com/v1"
    key_variable = "OPENAI_API_KEY"
    # The astra models call no tools through this API.
    default_model = "gpt-6-sol"
    call_path = "/chat/completions"
    blame: ClassVar = {
        "temperature": "temperature",
        "effort": r"reasoning[_. ]effort|\bthink",
        "schema": "response_format|json_schema",
        "user": "safety_identifier",
        "usage": "stream_options",
        "stop": r"\bstop\b",
        "limit": r"(?i)unsupported.*max_tokens",
    }

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def head(self, model: str, system: Sequence[str], tools: Sequence[ToolSpec]) -> bytes:
        head: dict[str, Any] = {"model": model}
        if tools:
            functions = [
                {"name": t.name, "description": t.description, "parameters": Raw(t.schema)}
                for t in tools
            ]
            head["tools"] = [{"type": "function", "function": each} for each in functions]
        first = encode({"role": "system", "content": "\n\n".join(system)}) + b"," if system else b""
        return encode(head)[:-1] + b',"messages":[' + first

    def message(self, role: Role, blocks: Sequence[Block]) -> bytes:
        text = "\n\n".join([block for block in blocks if isinstance(block, str)])
        if role == "assistant":
            return encode(_reply(text, blocks))
        messages: list[dict[str, Any]] = [_result(b) for b in blocks if isinstance(b, Result)]
        if parts := [_part(block) for block in blocks if isinstance(block, Media)]:
            parts += [{"type": "text", "text": text}] if text else []
            messages.append({"role": "user", "content": parts})
        elif text:
            messages.append({"role": "user", "content": text})
        return encode(messages)[1:-1]

    def choices(
        self, model: Model, settings: Settings, prompt: Prompt, max_tokens: int, official: bool
    ) -> list[Choice]:
        choices = [
            Choice("required", None, {"stream": True}),
            Choice("usage", None, {"stream_options": {"include_usage": True}}),
        ]
        if not official:
            # OpenAI has retired this name, but it is the one that every other server heeds.
            choices.append(Choice("limit", "old", {"max_tokens": max_tokens}))
        choices.append(Choice("limit", "new", {"max_completion_tokens": max_tokens}))
        choices += _efforts(settings)
        if stops := settings.stop_sequences:
            choices.append(Choice("stop", len(stops), {"stop": stops}))
        if schema := settings.schema:
            form = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": schema.value},
            }
            choices.append(Choice("schema", hash(schema.text), {"response_format": form}))
        if (temperature := settings.temperature) is not None:
            choices.append(Choice("temperature", temperature, {"temperature": temperature}))
        if settings.user_hash:
            choices.append(Choice("user", None, {"safety_identifier": settings.user_hash}))
        return choices

    def body(self, prompt: Prompt, choices: Sequence[Choice]) -> bytes:
        fields = {name: value for choice in choices for name, value in choice.fields.items()}
        return b"".join((prompt.head, b",".join(prompt.messages), b"],", encode(fields)[1:]))

    def reader(self, sink: Sink) -> Reader:
        return OpenAIReader(sink)


def _efforts(settings: Settings) -> Iterator[Choice]:
    effort = settings.effort if settings.thinking else "none"
    levels: list[str | None] = [effort, *_EFFORT_FALLBACKS.get(effort, ())]
    if settings.tools:
        # OpenAI's newer models take tools here only with reasoning turned off by name.
        levels += [None, "none"]
    for level in levels:
        fields = {"reasoning_effort": level} if level else {}
        yield Choice("effort", (level, settings.tools), fields)


def _reply(text: str, blocks: Sequence[Block]) -> dict[str, Any]:
    reply: dict[str, Any] = {"role": "assistant", "content": text}
    if calls := [block for block in blocks if isinstance(block, Call)]:
        reply["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in calls
        ]
        # Servers that give reasoning want it back with a tool call, under the name they used.
        for thought in blocks:
            if isinstance(thought, Thought):
                reply[thought.kind] = reply.get(thought.kind, "") + thought.text
    return reply


def _result(result: Result) -> dict[str, Any]:
    content = f"Error: {result.content}" if result.is_error else result.content
    return {"role": "tool", "tool_call_id": result.call_id, "content": content}


def _part(media: Media) -> dict[str, Any]:
    url = f"data:{media.media_type};base64,{media.base64}"
    if media.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": media.name or "file.pdf", "file_data": url}}
