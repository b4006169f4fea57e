"""What a call reads does not grow with the tables, even while PostgreSQL thinks them tiny."""

import pytest

from golemd_server.testing import ScriptedEngine
from tests.harness.events import eventually
from tests.harness.tour import read_pages, use
from tests.replicas.sql import connect, query

pytestmark = pytest.mark.external

SESSIONS = 100_000
TURNS = 10_000
TABLES = ("sessions", "turns", "events")
LONG = "(SELECT id FROM sessions WHERE path LIKE '%long')"
# One turn of `span` sequences is copied: into sessions of its own, and along the session "long".
GROW = """
    CREATE TEMPORARY TABLE copies AS
        SELECT n::int8 AS session, 0::int8 AS shift FROM generate_series(1, {sessions}) AS n
        UNION ALL SELECT {long}, n * {span} FROM generate_series(1, {turns} - 1) AS n;
    CREATE TEMPORARY TABLE new_sessions AS SELECT sessions.*, session FROM sessions, copies
        WHERE id = {long} AND shift = 0;
    CREATE TEMPORARY TABLE new_turns AS SELECT turns.*, session, shift FROM turns, copies
        WHERE session_id = {long};
    UPDATE new_sessions SET id = session, path = path || session;
    UPDATE new_turns SET session_id = session, id = id || shift, request_id = shift,
        position = position + shift, place = place + shift, end_sequence = end_sequence + shift;
    ALTER TABLE new_sessions DROP session;
    ALTER TABLE new_turns DROP session, DROP shift;
    UPDATE sessions SET sequence = {turns} * {span} WHERE id = {long};
    INSERT INTO events SELECT session, sequence + shift, ordinal, turn + shift, kind, data
        FROM events, copies WHERE session_id = {long} AND (shift > 0 OR sequence = 1);
    INSERT INTO turns TABLE new_turns;
    INSERT INTO sessions TABLE new_sessions
"""
ROWS_READ = """
    SELECT relname, seq_tup_read + (
        SELECT sum(idx_tup_read)::int8 FROM pg_stat_user_indexes WHERE relid = tables.relid
    ) FROM pg_stat_user_tables AS tables
"""
# A backend has surely reported what it read once it has ended.
ALONE = "SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database()"


@pytest.mark.one_store
async def test_calls_stay_on_their_indexes_as_the_tables_grow(postgres, serve):
    url = postgres.create_database()
    one, other = [await serve(ScriptedEngine(), database=url) for _ in range(2)]
    await query(url, *(f"ALTER TABLE {table} SET (autovacuum_enabled = off)" for table in TABLES))
    span = (await one.chat(session_key="long"))[-1].sequence
    await query(url, "ANALYZE")
    # From its sixth run on, a statement may keep the plan that was made for tiny tables.
    for number in range(7):
        await use(one, other, "short", f"warm {number}")

    async with connect(url) as builder:
        await builder.execute(GROW.format(sessions=SESSIONS, turns=TURNS, span=span, long=LONG))
        before = await rows_read(builder)
        # Such a plan may walk over one session's turns, but never over a table.
        await use(one, other, "short", "unanalysed")
        await builder.execute(f"ANALYZE {', '.join(TABLES)}")
        for number in range(7):
            await use(one, other, "long", f"analysed {number}")
            # Without statistics PostgreSQL may sort all the rows for a page.
            await read_pages(one, "long")
        for server in one, other:
            await server.server.stop(0)
        await eventually(lambda: builder.fetchval(ALONE))
        after = await rows_read(builder)
    read = {table: after[table] - before[table] for table in TABLES}
    assert all(0 < count < TURNS for count in read.values()), read


async def rows_read(connection):
    await connection.execute("SELECT pg_stat_force_next_flush()")
    return dict(await connection.fetch(ROWS_READ))
