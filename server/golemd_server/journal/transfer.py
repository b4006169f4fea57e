"""Takes a SQLite store elsewhere: to a backup file, or into PostgreSQL."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from golemd_server.errors import SetupError
from golemd_server.journal.database import Database, DatabaseDownError
from golemd_server.journal.migrations import migrate
from golemd_server.journal.sqlite import FILE_NAME, Sqlite

# All but `owners`, whose processes are gone, and `migrations`.
_TABLES = (
    "sessions",
    "turns",
    "events",
    "labels",
    "blobs",
    "chunks",
    "erasures",
    "receipts",
    "leases",
)
_BATCH_ROWS = 2000
_BATCH_BYTES = 8_000_000


def back_up(folder: Path, target: Path) -> None:
    """Write one consistent snapshot of the store, which a server may be using."""
    if target.exists():
        raise SetupError(f"{target} already exists: name a new file")
    try:
        with (
            _read_only(folder) as source,
            tempfile.TemporaryDirectory(dir=target.parent, prefix=".golemd-") as scratch,
        ):
            # It takes its name only once it is whole and on disk.
            partial = Path(scratch, FILE_NAME)
            partial.touch(mode=0o600)
            source.execute("VACUUM INTO ?", [str(partial)])
            with partial.open("rb+") as file:
                os.fsync(file)
            partial.rename(target)
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"cannot back up to {target}: {error}") from error


async def copy(folder: Path, target: Database) -> int:
    """Copy the whole store into an empty database, in one transaction. Returns its sessions."""
    with _read_only(folder) as source:
        store = Sqlite(folder)  # Its lock keeps a server from adding what the copy would miss.
        try:
            await migrate(store)
            await migrate(target)
            async with target.transaction() as transaction:
                await transaction.lock(["migrations"])
                if await transaction.fetch("SELECT 1 FROM sessions LIMIT 1"):
                    raise SetupError("the target database already holds sessions: use an empty one")
                await transaction.execute("DELETE FROM leases")
                for table in _TABLES:
                    for sql, rows in _inserts(source, table):
                        await transaction.execute_many(sql, rows)
                    # With no statistics, a first page could be planned as a sort of every row.
                    await transaction.execute(f"ANALYZE {table}")
        except DatabaseDownError as error:
            raise SetupError(f"the copy failed, and can be repeated: {error}") from error
        finally:
            await store.close()
        count: int = source.execute("SELECT count(*) FROM sessions").fetchone()[0]
        return count


def _inserts(source: sqlite3.Connection, table: str) -> Iterator[tuple[str, list[list[object]]]]:
    columns = source.execute("SELECT name, type FROM pragma_table_info(?)", [table]).fetchall()
    names = ", ".join(name for name, _ in columns)
    marks = ", ".join(f"${number + 1}" for number in range(len(columns)))
    sql = f"INSERT INTO {table} ({names}) VALUES ({marks})"
    flags = [kind == "BOOLEAN" for _, kind in columns]
    batch: list[list[object]] = []
    size = 0
    for row in source.execute(f"SELECT {names} FROM {table}"):
        batch.append([bool(v) if flag else v for v, flag in zip(row, flags, strict=True)])
        size += sum(len(value) for value in row if isinstance(value, bytes))
        if len(batch) >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield sql, batch
            batch, size = [], 0
    yield sql, batch


@contextmanager
def _read_only(folder: Path) -> Iterator[sqlite3.Connection]:
    path = (folder / FILE_NAME).absolute()
    if not path.is_file():
        raise SetupError(f"there is no SQLite store at {path}")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        yield connection
