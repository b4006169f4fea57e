"""The CPU that the Python client spends on an event, beside the bare stub (at most 25% more).

Each reader replays one stored turn. Parts between its words keep the server from merging them.
"""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

import grpc

from golemd import BlockingClient, Client
from golemd import v1 as pb
from golemd.v1.assistant_pb2_grpc import AssistantServiceStub
from golemd.worker import Worker
from tests.benchmarks.patches import worker_server

PAIRS = 2000
RUNS = 11
REQUEST = pb.ChatRequest(message="Hi", request_id="stored")


async def write(prompt, reply):
    for number in range(PAIRS):
        reply.append_body("word ")
        reply.add_part(number)


def compare(name, bare, helper):
    def microseconds(read):
        start = time.process_time()
        events = read()
        assert events > 2 * PAIRS
        return (time.process_time() - start) / events * 1e6

    rounds = [(microseconds(bare), microseconds(helper)) for _ in range(RUNS)]
    base, ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name:16}{base:10.1f}{ours:10.1f}{ours / base - 1:+10.0%}")


async def count(events):
    return sum([1 async for _ in events])


def measure(address):
    print(f"{'µs an event':16}{'bare stub':>10}{'client':>10}{'more':>10}")
    with BlockingClient(address) as client, grpc.insecure_channel(address) as channel:

        async def bare():
            connection = client.aio.connection
            return await count(connection.assistant.Chat(REQUEST))

        compare(
            "asyncio",
            lambda: client.run(bare()),
            lambda: client.run(count(client.aio.chat("Hi", request_id="stored"))),
        )
        compare(
            "blocking",
            lambda: sum(1 for _ in AssistantServiceStub(channel).Chat(REQUEST)),
            lambda: sum(1 for _ in client.chat("Hi", request_id="stored")),
        )


async def store_a_turn(address):
    async with Worker(write, address), Client(address) as client:
        await client.ask("Hi", request_id="stored")


def main():
    # The server's loop stands still while the readers are timed.
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        server = runner.run(stack.enter_async_context(worker_server()))
        try:
            runner.run(store_a_turn(server.address))
            measure(server.address)
        finally:
            runner.run(stack.aclose())


if __name__ == "__main__":
    main()
