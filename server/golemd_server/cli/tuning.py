"""Settings for a process that only serves. The library never imposes them on its host."""

import gc
import os
import sqlite3
import sys
import threading
from contextlib import suppress
from pathlib import Path


def tune_started_process() -> None:
    # What start-up allocated lives as long as the process: spare the collector from scanning it.
    gc.freeze()
    gc.set_threshold(10_000)
    # With no adapter for these, sqlite3 searches for one at each value, and that takes a while.
    sqlite3.register_adapter(bytes, bytes)
    sqlite3.register_adapter(bool, int)
    sqlite3.register_adapter(type(None), lambda _: None)
    if sys.platform == "linux":
        # On a busy core, gRPC's poller would interrupt the event loop after every write.
        # As batch threads, it and the others wait for their share, and hand over more at once.
        with suppress(OSError):
            for thread in Path("/proc/self/task").iterdir():
                if int(thread.name) != threading.get_native_id():
                    os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))
