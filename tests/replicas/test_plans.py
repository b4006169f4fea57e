"""What a call reads does not grow with the tables, even while PostgreSQL thinks them tiny."""

import pytest

from golemd import v1 as pb
from golemd_server.testing import ScriptedEngine
from tests.harness.events import eventually, read_until
from tests.harness.servers import read_all
from tests.harness.workers import BareWorker
from tests.journal.test_blobs import download, upload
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


async def use(one, other, session, key):
    """Each kind of call: on this session where it can be, and otherwise on a new one."""
    events = await one.chat(session_key=session, request_id=key)
    turn = {"session_key": session, "turn_id": events[0].turn_id}
    await other.chat(session_key=session, request_id=key)
    await read_all(other.watch(**turn))
    await other.cancel(**turn)
    watch = other.watch(session_key=session, after_sequence=events[-1].sequence)
    await one.chat(session_key=session)
    await read_until(watch, "completion")
    watch.cancel()
    await one.session(session_key=session)

    worker = await BareWorker.start(one, key)
    await worker.subscribe()
    reply = (await worker.open(session_key=session)).reply
    await worker.patch(reply.id, session_key=session, operation_key="k", append={"text": "a"})
    await worker.message(reply.id, session_key=session)
    await worker.release()
    worker.deliveries.cancel()

    await download(other, (await upload(one, b"a", session_key=key)).id, session_key=key)
    watch = other.watch(session_key=key)
    await one.chat(session_key=key)
    await one.reset(session_key=key)
    await read_until(watch, "reset")
    watch.cancel()
    await read_until(watch := other.watch(session_key=key), "reset")
    watch.cancel()


async def read_pages(server):
    """Without statistics PostgreSQL may sort all the rows for a page, until its next ANALYZE."""
    for newest_first in (False, True):
        page = {"page_size": 4, "newest_first": newest_first}
        await server.stub.GetHistory(pb.GetHistoryRequest(session_key="long", **page))
        for state in pb.SessionState.values():
            await server.stub.ListSessions(pb.ListSessionsRequest(state=state, **page))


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
            await read_pages(one)
        for server in one, other:
            await server.server.stop(0)
        await eventually(lambda: builder.fetchval(ALONE))
        after = await rows_read(builder)
    read = {table: after[table] - before[table] for table in TABLES}
    assert all(0 < count < TURNS for count in read.values()), read


async def rows_read(connection):
    await connection.execute("SELECT pg_stat_force_next_flush()")
    return dict(await connection.fetch(ROWS_READ))
