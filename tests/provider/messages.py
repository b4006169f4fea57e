"""Anthropic's Messages API, with its token counts and its Models API."""

import json
import uuid

from tests.provider import messages_rules as rules
from tests.provider.dialect import Dialect, sse
from tests.provider.script import Call, Redacted, Thinking

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
LOOK_BACK = 20


def event(kind, **fields):
    return sse({"type": kind, **fields}, kind)


class Messages(Dialect):
    name = "anthropic"
    path = "/v1/messages"

    def __init__(self, provider):
        super().__init__(provider)
        self._cached = set()

    def routes(self):
        return [
            ("POST", "/v1/messages/count_tokens", self._count),
            ("GET", "/v1/models/{name:.+}", self._describe),
        ]

    def check(self, request):
        rules.check_call(request, self.provider.model(request.body.get("model")))

    def prompt(self, body):
        last = [message for message in body["messages"] if message["role"] == "user"][-1]
        blocks = rules.blocks(last["content"])
        results = [block for block in blocks if block["type"] == "tool_result"]
        inner = rules.blocks(results[-1].get("content", [])) if results else []
        texts = [block["text"] for block in inner + blocks if block["type"] == "text"]
        return texts[-1] if texts else "ok"

    def error(self, refusal):
        kind = ERROR_TYPES.get(refusal.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}

    def error_event(self, refusal):
        return sse(self.error(refusal), "error")

    def events(self, request, reply):
        yield event("message_start", message=self._message(request, [], None, 1))
        yield event("ping")
        prefix = _prefix(request, reply)
        index, in_text = 0, False

        def delta(kind, **fields):
            return event("content_block_delta", index=index, delta={"type": kind, **fields})

        for step in reply.steps:
            if isinstance(step, str):
                if not in_text:
                    empty = {"type": "text", "text": ""}
                    yield event("content_block_start", index=index, content_block=empty)
                in_text = True
                yield delta("text_delta", text=step)
                continue
            if not isinstance(step, Thinking | Redacted | Call):
                yield step
                continue
            if in_text:
                yield event("content_block_stop", index=index)
                index, in_text = index + 1, False
            yield event("content_block_start", index=index, content_block=_empty(step, prefix))
            if isinstance(step, Thinking):
                for piece in step.pieces:
                    is_text = isinstance(piece, str)
                    yield delta("thinking_delta", thinking=piece) if is_text else piece
                yield delta("signature_delta", signature=rules.sign(prefix, step.text))
            elif isinstance(step, Call):
                for piece in step.pieces:
                    yield delta("input_json_delta", partial_json=piece)
            yield event("content_block_stop", index=index)
            index += 1
        if in_text:
            yield event("content_block_stop", index=index)
        stop = {"stop_reason": reply.stop, "stop_sequence": None}
        yield event("message_delta", delta=stop, usage={"output_tokens": reply.output_tokens})
        yield event("message_stop")

    def whole(self, request, reply):
        prefix = _prefix(request, reply)
        content = []
        for step in reply.steps:
            if isinstance(step, str):
                if not content or content[-1]["type"] != "text":
                    content.append({"type": "text", "text": ""})
                content[-1]["text"] += step
            elif isinstance(step, Thinking):
                signed = {"thinking": step.text, "signature": rules.sign(prefix, step.text)}
                content.append(_empty(step, prefix) | signed)
            elif isinstance(step, Call):
                content.append(_empty(step, prefix) | {"input": json.loads(step.json)})
            elif isinstance(step, Redacted):
                content.append(_empty(step, prefix))
        return self._message(request, content, reply.stop, reply.output_tokens)

    def _message(self, request, content, stop, output_tokens):
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "usage": self._input_usage(request.body) | {"output_tokens": output_tokens},
        }

    def _input_usage(self, body):
        """A marker writes its prefix to the cache, and reads one that ends shortly before it."""
        if not self.provider.strict:
            return {"input_tokens": rules.input_tokens(body)}
        steps = list(rules.cache_steps(body))
        read = written = 0
        for at, (_, tokens, marked) in enumerate(steps):
            if marked:
                near = steps[max(at - LOOK_BACK, 0) : at + 1]
                read = max([read] + [count for key, count, _ in near if key in self._cached])
                written = tokens
        self._cached.update(key for key, _, marked in steps if marked)
        return {
            "input_tokens": steps[-1][1] - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written - read,
        }

    def _count(self, request):
        if self.provider.strict:
            rules.check_count(request, self.provider.model(request.body.get("model")))
        return {"input_tokens": rules.input_tokens(request.body)}

    def _describe(self, request):
        name = request.path.removeprefix("/v1/models/")
        model = self.provider.model(name)

        def flags(names, supported):
            return {name: {"supported": name in supported} for name in names}

        kinds = flags(("adaptive", "enabled", "disabled", "between_tools"), model.thinking)
        levels = flags(("low", "medium", "high", "xhigh", "max"), model.efforts)
        thinks = "adaptive" in model.thinking or "enabled" in model.thinking
        return {
            "type": "model",
            "id": name,
            "display_name": name,
            "created_at": "2026-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": model.window,
            "max_tokens": model.max_tokens,
            "capabilities": {
                "thinking": {"supported": thinks, "types": kinds},
                "effort": {"supported": bool(model.efforts), **levels},
                "image_input": {"supported": model.media},
                "pdf_input": {"supported": model.media},
                "structured_outputs": {"supported": model.schemas},
            },
        }


def _prefix(request, reply):
    if any(isinstance(step, Thinking | Redacted) for step in reply.steps):
        return rules.prefix(request.body, len(request.body["messages"]))
    return None


def _empty(step, prefix):
    """A block as it starts."""
    if isinstance(step, Thinking):
        return {"type": "thinking", "thinking": "", "signature": ""}
    if isinstance(step, Redacted):
        return {"type": "redacted_thinking", "data": rules.sign(prefix, "redacted")}
    return {"type": "tool_use", "id": step.id, "name": step.name, "input": {}}
