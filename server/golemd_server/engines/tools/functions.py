"""Makes a tool of a typed Python function."""

import asyncio
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from golemd_server.engines.tools.contract import Tool, ToolContext, ToolOutput
from golemd_server.engines.tools.decorator import options_of
from golemd_server.engines.tools.threads import is_cancellation, run_in_thread
from golemd_server.errors import SetupError


def function_tool(function: Callable[..., Any]) -> Tool:
    options = options_of(function)
    original = inspect.unwrap(function)
    original = original.func if isinstance(original, partial) else original
    name = options.name or getattr(original, "__name__", type(original).__name__)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise SetupError(
            f"tool {name!r}: a name is 1 to 64 letters, digits, _ or -; set one with tool(name=...)"
        )
    try:
        caller = _Caller(function)
        schema = caller.arguments.model_json_schema(schema_generator=_Untitled)
    except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
        # pydantic's later sentences give advice about its own settings.
        cause = re.split(r"\. |\n", str(error))[0]
        raise SetupError(f"tool {name!r} has a signature that cannot be used: {cause}") from error
    del schema["title"]
    description = options.description or inspect.getdoc(original) or ""
    return Tool(name, description, schema, "", options.needs_approval, caller.call)


class _Caller:
    """Checks the model's arguments against a function's signature, and calls it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        original = inspect.unwrap(function)
        if inspect.isgeneratorfunction(original) or inspect.isasyncgenfunction(original):
            raise TypeError("it must return its result, not yield it")
        self._function = function
        self._signature = inspect.signature(function, eval_str=True)
        # What partial() fixed is the owner's choice: the model can neither see nor change it.
        fixed = original.keywords if isinstance(original, partial) else {}
        self._contexts: list[str] = []
        fields: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{parameter} does not name its arguments")
            if parameter.annotation in (ToolContext, ToolContext | None):
                self._contexts.append(name)
            elif name not in fixed:
                # The prefix frees names that pydantic keeps for itself, such as "schema".
                fields[f"p_{name}"] = _field(parameter)
        config = pydantic.ConfigDict(extra="forbid")
        self.arguments = pydantic.create_model("Arguments", __config__=config, **fields)

    async def call(self, arguments_json: str, context: ToolContext) -> ToolOutput:
        try:
            try:
                arguments = self.arguments.model_validate_json(arguments_json or "{}")
            except pydantic.ValidationError as error:
                return ToolOutput(f"Invalid arguments: {_problems(error)}", is_error=True)
            bound = self._signature.bind_partial()
            bound.arguments.update({key.removeprefix("p_"): value for key, value in arguments})
            bound.arguments.update(dict.fromkeys(self._contexts, context))
            return _output(await self._run(partial(self._function, *bound.args, **bound.kwargs)))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_cancellation(error):
                raise
            return ToolOutput(f"{type(error).__name__}: {error}", is_error=True)

    async def _run(self, call: Callable[[], Any]) -> Any:
        result = call() if inspect.iscoroutinefunction(call) else await run_in_thread(call)
        return await result if inspect.isawaitable(result) else result


class _Untitled(GenerateJsonSchema):
    """Leaves out titles that only repeat a name, since every call pays for their tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _field(parameter: inspect.Parameter) -> tuple[object, object]:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    for note in getattr(kind, "__metadata__", ()):
        if isinstance(note, str):
            kind = Annotated[kind, pydantic.Field(description=note)]
    return Annotated[kind, pydantic.Field(alias=parameter.name)], default


def _problems(error: pydantic.ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
        for problem in error.errors()
    )


def _output(result: object) -> ToolOutput:
    if isinstance(result, ToolOutput):
        return result
    if isinstance(result, str):
        return ToolOutput(result)
    return ToolOutput(pydantic_core.to_json(result, fallback=str).decode())
