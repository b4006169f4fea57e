"""Compares golemd with a2a-sdk, Agno and LangGraph. Run it on a quiet machine."""

import argparse
import gc
import json
import platform
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import uvloop

from tests.benchmarks.compare import processes
from tests.benchmarks.compare.report import number, print_report
from tests.benchmarks.compare.systems import SYSTEMS, Golemd
from tests.benchmarks.compare.workloads import WORKLOADS, Run, idle, overload, warm_up


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)

    def add_choice(option, known):
        def choose(text):
            names = text.lower().split(",")
            if unknown := [name for name in names if name not in known]:
                raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(known)}")
            return [value for name, value in known.items() if name in names]

        names = ",".join(known)
        parser.add_argument(option, type=choose, default=names, help=f"some of {names} (all)")

    def positive(text):
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    add_choice("--systems", SYSTEMS)
    add_choice("--workloads", WORKLOADS)
    add = parser.add_argument
    add("--runs", type=positive, default=5, help="runs of each system (5)")
    add("--streams", type=positive, default=100, help="streams in paced (100)")
    add("--seconds", type=positive, default=5, help="length of first, paced, burst and short (5)")
    add("--json", type=Path, metavar="FILE", help="save every run's figures")
    add("--profile", type=Path, metavar="DIR", help="save py-spy's stacks of golemd by workload")
    return parser.parse_args()


async def run_workloads(server, run, arguments):
    ours = isinstance(server.system, Golemd)
    warm = False
    for workload in arguments.workloads:
        if workload is overload and not ours:
            continue
        if workload is not idle and not warm:
            await warm_up(server)
            warm = True
        # A collection in the middle of a load would be counted as the server's delay.
        gc.collect()
        print(f"  {workload.__name__}", file=sys.stderr)
        profiler = nullcontext()
        if ours and arguments.profile:
            profiler = processes.profile(server, arguments.profile / f"{workload.__name__}.txt")
        with profiler:
            await workload(server, run)


def describe_setup(arguments):
    return (
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, servers "
        f"{'pinned to one core' if processes.PINNED else 'NOT pinned to one core'}, "
        f"--runs {arguments.runs} --streams {arguments.streams} --seconds {arguments.seconds}"
        + (", under the profiler" if arguments.profile else "")
    )


async def compare(arguments, provider_url):
    systems = arguments.systems
    runs = {system.name: [] for system in systems}
    results = {"setup": describe_setup(arguments), "runs": runs, "doubts": []}
    if idle in arguments.workloads:
        # One start that is not timed fills the bytecode and file caches.
        for system in systems:
            async with processes.start_server(system, provider_url):
                pass
    for index in range(arguments.runs):
        # The order rotates, so that no system always follows the same other.
        for system in systems[index % len(systems) :] + systems[: index % len(systems)]:
            name = f"{system.name}, run {index + 1}"
            earlier = runs[system.name]
            last_capacity = earlier[-1].get("capacity") if earlier else None
            run = Run(arguments.streams, arguments.seconds, last_capacity)
            async with processes.start_server(system, provider_url) as server:
                print(f"{name}, pid {server.process.pid}", file=sys.stderr)
                await run_workloads(server, run, arguments)
            print(" ", *(f"{k}={number(v)}" for k, v in run.figures.items()), file=sys.stderr)
            earlier.append(run.figures)
            results["doubts"] += [f"{name}: {doubt}" for doubt in run.doubts]
            if arguments.json:
                arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    return results


def main():
    arguments = parse_arguments()
    # The servers must be stopped however this ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.disable()
    try:
        with processes.start_provider() as provider_url:
            print_report(uvloop.run(compare(arguments, provider_url)))
    except processes.RunError as error:
        sys.exit(f"The run failed. {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")


if __name__ == "__main__":
    main()
