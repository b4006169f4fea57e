"""Real `golemd serve` processes that share one real PostgreSQL."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from tests.harness.servers import ServerProcess, write_config
from tests.provider import Provider
from tests.replicas.database_proxy import DatabaseProxy


class Replica(ServerProcess):
    def __init__(self, directory, proxy, keys):
        super().__init__(directory)
        self.proxy = proxy
        write_config(directory, {"database": proxy.url, **keys})

    async def ready(self):
        return await self.health() == "SERVING"

    async def unready(self):
        return await self.health() == "NOT_SERVING"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def module_cleanup():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def shared_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    """The provider of the module's replicas, with nothing left from the last test."""
    shared_provider.clear()
    shared_provider.requests.clear()
    return shared_provider


@pytest.fixture
def key(request):
    """A session key of this test's own, as tests share their replicas."""
    return request.node.name


@pytest.fixture(scope="module")
def start_replicas(tmp_path_factory, module_cleanup):
    """Starts replicas together, which last until the module ends. Each has a `proxy` to the
    database. The first `deaf` of them hear no notification."""

    async def make(url, deaf, keys):
        proxy = await module_cleanup.enter_async_context(DatabaseProxy(url, deaf=deaf))
        replica = Replica(tmp_path_factory.mktemp("replica"), proxy, keys)
        module_cleanup.push_async_callback(replica.disconnect)
        try:
            await replica.start()
        finally:
            module_cleanup.push_async_callback(replica.kill)
        return replica

    async def start(count, url, *, deaf=0, **keys):
        return await asyncio.gather(*(make(url, number < deaf, keys) for number in range(count)))

    return start
