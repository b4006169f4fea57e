"""Calls the user's functions. A listener that raises is logged and disturbs nothing."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable
from enum import Enum
from typing import TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")

# The loop holds tasks only weakly.
_running: set[asyncio.Task[None]] = set()


class EventGroup(Enum):
    """Kinds of event that belong together."""

    RUN_INIT = ("accepted",)
    MESSAGE = ("started", "message", "text", "edit", "completion")
    TOOL_CALL = ("tool_call", "tool_answer", "tool_result")
    PROCESS = ("process",)
    RUN_DONE = ("completion",)
    RUN_ERROR = ("error",)


class Listeners:
    """The listeners of a fixed set of names."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_name: dict[str, dict[object, Callable[..., object]]] = {n: {} for n in names}

    def add(self, names: Iterable[str], listener: Callable[..., object]) -> Callable[[], None]:
        """Returns a function that removes the listener."""
        token = object()
        for name in names:
            if name not in self._by_name:
                raise ValueError(f"{name!r} is not one of {', '.join(self._by_name)}")
            self._by_name[name][token] = listener

        def remove() -> None:
            for listeners in self._by_name.values():
                listeners.pop(token, None)

        return remove

    def emit(self, name: str, value: object) -> None:
        if listeners := self._by_name.get(name):
            for listener in list(listeners.values()):
                notify(listener, value)

    def clear(self) -> None:
        for listeners in self._by_name.values():
            listeners.clear()


def notify(listener: Callable[..., object] | None, *arguments: object) -> None:
    """Call a listener. An async one runs as a task of its own."""
    if listener is None:
        return
    try:
        result = listener(*arguments)
    except Exception:
        logger.exception("a listener raised")
        return
    if result is not None and inspect.isawaitable(result):
        task = asyncio.create_task(_finish(result))
        _running.add(task)
        task.add_done_callback(_running.discard)


async def run_apart(work: Awaitable[T]) -> T:
    """Await the user's code. A cancellation that was not meant for this task becomes an error."""
    try:
        # In a task of its own, since on Python 3.11 a failed TaskGroup spoils `cancelling()`.
        return await asyncio.ensure_future(work)
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("it awaited something that was cancelled") from error


async def _finish(result: Awaitable[object]) -> None:
    try:
        await result
    except Exception:
        logger.exception("a listener raised")
