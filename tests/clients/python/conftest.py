import asyncio
import sys

import grpc
import pytest

from golemd import Client
from golemd.v1.assistant_pb2_grpc import (
    AssistantServiceServicer,
    add_AssistantServiceServicer_to_server,
)
from golemd.worker import Worker
from tests.harness.proxy import Proxy


@pytest.fixture
def connect(cleanup):
    """Makes a client of a server or a proxy."""

    def make(server, **options):
        client = Client(server.address, **options)
        cleanup.push_async_callback(client.close)
        return client

    return make


@pytest.fixture
def proxy_to(cleanup):
    return lambda server, **options: cleanup.enter_async_context(Proxy(server.address, **options))


@pytest.fixture
def start_worker(cleanup):
    return lambda server, handler=None, **options: cleanup.enter_async_context(
        Worker(handler, server.address, **options)
    )


@pytest.fixture
def start_program(cleanup):
    async def stop(process):
        if process.returncode is None:
            process.kill()
        await process.communicate()

    async def start(*arguments, python=sys.executable, **options):
        process = await asyncio.create_subprocess_exec(
            python, *arguments, stdout=asyncio.subprocess.PIPE, **options
        )
        cleanup.push_async_callback(stop, process)
        return process

    return start


@pytest.fixture
def imitate(cleanup):
    """Serves the given handlers, to play faults that golemd itself does not have."""

    async def start(**handlers):
        servicer = AssistantServiceServicer()
        vars(servicer).update(handlers)
        server = grpc.aio.server()
        add_AssistantServiceServicer_to_server(servicer, server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        cleanup.push_async_callback(server.stop, 0)
        servicer.address = f"127.0.0.1:{port}"
        return servicer

    return start
