"""What PostgreSQL costs against SQLite, and what a watcher on another replica waits."""

import argparse
import asyncio
import gc
import json
import signal
import statistics
from contextlib import AsyncExitStack

import psutil
import uvloop

from golemd import v1 as pb
from tests.benchmarks.compare import processes, workloads
from tests.benchmarks.compare.load import Turn, measure, p99
from tests.benchmarks.compare.provider import TOKEN_INTERVAL
from tests.benchmarks.compare.systems import Golemd
from tests.harness.postgres import PostgresServer

MOST_CPU_RATIO = 1.5
MOST_ADDED_MS = 50
ROWS = (
    (workloads.paced, "paced_us", "paced streams, us of CPU per token"),
    (workloads.burst, "burst_us", "one burst, us of CPU per token"),
    (workloads.short, "short_ms", "short turns, ms of CPU per turn"),
)


def on_postgres(url):
    class Replica(Golemd):
        def command(self, directory, provider_url):
            command = super().command(directory, provider_url)
            config = directory / "golem.yaml"
            config.write_text(json.dumps(json.loads(config.read_text()) | {"database": url}))
            return command

    return Replica


async def watch(system, turn):
    """Fill a turn's pieces from a Watch of its session, until this is cancelled."""

    def on_message(data):
        if text := pb.StreamEvent.FromString(data).text.content:
            turn.receive(text)

    request = pb.WatchRequest(session_key=turn.session).SerializeToString()
    await system.channel.stream("/golemd.v1.AssistantService/Watch", request, on_message)


async def added_delay(owner, other, streams, seconds):
    """For each token, how much later a watcher on `other` has it than the caller, at p99."""
    pairs = []

    async def watched_turn(load, after):
        turn, copy = (Turn(round(seconds / TOKEN_INTERVAL), paced=True) for _ in range(2))
        copy.session = turn.session
        watcher = asyncio.create_task(watch(other.system, copy))
        await asyncio.sleep(0.5 + after)
        load.turns.append(turn)
        await turn.run(owner.system)
        while len(copy.send_times()) < turn.tokens:
            await asyncio.sleep(0.1)
        watcher.cancel()
        pairs.append((turn, copy))

    async with measure(owner) as load:
        await asyncio.gather(*(watched_turn(load, n / streams) for n in range(streams)))
    return p99(
        there - here
        for turn, copy in pairs
        for here, there in zip(turn.delays(), copy.delays(), strict=True)
    )


async def compare(arguments, provider_url, postgres):
    replica = on_postgres(postgres.create_database())
    database = processes.Server(None, psutil.Process(postgres.pid), provider_url, 0)
    async with AsyncExitStack() as stack:

        async def start(system):
            server = await stack.enter_async_context(processes.start_server(system, provider_url))
            await workloads.warm_up(server)
            return server

        async def figure(workload, name, server):
            gc.collect()
            run = workloads.Run(arguments.streams, arguments.seconds, None)
            await workload(server, run)
            return run.figures[name]

        embedded, owner = await start(Golemd), await start(replica)
        print(f"{'':36}{'SQLite':>8}{'PostgreSQL':>12}{'ratio':>7}  database's own")
        for workload, name, title in ROWS:
            ours, theirs = [], []
            before = database.cpu_seconds(), owner.cpu_seconds()
            for _ in range(arguments.runs):
                ours.append(await figure(workload, name, embedded))
                theirs.append(await figure(workload, name, owner))
            share = (database.cpu_seconds() - before[0]) / (owner.cpu_seconds() - before[1])
            low, high = statistics.median(ours), statistics.median(theirs)
            print(f"{title:36}{low:8.1f}{high:12.1f}{high / low:7.2f}{high * share:16.1f}")
        print(f"The target is a ratio of at most {MOST_CPU_RATIO} per token.")

        other = await start(replica)
        added = await added_delay(owner, other, arguments.streams, arguments.seconds) * 1e3
        print(
            f"A watcher on another replica adds {added:.1f} ms at p99, "
            f"with {arguments.streams} streams. The target is under {MOST_ADDED_MS}."
        )


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks.replicas", description=__doc__
    )
    parser.add_argument("--runs", type=int, default=1, help="runs of each workload (1)")
    parser.add_argument("--streams", type=int, default=100, help="paced streams (100)")
    parser.add_argument("--seconds", type=int, default=4, help="length of each workload (4)")
    arguments = parser.parse_args()
    # The servers must be stopped however this ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.disable()
    # PostgreSQL starts second, so that it shares the load's core and not the servers'.
    with processes.start_provider() as provider_url, PostgresServer(synced=True) as postgres:
        uvloop.run(compare(arguments, provider_url, postgres))


if __name__ == "__main__":
    main()
