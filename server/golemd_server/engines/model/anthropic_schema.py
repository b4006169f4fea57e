"""Narrows a JSON Schema to the subset that Anthropic can hold a model to."""

from typing import Any

import msgspec

_KEPT = ("type", "title", "description", "enum", "const", "required", "$ref")
_SAYS_WHAT_IT_IS = {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}


class _OpenEndedError(Exception):
    pass


def closed_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """None if the subset would rule out answers that the caller wants, such as a map's keys."""
    try:
        return _close(schema)
    except _OpenEndedError:
        return None


def _close(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict) or not schema.keys() & _SAYS_WHAT_IT_IS:
        raise _OpenEndedError
    rest = {key: value for key, value in schema.items() if key not in ("$schema", "$id")}
    closed = {key: rest.pop(key) for key in _KEPT if key in rest}
    kinds = schema.get("type", ())
    if "object" in kinds:
        more = rest.pop("additionalProperties", None)
        named = schema.get("properties", {})
        if more or (more is None and not named) or set(schema.get("required", ())) - set(named):
            raise _OpenEndedError
        closed["additionalProperties"] = False
    for key in ("properties", "$defs", "definitions"):
        if key in rest:
            closed[key] = {name: _close(inner) for name, inner in rest.pop(key).items()}
    for key, taken_as in ("anyOf", "anyOf"), ("oneOf", "anyOf"), ("allOf", "allOf"):
        if key in rest:
            closed[taken_as] = [_close(inner) for inner in rest.pop(key)]
    if "items" in rest:
        closed["items"] = _close(rest.pop("items"))
    if rest:
        # The model reads the other keywords as advice, and the answer is checked against them.
        advice = msgspec.json.encode(rest).decode()
        closed["description"] = f"{closed.get('description', '')} {advice}".strip()
    return closed
