"""Run as `python -m tests.benchmarks.width [--postgres] [CASE...] [INTERFACE...]`.

Each case runs at a size and at ten times that size, through each interface that offers it. A row
gives both figures, in ms and MB. The stall is the slowest health check meanwhile, and the freeze
is the page's longest task. The library's work counts as the server's, and PostgreSQL's as nobody's.
"""

import argparse
import tempfile
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import uvloop

from golemd_server.cli.serve import raise_open_file_limit
from tests.benchmarks.compare.processes import DISK
from tests.benchmarks.width.bench import Bench, Figures
from tests.benchmarks.width.cases import CASES
from tests.benchmarks.width.interfaces import INTERFACES
from tests.harness.postgres import PostgresServer


async def run(case, size, interfaces, postgres):
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=DISK)))
        bench = Bench(stack, directory, postgres, interfaces, size)
        await case(bench)
        return bench.rows


async def main(names, postgres):
    interfaces = [name for name in INTERFACES if name in names] or list(INTERFACES)
    print(" " * 20 + "".join(f"{name.replace('_', ' '):>13}" for name in Figures._fields))
    for name in [name for name in names if name in CASES] or CASES:
        case, size = CASES[name]
        small, large = [await run(case, each, interfaces, postgres) for each in (size, size * 10)]
        for label, rows in small.items():
            print(f"{size:,} and {size * 10:,} {label}")
            for interface, figures in rows.items():
                pairs = zip(figures, large[label][interface], strict=True)
                cells = ("" if one is None else f"{one:.0f}/{ten:.0f}" for one, ten in pairs)
                print(f"  {interface:18}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


parser = argparse.ArgumentParser(description=__doc__)
known = [*CASES, *INTERFACES]
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
parser.add_argument("--postgres", action="store_true", help="needs initdb on PATH")
options = parser.parse_intermixed_args()
if unknown := set(options.names) - set(known):
    parser.error(f"no case or interface is called {unknown.pop()}")
raise_open_file_limit()
DISK.mkdir(parents=True, exist_ok=True)
with ExitStack() as servers:
    database = options.postgres and servers.enter_context(PostgresServer(synced=True))
    uvloop.run(main(options.names, database))
