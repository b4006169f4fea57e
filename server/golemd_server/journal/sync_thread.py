"""The thread on which SQLite waits for the disk."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

_Job = tuple[Callable[[], object], asyncio.Future[None]]


class SyncThread:
    """An executor of one thread, without the locks and second future that each commit would pay."""

    def __init__(self) -> None:
        self._jobs = SimpleQueue[_Job | None]()
        self._thread = threading.Thread(target=self._work, name="golemd-commit", daemon=True)
        self._thread.start()

    def run(self, job: Callable[[], object]) -> asyncio.Future[None]:
        done = asyncio.get_running_loop().create_future()
        self._jobs.put((job, done))
        return done

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        for job, done in iter(self._jobs.get, None):
            failure = None
            try:
                job()
            except Exception as error:
                failure = error
            with suppress(RuntimeError):  # The loop has closed.
                done.get_loop().call_soon_threadsafe(_settle, done, failure)


def _settle(done: asyncio.Future[None], error: Exception | None) -> None:
    if done.cancelled():
        return
    if error:
        done.set_exception(error)
    else:
        done.set_result(None)
