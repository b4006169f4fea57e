"""What Anthropic's Messages API refuses."""

import hashlib
import json
import re

from tests.provider.dialect import count_tokens, require

THOUGHTS = ("thinking", "redacted_thinking")
IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
COUNT_KEYS = {
    *("model", "messages", "system", "tools", "tool_choice", "thinking"),
    *("output_config", "cache_control", "context_management", "speed"),
}
NO_SCHEMA_SUPPORT = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "oneOf"}


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _flatten(body, end=None):
    """Each block that the model reads, with its role."""
    yield from (("tool", tool) for tool in body.get("tools", []))
    yield from (("system", block) for block in blocks(body.get("system", [])))
    for message in body["messages"][:end]:
        yield from ((message["role"], block) for block in blocks(message["content"]))


def _canonical(role, block):
    unmarked = {key: value for key, value in block.items() if key != "cache_control"}
    return json.dumps([role, unmarked], sort_keys=True).encode()


def prefix(body, end):
    """Names the model, the tools, the system prompt and the messages before `end`."""
    parts = [_canonical(role, block) for role, block in _flatten(body, end)]
    return hashlib.sha256(body["model"].encode() + b"".join(parts)).hexdigest()


def sign(prefix, text):
    return hashlib.sha256(json.dumps([prefix, text]).encode()).hexdigest()


def cache_steps(body):
    """For each block: the name of the prefix that it ends, that one's tokens, and its marker."""
    digest, tokens = hashlib.sha256(body["model"].encode()), 0
    flat = list(_flatten(body))
    for at, (role, block) in enumerate(flat, 1):
        digest.update(_canonical(role, block))
        tokens += count_tokens(block)
        automatic = at == len(flat) and "cache_control" in body
        yield digest.digest(), tokens, automatic or "cache_control" in block


def input_tokens(body):
    return sum(count_tokens(block) for _, block in _flatten(body))


def check_count(request, model):
    extra = request.body.keys() - COUNT_KEYS
    require(not extra, f"{extra}: Extra inputs are not permitted")
    _check_input(request, model)


def check_call(request, model):
    body = request.body
    _check_input(request, model)
    limit = body.get("max_tokens")
    require(isinstance(limit, int) and limit > 0, "max_tokens: Field required")
    require(limit <= model.max_tokens, f"max_tokens: {limit} > {model.max_tokens}")
    tokens = input_tokens(body)
    require(tokens <= model.window, f"prompt is too long: {tokens} tokens > {model.window} maximum")
    require(body["messages"][-1]["role"] != "assistant" or _paused(body), "Prefill not supported")
    for stop in body.get("stop_sequences", []):
        require(stop.strip(), "stop_sequences: each stop sequence must contain non-whitespace")
    thinking = body.get("thinking", {"type": "disabled"})
    old_api = request.headers["anthropic-version"] < "2026-10-21"
    for name in ("temperature", "top_p", "top_k"):
        taken = old_api and model.sampling and thinking["type"] == "disabled"
        require(name not in body or taken, f"{name}: Extra inputs are not permitted")
    if thinking["type"] == "enabled":
        budget = thinking.get("budget_tokens", 0)
        require(budget >= 1024, "thinking.enabled.budget_tokens: Input should be at least 1024")
        require(budget < limit, "`max_tokens` must be greater than `thinking.budget_tokens`")
        _check_loop_began_with_thinking(body["messages"])


def _paused(body):
    """Stands in for the server tool that a real paused turn ends with."""
    return blocks(body["messages"][-1]["content"])[-1].get("text", "").endswith("(paused)")


def _check_input(request, model):
    body = request.body
    require("anthropic-version" in request.headers, "anthropic-version: header is required")
    require(body.get("messages"), "messages: at least one message is required")
    require(body["messages"][0]["role"] == "user", 'messages: first must use the "user" role')
    text = json.dumps(body, ensure_ascii=False)
    require(not re.search("[\ud800-\udfff]", text), "The request body is not valid JSON")
    markers = sum("cache_control" in block for _, block in _flatten(body))
    markers += "cache_control" in body
    require(markers <= 4, "A maximum of 4 blocks with cache_control may be provided")
    for role, block in _flatten(body):
        if role != "tool":
            _check_block(role, block, model)
    _check_tools(body.get("tools", []))
    _check_pairs(body["messages"])
    _check_signatures(body)
    if "thinking" in body:
        kind = body["thinking"]["type"]
        require(kind in model.thinking, f'"thinking.type.{kind}" is not supported for this model')
    output = body.get("output_config", {})
    effort = output.get("effort")
    require(effort in (None, *model.efforts), "This model does not support that effort parameter")
    if "format" in output:
        require(model.schemas, "output_config.format: not supported for this model")
        _check_schema(output["format"]["schema"])


def _check_block(role, block, model):
    kind = block["type"]
    if kind == "text":
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
    elif kind in THOUGHTS:
        require(role == "assistant", "thinking blocks may only be in `assistant` messages")
        require("cache_control" not in block, "thinking.cache_control: not permitted")
    elif kind == "tool_use":
        require(isinstance(block["input"], dict), "tool_use.input: should be a valid dictionary")
        require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "tool_use.id: should match pattern")
        require(0 < len(block["name"]) <= 200, "tool_use.name: should have 1 to 200 characters")
    elif kind == "tool_result":
        empty_error = block.get("is_error") and not block.get("content")
        require(not empty_error, "tool_result: content cannot be empty if `is_error` is true")
    elif kind in ("image", "document") and block["source"]["type"] == "base64":
        source = block["source"]
        require(model.media, f"this model does not support {kind} input")
        known = IMAGES if kind == "image" else ("application/pdf",)
        require(source["media_type"] in known, f"{kind}.source.base64.media_type: not supported")
        require(kind != "image" or len(source["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")


def _check_tools(tools):
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), "tools: Tool names must be unique.")
    for tool in tools:
        require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "tools.name: bad pattern")
        if tool.get("type", "custom") == "custom":
            require(tool["input_schema"].get("type") == "object", "input_schema.type: not object")


def _check_pairs(messages):
    waiting, seen = [], set()
    for at, message in enumerate(messages):
        content = blocks(message["content"])
        require(content, f"messages.{at}: all messages must have non-empty content")
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        require(
            sorted(results) == sorted(waiting)
            and all(block["type"] == "tool_result" for block in content[: len(results)]),
            f"messages.{at}: `tool_use` ids {waiting} need `tool_result` blocks immediately "
            f"after, and no others: found {results}",
        )
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for name in waiting:
            require(name not in seen, f"messages.{at}: `tool_use` ids must be unique")
            seen.add(name)
        ends_thinking = content[-1]["type"] in THOUGHTS
        require(not ends_thinking, "The final block in an assistant message cannot be `thinking`")
    require(not waiting, f"`tool_use` ids were found without `tool_result` blocks: {waiting}")


def _check_signatures(body):
    for at, message in enumerate(body["messages"]):
        for block in blocks(message["content"]):
            if block["type"] in THOUGHTS:
                expected = sign(prefix(body, at), block.get("thinking", "redacted"))
                given = block.get("signature", block.get("data"))
                require(
                    given == expected, f"messages.{at}: Invalid `signature` in `thinking` block"
                )


def _check_loop_began_with_thinking(messages):
    first = None
    for message in messages:
        kinds = [block["type"] for block in blocks(message["content"])]
        if message["role"] == "assistant":
            first = first or kinds[0]
        elif set(kinds) != {"tool_result"}:
            first = None
    require(first in (None, *THOUGHTS), "Expected `thinking` or `redacted_thinking` first")


def _check_schema(schema):
    unsupported = NO_SCHEMA_SUPPORT & schema.keys()
    require(not unsupported, f"output_config.format.schema: {unsupported} is not supported")
    closed = schema.get("type") != "object" or schema.get("additionalProperties") is False
    require(closed, "output_config.format.schema: 'additionalProperties' must be set to false")
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for inner in [*named, *schema.get("anyOf", []), schema.get("items")]:
        if inner:
            _check_schema(inner)
