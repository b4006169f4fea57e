"""What the journal needs from a database. All SQL outside the drivers runs on both.

Statements number their parameters `$1`, `$2`, and the last may be a list, as in `= ANY($2)`.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

Row = Sequence[Any]


class DatabaseDownError(Exception):
    """The database cannot be used now: a full disk, say, or a lost connection."""

    def __init__(self, cause: str, outcome: Callable[[], Awaitable[bool]] | None = None) -> None:
        super().__init__(cause)
        self.outcome = outcome
        """Set if a commit may have landed. Waits for the database, and says whether it did."""


class DeadlockError(Exception):
    """The database undid a transaction to let another through. It can simply be repeated."""


class Connection(Protocol):
    async def fetch(self, sql: str, *args: Any) -> Sequence[Row]: ...


class Transaction(Connection, Protocol):
    async def execute(self, sql: str, *args: Any) -> None: ...

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None: ...

    async def lock(self, names: Collection[str]) -> float:
        """Keep other replicas from these names until the end. Returns the database's time."""

    def announce(self, notice: bytes) -> None:
        """Tell the other replicas, once this has committed, in one line. It may get lost."""


class Database(Protocol):
    shared: bool
    """Whether other processes may be writing too."""
    types: Mapping[str, str]
    """Its names for the column types that migrations write as {name}."""

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """One at a time. Leaving it commits, and returns once that is on disk."""

    def snapshot(self) -> AbstractAsyncContextManager[Connection]:
        """Reads that all see one committed state. Await nothing else inside."""

    def listen(self, hear: Callable[[bytes], None]) -> None:
        """Pass on the other replicas' notices. An empty one says that some were missed."""

    async def scrub(self) -> None:
        """Drop the copies of deleted rows that the database's own files still hold, if it can."""

    async def close(self) -> None: ...
