"""Makes turns, and reads delays and losses from their text once the load is over."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise

import aiohttp

from tests.benchmarks.compare import provider
from tests.benchmarks.compare.processes import RunError

LONGEST_LOAD = 240


def p99(values):
    """The nearest-rank percentile."""
    values = sorted(values)
    return values[-(-len(values) * 99 // 100) - 1] if values else 0


class Turn:
    """One turn, in a session of its own."""

    def __init__(self, tokens, *, paced):
        self.tokens = tokens
        self.paced = paced
        self.session = str(uuid.uuid4())
        self.pieces = []
        self.succeeded = False

    async def run(self, system):
        prompt = provider.prompt(self.tokens, paced=self.paced)
        self.began = time.monotonic()
        with suppress(OSError, aiohttp.ClientError):
            self.succeeded = await system.chat(self.session, prompt, self.receive)

    def receive(self, text):
        self.pieces.append((time.monotonic(), text))

    def first_token(self):
        return self.pieces[0][0] - self.began

    def send_times(self):
        return provider.send_times("".join(text for _, text in self.pieces))

    def delays(self):
        """From the provider's write to our read, for each token."""
        # A token is whole once the space that ends it has come.
        arrivals = [at for at, text in self.pieces for _ in range(text.count(" "))]
        return [at - sent for at, sent in zip(arrivals, self.send_times(), strict=True)]

    def provider_lateness(self):
        sent = self.send_times()
        return [at - sent[0] - n * provider.TOKEN_INTERVAL for n, at in enumerate(sent)]

    def check(self):
        sent = self.send_times()
        if any(earlier >= later for earlier, later in pairwise(sent)):
            raise RunError("a token was repeated or out of order")
        if self.succeeded and len(sent) != self.tokens:
            raise RunError(f"a reply had {len(sent)} tokens of {self.tokens}")


@dataclass
class Load:
    """The turns that one server was given, and what they cost it."""

    system: object
    turns: list = field(default_factory=list)
    cpu_seconds: float = 0
    reader_lags: list = field(default_factory=list)

    async def turn(self, tokens, *, paced, after=0):
        await asyncio.sleep(after)
        self.turns.append(turn := Turn(tokens, paced=paced))
        await turn.run(self.system)

    async def streams(self, count, tokens, ramp):
        """Paced turns that begin at even steps over `ramp` seconds, however the server copes."""
        await asyncio.gather(
            *(self.turn(tokens, paced=True, after=ramp * n / count) for n in range(count))
        )

    async def callers(self, count, tokens, seconds):
        """Callers that each ask again as soon as they are answered."""
        deadline = time.monotonic() + seconds

        async def call():
            while time.monotonic() < deadline:
                await self.turn(tokens, paced=False)

        await asyncio.gather(*(call() for _ in range(count)))

    def failures(self):
        return sum(not turn.succeeded for turn in self.turns)

    def tokens(self):
        return sum(turn.tokens for turn in self.turns)

    def delay(self):
        return p99(delay for turn in self.turns for delay in turn.delays())

    def first_token(self):
        return p99(turn.first_token() for turn in self.turns if turn.pieces)

    def harness_lag(self):
        """How far the provider or this process fell behind its schedule, at p99."""
        paced = (turn for turn in self.turns if turn.paced)
        return max(
            p99(late for turn in paced for late in turn.provider_lateness()), p99(self.reader_lags)
        )

    async def watch_lag(self):
        while True:
            due = time.monotonic() + 0.01
            await asyncio.sleep(0.01)
            self.reader_lags.append(time.monotonic() - due)


@asynccontextmanager
async def measure(server, *, may_fail=False):
    """Measure the load made inside, then check every reply."""
    load = Load(server.system)
    watcher = asyncio.create_task(load.watch_lag())
    before = server.cpu_seconds()
    try:
        async with asyncio.timeout(LONGEST_LOAD):
            yield load
    except TimeoutError:
        raise RunError(f"turns were still unfinished after {LONGEST_LOAD} s") from None
    finally:
        watcher.cancel()
    # What a server leaves until after its answer is part of the cost.
    await asyncio.sleep(0.25)
    load.cpu_seconds = server.cpu_seconds() - before
    for turn in load.turns:
        turn.check()
    if load.failures() and not may_fail:
        raise RunError(f"{load.failures()} of {len(load.turns)} turns failed")
