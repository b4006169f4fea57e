"""A TCP proxy that cuts connections at seeded random bytes, and can add a delay.

    async with Proxy(server.address, seed=1, cut_between=(200, 3000)) as proxy:
        ...  # Connect to proxy.address, then check proxy.cuts.

It runs on the caller's event loop. `python -m tests.harness.proxy TARGET --round-trip 0.02`
runs one in a process of its own and prints its address.
"""

import argparse
import asyncio
import math
import random


class Proxy:
    """Each connection is cut after a number of bytes drawn from `cut_between`.

    Both directions count, so requests and acknowledgements are lost too. `round_trip` is in
    seconds. Both may be changed at any time; a new `cut_between` holds for new connections.
    """

    def __init__(self, target, *, seed=0, cut_between=None, round_trip=0.0):
        self.target = target
        self.cut_between = cut_between
        self.round_trip = round_trip
        self.refusing = False
        """While true, new connections are closed at once."""
        self.connections = 0
        self.cuts = 0
        self._random = random.Random(seed)
        self._links = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.refusing = True
        self._server.close()
        tasks = [link.task for link in self._links]
        for link in self._links:
            link.ended.set()
        await asyncio.gather(*tasks)

    def cut(self):
        """Cut every open connection now."""
        for link in self._links:
            self._cut(link)

    def swallow(self, *, requests=True, responses=True):
        """Lose what the open connections carry from now on, without closing them."""
        for link in self._links:
            link.swallowing = {"requests": requests, "responses": responses}

    def _cut(self, link):
        if not link.ended.is_set():
            self.cuts += 1
            link.ended.set()

    async def _serve(self, client_reader, client_writer):
        link = _Link(self._random.randint(*self.cut_between) if self.cut_between else math.inf)
        self._links.add(link)
        self.connections += 1
        writers, pumps = [client_writer], []
        try:
            if self.refusing:
                return
            host, _, port = self.target.rpartition(":")
            server_reader, server_writer = await asyncio.open_connection(host, int(port))
            writers.append(server_writer)
            for direction, reader, writer in (
                ("requests", client_reader, server_writer),
                ("responses", server_reader, client_writer),
            ):
                in_flight = asyncio.Queue(1024)
                pumps.append(asyncio.create_task(self._receive(reader, in_flight)))
                pumps.append(asyncio.create_task(self._deliver(link, direction, in_flight, writer)))
            await link.ended.wait()
        except OSError:
            pass  # The target is down, which the client learns from the close.
        finally:
            for pump in pumps:
                pump.cancel()
            for writer in writers:
                writer.transport.abort()
            await asyncio.gather(
                *pumps, *(w.wait_closed() for w in writers), return_exceptions=True
            )
            self._links.discard(link)

    async def _receive(self, reader, in_flight):
        data = None
        while data != b"":
            try:
                data = await reader.read(65536)
            except OSError:
                data = b""
            await in_flight.put((asyncio.get_running_loop().time() + self.round_trip / 2, data))
            if self.round_trip:  # Small writes gather, so the proxy leaves the CPU to its peers.
                await asyncio.sleep(0.001)

    async def _deliver(self, link, direction, in_flight, writer):
        try:
            while True:
                due, data = await in_flight.get()
                if (delay := due - asyncio.get_running_loop().time()) > 0:
                    await asyncio.sleep(delay)
                if link.swallowing.get(direction):
                    continue
                if not data or link.ended.is_set():
                    return None
                writer.write(data[: min(len(data), link.bytes_left)])
                link.bytes_left -= len(data)
                if link.bytes_left <= 0:
                    return self._cut(link)
                await writer.drain()
        finally:
            link.ended.set()


class _Link:
    def __init__(self, bytes_left):
        self.task = asyncio.current_task()
        self.bytes_left = bytes_left
        self.swallowing = {}
        self.ended = asyncio.Event()


async def _main():
    parser = argparse.ArgumentParser()
    parser.add_argument("target")
    parser.add_argument("--round-trip", type=float, default=0.0)
    async with Proxy(**vars(parser.parse_args())) as proxy:
        print(proxy.address, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_main())
