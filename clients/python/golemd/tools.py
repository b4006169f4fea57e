"""Describes a Python function as a tool that the caller runs."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from golemd import v1 as pb
from golemd.encoding import to_json

_JSON_TYPES: dict[object, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    Sequence: "array",
    dict: "object",
    Mapping: "object",
}


class Tool:
    """A function that the model may call, with the model's arguments as keywords.

    The name, description and schema default to the function's name, docstring and type
    hints. A result that is not a string is sent as JSON.
    """

    def __init__(
        self,
        function: Callable[..., object],
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, object] | None = None,
    ) -> None:
        self.function = function
        self.declaration = pb.Tool(
            name=name or function.__name__,
            description=description or inspect.getdoc(function) or "",
            input_schema_json=to_json(_arguments_schema(function) if schema is None else schema),
        )


def _arguments_schema(function: Callable[..., object]) -> dict[str, object]:
    properties, required = {}, []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        properties[name] = _schema(parameter.annotation)
        if parameter.default is parameter.empty:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def _schema(hint: object) -> dict[str, object]:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (inspect.Parameter.empty, Any, object):
        return {}
    if origin is typing.Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return _schema(arguments[0]) | ({"description": notes[0]} if notes else {})
    if origin is typing.Literal:
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_schema(argument) for argument in arguments]}
    if origin not in _JSON_TYPES:
        raise TypeError(f"{hint} is not a JSON type: give the schema with Tool(f, schema=...)")
    schema: dict[str, object] = {"type": _JSON_TYPES[origin]}
    if arguments:
        contents = "items" if schema["type"] == "array" else "additionalProperties"
        schema[contents] = _schema(arguments[-1])
    return schema
