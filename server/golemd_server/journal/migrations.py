"""The schema, as steps. A released step never changes: add another."""

from golemd_server.errors import SetupError
from golemd_server.journal.database import Database

# {key} is an integer primary key, and {name} is text that sorts by its bytes. Times are
# seconds since 1970 on the database's clock. rows.py explains the columns of the first three.
MIGRATIONS = [
    """
    CREATE TABLE sessions (
        id {key} PRIMARY KEY,
        path {name} NOT NULL UNIQUE,
        tenant {name} NOT NULL,
        create_time DOUBLE PRECISION NOT NULL,
        update_time DOUBLE PRECISION NOT NULL,
        sequence BIGINT NOT NULL,
        reset_sequence BIGINT NOT NULL,
        error_sequence BIGINT NOT NULL,
        records BIGINT NOT NULL
    );
    CREATE INDEX sessions_by_time ON sessions (tenant, update_time, id);

    CREATE TABLE turns (
        session_id BIGINT NOT NULL,
        position BIGINT NOT NULL,
        id TEXT NOT NULL,
        request_id TEXT,
        request_hash {bytes},
        traceparent TEXT NOT NULL,
        prompted BOOLEAN NOT NULL,
        cancel_on_disconnect BOOLEAN NOT NULL,
        for_worker BOOLEAN NOT NULL,
        owner TEXT,
        epoch BIGINT NOT NULL,
        lease_id TEXT,
        create_time DOUBLE PRECISION NOT NULL,
        start_time DOUBLE PRECISION,
        deadline DOUBLE PRECISION,
        place BIGINT,
        end_sequence BIGINT,
        compacted BIGINT NOT NULL,
        body_bytes BIGINT NOT NULL,
        thinking_bytes BIGINT NOT NULL,
        event_bytes BIGINT NOT NULL,
        part_count BIGINT NOT NULL,
        thinking_at BIGINT,
        pending {bytes},
        usage {bytes},
        PRIMARY KEY (session_id, position)
    );
    CREATE UNIQUE INDEX turns_by_id ON turns (session_id, id);
    CREATE UNIQUE INDEX turns_by_request ON turns (session_id, request_id)
        WHERE request_id IS NOT NULL;
    CREATE INDEX turns_by_place ON turns (session_id, place) WHERE end_sequence IS NOT NULL;
    CREATE INDEX open_turns ON turns (session_id, position) WHERE end_sequence IS NULL;

    CREATE TABLE events (
        session_id BIGINT NOT NULL,
        sequence BIGINT NOT NULL,
        ordinal BIGINT NOT NULL,
        turn BIGINT NOT NULL,
        kind SMALLINT NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (session_id, sequence, ordinal)
    );

    CREATE TABLE labels (
        session_id {key} PRIMARY KEY,
        title TEXT NOT NULL,
        metadata_json TEXT NOT NULL
    );

    CREATE TABLE blobs (
        id TEXT PRIMARY KEY,
        session_id BIGINT NOT NULL,
        sequence BIGINT,
        name TEXT NOT NULL,
        media_type TEXT NOT NULL,
        size BIGINT NOT NULL,
        create_time DOUBLE PRECISION NOT NULL
    );
    CREATE INDEX blobs_by_session ON blobs (session_id, sequence);
    CREATE INDEX unfinished_blobs ON blobs (create_time) WHERE sequence IS NULL;
    CREATE TABLE chunks (
        blob_id TEXT NOT NULL,
        start BIGINT NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (blob_id, start)
    );

    CREATE TABLE erasures (
        session_id BIGINT NOT NULL,
        sequence BIGINT NOT NULL,
        swept BOOLEAN NOT NULL,
        due_time DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (session_id, sequence)
    );
    CREATE INDEX erasures_by_time ON erasures (due_time);

    CREATE TABLE receipts (
        session_id BIGINT NOT NULL,
        turn BIGINT NOT NULL,
        operation_key TEXT NOT NULL,
        patch_hash {bytes} NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (session_id, turn, operation_key)
    );

    CREATE TABLE leases (
        tenant TEXT NOT NULL,
        worker_id TEXT NOT NULL,
        id TEXT UNIQUE,
        epoch BIGINT NOT NULL,
        expire_time DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (tenant, worker_id)
    );

    CREATE TABLE owners (
        id TEXT PRIMARY KEY,
        expire_time DOUBLE PRECISION NOT NULL,
        ballast {bytes}
    )
    """,
]


async def migrate(database: Database) -> None:
    """Bring the schema up to date in one transaction, one replica at a time."""
    async with database.transaction() as transaction:
        await transaction.lock(["migrations"])
        await transaction.execute(
            "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY)"
        )
        [(version,)] = await transaction.fetch("SELECT coalesce(max(version), 0) FROM migrations")
        if version > len(MIGRATIONS):
            raise SetupError(
                f"the database has schema version {version}, and this golemd knows only "
                f"{len(MIGRATIONS)}: upgrade golemd"
            )
        for number, step in enumerate(MIGRATIONS[version:], start=version + 1):
            for statement in step.format_map(database.types).split(";"):
                await transaction.execute(statement)
            await transaction.execute("INSERT INTO migrations VALUES ($1)", number)
