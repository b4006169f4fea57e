"""OpenAI's chat completions, and what that API refuses."""

import re
import uuid

from tests.provider.dialect import Dialect, count_tokens, require, sse
from tests.provider.script import Call, Redacted, Thinking

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "refusal": "content_filter",
}
ERROR_TYPES = {429: "rate_limit_error", 529: "overloaded_error"}


class ChatCompletions(Dialect):
    name = "openai"
    path = "/v1/chat/completions"

    def check(self, request):
        body = request.body
        model = self.provider.model(body.get("model"))
        require(body.get("messages"), "Invalid 'messages': empty array.", param="messages")
        _check_messages(body["messages"], model)
        _check_parameters(body, model)
        tokens = _input_tokens(body)
        require(
            tokens + body.get("max_completion_tokens", body.get("max_tokens", 0)) <= model.window,
            f"This model's maximum context length is {model.window} tokens. "
            f"However, your messages resulted in {tokens} tokens.",
            code="context_length_exceeded",
        )

    def prompt(self, body):
        content = [m for m in body["messages"] if m["role"] in ("user", "tool")][-1]["content"]
        if isinstance(content, str):
            return content or "ok"
        return ["ok", *(part["text"] for part in content if part["type"] == "text")][-1]

    def error(self, refusal):
        usual = "invalid_request_error" if refusal.status < 500 else "server_error"
        kind = ERROR_TYPES.get(refusal.status, usual)
        fields = {"message": str(refusal), "param": refusal.param, "code": refusal.code}
        return {"error": {"type": kind, **fields}}

    def events(self, request, reply):
        head = _head(request, "chat.completion.chunk")

        def chunk(finish=None, **delta):
            return sse(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        yield chunk(role="assistant", content="")
        for step in reply.steps:
            if isinstance(step, str):
                yield chunk(content=step)
            elif isinstance(step, Thinking):
                for piece in step.pieces:
                    yield chunk(reasoning_content=piece) if isinstance(piece, str) else piece
            elif isinstance(step, Call):
                at = {"index": [call is step for call in reply.calls].index(True)}
                yield chunk(tool_calls=[at | _call(step, "")])
                for piece in step.pieces:
                    yield chunk(tool_calls=[at | {"function": {"arguments": piece}}])
            elif not isinstance(step, Redacted):
                yield step
        yield chunk(finish=FINISH_REASONS.get(reply.stop, reply.stop))
        if reply.usage and request.body.get("stream_options", {}).get("include_usage"):
            yield sse(head | {"choices": [], "usage": _usage(request, reply)})
        yield b"data: [DONE]\n\n"

    def whole(self, request, reply):
        message = {"role": "assistant", "content": reply.text or None}
        if reply.calls:
            message["tool_calls"] = [_call(call, call.json) for call in reply.calls]
        finish = FINISH_REASONS.get(reply.stop, reply.stop)
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        usage = _usage(request, reply)
        return _head(request, "chat.completion") | {"choices": choices, "usage": usage}


def _head(request, kind):
    name = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": name, "object": kind, "created": 1798761600, "model": request.body["model"]}


def _call(call, arguments):
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _input_tokens(body):
    return count_tokens([body["messages"], body.get("tools")])


def _usage(request, reply):
    read, written = _input_tokens(request.body), reply.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _check_messages(messages, model):
    waiting = set()
    for message in messages:
        content, calls = message.get("content"), message.get("tool_calls")
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "A 'tool' message must answer 'tool_calls'")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, f"These tool_call_ids did not have response messages: {waiting}")
        require(calls != [] and content != [], "Invalid 'messages': empty array.")
        require(calls or content is not None, "Invalid value for 'content': expected a string")
        for call in calls or []:
            require(0 < len(call["id"]) <= 40, "Invalid 'tool_calls.id': 1 to 40 characters")
            _check_name(call["function"]["name"])
            waiting.add(call["id"])
        for part in content if isinstance(content, list) else []:
            require(model.media or part["type"] == "text", f"{part['type']} is not supported")
    require(not waiting, f"These tool_call_ids did not have response messages: {waiting}")


def _check_name(name):
    require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), "Invalid 'function.name': bad pattern")


def _check_parameters(body, model):
    tools = body.get("tools")
    require(tools is None or 0 < len(tools) <= 128, "Invalid 'tools': 1 to 128", param="tools")
    for tool in tools or []:
        _check_name(tool["function"]["name"])
    require(len(body.get("stop") or []) <= 4, "Invalid 'stop': array too long.", param="stop")
    require(body.get("stream") or "stream_options" not in body, "'stream_options' needs 'stream'")
    limit = body.get("max_completion_tokens", body.get("max_tokens", 1))
    require(0 < limit <= model.max_tokens, f"max_tokens is too large or too small: {limit}")
    effort = body.get("reasoning_effort")
    can_disable = effort == "none" and model.efforts and "disabled" in model.thinking
    for name, taken in (
        ("reasoning_effort", effort in model.efforts or can_disable),
        ("temperature", model.sampling),
        ("response_format", model.schemas),
    ):
        message = f"Unsupported parameter: '{name}' is not supported with this model."
        require(name not in body or taken, message, param=name, code="unsupported_parameter")
