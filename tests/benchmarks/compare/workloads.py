"""The workloads. Each adds its figures, and any doubt about them, to a `Run`."""

import asyncio
import math
import statistics
import sys
import time
from dataclasses import dataclass, field

from tests.benchmarks.compare.load import Turn, measure
from tests.benchmarks.compare.processes import MEMORY, RunError, start_server
from tests.benchmarks.compare.provider import TOKEN_INTERVAL

MOST_DELAY = 0.25
MOST_FIRST_TOKEN = 1
PRECISION = 1.1
# A provider or a reader that is later than this bends the figures.
HARNESS_SLACK = 0.05
# A capacity trial opens its streams over 3 s, and then all are live for 5 s.
TRIAL_RAMP = 3
TRIAL_TOKENS = 400


@dataclass
class Run:
    """What one server, started once, gave."""

    streams: int
    seconds: float
    last_capacity: int | None
    figures: dict = field(default_factory=dict)
    doubts: list = field(default_factory=list)

    def doubt_harness(self, subject, lag):
        if lag > HARNESS_SLACK:
            self.doubts.append(
                f"{subject}: the provider and load generator were the limit, "
                f"{lag * 1e3:.0f} ms behind at p99"
            )


async def warm_up(server):
    async with measure(server) as load:
        await load.callers(16, tokens=20, seconds=1)
        await load.streams(10, tokens=25, ramp=0.1)


async def idle(server, run):
    """Memory is read after a turn, so that what loads on first use counts."""
    async with measure(server) as load:
        await load.turn(20, paced=False)
    await asyncio.sleep(1)
    run.figures["idle_mb"] = server.resident_bytes() / 1e6
    run.figures["start_s"] = server.start_seconds


async def first(server, run):
    """golemd's share of disk sync is what it gains with its store in memory."""
    on_disk = run.figures["first_ms"] = await median_first_token(server, run.seconds)
    if server.system.name == "golemd" and MEMORY.is_dir():
        async with start_server(type(server.system), server.provider_url, MEMORY) as twin:
            await warm_up(twin)
            run.figures["first_sync_ms"] = on_disk - await median_first_token(twin, run.seconds)


async def median_first_token(server, seconds):
    deadline = time.monotonic() + seconds
    async with measure(server) as load:
        while time.monotonic() < deadline:
            await load.turn(2, paced=True, after=0.1)
    return statistics.median(turn.first_token() for turn in load.turns) * 1e3


async def paced(server, run):
    async with measure(server) as load:
        await load.streams(run.streams, tokens=round(run.seconds / TOKEN_INTERVAL), ramp=1)
    run.figures["paced_us"] = load.cpu_seconds / load.tokens() * 1e6
    run.figures["paced_delay_ms"] = load.delay() * 1e3
    run.doubt_harness("paced", load.harness_lag())


async def burst(server, run):
    async with measure(server) as load:
        await load.callers(1, tokens=2000, seconds=run.seconds)
    run.figures["burst_us"] = load.cpu_seconds / load.tokens() * 1e6


async def short(server, run):
    async with measure(server) as load:
        await load.callers(16, tokens=20, seconds=run.seconds)
    run.figures["short_ms"] = load.cpu_seconds / len(load.turns) * 1e3


async def capacity(server, run):
    """Widen from a guess until one size holds and another does not, then bisect."""
    streams = run.last_capacity or server.system.likely_capacity
    step = PRECISION if run.last_capacity else PRECISION**4
    held, broke, lag_at_break = 0, math.inf, 0
    while broke > max(held * PRECISION, held + 1):
        holds, lag = await trial(server, streams)
        if holds:
            held = streams
        else:
            broke, lag_at_break = streams, lag
        if broke == math.inf:
            streams = max(int(held * step), held + 1)
        elif not held:
            streams = max(min(math.ceil(broke / step), broke - 1), 1)
        else:
            streams = round(math.sqrt(held * broke))
        step = min(step**2, 2.5)
    run.figures["capacity"] = held
    run.doubt_harness(f"capacity is at least {held}", lag_at_break)


async def trial(server, streams):
    """Whether the server is shown to hold this many, and the harness's lag if it mattered."""
    async with measure(server, may_fail=True) as load:
        await load.streams(streams, TRIAL_TOKENS, TRIAL_RAMP)
    delay, first_token, lag = load.delay(), load.first_token(), load.harness_lag()
    print(
        f"    {streams} streams, {load.failures()} failed. At p99: delay {delay * 1e3:.0f} ms, "
        f"first token {first_token * 1e3:.0f} ms, harness {lag * 1e3:.0f} ms behind",
        file=sys.stderr,
    )
    excess = max(delay - MOST_DELAY, first_token - MOST_FIRST_TOKEN)
    if load.failures() or excess > lag:
        return False, 0
    return excess < 0 and lag <= HARNESS_SLACK, lag


async def overload(server, run):
    """As many streams as golemd holds, and 32 restless callers on top to fill its core."""
    system = server.system
    streams = run.figures.get("capacity") or run.streams
    victims = [Turn(100_000, paced=True) for _ in range(20)]
    crowded = TRIAL_TOKENS * TOKEN_INTERVAL - TRIAL_RAMP

    async def answer_time(after, call, *arguments):
        await asyncio.sleep(after)
        began = time.monotonic()
        if not await call(*arguments):
            raise RunError(f"past saturation, `{call.__name__}` answered no")
        return (time.monotonic() - began) * 1e3

    async def crowd_and_probe(load):
        await asyncio.sleep(TRIAL_RAMP)
        moments = {turn: crowded * (n + 1) / (len(victims) + 1) for n, turn in enumerate(victims)}
        before = server.cpu_seconds()
        checks = asyncio.gather(*(answer_time(at, system.healthy) for at in moments.values()))
        cancels = asyncio.gather(
            *(answer_time(at, system.cancel, turn.session) for turn, at in moments.items())
        )
        crowd = asyncio.create_task(load.callers(32, tokens=20, seconds=crowded))
        await asyncio.sleep(crowded)
        run.figures["overload_busy"] = (server.cpu_seconds() - before) / crowded * 100
        run.figures["health_ms"] = max(await checks)
        run.figures["cancel_ms"] = max(await cancels)
        await crowd

    async with measure(server, may_fail=True) as load:
        await asyncio.gather(
            *(turn.run(system) for turn in victims),
            load.streams(streams, TRIAL_TOKENS, TRIAL_RAMP),
            crowd_and_probe(load),
        )
    run.figures["overload_delay_ms"] = load.delay() * 1e3
    run.figures["overload_failed"] = load.failures()
    run.doubt_harness("overload", load.harness_lag())
    if run.figures["overload_busy"] < 85:
        run.doubts.append("overload: golemd did not fill its core, or had to share it")


# In the order that they run: those that leave the most sessions behind come last.
WORKLOADS = {each.__name__: each for each in (idle, first, capacity, paced, burst, short, overload)}
