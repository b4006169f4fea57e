"""Hands committed events to users' functions, which can neither delay nor change a turn."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from golemd import v1 as pb
from golemd_server import limits
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.directory.imports import import_object
from golemd_server.engines.tools.contract import ToolContext
from golemd_server.engines.tools.threads import DaemonThread, is_cancellation
from golemd_server.errors import SetupError

logger = logging.getLogger(__name__)

HookContext = ToolContext
Hook = Callable[[pb.StreamEvent, HookContext], object] | Callable[[pb.StreamEvent], object]

KINDS = tuple(field.name for field in pb.StreamEvent.DESCRIPTOR.oneofs_by_name["event"].fields)
BACKLOG_BYTES = 16 * limits.MIB
_ENTRY_BYTES = 128

_Backlog = list[tuple[bytes, HookContext]]


class Hooks:
    """The hooks of one assistant."""

    def __init__(self) -> None:
        self.active = False
        self._runners: list[_Runner] = []

    def on(self, kind: str, hook: Hook) -> Callable[[], None]:
        """Call `hook` with each later event of this kind. Returns a function that stops that."""
        kind = "tool_call" if kind == "tool_use" else kind
        if kind != "*" and kind not in KINDS:
            raise ValueError(f"{kind!r} is not a kind of event: use *, {', '.join(KINDS)}")
        # One runner for each function keeps its events in order across kinds.
        runner = next((runner for runner in self._runners if runner.runs(hook)), None)
        if runner is None:
            runner = _Runner(hook)
            self._runners.append(runner)
        registration = object()
        runner.kinds[registration] = kind
        self.active = True

        def remove() -> None:
            runner.kinds.pop(registration, None)
            self.active = any(other.kinds for other in self._runners)
            self._runners = [other for other in self._runners if not other.finished()]

        return remove

    def load(self, directory: AssistantDirectory) -> None:
        """Add the hooks that golem.yaml names."""
        for kind, paths in directory.config.hooks.items():
            for path in [paths] if isinstance(paths, str) else paths:
                try:
                    self.on(kind, import_object(directory, path))
                except (TypeError, ValueError) as error:
                    raise SetupError(f"golem.yaml: hooks.{kind}: {error}") from error

    def publish(self, context: HookContext, events: Sequence[pb.StreamEvent]) -> None:
        """Queue committed events, without waiting for any hook."""
        for event in events:
            kind, data = event.WhichOneof("event"), None
            for runner in self._runners:
                if kind in runner.kinds.values() or "*" in runner.kinds.values():
                    # Queued as bytes, so that each hook gets a copy of its own.
                    data = data or event.SerializeToString()
                    runner.add(data, context)

    async def close(self, grace: float = 5) -> None:
        """Give the hooks `grace` seconds to catch up, then drop what is left."""
        runners, self._runners, self.active = self._runners, [], False
        await asyncio.gather(*(runner.close(grace) for runner in runners))


class _Runner:
    """One hook, and the events that wait for it."""

    def __init__(self, hook: Hook) -> None:
        self.kinds: dict[object, str] = {}
        self._hook: Callable[..., object] = hook
        self._name = getattr(hook, "__qualname__", type(hook).__name__)
        self._takes_context = _takes_context(hook, self._name)
        self._backlog: _Backlog = []
        self._contexts: set[HookContext] = set()
        self._bytes = self._dropped = self._failures = 0
        self._task: asyncio.Task[None] | None = None
        self._thread: DaemonThread | None = None
        self._closed = False

    def runs(self, hook: Hook) -> bool:
        # Each mention of a method makes a new object, equal to the last.
        return hook is self._hook or (inspect.isroutine(hook) and hook == self._hook)

    def add(self, data: bytes, context: HookContext) -> None:
        size = len(data) + _ENTRY_BYTES
        if context not in self._contexts:
            size += len(context.payload_json)
        if self._bytes + size > BACKLOG_BYTES:
            self._dropped += 1
            if _worth_logging(self._dropped):
                logger.warning("hook %s is behind: %d events dropped", self._name, self._dropped)
            return
        self._bytes += size
        self._contexts.add(context)
        self._backlog.append((data, context))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())

    def finished(self) -> bool:
        """Whether it was removed and has nothing left to deliver. If so, its thread ends."""
        if self.kinds or self._task:
            return False
        if self._thread:
            self._thread.close()
            self._thread = None
        return True

    async def close(self, grace: float) -> None:
        self.kinds.clear()
        if (task := self._task) and not (await asyncio.wait([task], timeout=grace))[0]:
            logger.warning("hook %s was still busy at shutdown", self._name)
            self._closed = True
            task.cancel()
            await asyncio.wait([task], timeout=1)
        self.finished()

    async def _drain(self) -> None:
        try:
            while self._backlog and not self._closed:
                batch, self._backlog, self._contexts, self._bytes = self._backlog, [], set(), 0
                if inspect.iscoroutinefunction(self._hook):
                    await self._deliver_on_loop(batch)
                else:
                    self._thread = self._thread or DaemonThread(f"golemd-hook-{self._name}")
                    loop = asyncio.get_running_loop()
                    await self._thread.run(partial(self._deliver_on_thread, batch, loop))
        finally:
            self._task = None
            self.finished()

    async def _deliver_on_loop(self, batch: _Backlog) -> None:
        for data, context in batch:
            if self._closed:
                return
            if pending := self._call(data, context):
                await self._finish(pending)
            # A hook that never waits must still let turns run.
            await asyncio.sleep(0)

    def _deliver_on_thread(self, batch: _Backlog, loop: asyncio.AbstractEventLoop) -> None:
        for data, context in batch:
            if self._closed:
                return
            if pending := self._call(data, context):
                asyncio.run_coroutine_threadsafe(self._finish(pending), loop).result()

    def _call(self, data: bytes, context: HookContext) -> Awaitable[object] | None:
        event = pb.StreamEvent.FromString(data)
        try:
            result = self._hook(event, context) if self._takes_context else self._hook(event)
        except BaseException as error:
            self._report(error)
            return None
        return result if inspect.isawaitable(result) else None

    async def _finish(self, pending: Awaitable[object]) -> None:
        try:
            await pending
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_cancellation(error):
                raise
            self._report(error)

    def _report(self, error: BaseException) -> None:
        self._failures += 1
        if _worth_logging(self._failures):
            # The error's own words may quote a message, so only its type and place are logged.
            place = traceback.extract_tb(error.__traceback__)[-1]
            logger.error(
                "hook %s raised %s at %s:%s (failure %d)",
                *(self._name, type(error).__name__, place.filename, place.lineno, self._failures),
            )


def _takes_context(hook: Hook, name: str) -> bool:
    if not callable(hook):
        raise TypeError(f"a hook must be a function, not {name}")
    try:
        signature = inspect.signature(hook)
    except ValueError:
        return False  # Some built-ins, such as deque.append, have no signature.
    fitting = [count for count in (1, 2) if _binds(signature, count)]
    if not fitting:
        raise TypeError(f"hook {name} must take (event) or (event, context)")
    # An optional second parameter, as in Queue.put(item, block=True), may mean something else.
    return fitting == [2] or (2 in fitting and list(signature.parameters)[1:2] == ["context"])


def _binds(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _worth_logging(count: int) -> bool:
    """True for 1, 10, 100 and so on, since a hook may fail on every token."""
    return str(count).rstrip("0") == "1"
