"""How a command finds the server of its assistant directory, whichever database that has.

The server's address is in a file, which outlives a killed server. So it counts only while the
server keeps it locked.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FILE_NAME = "address"


@contextmanager
def advertise(state: Path, address: str) -> Iterator[None]:
    """Of replicas that share a directory, the last to start is the one that is found."""
    state.mkdir(mode=0o700, exist_ok=True)
    draft = state / f"{_FILE_NAME}.{os.getpid()}"
    with draft.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(address, end="", file=file, flush=True)
        draft.replace(state / _FILE_NAME)
        yield


def advertised(state: Path) -> str | None:
    with suppress(OSError), (state / _FILE_NAME).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read()
    return None
