"""Keeps a second process out of an embedded store."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from golemd_server.errors import StoreLockedError


@contextmanager
def lock_store(folder: Path) -> Iterator[None]:
    """The kernel frees this lock however the process ends."""
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreLockedError(
                f"another process is using the assistant in {folder.parent}: "
                "talk to that one, or stop it (or close the assistant that this one has open)"
            ) from None
        yield
