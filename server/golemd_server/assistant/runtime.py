"""Puts one assistant's parts together, starts them and stops them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any

from golemd import v1 as pb
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.engines.contract import Engine, EngineSetup
from golemd_server.engines.registry import create_engine
from golemd_server.errors import RequestError, SetupError
from golemd_server.journal import erasure, reading
from golemd_server.journal.database import Database, DatabaseDownError
from golemd_server.journal.feed import Reader
from golemd_server.journal.journal import Journal, shutting_down, unavailable
from golemd_server.journal.migrations import migrate
from golemd_server.journal.sqlite import Sqlite
from golemd_server.replies import ending
from golemd_server.turns import hook_feed
from golemd_server.turns.dispatch import Dispatcher, WorkerEngine
from golemd_server.turns.hooks import Hooks
from golemd_server.turns.peers import Peers
from golemd_server.turns.recovery import Recovery
from golemd_server.turns.retention import Retention
from golemd_server.turns.scheduler import Scheduler

log = logging.getLogger(__name__)

_LAST_COMMIT_SECONDS = 3
_FORGET_SECONDS = 10


class Runtime:
    def __init__(self, database: Database, setup: EngineSetup, engine: Engine | None) -> None:
        self.directory = setup.directory
        self.config = setup.directory.config
        self.journal = Journal(database)
        self.journal.feed.refusal = self._refusal
        self.dispatcher = Dispatcher(self.journal)
        workers = WorkerEngine(self.dispatcher)
        self.engine_name = type(engine).__name__ if engine else self.config.engine
        self.engine = engine or (
            workers if self.config.engine == "worker" else create_engine(setup)
        )
        if (engine or self.engine is workers) and (
            setup.tools or setup.filter or self.config.filter
        ):
            raise SetupError(
                f"the {self.engine_name} engine would ignore `tools` and `filter`: remove them"
            )
        self.scheduler = Scheduler(self.journal, self.config, self.engine, workers)
        self.recovery = Recovery(self.journal, self.scheduler)
        self.eraser = erasure.Eraser(self.journal)
        self.refusals = Counter[int]()
        """How many Chat calls each limit has refused, by error code."""
        self._tasks: set[asyncio.Task[object]] = set()
        self._resources = AsyncExitStack()

    @classmethod
    async def start(
        cls,
        setup: EngineSetup,
        engine: Engine | None,
        hooks: Hooks,
        prepare: Callable[["Runtime"], None],
    ) -> "Runtime":
        async with AsyncExitStack() as stack:
            # The store comes first, so that a second process is refused before it loads a model.
            database = await open_database(setup.directory)
            stack.push_async_callback(database.close)
            with _as_setup_error():
                await migrate(database)
            hooks.load(setup.directory)
            runtime = cls(database, setup, engine)
            hook_feed.attach(hooks, runtime.journal, runtime.scheduler)
            stack.push_async_callback(runtime.engine.close)
            await runtime.engine.start()
            stack.push_async_callback(runtime._stop_work)
            stack.push_async_callback(hooks.close)  # First, since a hook may call the assistant.
            prepare(runtime)
            with _as_setup_error():
                if database.shared:
                    peers = Peers(
                        runtime.journal, runtime.scheduler, runtime.recovery, runtime.dispatcher
                    )
                    runtime.spawn(peers.run())
                    runtime.every_second(peers.poll)
                await runtime.recovery.start()
            runtime.spawn(runtime.dispatcher.run())
            runtime.every_second(runtime.recovery.renew)
            runtime.every_second(runtime._keep_order)
            runtime.every_second(runtime.eraser.sweep_due)
            runtime.every_second(runtime._forget_erased)
            if days := runtime.config.retention_days:
                runtime.every_second(Retention(runtime.journal, days).erase_idle)
            runtime._resources = stack.pop_all()
        return runtime

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Run something that no caller waits for, until the assistant closes."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def every_second(self, chore: Callable[[], Awaitable[object]]) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(1)
                try:
                    await chore()
                except RequestError:
                    pass  # The journal reports its own outage.
                except Exception:
                    log.exception("a background task failed")

        self.spawn(repeat())

    async def drain(self, grace: float) -> None:
        """Take no more turns, and give the running ones `grace` seconds. Safe to repeat."""
        scheduler = self.scheduler
        scheduler.draining = True
        self.dispatcher.close()
        with suppress(TimeoutError, RequestError):
            # Queued turns and workers' turns go on elsewhere, so their streams end now.
            async with asyncio.timeout(grace + _LAST_COMMIT_SECONDS):
                await self.journal.patiently(self.recovery.hand_over)
        self.journal.feed.wake()
        await self._until_idle(grace)
        for turns in scheduler.held.values():
            for held in turns.values():
                held.stop(ending.aborted(pb.ABORT_REASON_SHUTDOWN))
        await self._until_idle(_LAST_COMMIT_SECONDS)

    async def close(self) -> None:
        await self._resources.aclose()

    async def _until_idle(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.scheduler.idle.wait()

    async def _stop_work(self) -> None:
        self.scheduler.draining = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(RequestError, TimeoutError):  # A short run must not leave erased text behind.
            await asyncio.wait_for(self.eraser.sweep_due(), _LAST_COMMIT_SECONDS)
        await self.journal.close()
        await self.scheduler.close()

    async def _keep_order(self) -> None:
        self.journal.feed.count_second()
        await self.recovery.sweep()
        await self.dispatcher.reconcile()

    async def _forget_erased(self) -> None:
        """The engine is not told of a reset on another replica, or of one just before a crash."""
        if remembered := set(await self.engine.remembered()):
            async with self.journal.read() as connection:
                live = await reading.live_conversations(connection, remembered)
            for conversation in remembered - live:
                await self.engine.forget(conversation)
        await asyncio.sleep(_FORGET_SECONDS)

    def _refusal(self, reader: Reader) -> RequestError | None:
        if self.journal.outage:
            return unavailable(self.journal.outage)
        if self.scheduler.draining and not any(
            reader.turn_id in ("", held.row.id)
            for held in self.scheduler.held.get(reader.path, {}).values()
        ):
            return shutting_down()
        return None


@contextmanager
def _as_setup_error() -> Iterator[None]:
    try:
        yield
    except (DatabaseDownError, RequestError) as error:
        raise SetupError(f"cannot write to the journal: {error}") from error


async def open_database(directory: AssistantDirectory) -> Database:
    if directory.config.database:
        from golemd_server.journal.postgres import Postgres  # Only if it is used: it is heavy.

        return await Postgres.open(directory.config.database)
    return Sqlite(directory.state)
