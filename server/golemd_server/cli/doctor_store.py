"""The doctor's check of the database. It takes no lock and writes nothing."""

import logging
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path

from golemd_server import limits
from golemd_server.directory.contents import AssistantDirectory
from golemd_server.errors import SetupError
from golemd_server.journal.database import DatabaseDownError
from golemd_server.journal.migrations import MIGRATIONS
from golemd_server.journal.sqlite import FILE_NAME

log = logging.getLogger(__name__)

_LITTLE_ROOM = 256 * limits.MIB
# A long read would keep a live server from emptying its write-ahead log.
_SCANNED_BYTES = 256 * limits.MIB
_VERSION = "SELECT coalesce(max(version), 0) FROM migrations"
_POSTGRES_FACTS = """
    SELECT current_setting('server_version'), current_setting('server_encoding'),
        current_setting('fsync') = 'on', to_regclass('migrations') IS NOT NULL,
        pg_is_in_recovery() OR current_setting('default_transaction_read_only') = 'on',
        coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)
"""


async def check_store(directory: AssistantDirectory) -> AsyncIterator[str]:
    url = directory.config.database
    yield await _check_postgres(url) if url else _check_sqlite(directory.state / FILE_NAME)


def _check_sqlite(path: Path) -> str:
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))  # noqa: PTH110
    for place in nearest, path.parent:
        if os.path.exists(place) and not os.access(place, os.R_OK | os.W_OK):  # noqa: PTH110
            raise SetupError(f"this user cannot write to {place}: change that, or set `database`")
    if (free := shutil.disk_usage(nearest).free) < _LITTLE_ROOM:
        log.warning("the disk has only %d MiB free: make room", free // limits.MIB)
    if nearest != path:
        if not nearest.is_dir():
            raise SetupError(f"{nearest} must be a folder: move that file away")
        return f"SQLite: {path} will be created"

    # With no write-ahead log nobody has it open, and an ordinary reader would leave one behind.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
            tables = connection.execute("SELECT name FROM sqlite_master").fetchall()
            version = connection.execute(_VERSION).fetchone()[0] if tables else 0
            if path.stat().st_size <= _SCANNED_BYTES:
                [(verdict,)] = connection.execute("PRAGMA quick_check(1)")
                if verdict != "ok":
                    raise sqlite3.DatabaseError(verdict)
    except sqlite3.Error as error:
        raise SetupError(f"cannot read {path} ({error}): restore it from a backup") from None
    return f"SQLite at {path}, {_schema(version)}"


async def _check_postgres(url: str) -> str:
    import asyncpg

    from golemd_server.journal.postgres import Postgres

    database = Postgres(url)
    try:
        async with database.snapshot() as connection:
            [facts] = await connection.fetch(_POSTGRES_FACTS)
            release, encoding, synced, migrated, read_only, may_create = facts
            version = (await connection.fetch(_VERSION))[0][0] if migrated else 0
    except (DatabaseDownError, asyncpg.PostgresError) as error:
        raise SetupError(f"cannot use PostgreSQL ({error}): check `database`") from None
    except (ValueError, asyncpg.InterfaceError):  # Their messages may quote the password.
        raise SetupError("`database` must be postgresql://USER:PASSWORD@HOST/NAME") from None
    finally:
        await database.close()
    if read_only:
        raise SetupError("this PostgreSQL is read-only: point `database` at the primary")
    if encoding != "UTF8":
        raise SetupError(f"the encoding is {encoding}: create the database with ENCODING 'UTF8'")
    if not may_create:
        raise SetupError("this user cannot create tables: make it the database's owner")
    if not synced:
        log.warning("fsync is off, so a crash can lose what clients have seen: turn it on")
    return f"PostgreSQL {release.split()[0]}, {_schema(version)}"


def _schema(version: int) -> str:
    known = len(MIGRATIONS)
    if version > known:
        raise SetupError(f"its schema ({version}) is newer than this golemd's: upgrade golemd")
    return "with the current schema" if version == known else "whose schema the next start sets up"
