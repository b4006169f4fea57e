"""One run: the turns and the faults, spread evenly over the same time."""

import asyncio
import itertools
import time
from random import Random

from tests.replicas.chaos.clients import Clients
from tests.replicas.chaos.cluster import KINDS, Cluster
from tests.replicas.chaos.evidence import Evidence

_LIVE_SESSIONS = 24


async def run(folder, *, turns, faults, seed, gap=4.0, kinds=KINDS, fenced=True):
    """At least `turns` turns, and a fault about every `gap` seconds. Returns the evidence.

    The seed fixes the faults and each client's choices, but not how they interleave.
    """
    evidence = Evidence()
    async with Cluster(folder, evidence, fenced=fenced) as cluster:
        clients = Clients(cluster, evidence)
        numbers, keys = itertools.count(), itertools.count()
        interval = gap * faults / turns
        due = time.monotonic()
        over = False

        async def next_turn():
            nonlocal due, over
            due = max(due + interval, time.monotonic())
            await asyncio.sleep(due - time.monotonic())
            number = next(numbers)
            over = over or (number >= turns and striking.done())
            return None if over else f"turn-{number}"

        async def use_sessions():
            while not over:
                key = f"session-{next(keys)}"
                await clients.use_session(key, Random(f"{seed} {key}"), next_turn)

        async with asyncio.TaskGroup() as group:
            striking = group.create_task(_strike(cluster, faults, gap, kinds, Random(seed)))
            # Fewer sessions at a low rate, so that their turns still meet in the queue.
            for _ in range(min(_LIVE_SESSIONS, 2 + int(0.6 / interval))):
                group.create_task(use_sessions())
        for session in evidence.sessions:
            if session.turns:
                await clients.replay(session, Random(seed))
    return evidence


async def _strike(cluster, count, gap, kinds, random):
    """Each kind comes once in every round. Faults overlap, as they do not wait for the last."""
    rounds = (random.sample(kinds, len(kinds)) for _ in itertools.count())
    async with asyncio.TaskGroup() as group:
        for kind in itertools.islice(itertools.chain.from_iterable(rounds), count):
            await asyncio.sleep(gap * random.uniform(0.25, 1.75))
            group.create_task(await cluster.aim(kind, Random(random.random())))
