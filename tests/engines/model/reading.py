"""Reads turns and provider requests in the same way for both APIs."""

from golemd import v1 as pb
from tests.harness.events import completion


def completed(events):
    end = completion(events)
    assert end.status == pb.COMPLETION_STATUS_COMPLETED, events[-2]
    return end


def failed(events, code):
    assert completion(events).status == pb.COMPLETION_STATUS_FAILED
    assert pb.ErrorCode.Name(events[-2].error.code) == f"ERROR_CODE_{code}", events[-2]
    return events[-2].error


def all_of(events, kind):
    return [getattr(event, kind) for event in events if event.HasField(kind)]


def warnings(events):
    return [warning.message for warning in all_of(events, "warning")]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n\n".join(block["text"] for block in content if block["type"] == "text")


def said(request):
    """The role and text of each message that has text, other than prompts and tool results."""
    spoken = [m for m in request.body["messages"] if m["role"] in ("user", "assistant")]
    return [(m["role"], text) for m in spoken if (text := _text(m["content"]))]


def system(request):
    first = request.body["messages"][0]
    return first["content"] if first["role"] == "system" else _text(request.body.get("system", ""))


def blocks(request, kind):
    lists = [m["content"] for m in request.body["messages"] if isinstance(m["content"], list)]
    return [block for content in lists for block in content if block["type"] == kind]


def results(request):
    tools = [m["content"] for m in request.body["messages"] if m["role"] == "tool"]
    return tools or [block["content"] for block in blocks(request, "tool_result")]


def max_tokens(request):
    return request.body.get("max_tokens") or request.body["max_completion_tokens"]


def effort(request):
    return request.body.get("reasoning_effort") or request.body.get("output_config", {}).get(
        "effort"
    )


def prompt_bytes(request):
    """The body from its start to the end of its last message."""
    ends = {"anthropic": b'],"max_tokens"', "openai": b'],"stream"'}
    return request.raw[: request.raw.rindex(ends[request.dialect])]
