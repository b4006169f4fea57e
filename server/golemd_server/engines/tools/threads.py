"""Runs users' code, which may block or raise anything, without harm to the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")


class DaemonThread:
    """A thread that runs functions in turn.

    Unlike in asyncio's shared pool, a function that never returns takes no thread from
    other work and does not keep the process from exiting.
    """

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def run(self, function: Callable[[], T]) -> T:
        """Cancelling this ends the wait. A function that has started runs on."""
        future: Future[T] = Future()
        self._jobs.put(partial(contextvars.copy_context().run, _settle, future, function))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()


async def run_in_thread(function: Callable[[], T]) -> T:
    """Run one function on a daemon thread of its own."""
    thread = DaemonThread("golemd-call")
    try:
        return await thread.run(function)
    finally:
        thread.close()


def is_cancellation(error: BaseException) -> bool:
    """Code can raise CancelledError uncancelled, and a failed TaskGroup leaves `cancelling` set."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


def _settle(future: Future[T], function: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(function())
    except StopIteration:
        # An asyncio future refuses this one exception, and would wait for ever.
        future.set_exception(RuntimeError("the function raised StopIteration"))
    except BaseException as error:
        future.set_exception(error)
