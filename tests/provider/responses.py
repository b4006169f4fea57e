"""OpenAI's Responses API, as far as Codex uses it. Pass the class to `Provider(...)`."""

import uuid
from itertools import count, groupby

from tests.provider.chat_completions import ChatCompletions
from tests.provider.dialect import Dialect, count_tokens, require, sse
from tests.provider.script import Call, Redacted, Thinking

ERROR_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded", 529: "server_is_overloaded"}


class CustomCall(Call):
    """A call of a tool whose input is free text, given as `arguments`."""


class Responses(Dialect):
    name = "responses"
    path = "/v1/responses"
    error = ChatCompletions.error

    def check(self, request):
        self.provider.model(request.body.get("model"))
        items = request.body.get("input")
        require(items, "Missing required parameter: 'input'.", param="input")
        calls, outputs = (
            {item["call_id"] for item in items if item.get("type") == kind}
            for kind in ("function_call", "function_call_output")
        )
        require(calls <= outputs, f"No tool output found for function call {calls - outputs}.")
        require(outputs <= calls, f"No tool call found for function call output {outputs - calls}.")

    def prompt(self, body):
        last = [
            item.get("output", item.get("content"))
            for item in body["input"]
            if item.get("role") == "user" or "output" in item
        ][-1]
        if isinstance(last, str):
            return last or "ok"
        return ["ok", *(part["text"] for part in last if part["type"] == "input_text")][-1]

    def error_event(self, refusal):
        error = {"code": ERROR_CODES.get(refusal.status, "server_error"), "message": str(refusal)}
        failed = {"type": "response.failed", "response": {"status": "failed", "error": error}}
        return sse(failed, "response.failed")

    def events(self, request, reply):
        numbers, output = count(), []
        head = {"id": _id("resp"), "object": "response", "model": request.body["model"]}

        def event(kind, **fields):
            kind = f"response.{kind}"
            return sse({"type": kind, "sequence_number": next(numbers), **fields}, kind)

        def item(empty, whole, delta_kind, pieces, **place):
            at = {"output_index": len(output)}
            yield event("output_item.added", item=empty, **at)
            for piece in pieces:
                delta = {"item_id": empty["id"], "delta": piece, **at, **place}
                yield event(f"{delta_kind}.delta", **delta) if isinstance(piece, str) else piece
            output.append(empty | whole)
            yield event("output_item.done", item=output[-1], **at)

        yield event("created", response=head | {"status": "in_progress", "output": []})
        for is_item, run in groupby(reply.steps, _is_item):
            steps = list(run)
            text = "".join(step for step in steps if isinstance(step, str))
            if text:
                empty = {"type": "message", "id": _id("msg"), "role": "assistant", "content": []}
                whole = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
                yield from item(empty, whole, "output_text", steps, content_index=0)
            elif not is_item:
                yield from steps
            for step in steps:
                if isinstance(step, Thinking):
                    empty = {"type": "reasoning", "id": _id("rs"), "summary": []}
                    whole = {"summary": [{"type": "summary_text", "text": step.text}]}
                    kind = "reasoning_summary_text"
                    yield from item(empty, whole, kind, step.pieces, summary_index=0)
                elif isinstance(step, CustomCall):
                    empty = {"type": "custom_tool_call", "id": _id("ctc"), "call_id": step.id}
                    empty |= {"name": step.name, "input": ""}
                    whole = {"input": step.arguments}
                    yield from item(empty, whole, "custom_tool_call_input", step.pieces)
                elif isinstance(step, Call):
                    empty = {"type": "function_call", "id": _id("fc"), "call_id": step.id}
                    # A tool in a namespace is scripted as "namespace.tool".
                    namespace, _, name = step.name.rpartition(".")
                    empty |= {"name": name, "arguments": ""}
                    empty |= {"namespace": namespace} if namespace else {}
                    whole = {"arguments": step.json}
                    yield from item(empty, whole, "function_call_arguments", step.pieces)
        end = {"status": "completed", "output": output, "usage": _usage(request, reply)}
        if reply.stop == "max_tokens":
            end |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        yield event(end["status"], response=head | end)


def _is_item(step):
    return isinstance(step, Thinking | Call | Redacted)


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _usage(request, reply):
    read, written = count_tokens(request.body["input"]), reply.output_tokens
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": read + written,
    }
