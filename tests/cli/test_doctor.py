import re
import socket
import sqlite3
import sys
from contextlib import closing

import asyncpg
import pytest

from tests.harness.credentials import Authority, Issuer
from tests.harness.events import completion

SECRET = "hunter2-hunter2-hunter2"


@pytest.fixture
def doctor(golemd, tmp_path):
    async def doctor(directory):
        ran = await golemd("doctor", "--dir", directory, env={"HOME": str(tmp_path / "home")})
        assert ran.code == ("FAIL " in ran.out), ran.out + ran.err
        assert SECRET not in ran.out + ran.err
        found = {}
        for line in ran.out.splitlines():
            verdict, topic, text = line.split(None, 2)
            found[verdict, topic] = found.get((verdict, topic), "") + text
        return found

    return doctor


def files(folder):
    found = (path for path in folder.rglob("*") if not path.name.endswith(("-shm", ".log")))
    return {path: path.is_file() and path.read_bytes() for path in found}


@pytest.mark.one_store
async def test_it_changes_nothing_before_during_or_after_a_server(
    doctor, make_directory, spawn, provider
):
    directory = make_directory(**provider.config("anthropic"), hooks={"text": "mine:see"})
    (directory / "mine.py").write_text("def see(event, context): pass")

    async def examine():
        before = files(directory)
        found = await doctor(directory)
        assert set(found) == {("ok", topic) for topic in ("config", "auth", "database", "engine")}
        assert files(directory) == before
        return found

    found = await examine()
    assert "will be created" in found["ok", "database"]
    assert "takes the key" in found["ok", "engine"]
    server = await spawn(dir=directory)
    await server.chat("hi")
    assert "current schema" in (await examine())["ok", "database"]
    assert completion(await server.chat("still here")).text == "still here"
    await server.terminate()
    assert "current schema" in (await examine())["ok", "database"]


async def test_a_wrong_config_is_named_with_its_line(doctor, tmp_path):
    (tmp_path / "golem.yaml").write_text("name: a\nmaxConcurrent: lots\n")
    assert "golem.yaml:2: maxConcurrent" in (await doctor(tmp_path))["FAIL", "config"]


@pytest.mark.one_store
async def test_every_problem_is_reported_in_one_run(doctor, make_directory, provider, tmp_path):
    async with Issuer() as issuer:
        issuer.status = 404
        directory = make_directory(
            **provider.config("openai"),
            maxConcurent=2,
            filter="missing:function",
            auth={"tokens": [{"token": "short"}], "jwt": issuer.config()},
            tls=Authority().install(tmp_path / "tls", days=-1),
        )
        (directory / ".golem").mkdir()
        (directory / ".golem/journal.db").write_text("not a database, but long enough to be read")
        found = await doctor(directory)
    assert "did you mean maxConcurrent" in found["warn", "config"]
    assert "cannot import 'missing:function'" in found["FAIL", "config"]
    assert "tokens[0] is easy to guess" in found["warn", "auth"]
    assert "HTTP status 404" in found["FAIL", "auth"]
    assert "expired" in found["FAIL", "tls"]
    assert "restore it from a backup" in found["FAIL", "database"]


@pytest.mark.one_store
async def test_a_refused_key_and_a_newer_store_say_what_to_do(doctor, open_assistant, provider):
    keys = provider.config("anthropic")
    keys["provider"]["apiKey"] = SECRET
    assistant = await open_assistant(**keys)
    await assistant.close()
    with closing(sqlite3.connect(assistant.directory.state / "journal.db")) as store, store:
        store.execute("INSERT INTO migrations VALUES (999)")
    found = await doctor(assistant.directory.path)
    assert "refused the API key; check provider.apiKey" in found["FAIL", "engine"]
    assert "upgrade golemd" in found["FAIL", "database"]


async def test_a_missing_key_and_an_absent_database_say_what_to_do(doctor, make_directory):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://golemd:{SECRET}@127.0.0.1:{deaf.getsockname()[1]}/golemd"
        found = await doctor(make_directory(engine="claude-code", database=url))
    assert "set ANTHROPIC_API_KEY" in found["FAIL", "engine"]
    assert "check `database`" in found["FAIL", "database"]


async def test_an_agents_program_is_looked_for_and_no_folder_is_made(
    doctor, make_directory, tmp_path
):
    found = await doctor(make_directory(engine="acp", agent={"command": "./nowhere"}))
    assert "cannot find the program" in found["FAIL", "engine"]
    found = await doctor(make_directory(engine="acp", agent={"command": sys.executable}))
    assert "is installed" in found["ok", "engine"]
    assert not (tmp_path / "home").exists()


async def test_the_local_engines_file_is_looked_for(doctor, make_directory):
    found = await doctor(make_directory(engine="local", model="missing.gguf"))
    assert "neither a GGUF file" in found["FAIL", "engine"]


@pytest.mark.external
@pytest.mark.one_store
async def test_postgresql_is_checked_without_writing_to_it(doctor, make_directory, postgres, spawn):
    url = postgres.create_database()
    directory = make_directory(engine="worker", database=url)
    found = await doctor(directory)
    assert "the next start sets up" in found["ok", "database"]
    assert "fsync is off" in found["warn", "database"]

    admin = await asyncpg.connect(url)
    try:
        assert not await admin.fetch("SELECT 1 FROM pg_tables WHERE schemaname = 'public'")
        await spawn(dir=directory)
        assert "current schema" in (await doctor(directory))["ok", "database"]
        await admin.execute(f"CREATE ROLE visitor LOGIN PASSWORD '{SECRET}'")
        await admin.execute("GRANT SELECT ON migrations TO visitor")
        await admin.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    finally:
        await admin.close()
    visiting = make_directory(
        engine="worker", database=re.sub("//.*@", f"//visitor:{SECRET}@", url)
    )
    assert "cannot create tables" in (await doctor(visiting))["FAIL", "database"]
    broken = make_directory(engine="worker", database=f"postgresql://u:{SECRET}@127.0.0.1:port/db")
    assert "must be postgresql://" in (await doctor(broken))["FAIL", "database"]
