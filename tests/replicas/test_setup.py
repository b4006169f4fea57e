"""What a replica says of a database that it cannot use, and what it never says."""

import asyncio

import pytest

from golemd_server.errors import SetupError
from golemd_server.journal.postgres import Postgres
from tests.harness.events import completion, eventually, read_until, refused
from tests.replicas.sql import query

pytestmark = [pytest.mark.external, pytest.mark.one_store]


async def as_new_role(url, password):
    """Gives the database to a role that is no superuser. Returns the role's name."""
    name = url.rpartition("/")[2].partition("?")[0]
    await query(
        url,
        f"CREATE ROLE {name} LOGIN PASSWORD '{password}'",
        f"ALTER DATABASE {name} OWNER TO {name}",
    )
    return name


async def test_the_password_is_in_no_log_and_no_error(postgres, spawn):
    url = postgres.create_database()
    role = await as_new_role(url, "s3cret@/word")
    server = await spawn(
        engine="worker",
        database=url.replace("golemd@", f"{role}:s3cret%40%2Fword@"),
        args=["--log-level", "debug"],
    )
    await query(
        url,
        f"ALTER ROLE {role} PASSWORD 'another'",
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'",
    )
    await eventually(lambda: "cannot commit" in server.log.read_text())
    with refused("UNAVAILABLE", "STORE_UNAVAILABLE") as error:
        await server.history()
    assert "password authentication failed" in error.message
    with pytest.raises(RuntimeError, match="password authentication failed"):
        await server.restart()
    assert "s3cret" not in error.message + server.log.read_text()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:s3cret@word@127.0.0.1:{port}/db",
        "postgresql://user:s3cret/word@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/s3cret@127.0.0.1/db",
        "postgresql://user:s3cret#word@127.0.0.1:{port}/db",
        "postgresql://user:[s3cret]@127.0.0.1:{port}/db",
        "postgresql://user@127.0.0.1:{port}/db?password=a&s3cret",
    ],
)
async def test_a_url_with_an_unescaped_password_is_refused_unquoted(postgres, url):
    with pytest.raises(SetupError, match="percent-encoding") as caught:
        await Postgres.open(url.format(port=postgres.port))
    assert "s3cret" not in str(caught.value)
    assert caught.value.__suppress_context__


@pytest.mark.parametrize(
    ("table", "column"), [("sessions", "token"), ("migrations", "name")], ids=["table", "column"]
)
async def test_another_programs_tables_are_named_and_left_alone(postgres, table, column):
    url = postgres.create_database()
    await query(url, f"CREATE TABLE {table} AS SELECT 'kept' AS {column}")
    with pytest.raises(SetupError, match="another program's tables"):
        await Postgres.open(url)
    assert await query(url, f"SELECT * FROM {table}") == [("kept",)]


async def test_a_database_in_another_encoding_is_refused(postgres):
    with pytest.raises(SetupError, match="LATIN1: it must be UTF8"):
        await Postgres.open(postgres.create_database("-E", "LATIN1", "-T", "template0"))


async def test_many_that_open_an_empty_database_at_once_all_succeed(postgres):
    url = postgres.create_database()
    for database in await asyncio.gather(*(Postgres.open(url) for _ in range(12))):
        await database.close()


async def test_assistants_in_two_schemas_share_nothing(postgres, serve):
    url = postgres.create_database()
    await query(url, "CREATE SCHEMA one", "CREATE SCHEMA two")
    one, two = [await serve(database=f"{url}&search_path={name}") for name in ("one", "two")]
    watch = two.watch()
    await one.chat("for one")
    await two.chat("for two")
    assert completion(await read_until(watch, "completion")).text == "for two"
    watch.cancel()


async def test_a_commit_may_lock_more_sessions_than_postgresql_has_locks(postgres, cleanup):
    url = postgres.create_database()
    large, small = await Postgres.open(url), await Postgres.open(url)
    cleanup.push_async_callback(large.close)
    cleanup.push_async_callback(small.close)

    async def lock_one():
        async with small.transaction() as transaction:
            await transaction.lock(["7"])

    async with large.transaction() as transaction:
        await transaction.lock([str(number) for number in range(50_000)])
        waiting = asyncio.create_task(lock_one())
        await eventually(lambda: query(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert not waiting.done()
    await waiting
