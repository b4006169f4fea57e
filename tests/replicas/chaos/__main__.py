"""Runs three replicas under faults, and checks all that their clients saw."""

import argparse
import asyncio
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop

from golemd import v1 as pb
from tests.replicas.chaos import checker
from tests.replicas.chaos.cluster import KINDS
from tests.replicas.chaos.run import run

_SHOWN = 20


def parse_arguments():
    def positive(text):
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser(prog="python -m tests.replicas.chaos", description=__doc__)
    add = parser.add_argument
    add("--turns", type=positive, default=600, help="at least this many turns (600)")
    add("--faults", type=positive, default=9, help="this many faults, about 4 s apart (9)")
    add("--seed", type=int, default=1, help="chooses the faults and what clients do (1)")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS, help="the kinds of fault (all)")
    add("--minutes", type=positive, default=15, help="fail if the run takes longer (15)")
    add("--no-fencing", action="store_true", help="patch the fence out, so that the check fails")
    return parser.parse_args()


async def bounded_run(arguments):
    # The servers must be stopped however this ends.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    with tempfile.TemporaryDirectory(prefix="golemd-chaos-") as folder:
        async with asyncio.timeout(arguments.minutes * 60):
            return await run(
                Path(folder),
                turns=arguments.turns,
                faults=arguments.faults,
                seed=arguments.seed,
                kinds=arguments.kinds,
                fenced=not arguments.no_fencing,
            )


def tally(names):
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())


def outcome(turn):
    end = turn.events[-1].completion if turn.events else pb.Completion()
    if end.abort_reason:
        return f"aborted ({pb.AbortReason.Name(end.abort_reason).rpartition('_')[2].lower()})"
    return pb.CompletionStatus.Name(end.status).rpartition("_")[2].lower()


def main():
    arguments = parse_arguments()
    began = time.monotonic()
    try:
        evidence = uvloop.run(bounded_run(arguments))
    except TimeoutError:
        sys.exit(f"FAILED: the run was still unfinished after {time.monotonic() - began:.0f} s")
    except (asyncio.CancelledError, KeyboardInterrupt):
        sys.exit("Stopped.")
    turns = [turn for session in evidence.sessions for turn in session.turns]
    problems = list(checker.check(evidence))
    takeovers = list(checker.takeovers(evidence))
    problems += [("slow takeover", f"{s:.1f} s") for s in takeovers if s > checker.TAKEOVER_SECONDS]

    print(f"Seed {arguments.seed}, {time.monotonic() - began:.0f} s")
    print(f"{len(turns):,} turns: {tally(map(outcome, turns))}")
    print(f"{len(evidence.faults):,} faults: {tally(fault.kind for fault in evidence.faults)}")
    print(f"{evidence.resumes:,} resumed chats")
    if takeovers:
        print(f"Slowest of {len(takeovers):,} timed takeovers: {max(takeovers):.1f} s")
    for kind, detail in problems[:_SHOWN]:
        print(f"  {kind}: {detail}")
    if problems:
        sys.exit(f"FAILED: {tally(kind for kind, _ in problems)}")
    print("No problem found.")


if __name__ == "__main__":
    main()
