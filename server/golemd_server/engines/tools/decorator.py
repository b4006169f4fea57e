"""The `tool` decorator, which says how a Python function is offered to the model."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast, overload

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class ToolOptions:
    name: str | None = None
    description: str | None = None
    needs_approval: bool = True


@overload
def tool(
    function: F, /, *, name: str = ..., description: str = ..., needs_approval: bool = ...
) -> F: ...
@overload
def tool(
    *, name: str = ..., description: str = ..., needs_approval: bool = ...
) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Rename a tool, describe it, or let it run unasked.

    golemd cannot tell whether a function has side effects, so each call waits for
    approval unless you say otherwise:

    >>> @tool(needs_approval=False)
    ... def add(a: int, b: int) -> int:
    ...     "Add two numbers."
    ...     return a + b
    """
    chosen = ToolOptions(**options)

    def decorate(function: F) -> F:
        # A wrapper carries the options, so that other users of the function keep theirs.
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        wrapper = call_async if inspect.iscoroutinefunction(function) else call
        functools.update_wrapper(wrapper, function)
        vars(wrapper)["golemd_tool"] = chosen
        return cast(F, wrapper)

    return decorate if function is None else decorate(function)


def options_of(function: Callable[..., Any]) -> ToolOptions:
    return getattr(function, "golemd_tool", ToolOptions())
