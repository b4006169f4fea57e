"""What the TypeScript and Go benchmarks share: a fast source of events, and the table."""

import json
import statistics
import struct
import tempfile
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

from golemd import v1 as pb
from tests.clients.languages.projects import HERE, LANGUAGES

EVENTS = 20_000
WARM_UP_ROUNDS = 3
ROUNDS = 15


def one_turn():
    """golemd merges text for a reader that lags, which would hide the cost of an event."""
    turn = {"turn_id": "t" * 32, "create_time": {"seconds": 2_000_000_000, "nanos": 1}}
    events = [pb.StreamEvent(sequence=1, accepted={}, **turn)]
    events += [
        pb.StreamEvent(sequence=1 + 6 * number, text={"content": "token "}, **turn)
        for number in range(1, EVENTS)
    ]
    events += [pb.StreamEvent(sequence=6 * EVENTS, completion={}, **turn)]
    messages = (event.SerializeToString() for event in events)
    return b"".join(struct.pack(">BI", 0, len(message)) + message for message in messages)


@contextmanager
def project_and_address(language):
    """The events come in one burst: then a reader never waits, and a helper's share is highest."""
    command = "node", HERE / "event-source.mjs"
    with (
        tempfile.TemporaryDirectory() as directory,
        Popen(command, stdin=PIPE, stdout=PIPE) as source,
    ):
        try:
            source.stdin.write(one_turn())
            source.stdin.close()
            project = LANGUAGES[language](Path(directory) / language)
            project.install()
            yield project, source.stdout.readline().decode().strip()
        finally:
            source.kill()


async def report(project, subject, base, target):
    """Print each median beside the base's. The rounds interleave, so drift hits all alike."""
    printed = await project.run("cost", subject, str(WARM_UP_ROUNDS + ROUNDS))
    costs = {
        name: statistics.median(rounds[WARM_UP_ROUNDS:])
        for name, rounds in json.loads(printed).items()
    }
    print(f"{'':<18}{'CPU µs/event':>14}{'ratio':>8}   (target: at most {target})")
    for name in sorted(costs, key=lambda name: name != base):
        print(f"{name:<18}{costs[name]:>14.2f}{costs[name] / costs[base]:>8.2f}")
