"""Refuses a wrong request before anything is stored, naming the field."""

import re
from collections.abc import Sequence
from itertools import accumulate

import msgspec
from google.protobuf.message import Message

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.caller import Caller
from golemd_server.errors import RequestError, invalid, too_large
from golemd_server.journal import opening
from golemd_server.journal.rows import session_path
from golemd_server.turns.admission import has_prompt

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_A_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[^][{}"]+')
_SURROGATE_ESCAPE = re.compile(r"(?<=\\u)[dD](?=[89a-fA-F])")
_JSON = msgspec.json.Decoder(msgspec.Raw)


def session_key(key: str, caller: Caller) -> str:
    if not key and caller.authenticated:
        raise invalid("session_key", "is required when authentication is on")
    size("session_key", key, limits.SESSION_KEY_BYTES)
    key = key or "default"
    if not key.startswith(caller.session_prefix):
        raise RequestError(
            pb.ERROR_REASON_FORBIDDEN,
            f"this token may use only session keys that begin with {caller.session_prefix!r}",
            session_prefix=caller.session_prefix,
        )
    return key


def path(key: str, caller: Caller) -> str:
    return session_path(caller.tenant, session_key(key, caller))


def size(field: str, value: str, limit: int = limits.ID_BYTES) -> None:
    if len(value) * 4 > limit and (len(value) > limit or len(value.encode()) > limit):
        raise too_large(field, limit)


def required(field: str, value: str) -> None:
    if not value:
        raise invalid(field, "is required")
    size(field, value)


def json(field: str, value: str, limit: int) -> None:
    """Empty means none."""
    if not value:
        return
    size(field, value, limit)
    try:
        # JSON allows half a surrogate pair as an escape, and msgspec does not.
        _JSON.decode(_SURROGATE_ESCAPE.sub("0", value))
        # Anything longer is only ever stored as a blob.
        deep = len(value) <= limits.MIB and _too_deep(value)
    except msgspec.DecodeError as error:
        raise invalid(field, f"is not valid: {error}") from None
    except RecursionError:
        deep = True
    if deep:
        raise too_large(field, limits.JSON_DEPTH, "levels of nesting")


def enum(message: Message, field: str) -> None:
    known = message.DESCRIPTOR.fields_by_name[field].enum_type
    if known and getattr(message, field) not in known.values_by_number:
        raise invalid(field, f"has the unknown value {getattr(message, field)}")


def page_size(given: int) -> int:
    if given < 0:
        raise invalid("page_size", "must not be negative")
    return min(given or limits.PAGE_SIZE, limits.MAX_PAGE_SIZE)


def blob_ids(ids: Sequence[str]) -> None:
    if len(ids) > limits.BLOBS_PER_MESSAGE:
        raise too_large("blob_ids", limits.BLOBS_PER_MESSAGE, "blobs")
    for blob_id in ids:
        required("blob_ids", blob_id)


def chat(request: pb.ChatRequest) -> None:
    size("message", request.message, limits.MESSAGE_BYTES)
    if not (has_prompt(request) or request.reset):
        raise invalid("message", "is blank, and there is no attachment, payload or reset")
    size("request_id", request.request_id)
    size("user_id", request.user_id)
    size("context", request.context, limits.CONTEXT_BYTES)
    json("payload_json", request.payload_json, limits.PAYLOAD_BYTES)
    blob_ids(request.blob_ids)
    if request.on_busy:
        enum(request, "on_busy")
    _model_choices(request)
    if request.tools:
        _tools(request.tools)


def one_off(request: pb.CompleteRequest | pb.CountTokensRequest) -> None:
    if request.ByteSize() > limits.ONE_OFF_BYTES:
        raise too_large("messages", limits.ONE_OFF_BYTES)
    if not request.messages:
        raise invalid("messages", "is empty")
    for message in request.messages:
        enum(message, "role")
    _model_choices(request)


def answer(request: pb.AnswerToolCallRequest) -> None:
    size("turn_id", request.turn_id)
    required("tool_call_id", request.tool_call_id)
    if not request.WhichOneof("answer"):
        raise invalid("answer", "is required: set approve or result")
    size("result", request.result, limits.BLOB_BYTES)
    size("reason", request.reason, limits.REASON_BYTES)


def unprompted(message: pb.Message, id_field: str) -> None:
    size(id_field, message.id)
    if message.id.endswith(opening.prompt_id("")):
        raise invalid(id_field, f"must not end in {opening.prompt_id('')!r}, as users' messages do")
    size("body", message.body, limits.MESSAGE_BYTES)
    size("type", message.type)
    size("reply_to", message.reply_to)
    json("payload_json", message.payload_json, limits.PAYLOAD_BYTES)
    blob_ids(message.blob_ids)


def patch(request: pb.PatchReplyRequest) -> None:
    required("lease_id", request.lease_id)
    required("reply_id", request.reply_id)
    size("operation_key", request.operation_key)
    parts = [*request.add_parts, *request.set_parts.parts]
    if request.HasField("replace_part"):
        parts.append(request.replace_part.part)
    changes = ("append", "set_body", "set_parts", "finish")
    if not (parts or any(map(request.HasField, changes))):  # type: ignore[arg-type]
        raise invalid("patch", "changes nothing: set append, set_body, a part or finish")
    if len(parts) > limits.PARTS + 1:
        raise too_large("parts", limits.PARTS, "parts")
    for part in parts:
        _part(part)
    if request.HasField("finish"):
        enum(request.finish, "state")
        if request.finish.state == pb.MESSAGE_STATE_STREAMING:
            raise invalid("finish.state", "must be a final state, not STREAMING")
        size("finish.stop_reason", request.finish.stop_reason)


def _part(part: pb.Part) -> None:
    kind = part.WhichOneof("kind")
    if kind is None:
        raise invalid("part", "has no kind: set thinking, tool_call, tool_result, file or custom")
    for field, value in getattr(part, kind).ListFields():
        name = f"{kind}.{field.name}"
        if field.name.endswith("_json"):
            json(name, value, limits.BLOB_BYTES)
        elif isinstance(value, str):
            size(name, value, limits.BLOB_BYTES if field.name == "content" else limits.ID_BYTES)


def _model_choices(request: pb.ChatRequest | pb.CompleteRequest | pb.CountTokensRequest) -> None:
    if request.task:
        enum(request, "task")
    if not request.HasField("options"):
        return
    options = request.options
    if options.ByteSize() > limits.OPTIONS_BYTES:
        raise too_large("options", limits.OPTIONS_BYTES)
    enum(options, "effort")
    for name in ("max_tokens", "token_budget"):
        if options.HasField(name) and getattr(options, name) <= 0:
            raise invalid(f"options.{name}", "must be above 0")
    if not 0 <= options.temperature <= 2:
        raise invalid("options.temperature", "must be from 0 to 2")
    size("options.mode", options.mode)
    size("options.model", options.model)
    json("options.output_schema_json", options.output_schema_json, limits.OPTIONS_BYTES)


def _tools(tools: Sequence[pb.Tool]) -> None:
    if len(tools) > limits.TOOLS:
        raise too_large("tools", limits.TOOLS, "tools")
    if sum(tool.ByteSize() for tool in tools) > limits.TOOLS_BYTES:
        raise too_large("tools", limits.TOOLS_BYTES)
    if len({tool.name for tool in tools}) < len(tools):
        raise invalid("tools", "has two tools with one name")
    for tool in tools:
        if not _TOOL_NAME.fullmatch(tool.name):
            raise invalid("tools.name", "must be 1 to 64 letters, digits, '_' or '-'")
        json("tools.input_schema_json", tool.input_schema_json, limits.TOOLS_BYTES)
        if tool.input_schema_json and not tool.input_schema_json.lstrip().startswith("{"):
            raise invalid("tools.input_schema_json", "must be a JSON object")


def _too_deep(valid_json: str) -> bool:
    if valid_json.count("[") + valid_json.count("{") <= limits.JSON_DEPTH:
        return False
    steps = (1 if bracket in "[{" else -1 for bracket in _NOT_A_BRACKET.sub("", valid_json))
    return max(accumulate(steps), default=0) > limits.JSON_DEPTH
