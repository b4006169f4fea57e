"""Fixtures that open assistants and servers, and close them after the test.

Each takes golem.yaml's keys. Give `dir` to use a directory again, as it is unless keys are given.
"""

import asyncio
import itertools
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import asyncpg
import pytest

from golemd_server import Engine, create_assistant, start_server
from golemd_server.testing import ScriptedEngine
from tests.harness.postgres import PostgresServer
from tests.harness.servers import LocalServer, ServerProcess, write_config


@pytest.fixture
async def cleanup():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def new_schema(postgres):
    """Gives the URL of an empty schema, which is far quicker to make than a database."""
    url, numbers = postgres.create_database(), itertools.count(1)

    async def create(name):
        connection = await asyncpg.connect(url)
        await connection.execute(f"CREATE SCHEMA {name}")
        await connection.close()

    def make():
        name = f"test{next(numbers)}"
        with ThreadPoolExecutor() as thread:  # The caller may be on an event loop.
            thread.submit(asyncio.run, create(name)).result()
        return f"{url}&search_path={name}"

    return make


@pytest.fixture
def store():
    """conftest.py runs the behavioural tests a second time, with "postgres" here."""
    return "sqlite"


@pytest.fixture
def make_directory(tmp_path, store, request):
    numbers = itertools.count(1)
    databases = defaultdict(lambda: request.getfixturevalue("new_schema")())

    def make(dir=None, **keys):
        directory = dir or tmp_path / f"assistant{next(numbers)}"
        if keys or not (directory / "golem.yaml").exists():
            if store == "postgres" and "database" not in keys:
                keys["database"] = databases[directory]
            write_config(directory, keys)
        return directory

    return make


@pytest.fixture
def open_assistant(make_directory, cleanup):
    async def open(engine=None, *, tools=(), filter=None, **keys):
        own = engine if isinstance(engine, Engine) else None if engine else ScriptedEngine()
        directory = make_directory(**keys, **({} if own else {"engine": engine}))
        assistant = create_assistant(directory, own, tools=tools, filter=filter)
        return await cleanup.enter_async_context(assistant)

    return open


@pytest.fixture
def serve(open_assistant, cleanup):
    async def start(engine=None, **keys):
        assistant = await open_assistant(engine, **keys)
        local = LocalServer(assistant, await start_server(assistant, "127.0.0.1:0"))
        local.runtime = await assistant.start()
        cleanup.push_async_callback(local.server.stop, 0)
        cleanup.push_async_callback(local.disconnect)
        await local.connect(local.server.address)
        return local

    return start


@pytest.fixture
def spawn(make_directory, cleanup):
    async def start(*, env=None, args=(), **keys):
        process = ServerProcess(make_directory(**keys), env, args)
        cleanup.push_async_callback(process.disconnect)
        try:
            await process.start()
        finally:
            cleanup.push_async_callback(process.kill)
        return process

    return start
